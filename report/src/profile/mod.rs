//! The resolved, aggregated result. Every aggregate view reads this and nothing else.
//!
//! Ids depend on which worker met a frame first, so no view may let them decide its output.

mod addresses;
mod build;
pub mod folded;
mod frames;
pub mod live;
pub mod off_cpu;
pub mod portable;
mod stacks;
mod trace;
mod worker;

use std::sync::Arc;

pub use addresses::Addresses;
pub use build::{Dimensions, Recipe, build, summarize_events};
pub use frames::FrameTable;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::profile::Text;
pub use perfpipe_common::profile::Weight;
use perfpipe_common::{BuildId, Cpu, EventIndex, Pid, Tid, Timestamp};
pub use stacks::{Shard, Stack};
pub use trace::{Cell, TraceKey};
pub use worker::{FrameCache, Shared};

use crate::index::TimeSpan;
use crate::resolve::{SourceLine, binary_in_made_up_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FrameId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContextId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u32);

#[derive(Debug, Default)]
pub struct Profile {
    /// Indexed by [`EventIndex`].
    pub events: Vec<EventSummary>,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub contexts: Vec<Context>,
    /// Each distinct stack is in exactly one.
    pub shards: Vec<Shard>,
    /// Only with [`Dimensions::addresses`].
    pub addresses: Option<Addresses>,
    /// Empty if the times are not known.
    pub sample_times: TimeSpan,
    /// What was lost, cut or left unnamed, a sentence each.
    pub warnings: Vec<String>,
    /// Only with [`Dimensions::portable`].
    pub provenance: Option<portable::Provenance>,
}

#[derive(Clone, Debug, Default)]
pub struct EventSummary {
    pub name: String,
    /// What percentages are shares of. It includes what [`Profile::retain`] took out.
    pub total: Weight,
    pub lost: u64,
    /// Views leave it out: it only brought the records that describe tasks, or another was asked for.
    pub is_hidden: bool,
}

/// A binary.
#[derive(Clone, Debug)]
pub struct Module {
    pub name: String,
    pub path: String,
    /// Only a recording has it.
    pub build_id: Option<BuildId>,
}

/// A function, or an address that lies in none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub module: Option<ModuleId>,
    pub function: Option<String>,
    /// The function's start, which tells apart those of one name; without a function, the address.
    pub address: u64,
    pub mode: CpuMode,
    /// It has no address: all copies of it in one binary are one function.
    pub is_inlined: bool,
    /// Only with [`Dimensions::lines`].
    pub line: Option<Box<SourceLine>>,
}

impl Frame {
    /// Whether a symbol or debug information names it, and not just its place in its binary.
    pub fn has_real_name(&self) -> bool {
        self.function.as_deref().is_some_and(|name| binary_in_made_up_name(name).is_none())
    }
}

/// What sets samples apart besides their stack. Only the [`Dimensions`] that were asked for are filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    pub event: EventIndex,
    pub comm: String,
    pub thread: Option<ThreadLabel>,
    pub cpu: Option<Cpu>,
    /// The start of the slice of time.
    pub time: Timestamp,
    pub cgroup: Option<String>,
    pub branch: BranchOutcome,
    /// For [`TraceKey::text`].
    pub trace: Option<Arc<str>>,
    /// Keys and values, sorted by key.
    pub labels: Option<Arc<[(Text, Text)]>>,
}

impl Context {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_deref()?.iter().find(|label| *label.0 == *key).map(|label| &*label.1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ThreadLabel {
    pub pid: Pid,
    pub tid: Tid,
    /// The names that the thread and its process ended with.
    pub name: String,
    pub process_name: String,
}

/// In a profile of branches, a stack's leaf is where a branch went, and its one frame where it came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BranchOutcome {
    /// `None` if the hardware does not say.
    pub mispredicted: Option<bool>,
    pub in_transaction: bool,
    pub aborted: bool,
    pub cycles: u16,
}

impl Profile {
    #[inline]
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    #[inline]
    pub fn context(&self, id: ContextId) -> &Context {
        &self.contexts[id.0 as usize]
    }

    pub fn module(&self, frame: &Frame) -> Option<&Module> {
        frame.module.map(|id| &self.modules[id.0 as usize])
    }

    pub fn module_name(&self, frame: &Frame) -> &str {
        self.module(frame).map_or("[unknown]", |module| &module.name)
    }

    /// Keeps the stacks whose context and leaf both pass. The totals stay as they are.
    pub fn retain(&mut self, context: impl Fn(&Context) -> bool, leaf: impl Fn(&Profile, &Frame) -> bool) {
        let contexts: Vec<bool> = self.contexts.iter().map(context).collect();
        let leaves: Vec<bool> = self.frames.iter().map(|frame| leaf(self, frame)).collect();
        for shard in &mut self.shards {
            shard.stacks.retain(|stack| contexts[stack.context.0 as usize] && leaves[stack.leaf.0 as usize]);
        }
        if let Some(Addresses { sampled, .. }) = &mut self.addresses {
            sampled.retain(|sample| contexts[sample.context.0 as usize] && leaves[sample.leaf.0 as usize]);
        }
    }

    /// For a process that is about to end, which frees a large profile at once.
    pub fn into_warnings(mut self) -> Vec<String> {
        const SLOW_TO_FREE: usize = 1000;
        let warnings = std::mem::take(&mut self.warnings);
        if self.frames.len() >= SLOW_TO_FREE {
            std::mem::forget(self);
        }
        warnings
    }

    /// Makes each event's total that of the stacks that are left.
    pub fn recount(&mut self) {
        self.events.iter_mut().for_each(|event| event.total = Weight::default());
        for stack in self.shards.iter().flat_map(|shard| &shard.stacks) {
            self.events[self.contexts[stack.context.0 as usize].event.0 as usize].total += stack.weight;
        }
    }
}
