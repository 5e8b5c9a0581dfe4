//! One function's instructions and lines, with their weights. All text in it is safe on a terminal.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use perfpipe_disassembly::Use;
use perfpipe_engine::SourceLine;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::{Weight, short_names};
use smallvec::SmallVec;

use super::Function;

/// A function's instructions and lines of source, with the samples of each.
#[derive(Clone, Debug)]
pub struct Listing {
    /// What is listed.
    pub function: Function,
    /// With a clone's suffix such as `.cold`, also where the profile's name lacks it.
    pub name: String,
    /// What `name` is short for, if anything.
    pub full_name: Option<String>,
    /// The address of the first instruction.
    pub start: u64,
    /// The sum over the instructions.
    pub total: Weight,
    /// By address.
    pub instructions: Vec<Instruction>,
    /// Each line that an instruction comes from, or that one was inlined at.
    pub lines: Vec<Line>,
    /// What is missing or in doubt, a sentence each.
    pub notes: Vec<String>,
    /// The same of the source files, which matters only where their text is shown.
    pub source_notes: Vec<String>,
    /// Without it, each of its instructions is a line of source.
    pub has_code: bool,
    /// It has only the instructions of a function that was inlined into this one.
    pub is_of_inlined: bool,
}

/// A position in [`Listing::lines`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineIndex(pub usize);

/// A line of source.
#[derive(Clone, Debug)]
pub struct Line {
    /// Its file and its number.
    pub place: SourceLine,
    /// `None` if the file cannot be read, or is shorter.
    pub text: Option<String>,
    /// Of the instructions that come from it.
    pub weight: Weight,
    /// That, and the weight of all that was inlined at it.
    pub with_inlined: Weight,
}

/// An instruction of a listing.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// As its binary was linked.
    pub address: u64,
    pub(crate) bytes: SmallVec<[u8; 16]>,
    /// It lacks the target: see [`text`](Self::text) and [`short_text`](Self::short_text).
    pub(super) stem: String,
    /// Where it jumps to, or what it calls.
    pub target: Option<Target>,
    /// The samples that hit it.
    pub weight: Weight,
    /// The innermost one.
    pub(crate) line: Option<LineIndex>,
    /// Innermost first.
    pub(crate) inlined: Vec<Inlined>,
    /// A jump in this function leads here.
    pub(crate) is_jump_target: bool,
    /// It starts inside the instruction before, and is shown because it was sampled.
    pub(crate) overlaps: bool,
}

/// A function that an instruction was inlined from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    pub(crate) function: String,
    pub(crate) called_at: Option<LineIndex>,
}

/// The address that an instruction jumps to, calls or uses.
#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) usage: Use,
    pub(crate) address: u64,
    /// Such as `main+0x20`, or `free@got` for the slot that holds the address of `free`.
    pub(crate) name: Option<String>,
    /// The position in [`Listing::instructions`], for a jump that stays in the function.
    pub instruction: Option<usize>,
    /// The function that it leads to, if that is in the same binary.
    pub function: Option<Function>,
}

/// A line of the display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    /// A line of source, above its instructions.
    Source {
        /// Which line.
        line: LineIndex,
        /// The function that it was inlined from.
        inlined_from: Option<String>,
    },
    /// A position in [`Listing::instructions`].
    Instruction(usize),
}

impl Listing {
    /// Replaces long names with their short forms.
    pub(super) fn shorten_names(&mut self) {
        let of_instructions = self.instructions.iter_mut().flat_map(|instruction| {
            let target = instruction.target.as_mut().and_then(|target| target.name.as_mut());
            target.into_iter().chain(instruction.inlined.iter_mut().map(|inlined| &mut inlined.function))
        });
        let whole = self.name.clone();
        let mut names = Vec::from_iter(of_instructions.chain([&mut self.name]));
        // An offset such as `+0x1c` is no part of a name.
        let stem = |name: &str| name.rfind("+0x").unwrap_or(name.len());
        let stems = BTreeSet::from_iter(names.iter().map(|name| name[..stem(name)].to_owned()));
        let short = short_names::of_names(stems.iter().map(String::as_str), Workers::ONE);
        for name in &mut names {
            let end = stem(name);
            if let Some(short) = short.get(&name[..end]) {
                name.replace_range(..end, short);
            }
        }
        self.full_name = Some(whole).filter(|whole| *whole != self.name);
    }

