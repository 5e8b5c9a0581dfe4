//! Builds the part of a call tree that will be shown.
//!
//! It is built from the top down, by splitting the stacks at each fork. A branch below the threshold is
//! dropped as soon as it is weighed, so the whole tree never exists.

use std::cmp::Reverse;

use perfpipe_engine::FrameId;
use perfpipe_profile::{Weight, sum};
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
        let next = if order == Order::Caller { self.frames.len().saturating_sub(1) } else { 0 };
        prefetch_index(self.frames, next);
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
        sum([self.own, self.below])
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
pub struct TreeBuilder<'a> {
    functions: &'a Classes,
    /// For each function. All are blank between two forks.
    branches: Vec<Branch>,
    /// The function that each path goes on into, and the distinct ones among those.
    taken: Vec<u32>,
    met: Vec<u32>,
}

impl<'a> TreeBuilder<'a> {
    /// The frames of each class of `functions` are one to it.
    pub fn new(functions: &'a Classes) -> Self {
        let branches = vec![Branch::default(); functions.examples.len()];
        TreeBuilder { functions, branches, taken: Vec::new(), met: Vec::new() }
    }

    /// Each function that comes next on some of the paths, heaviest first, with what is left of those.
    pub fn split<'p>(&mut self, mut paths: Vec<Path<'p>>, order: Order) -> Vec<(FrameId, Vec<Path<'p>>)> {
        self.step(&mut paths, order);
        self.deal_out(paths, 0)
    }

    /// The tree that begins with `first`. `total` is the period that the threshold is a share of.
    pub(super) fn build(
        &mut self,
        first: Option<FrameId>,
        mut paths: Vec<Path<'_>>,
        style: &GraphStyle,
        total: u64,
    ) -> Node {
        let mut node = Node { frames: Vec::from_iter(first), ..Node::default() };
        loop {
            node.own = self.step(&mut paths, style.order);
            // While all paths go the same way, they lengthen this node.
            let (&[only], Some(_), 0) = (self.met.as_slice(), first, node.own.samples) else { break };
            node.frames.push(FrameId(self.functions.examples[only as usize]));
            self.branches[only as usize] = Branch::default();
        }
        node.below = sum(self.met.iter().map(|&function| self.branches[function as usize].weight));
        let least = style.least_period(if style.mode == Mode::Fractal { node.below.period } else { total });
        for (frame, paths) in self.deal_out(paths, least) {
            node.children.push(self.build(Some(frame), paths, style, total));
        }
        node
    }

    /// Ends the fork that `step` has weighed. Branches with less than `least` period are dropped.
    fn deal_out<'p>(&mut self, paths: Vec<Path<'p>>, least: u64) -> Vec<(FrameId, Vec<Path<'p>>)> {
        let TreeBuilder { functions, branches, taken, met } = self;
        let mut shown = met.clone();
        shown.retain(|&function| branches[function as usize].weight.period >= least);
        shown.sort_unstable_by_key(|&function| (Reverse(branches[function as usize].weight), function));
        let mut parts = Vec::with_capacity(shown.len());
        if met.len() == 1 {
            // A run of calls with no fork needs no more memory.
            parts.push(paths);
        } else {
            for &function in &shown {
                let branch = &mut branches[function as usize];
                branch.child = Some(parts.len());
                parts.push(Vec::with_capacity(branch.paths));
            }
            for (path, &function) in paths.into_iter().zip(&*taken) {
                branches[function as usize].child.inspect(|&child| parts[child].push(path));
            }
        }
        met.iter().for_each(|&function| branches[function as usize] = Branch::default());
        shown.into_iter().map(|function| FrameId(functions.examples[function as usize])).zip(parts).collect()
    }

    /// Takes the next frame off every path, and weighs the branches. Gives the weight of the paths that had none.
    fn step(&mut self, paths: &mut Vec<Path<'_>>, order: Order) -> Weight {
        let TreeBuilder { functions, branches, taken, met } = self;
        taken.clear();
        met.clear();
        let (mut kept, mut ended) = (0, Weight::default());
        for position in 0..paths.len() {
            paths.get(position + LOOKAHEAD).inspect(|later| later.prefetch(order));
            let mut path = paths[position];
            let Some(frame) = path.advance(order) else {
                ended += path.weight;
                continue;
            };
            let function = functions.of[frame.0 as usize];
            let branch = &mut branches[function as usize];
            if branch.paths == 0 {
                met.push(function);
            }
            branch.paths += 1;
            branch.weight += path.weight;
            taken.push(function);
            paths[kept] = path;
            kept += 1;
        }
        paths.truncate(kept);
        ended
    }
}

impl GraphStyle {
    /// The period that a branch needs to be shown.
    pub fn least_period(&self, whole: u64) -> u64 {
        (whole as f64 * self.threshold / 100.0) as u64
    }
}
