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
mod show;
mod summary;
mod text;
mod tracer;

pub use abi::Abi;
pub use events::FaultKind;
use perfpipe_common::{Pid, Tid};
use perfpipe_engine::Hit;
pub use selector::Selector;
pub use show::ShowArgs;
pub use tracer::Tracer;

use crate::Cpus;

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
    /// Which lines and tables there are.
    pub show: ShowArgs,
    /// Events with fewer frames are left out.
    pub min_stack: usize,
    /// So many frames of each are shown.
    pub max_stack: usize,
    /// In the callchains of system calls, where they are the same every time.
    pub hides_kernel_frames: bool,
    /// JSON in place of perf's lines.
    pub is_json: bool,
}

/// Whose events are shown. An empty list sets no condition.
#[derive(Debug, Default)]
pub struct Tasks {
    /// Only these processes. Empty for all.
    pub pids: Vec<Pid>,
    /// Only these threads. Empty for all.
    pub tids: Vec<Tid>,
    /// Only these CPUs. Empty for all.
    pub cpus: Cpus,
    /// Never these processes, such as the recorder.
    pub left_out: Vec<Pid>,
}

impl Tasks {
    fn admit(&self, hit: &Hit<'_>) -> bool {
        let (pid, tid) = (hit.thread.pid, hit.thread.tid);
        ((self.pids.is_empty() && self.tids.is_empty())
            || self.pids.contains(&pid)
            || self.tids.contains(&tid))
            && self.cpus.admits(hit.sample.origin.cpu)
            && !self.left_out.iter().any(|&other| other == pid || other.main_thread() == tid)
    }
}
