//! Opens the events of a recording, settling for what the kernel allows, and controls them afterwards.

mod advice;
mod attempt;
#[cfg(test)]
mod attr_tests;
pub mod catalog;
pub mod cgroups;
mod contents;
#[cfg(test)]
pub mod fake;
mod first_caller;
mod forms;
mod header;
mod keepers;
mod kernel;
mod layout;
mod offered;
mod optional;
mod own_table;
pub mod parse;
mod reading;
#[cfg(test)]
mod scale_tests;
mod setup;
mod spec;
#[cfg(test)]
mod tests;
pub mod trace;
mod tripwire;

use std::ffi::CString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashSet;
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::records::AuxTrace;
use perfpipe_common::{Cpu, EventId, EventIndex, EventTable};

pub use contents::{Contents, USER_REGISTERS};
pub use forms::Forms;
pub use header::machine_sections;
use keepers::{Instances, Order};
pub use kernel::{Handle, Kernel, Linux};
pub use offered::is_offered;
pub use parse::Choice;
use setup::Setup;
pub use setup::{PAIRING_REGISTERS, SAMPLE_TIME_OFFSET, flight_recorder_size};
pub use spec::EventSpec;
pub use trace::{Snapshot, Trace};
pub use tripwire::Tripwire;

use crate::ring::Ring;
use crate::target::Target;
use crate::trace_ring::TraceRing;

/// In place of a CPU, for events and rings that follow their thread. The kernel reads it as -1.
pub const ANY_CPU: Cpu = Cpu(u32::MAX);
/// A thread that is being created during one pass over the events can copy its parent's old state, and join
/// the list of children too late. The second pass reaches it.
const PASSES: usize = 2;
/// The kernel waits for all CPUs each time that it removes a tracepoint or a probe, and removes one at a
/// time whichever threads ask. This many take about a second.
const SLOW_TO_CLOSE: usize = 25;

/// What the user asked to sample.
#[derive(Clone, Debug)]
pub struct Request {
    pub events: Vec<EventSpec>,
    pub rate: Rate,
    pub strict_frequency: bool,
    pub call_graph: Option<CallGraph>,
    /// Without the unwind stage, frame pointers stand in for it.
    pub lacks_unwinder: bool,
    pub contents: Contents,
    /// What sysfs and tracefs say about the events, for the header.
    pub sections: perfpipe_common::Features,
    /// The `CLOCK_*` value of the clock that stamps the records, if it is not the kernel's own.
    pub clock: Option<libc::clockid_t>,
    /// Bytes in each ring of samples: a power of two of pages.
    pub ring_size: Option<usize>,
    /// Each thread has rings of its own, in place of each CPU.
    pub per_thread: bool,
    pub trace: Option<Trace>,
    /// Sampling waits for [`EventSet::set_sampling`]. Tracking does not.
    pub starts_off: bool,
    /// The newest samples overwrite the oldest, and rings are read only on demand.
    pub overwrite: bool,
    /// For the first events, in order: the folder of the only cgroup in which each counts.
    pub cgroups: Vec<Option<PathBuf>>,
}

/// How to open an event, besides its attr.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// For a member of a group: its leader, which comes before it.
    pub leader: Option<EventIndex>,
    /// For `PERF_EVENT_IOC_SET_FILTER`.
    pub filter: Option<CString>,
    /// The only CPUs that its PMU has, as on a hybrid processor.
    pub cpus: Option<Vec<Cpu>>,
    /// The function of a kprobe or the file of a uprobe. The kernel wants its address in `config1`.
    pub probe: Option<CString>,
}

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Default,
    /// The highest frequency that the kernel allows.
    Highest,
    Frequency(u64),
    Period(u64),
}

/// Call chains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallGraph {
    /// Zero leaves it to the kernel.
    pub max_depth: u16,
    pub method: Method,
}

/// How the user's side of a call chain is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// The stack is copied, and unwound before the sample is written.
    #[default]
    Unwound,
    /// The kernel walks it.
    FramePointers,
    /// So many bytes of the stack are stored with the registers, for unwinding later.
    Copied(u32),
    /// The processor keeps a record of calls.
    Branches,
}

/// The two halves of a call chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Kernel,
    User,
}

/// What a ring carries. Tracking has rings of its own, so that a flood of samples cannot cost a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Maps, names, forks and exits.
    Tracking,
    Samples,
}

/// A ring that all events of one role on one CPU write to. An event that traces has rings apart, so that
/// a flood of samples cannot cost the records that describe its trace.
#[derive(Debug)]
pub struct Source<H> {
    pub cpu: Cpu,
    pub role: Role,
    pub ring: Ring,
    /// With the fields of AUXTRACE that say which ring it is.
    pub trace: Option<(AuxTrace, TraceRing)>,
    /// The ring of the shadows that copy stacks for these samples, and the event to poll for it.
    pub copies: Option<(Ring, Arc<H>)>,
    /// The event to poll for this ring.
    pub owner: Arc<H>,
}