    /// The line with this number.
    pub fn line(&self, index: LineIndex) -> &Line {
        &self.lines[index.0]
    }

    /// The instructions. `with_source`, each change of line comes before them, from the function's own line
    /// down to that of the inlined code. Of the calls in between, only those with source are shown.
    pub fn rows(&self, with_source: bool) -> Vec<Row> {
        let (mut rows, mut last) = (Vec::new(), Vec::new());
        for (position, instruction) in self.instructions.iter().enumerate() {
            let mut chain = Vec::from_iter(instruction.lines().filter(|_| with_source && self.has_code));
            chain.retain(|&(line, inlined_from)| {
                inlined_from.is_none() || Some(line) == instruction.line || self.line(line).text.is_some()
            });
            chain.reverse();
            if !chain.is_empty() && chain != last {
                let same = chain.iter().zip(&last).take_while(|(now, before)| now == before).count();
                for &(line, function) in &chain[same.min(chain.len() - 1)..] {
                    rows.push(Row::Source { line, inlined_from: function.map(str::to_owned) });
                }
                last = chain;
            }
            rows.push(Row::Instruction(position));
        }
        rows
    }

    /// The lines that have samples, heaviest first.
    pub fn hottest_lines(&self) -> Vec<&Line> {
        let mut lines: Vec<&Line> = self.lines.iter().filter(|line| line.with_inlined.samples > 0).collect();
        lines.sort_by_key(|&line| (Reverse((line.weight, line.with_inlined)), &line.place));
        lines
    }
}

impl Line {
    /// Its file and its number, as `main.c:12` or with the folders.
    pub fn location(&self, full_path: bool) -> String {
        if full_path { format!("{}:{}", self.place.path, self.place.number) } else { self.place.to_string() }
    }
}

impl Instruction {
    /// What the jumps of [`short_text`](Self::short_text) call it, or nothing if none leads here.
    pub fn label(&self, start: u64) -> String {
        if self.is_jump_target { format!("{:x}:", self.address - start) } else { String::new() }
    }

    /// As objdump writes it: `jne    1160 <main+0x27>`.
    pub fn text(&self) -> String {
        let Some(Target { usage, address, name, .. }) = &self.target else { return self.stem.clone() };
        let name = name.as_ref().map(|name| format!(" <{name}>")).unwrap_or_default();
        let gap = if *usage == Use::Data { "        # " } else { "" };
        format!("{}{gap}{address:x}{name}", self.stem)
    }

    /// As perf's browser writes it: `jne    27` in a function that begins at `start`, and `call   free@plt`.
    pub fn short_text(&self, start: u64) -> String {
        match &self.target {
            Some(Target { instruction: Some(_), address, .. }) => {
                format!("{}{:x}", self.stem, address - start)
            }
            Some(Target { usage: Use::Data, name: Some(name), .. }) => {
                format!("{}        # {name}", self.stem)
            }
            Some(Target { name: Some(name), .. }) => format!("{}{name}", self.stem),
            _ => self.text(),
        }
    }

    /// Up or down for a jump in the function, right for one that leaves it and for a call, and else a space.
    pub fn arrow(&self) -> char {
        match &self.target {
            Some(Target { instruction: Some(_), address, .. }) if *address <= self.address => '↑',
            Some(Target { instruction: Some(_), .. }) => '↓',
            Some(Target { usage: Use::Call | Use::Jump, .. }) => '→',
            _ => ' ',
        }
    }

    /// Its own line and then those that it was inlined at, each with the inlined function that it is in.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (LineIndex, Option<&str>)> {
        let lines = [self.line].into_iter().chain(self.inlined.iter().map(|inlined| inlined.called_at));
        let functions = self.inlined.iter().map(|inlined| Some(&inlined.function[..])).chain([None]);
        lines.zip(functions).filter_map(|(line, function)| Some((line?, function)))
    }

    /// The line of the function itself.
    pub fn outermost_line(&self) -> Option<LineIndex> {
        self.inlined.last().map_or(self.line, |inlined| inlined.called_at)
    }

    /// The bytes in hex, with spaces between them.
    pub(crate) fn encoding(&self) -> String {
        self.bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
    }
}
