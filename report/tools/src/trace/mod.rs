//! `trace`: system calls with their arguments and durations, among page faults and other tracepoints.
//!
//! `events` decodes, `tracer` pairs each return with its call, and `text` or `json` writes the `Line`s.

mod abi;
mod arguments;
mod constants;
mod events;
mod json;
mod line;
mod parameter;
mod selector;
mod summary;
mod text;
mod tracer;

pub use abi::Abi;
pub use events::FaultKind;
use perfpipe_common::{Cpu, Pid, Tid};
use perfpipe_engine::Hit;
pub use selector::Selector;
pub use summary::{SummaryMode, SummaryStyle};
pub use tracer::Tracer;

/// What `trace` is asked for.
#[derive(Debug)]
pub struct Options {
    /// The recorder runs now, and the output is being watched.
    pub is_live: bool,
    /// Which calls and events to show.
    pub selector: Selector,
    /// Whose to show.
    pub tasks: Tasks,
    /// Whether system calls are shown.
    pub shows_calls: bool,
    /// `None` shows whichever the recording has.
    pub faults: Option<FaultKind>,
    /// Whether there are any lines before the summary.
    pub shows_events: bool,
    /// `None` for no totals at the end.
    pub summary: Option<SummaryStyle>,
    /// In nanoseconds.
    pub least_duration: Option<u64>,
    /// Only the calls that failed are shown.
    pub only_failures: bool,
    /// Events with fewer frames are left out.
    pub min_stack: usize,
    /// So many frames of each are shown.
    pub max_stack: usize,
    /// In the callchains of system calls, where they are the same every time.
    pub hides_kernel_frames: bool,
    /// It ends after so many.
    pub max_events: u64,
    /// JSON in place of perf's lines.
    pub is_json: bool,
    /// Times are the clock's, and do not count from the first event.
    pub shows_full_time: bool,
    /// Each line has its CPU.
    pub shows_cpu: bool,
}

/// Whose events are shown. An empty list sets no condition.
#[derive(Debug, Default)]
pub struct Tasks {
    /// Only these processes. Empty for all.
    pub pids: Vec<Pid>,
    /// Only these threads. Empty for all.
    pub tids: Vec<Tid>,
    /// Only these CPUs. Empty for all.
    pub cpus: Vec<Cpu>,
    /// Never these processes, such as the recorder.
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
