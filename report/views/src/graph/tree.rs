//! Builds the part of a call tree that will be shown.
//!
//! It is built from the top down, by splitting the stacks at each fork. A branch below the threshold is
//! dropped as soon as it is weighed, so the whole tree never exists.

use std::cmp::Reverse;

use perfpipe_engine::FrameId;
use perfpipe_profile::Weight;
use prefetch_index::prefetch_index;

use super::{GraphStyle, Mode, Order};
use crate::classes::Classes;

/// The stacks of a row lie all over memory, so each is asked for so many turns early.
pub(super) const LOOKAHEAD: usize = 24;

/// What is left of a callchain, with its leaf end first.
#[derive(Clone, Copy, Debug)]
pub struct Path<'a> {
    /// The part of a stack that a tree is made of.
    pub frames: &'a [FrameId],
    /// The weight of that stack.
    pub weight: Weight,
}

impl Path<'_> {
    #[inline]
    fn prefetch(&self, order: Order) {
        prefetch_index(
            self.frames,
            if order == Order::Caller { self.frames.len().saturating_sub(1) } else { 0 },
        );
    }

    /// Takes off the frame that comes next in `order`.
    #[inline]
    pub fn advance(&mut self, order: Order) -> Option<FrameId> {
        match order {
            Order::Caller => self.frames.split_off_last().copied(),
            Order::Callee => self.frames.split_off_first().copied(),
        }
    }
}

/// A run of frames with no fork in it. The root has no frames.
#[derive(Debug, Default)]
pub struct Node {
    pub frames: Vec<FrameId>,
    /// Of the paths that end here.
    pub own: Weight,
    /// Of the paths that go on, shown or not.
    pub below: Weight,
    /// Heaviest first.
    pub children: Vec<Node>,
}

impl Node {
    pub fn total(&self) -> Weight {
        let mut total = self.own;
        total += self.below;
        total
    }
}

/// What goes on from a fork into one function.
#[derive(Clone, Copy, Debug, Default)]
struct Branch {
    weight: Weight,
    paths: usize,
    /// Its position among the fork's children, if it is shown.
    child: Option<usize>,
}

/// One worker's room for building trees.
#[derive(Debug)]
pub(crate) struct TreeBuilder<'a> {
    functions: &'a Classes,
    style: GraphStyle,
    /// For each function. All are blank between two forks.
    branches: Vec<Branch>,
}

impl<'a> TreeBuilder<'a> {
    pub(super) fn new(functions: &'a Classes, style: GraphStyle) -> Self {
        TreeBuilder { functions, style, branches: vec![Branch::default(); functions.examples.len()] }
    }

    /// `total` is the period that the threshold is a share of.
    pub(super) fn build(&mut self, paths: Vec<Path<'_>>, total: u64) -> Node {
        let mut root = Node::default();
        self.grow(&mut root, paths, total);
        root
    }

    fn grow(&mut self, node: &mut Node, mut paths: Vec<Path<'_>>, total: u64) {
        let (mut met, mut functions) = (Vec::new(), Vec::with_capacity(paths.len()));
        loop {
            self.step(node, &mut paths, &mut functions, &mut met);
            // While all paths go the same way, they lengthen this node.
            let (&[only], false, 0) = (met.as_slice(), node.frames.is_empty(), node.own.samples) else {
                break;
            };
            node.frames.push(FrameId(self.functions.examples[only as usize]));
            self.branches[only as usize] = Branch::default();
        }

        met.iter().for_each(|&function| node.below += self.branches[function as usize].weight);
        let whole = if self.style.mode == Mode::Fractal { node.below.period } else { total };
        let least = self.style.least_period(whole);
        let mut shown: Vec<u32> = met
            .iter()
            .copied()
            .filter(|&function| self.branches[function as usize].weight.period >= least)
            .collect();
        shown.sort_unstable_by_key(|&function| (Reverse(self.branches[function as usize].weight), function));
        let mut parts = Vec::with_capacity(shown.len());
        for &function in &shown {
            let branch = &mut self.branches[function as usize];
            branch.child = Some(parts.len());
            parts.push(Vec::with_capacity(branch.paths));
        }
        for (path, function) in paths.into_iter().zip(functions) {
            self.branches[function as usize].child.inspect(|&child| parts[child].push(path));
        }
        met.iter().for_each(|&function| self.branches[function as usize] = Branch::default());

        for (function, paths) in shown.into_iter().zip(parts) {
            let mut child =
                Node { frames: vec![FrameId(self.functions.examples[function as usize])], ..Node::default() };
            self.grow(&mut child, paths, total);
            node.children.push(child);
        }
    }

    /// Takes the next frame off every path, and weighs the branches. `functions` gets each path's
    /// function, and `met` the distinct ones. Paths that have no more frames end in `node`.
    fn step(
        &mut self,
        node: &mut Node,
        paths: &mut Vec<Path<'_>>,
        functions: &mut Vec<u32>,
        met: &mut Vec<u32>,
    ) {
        functions.clear();
        met.clear();
        let mut kept = 0;
        for position in 0..paths.len() {
            paths.get(position + LOOKAHEAD).inspect(|later| later.prefetch(self.style.order));
            let mut path = paths[position];
            let Some(frame) = path.advance(self.style.order) else {
                node.own += path.weight;
                continue;
            };
            let function = self.functions.of[frame.0 as usize];
            let branch = &mut self.branches[function as usize];
            if branch.paths == 0 {
                met.push(function);
            }
            branch.paths += 1;
            branch.weight += path.weight;
            functions.push(function);
            paths[kept] = path;
            kept += 1;
        }
        paths.truncate(kept);
    }
}

impl GraphStyle {
    /// The period that a branch needs to be shown.
    pub fn least_period(&self, whole: u64) -> u64 {
        (whole as f64 * self.threshold / 100.0) as u64
    }
}
