//! Draws a call tree the way `perf report --stdio` does.

use std::cmp::Reverse;
use std::io::Write;

use perfpipe_engine::FrameId;
use perfpipe_profile::{Profile, Weight, percent, sum};

use super::style::Value;
use super::tree::Node;
use super::{GraphStyle, Mode};

const MARGIN: &str = "            ";
/// What each level of the tree moves right by.
const LEVEL: &str = "          ";

pub struct Printer<'a> {
    pub profile: &'a Profile,
    pub style: GraphStyle,
    /// The event's period.
    pub total: u64,
    pub text: &'a mut Vec<u8>,
}

impl Printer<'_> {
    pub fn print(&mut self, root: &Node, row_period: u64) {
        match self.style.mode {
            Mode::Graph | Mode::Fractal => self.tree(root, row_period),
            Mode::Flat | Mode::Folded => self.chains(root),
        }
    }

    fn tree(&mut self, root: &Node, row_period: u64) {
        let before = self.text.len();
        let mut indent = MARGIN.to_owned();
        match root.children.as_slice() {
            // A trunk that carries all of the row needs no figure.
            [trunk] if trunk.total().period == row_period => {
                let is_inlined =
                    trunk.frames.first().is_some_and(|&first| self.profile.frame(first).is_inlined());
                let skipped = self.style.skip_first && !self.style.by_line && !is_inlined;
                for (index, &frame) in trunk.frames.iter().skip(skipped.into()).enumerate() {
                    if index == 0 {
                        _ = write!(self.text, "{MARGIN}|\n{MARGIN}---");
                        indent.push_str("   ");
                    } else {
                        self.text.extend_from_slice(indent.as_bytes());
                    }
                    self.name(frame, "\n");
                }
                self.branches(trunk, trunk.total(), &mut indent);
            }
            _ => self.branches(root, root.total(), &mut indent),
        }
        if self.text.len() > before {
            self.text.push(b'\n');
        }
    }

    /// In a fractal, the branches are shares of `fork`: the whole row at the first fork, and further down
    /// only what goes on from there.
    fn branches(&mut self, node: &Node, fork: Weight, indent: &mut String) {
        let is_fractal = self.style.mode == Mode::Fractal;
        let whole = if is_fractal { fork.period } else { self.total };
        let shown = &node.children[..node.children.len().min(self.style.limit)];
        let drawn = sum(shown.iter().map(Node::total));
        let rest = Weight {
            period: fork.period.saturating_sub(drawn.period),
            samples: fork.samples - drawn.samples,
        };
        let shows_rest = is_fractal && !shown.is_empty() && rest.period > 0;

        for (index, child) in shown.iter().enumerate() {
            let stem = if index + 1 < shown.len() || shows_rest { '|' } else { ' ' };
            _ = write!(self.text, "{indent}|\n{indent}{stem}--");
            self.value(child.total(), whole, "--");
            let outer = indent.len();
            indent.push(stem);
            indent.push_str(LEVEL);
            for (index, &frame) in child.frames.iter().enumerate() {
                self.text.extend_from_slice(if index == 0 { b"" } else { indent.as_bytes() });
                self.name(frame, "\n");
            }
            self.branches(child, child.below, indent);
            indent.truncate(outer);
        }
        if shows_rest {
            _ = write!(self.text, "{indent} --");
            self.value(rest, whole, "--[...]\n");
        }
    }

    fn chains(&mut self, root: &Node) {
        let mut chains = Vec::new();
        collect_chains(root, self.style.least_period(self.total), &mut Vec::new(), &mut chains);
        chains.sort_by_key(|(end, _)| Reverse(end.own));
        for (end, frames) in chains.into_iter().take(self.style.limit) {
            if self.style.mode == Mode::Folded {
                self.value(end.own, self.total, " ");
                let ends = (1..frames.len()).map(|_| ";").chain(["\n"]);
                frames.iter().zip(ends).for_each(|(&frame, end)| self.name(frame, end));
                continue;
            }
            self.text.extend_from_slice(b"           ");
            // As in perf, a flat chain also counts the longer ones that begin with it.
            self.value(end.total(), self.total, "\n");
            for frame in frames {
                self.text.extend_from_slice(b"                ");
                self.name(frame, "\n");
            }
            self.text.push(b'\n');
        }
    }

    fn value(&mut self, weight: Weight, whole: u64, then: &str) {
        _ = match self.style.value {
            Value::Percent => write!(self.text, "{:.2}%{then}", percent(weight.period, whole)),
            Value::Period => write!(self.text, "{}{then}", weight.period),
            Value::Count => write!(self.text, "{}{then}", weight.samples),
        };
    }

    fn name(&mut self, frame: FrameId, then: &str) {
        let frame = self.profile.frame(frame);
        let start = self.text.len();
        _ = match frame.shown() {
            Some(name) => self.text.write_all(name.as_bytes()),
            None if frame.address == 0 => write!(self.text, "0"),
            None => write!(self.text, "{:#x}", frame.address),
        };
        if let Some(line) = self.profile.source_line(frame).filter(|_| self.style.by_line) {
            _ = write!(self.text, " {line}");
        }
        if self.style.mode == Mode::Folded {
            self.text[start..].iter_mut().filter(|byte| **byte == b';').for_each(|byte| *byte = b':');
        }
        _ = write!(self.text, "{}{then}", if frame.is_inlined() { " (inlined)" } else { "" });
    }
}

/// The paths that end with at least `least` period, each with its last node.
fn collect_chains<'a>(
    node: &'a Node,
    least: u64,
    above: &mut Vec<FrameId>,
    chains: &mut Vec<(&'a Node, Vec<FrameId>)>,
) {
    above.extend(&node.frames);
    if node.own.samples > 0 && node.own.period >= least {
        chains.push((node, above.clone()));
    }
    node.children.iter().for_each(|child| collect_chains(child, least, above, chains));
    above.truncate(above.len() - node.frames.len());
}
