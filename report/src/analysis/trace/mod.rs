//! `trace`: system calls with their arguments and durations, among page faults and other tracepoints.
//!
//! `events` decodes, `tracer` pairs each return with its call, and `text` or `json` writes the `Line`s.

mod abi;
mod arguments;
mod constants;
mod events;
mod json;
mod line;
mod selector;
mod summary;
mod text;
mod tracer;

use perfpipe_common::{Cpu, Pid, Tid};

pub use abi::Abi;
pub use events::FaultKind;
pub use selector::Selector;
pub use summary::{SummaryMode, SummaryStyle};
pub use tracer::Tracer;

use crate::resolve::Hit;

#[derive(Debug)]
pub struct Options {
    pub is_live: bool,
    pub selector: Selector,
    pub tasks: Tasks,
    pub shows_calls: bool,
    /// `None` shows whichever the recording has.
    pub faults: Option<FaultKind>,
    /// Whether there are any lines before the summary.
    pub shows_events: bool,
    pub summary: Option<SummaryStyle>,
    /// In nanoseconds.
    pub least_duration: Option<u64>,
    pub only_failures: bool,
    pub min_stack: usize,
    pub max_stack: usize,
    /// In the callchains of system calls, where they are the same every time.
    pub hides_kernel_frames: bool,
    pub max_events: u64,
    pub is_json: bool,
    pub shows_full_time: bool,
    pub shows_cpu: bool,
}

/// Whose events are shown. An empty list sets no condition.
#[derive(Debug, Default)]
pub struct Tasks {
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    pub cpus: Vec<Cpu>,
    pub left_out: Vec<Pid>,
}

impl Tasks {
    fn admit(&self, hit: &Hit<'_>) -> bool {
        let (pid, tid) = (hit.thread.pid, hit.thread.tid);
        ((self.pids.is_empty() && self.tids.is_empty())
            || self.pids.contains(&pid)
            || self.tids.contains(&tid))
            && (self.cpus.is_empty() || hit.sample.origin.cpu.is_some_and(|cpu| self.cpus.contains(&cpu)))
            && !self.left_out.iter().any(|&other| other == pid || other.main_thread() == tid)
    }
}
