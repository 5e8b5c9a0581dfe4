//! One worker's way from a sample to its frames.

mod finder;
mod reshaping;

use finder::Finder;
use foldhash::HashMap;
use perfpipe_common::records::Observation;
use perfpipe_unwind::OuterFrames;
use reshaping::Reshaping;
pub use reshaping::{Piece, Reshaped};

use super::scene::Scene;
use crate::diagnostics::Findings;
use crate::frames::{Detail, Frame, FrameId, Module, StackId};
use crate::model::{BinaryId, ThreadName};
use crate::resolve::{AddressCache, CodeAddress, Hit, StackEnd, Walker};
use crate::tracepoints::{FunctionNames, TracepointSample};

/// What a worker remembers from the first batch to the last.
#[derive(Default)]
pub(super) struct Memory {
    walker: Walker,
    stacks: HashMap<Box<[FrameId]>, StackId>,
    /// Whether the filter admits a place.
    admitted: AddressCache,
    functions: FunctionNames,
    names_version: u32,
    findings: Findings,
    /// How many samples each frame was the leaf of.
    leaves: Vec<u64>,
    stack: Vec<FrameId>,
    reshaping: Reshaping,
}

/// Finds the frames of samples. Each worker has its own, so it takes no lock for what it has met before.
pub struct Resolver<'a> {
    /// What all workers share.
    pub scene: &'a Scene<'a>,
    memory: &'a mut Memory,
    finder: Finder<'a>,
}

/// A sample's frames.
pub struct Resolved<'a> {
    /// The real function that it hit.
    pub leaf: FrameId,
    /// From the innermost frame outward. It is never empty.
    pub stack: &'a [FrameId],
}

impl Memory {
    pub fn forget_unwind_rules(&mut self) {
        let ends = std::mem::take(&mut self.walker.ends);
        self.walker = Walker::default();
        self.walker.ends = ends;
    }

    pub fn report(&self, findings: &mut Findings, frames: &[Frame]) {
        findings.ends.add(&self.walker.ends);
        findings.unnamed.add(&self.findings.unnamed);
        findings.has_admitted = findings.has_admitted.max(self.findings.has_admitted);
        for (frame, &samples) in frames.iter().zip(&self.leaves).filter(|&(_, &samples)| samples > 0) {
            findings.unnamed.count(frame.binary(), frame.has_real_name(), samples);
        }
    }
}

impl<'a> Resolver<'a> {
    pub(super) fn new(scene: &'a Scene<'a>, memory: &'a mut Memory) -> Resolver<'a> {
        if std::mem::replace(&mut memory.names_version, scene.names_version) != scene.names_version {
            (memory.admitted, memory.reshaping) = Default::default();
        }
        memory.walker.starts_at_exact_leaves = scene.needs.exact_leaves;
        Resolver { scene, memory, finder: Finder::new(scene) }
    }

    /// The frames of a sample. If it has no name, the pass's diagnostics will say so.
    #[inline]
    pub fn resolve(&mut self, hit: &Hit<'_>) -> Resolved<'_> {
        let mut stack = std::mem::take(&mut self.memory.stack);
        let reshaped = self.reshaped(hit).map(|Reshaped { own, stack: pieces }| {
            stack.clear();
            stack.extend(pieces.iter().map(|piece| piece.frame));
            own.frame
        });
        let leaf = reshaped.unwrap_or_else(|| {
            self.find_stack(hit, self.scene.max_stack, &mut stack);
            let leaf = self.leaf_of(hit);
            self.leaf(leaf)
        });
        self.memory.stack = stack;
        let Memory { leaves, stack, .. } = self.memory;
        leaves.resize(leaves.len().max(leaf.0 as usize + 1), 0);
        leaves[leaf.0 as usize] += 1;
        stack.extend(stack.is_empty().then_some(leaf));
        Resolved { leaf, stack: &self.memory.stack }
    }

    /// The number of a sample's stack, with `depth` real frames at most.
    #[inline]
    pub fn stack_id(&mut self, hit: &Hit<'_>, depth: usize) -> StackId {
        let mut stack = std::mem::take(&mut self.memory.stack);
        self.find_stack(hit, depth, &mut stack);
        let id = self.memory.stacks.get(&stack[..]).copied().unwrap_or_else(|| {
            *self.memory.stacks.entry(stack[..].into()).or_insert(self.scene.frames.stack(&stack))
        });
        self.memory.stack = stack;
        id
    }

    /// The name of a sample's thread.
    pub fn thread_name(&self, hit: &Hit<'_>) -> ThreadName {
        // How far a pipe has been read ahead is a matter of chance.
        let has_hindsight = self.scene.needs.hindsight && self.scene.batch.is_whole;
        if has_hindsight { hit.index.model.name_in_hindsight(hit.thread.name) } else { hit.thread.name }
    }

    /// A sample of a tracepoint, ready to print.
    pub fn tracepoint<'h>(&'h mut self, hit: &'h Hit<'h>) -> Option<TracepointSample<'h>> {
        self.scene.printers.open(hit, self.scene.library, &mut self.memory.functions)
    }

