//! What the user asked to sample.

use std::path::PathBuf;

use perfpipe_common::abi::{BranchFormat, SampleFormat};
use perfpipe_events::{EventSpec, HardwareTrace, Rate, Side};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub events: Vec<EventSpec>,
    pub rate: Rate,
    pub strict_frequency: bool,
    pub call_graph: Option<CallGraph>,
    /// Without the unwind stage, frame pointers stand in for it.
    pub lacks_unwinder: bool,
    pub samples_heap: bool,
    /// It ends once it has a sample of each thread.
    pub glimpses: bool,
    pub contents: SampleContents,
    /// What sysfs and tracefs say about the events, for the header.
    pub sections: perfpipe_common::Features,
    /// The `CLOCK_*` value of the clock that stamps the records, if it is not the kernel's own.
    pub clock: Option<libc::clockid_t>,
    /// Bytes in each ring of samples: a power of two of pages.
    pub ring_size: Option<usize>,
    /// The command is one of many ranks that a launcher starts on this machine.
    pub is_rank: bool,
    /// Each thread has rings of its own, in place of each CPU.
    pub per_thread: bool,
    pub hardware_trace: Option<HardwareTrace>,
    /// Bytes in each ring of hardware trace: a power of two of pages.
    pub aux_ring_size: Option<usize>,
    pub snapshot: Option<Snapshot>,
    /// Sampling waits for `set_sampling`. Tracking does not.
    pub starts_off: bool,
    /// The newest samples overwrite the oldest, and rings are read only on demand.
    pub overwrite: bool,
    /// For the first events, in order: the folder of the only cgroup in which each counts.
    pub cgroups: Vec<Option<PathBuf>>,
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

/// What the flags ask of every event.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleContents {
    /// The fields that need no other setting.
    pub fields: SampleFormat,
    pub branches: BranchFormat,
    pub user_registers: u64,
    pub interrupt_registers: u64,
    /// The only side of call chains to record.
    pub chain_side: Option<Side>,
    pub context_switches: bool,
    pub no_inherit: bool,
    pub no_descendants: bool,
}

/// The value of `-S`: the newest trace overwrites the oldest, and rings are read only on demand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub at_exit: bool,
    /// The most bytes to take from each ring.
    pub size: Option<usize>,
}
