//! What the numbers in a result stand for.

use perfpipe_common::abi::event_type;
use perfpipe_common::profile::Weight;
use perfpipe_common::text::printable;
use perfpipe_common::{BuildId, EventAttr};

use super::frame::Frame;
use crate::index::Index;
use crate::model::Binary;

/// A position in [`Catalog::frames`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FrameId(pub u32);

/// Stands for a list of frames, which [`Catalog::stack`] gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackId(pub(super) u32);

impl StackId {
    /// The stack that has no frames.
    pub const EMPTY: StackId = StackId(0);
}

/// The events, binaries, frames and stacks that a result names by number.
#[derive(Debug, Default)]
pub struct Catalog {
    /// Indexed by [`EventIndex`](perfpipe_common::EventIndex).
    pub events: Vec<EventSummary>,
    /// Indexed by [`ModuleId`](super::ModuleId).
    pub modules: Vec<Module>,
    /// Indexed by [`FrameId`].
    pub frames: Vec<Frame>,
    /// Indexed by one less than the [`StackId`].
    pub(super) stacks: Vec<Box<[FrameId]>>,
}

/// An event, as a result shows it.
#[derive(Clone, Debug, Default)]
pub struct EventSummary {
    /// Safe to print.
    pub name: String,
    /// What percentages are shares of. Only a profile fills it in.
    pub total: Weight,
    /// How many of its samples were lost.
    pub lost: u64,
    /// Views leave it out: it only brought the records that describe tasks, or another was asked for.
    pub is_hidden: bool,
}

/// A binary, as a result shows it.
#[derive(Clone, Debug)]
pub struct Module {
    /// Without its folders.
    pub name: String,
    /// As it was recorded, and safe to print.
    pub path: String,
    /// Only a recording has it.
    pub build_id: Option<BuildId>,
}

/// What an event's period counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Time on a CPU.
    Nanoseconds,
    /// The processor's cycles.
    Cycles,
    /// Anything else.
    Events,
}

impl Catalog {
    /// One with no stacks.
    pub fn new(events: Vec<EventSummary>, modules: Vec<Module>, frames: Vec<Frame>) -> Catalog {
        Catalog { events, modules, frames, stacks: Vec::new() }
    }

    /// The frame with this number.
    #[inline]
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    /// The frames of a stack, from the leaf outward.
    pub fn stack(&self, id: StackId) -> &[FrameId] {
        id.0.checked_sub(1).map_or(&[], |position| &self.stacks[position as usize])
    }

    /// The binary that a frame lies in.
    pub fn module(&self, frame: &Frame) -> Option<&Module> {
        frame.module.map(|id| &self.modules[id.0 as usize])
    }

    /// The short name of that binary, or `[unknown]`.
    pub fn module_name(&self, frame: &Frame) -> &str {
        self.module(frame).map_or(Module::UNKNOWN, |module| &module.name)
    }
}

impl EventSummary {
    pub(super) fn all_of(index: &Index) -> Vec<EventSummary> {
        let events = &index.metadata.events;
        let lost = index.tally.lost(events);
        let summaries = events.iter().map(|(number, event)| EventSummary {
            name: printable(&event.name()).into_owned(),
            total: Weight::default(),
            lost: lost.get(&number).copied().unwrap_or(0),
            is_hidden: event.attr.is_dummy(),
        });
        summaries.collect()
    }
}

impl Module {
    /// What code in no binary is said to be in.
    pub const UNKNOWN: &str = "[unknown]";

    /// That of a recording's binary.
    pub fn of(binary: &Binary) -> Module {
        Module {
            name: printable(&binary.short_name()).into(),
            path: printable(&binary.path).into(),
            build_id: binary.build_id,
        }
    }

    /// One that is no file, such as `[JIT]`.
    pub fn made_up(name: &str) -> Module {
        Module { name: name.to_owned(), path: name.to_owned(), build_id: None }
    }
}

impl Unit {
    /// That of an event.
    pub fn of(attr: &EventAttr) -> Unit {
        const CPU_CLOCK: u64 = 0;
        const TASK_CLOCK: u64 = 1;
        const CYCLES: u32 = 0;
        match (attr.kind, attr.config) {
            (event_type::SOFTWARE, CPU_CLOCK | TASK_CLOCK) => Unit::Nanoseconds,
            // The upper half names the kind of core.
            (event_type::HARDWARE, config) if config as u32 == CYCLES => Unit::Cycles,
            _ => Unit::Events,
        }
    }
}