/// The records that one opened event could not write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub event: EventIndex,
    pub id: EventId,
    pub cpu: Cpu,
    pub count: u64,
}

/// The opened events of a recording. Dropping it, and the rings, closes them.
#[derive(Debug)]
pub struct EventSet<H> {
    /// The sampled events in the user's order, then the tracking event. They are as they are stored.
    pub table: EventTable,
    pub forms: Arc<Forms>,
    /// The ids opened on threads that appeared while attaching, and so may also have inherited events.
    pub late_ids: HashSet<EventId>,
    /// What the user should know about how this differs from the request.
    pub notes: Vec<String>,
    instances: Instances<H>,
    /// The events that follow a leader.
    members: HashSet<EventIndex>,
    /// How many distinct tracepoints and probes there are.
    hooks: usize,
}

/// Opens every event on every CPU and thread of `target`. They start out disabled.
pub fn open<K: Kernel>(kernel: &K, request: &Request, target: &Target) -> Result<Opened<K::Handle>> {
    let mut setup = Setup::new(kernel, request, target)?;
    kernel.raise_descriptor_limit();
    loop {
        // A refusal nearly always meets the first call of its kind, so starting over costs little,
        // and all CPUs end up with the same attrs.
        match attempt::open_all(kernel, &setup, request) {
            Ok(opened) => return Ok(opened),
            Err(refusal) if setup.give_way(kernel, &refusal) => {}
            Err(refusal) => return Err(advice::explain(kernel, &setup, &refusal)),
        }
    }
}

/// The events, and the rings that they write to.
pub type Opened<H> = (EventSet<H>, Vec<Source<H>>);

impl<H: Handle> EventSet<H> {
    pub fn role_of(&self, event: EventIndex) -> Role {
        if event.0 as usize + 1 == self.table.len() { Role::Tracking } else { Role::Samples }
    }

    pub fn sampled_names(&self) -> Vec<String> {
        let sampled = self.table.iter().filter(|(index, _)| self.role_of(*index) == Role::Samples);
        sampled.map(|(_, event)| String::from_utf8_lossy(&event.name()).into_owned()).collect()
    }

    pub fn samples_kernel(&self) -> bool {
        self.table.iter().any(|(_, event)| !event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL))
    }

    pub fn descriptor_count(&self) -> usize {
        self.instances.count()
    }

    /// It must come before sampling does, so that no sample lacks its map.
    pub fn start_tracking(&self) -> io::Result<()> {
        self.switch(true, PASSES, |event| self.role_of(event) == Role::Tracking)
    }

    /// Turns all sampled events on or off, or just one.
    pub fn set_sampling(&self, on: bool, only: Option<EventIndex>) -> io::Result<()> {
        let is_chosen = |event| self.role_of(event) == Role::Samples && only.is_none_or(|only| only == event);
        self.switch(on, PASSES, is_chosen)
    }

    /// Turns an event back on that the kernel may have turned off.
    pub fn resume(&self, event: EventIndex) -> io::Result<()> {
        self.switch(true, 1, |other| other == event)
    }

    pub fn disable(&self) -> io::Result<()> {
        let stop = |role| self.switch(false, 1, |event| self.role_of(event) == role);
        stop(Role::Samples).and(stop(Role::Tracking))
    }

    /// The kernel's own count of what found a ring full, which it keeps from Linux 6.0 on. Unlike LOST
    /// records, it includes a loss that no record followed.
    pub fn losses(&self) -> Vec<Loss> {
        self.instances.carry_out(&Order::CountLosses).unwrap_or_default()
    }

    /// What to say before this is dropped, if that will take long enough to look like a hang.
    pub fn closing_note(&self) -> Option<String> {
        let count = self.hooks;
        (count >= SLOW_TO_CLOSE).then(|| {
            format!(
                "the output is complete: waiting for the kernel to remove {count} tracepoints, one by one"
            )
        })
    }

    fn switch(&self, on: bool, passes: usize, is_chosen: impl Fn(EventIndex) -> bool) -> io::Result<()> {
        let send = |to_members: bool| {
            let is_meant =
                |event| is_chosen(self.forms.original(event)) && self.members.contains(&event) == to_members;
            let chosen: Arc<[bool]> = self.forms.opened.iter().map(|(event, _)| is_meant(event)).collect();
            let passes = if chosen.contains(&true) { passes } else { 0 };
            let order = Order::Switch { on, chosen };
            (0..passes).try_for_each(|_| self.instances.carry_out(&order).map(drop))
        };
        // Members change while their leader is off, so that a group starts and stops as one.
        send(on).and(send(!on))
    }
}
