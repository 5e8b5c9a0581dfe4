//! What a profile tells apart.

use std::num::NonZeroU64;

use perfpipe_common::EventIndex;
use perfpipe_engine::{Detail, Filter, Needs};
use perfpipe_tracepoints::FieldId;

/// What a profile tells apart besides events, commands and leaves. Each makes it larger.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dimensions {
    /// Whole stacks count, and not only their leaves.
    pub callchain: bool,
    /// The callchain of a precise sample starts where its interrupt came, as in perf's tables, and not at its leaf.
    pub skid: bool,
    /// Each line of source is a frame of its own.
    pub lines: bool,
    /// Each thread counts apart.
    pub thread: bool,
    /// Each command line does.
    pub command_line: bool,
    /// Each CPU does.
    pub cpu: bool,
    /// The length of a slice, in nanoseconds.
    pub time: Option<NonZeroU64>,
    /// Each cgroup does.
    pub cgroup: bool,
    /// Each branch of a branch stack counts, in place of the sample.
    pub branches: bool,
    /// The weight of each leaf address is kept too, for annotation. It adds no stacks. Branches have none.
    pub addresses: bool,
    /// The time of each sample is kept too. It adds no stacks.
    pub timeline: bool,
    /// A sample without a callchain has its own frames for one.
    pub always_chain: bool,
    /// Running and waiting make one event, and the others are left out.
    pub wall_clock: bool,
    /// Samples of tracepoints count apart by these texts.
    pub tracepoint: &'static [TracepointKey],
    /// Contexts have their labels.
    pub labels: bool,
    /// What the stored form needs is kept too.
    pub portable: bool,
}

impl Dimensions {
    /// Whether only the event and the command tell the contexts of samples apart.
    pub(crate) fn has_plain_contexts(&self) -> bool {
        // Each is named, so that the compiler asks about a new one.
        let Dimensions {
            thread,
            command_line,
            cpu,
            time,
            cgroup,
            branches,
            tracepoint,
            callchain: _,
            skid: _,
            lines: _,
            addresses: _,
            timeline: _,
            always_chain: _,
            wall_clock: _,
            labels: _,
            portable: _,
        } = *self;
        !(thread || command_line || cpu || cgroup || branches) && time.is_none() && tracepoint.is_empty()
    }

    /// These, and what the filter needs.
    pub(crate) fn for_filter(mut self, filter: &Filter) -> Dimensions {
        self.labels |= !filter.labels.is_empty();
        self.thread |= filter.names_threads();
        if !filter.reshape.is_idle() {
            (self.always_chain, self.callchain, self.skid) = (true, true, false);
        }
        self
    }

    pub(crate) fn keeps_addresses(self) -> bool {
        self.addresses && !self.branches
    }

    pub(crate) fn needs(self) -> Needs {
        let detail = Detail { inlined: self.callchain && !self.branches, lines: self.lines, exact: false };
        Needs { detail, exact_leaves: !self.skid, ..Needs::default() }
    }
}

/// A tracepoint's whole text, or one of its fields.
#[derive(Debug, PartialEq, Eq)]
pub struct TracepointKey {
    /// The field's, as a table shows it. `None` for the whole text.
    pub name: Option<String>,
    /// Without the names of flags and constants.
    pub is_raw: bool,
    /// For each event that it is about.
    pub cells: Vec<Option<Cell>>,
}

/// What a key is for one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// How many of the keys before it are about the same event.
    pub position: usize,
    /// `None` for the whole text.
    pub field: Option<FieldId>,
}

impl TracepointKey {
    /// `None` if the key is not about this event.
    pub fn cell(&self, event: EventIndex) -> Option<Cell> {
        *self.cells.get(event.0 as usize)?
    }
}