    /// Whether the user's filter admits a sample.
    #[inline]
    pub(super) fn admits(&mut self, hit: &Hit<'_>) -> bool {
        let origin = &hit.sample.origin;
        let is_admitted = self.scene.window.admits(origin.time, origin.cpu)
            && (!self.scene.filter.names_something() || self.admits_by_name(hit));
        self.memory.findings.has_admitted = self.memory.findings.has_admitted.max(Some(is_admitted));
        is_admitted
    }

    fn admits_by_name(&mut self, hit: &Hit<'_>) -> bool {
        let (scene, model) = (self.scene, &hit.index.model);
        let admits_frame = |frame: &Frame| {
            scene.filter.admits_frame(frame, frame.binary().map(|id| Module::of(model.binary(id))).as_ref())
        };
        let admits_place = |place| scene.frames_at(place, Detail::default()).last().is_some_and(admits_frame);
        let task = Some((hit.thread.pid, hit.thread.tid));
        if !scene.filter.admits_thread(hit.event, task, &model.name(self.thread_name(hit))) {
            return false;
        }
        if !scene.filter.reshape.is_idle() {
            return self
                .own_if_in_focus(hit)
                .is_some_and(|own| !scene.filter.names_code() || admits_frame(scene.frames.get(own)));
        }
        let leaf = self.leaf_of(hit);
        self.memory.admitted.get(leaf, model, |place| admits_place(place).into()) != 0
    }
}

/// The single steps, for a command that takes each for many samples at once, or that shows addresses.
impl Resolver<'_> {
    /// Visits the addresses of a sample's stack from the leaf outward. One that is cut ends in a marker.
    #[inline(always)]
    pub fn walk(&mut self, hit: &Hit<'_>, depth: usize, visit: impl FnMut(CodeAddress)) {
        self.memory.walker.walk(hit, self.scene.library, depth, visit);
    }

    /// As [`walk`](Self::walk), but it gives the reason in place of a marker. `outer` is more of the stack.
    #[inline(always)]
    pub fn walk_code<'h>(
        &mut self,
        hit: &Hit<'h>,
        depth: usize,
        outer: Option<&mut OuterFrames<'h>>,
        visit: impl FnMut(CodeAddress),
    ) -> StackEnd {
        self.memory.walker.walk_code(hit, self.scene.library, depth, outer, visit)
    }

    /// The address that a sample counts for: where it hit, or the first frame beyond a runtime's machinery.
    #[inline(always)]
    pub fn leaf_of(&mut self, hit: &Hit<'_>) -> CodeAddress {
        self.memory.walker.leaf(hit, self.scene.library)
    }

    /// Has the frames of a runtime woven into the stacks that are unwound from now on.
    pub fn weave(&mut self, observation: Option<Observation>) {
        self.memory.walker.observation = observation;
    }

    /// Whether a caller would be added to this sample's chain, unless that says that it is whole.
    pub fn doubts_chain(&mut self, hit: &Hit<'_>) -> bool {
        self.memory.walker.doubts_chain(hit)
    }

    /// Puts the frames of a sample's stack in `stack`, with `depth` real ones at most.
    #[inline(always)]
    pub fn find_stack(&mut self, hit: &Hit<'_>, depth: usize, stack: &mut Vec<FrameId>) {
        stack.clear();
        self.memory.walker.walk_runs(
            hit,
            self.scene.library,
            depth,
            #[inline(always)]
            |first, callers| self.finder.extend(first, callers, stack),
        );
    }

    /// The frame that a sample at this address counts for.
    #[inline(always)]
    pub fn leaf(&mut self, code: CodeAddress) -> FrameId {
        self.scene.frames.cache.leaf(self.finder.find(code))
    }

    /// Adds the frames at an address to a stack.
    #[inline(always)]
    pub fn extend(&mut self, code: CodeAddress, stack: &mut Vec<FrameId>) {
        self.scene.frames.cache.extend(self.finder.find(code), stack);
    }

    /// Counts a sample for the diagnostics about names, as [`resolve`](Self::resolve) does by itself.
    #[inline]
    pub fn count_leaf(&mut self, binary: Option<BinaryId>, is_named: bool) {
        self.memory.findings.unnamed.count(binary, is_named, 1);
    }
}
