//! Why events could not be opened.

use std::io;

use perfpipe_common::{Cpu, EventIndex, Pid, Tid};

/// Why one try failed. [`give_way`](crate::give_way) may overcome it, and [`explain`](crate::explain) words it.
#[derive(Debug)]
pub enum Refusal {
    /// `perf_event_open` failed.
    Open {
        /// The selected event that it was for; see [`Placement::spec`](crate::Placement::spec).
        spec: Option<EventIndex>,
        /// `None` for all that runs on the CPU.
        thread: Option<Tid>,
        /// Where it was to count.
        cpu: Cpu,
        /// The kernel's answer.
        error: io::Error,
    },
    /// The process has ended, or never ran.
    NoProcess(Pid),
    /// The same of a thread.
    NoThread(Tid),
    /// What could not be done, and why.
    Other(&'static str, io::Error),
    /// The caller could not adopt an event, and says why in its own words.
    Worded(anyhow::Error),
}

impl Refusal {
    /// The selected event for which the machine has no counter, if that is the cause.
    pub fn missing_counter(&self) -> Option<EventIndex> {
        let Refusal::Open { spec, error, .. } = self else { return None };
        spec.filter(|_| error.raw_os_error().is_some_and(is_missing_counter))
    }
}

pub fn is_denial(errno: i32) -> bool {
    matches!(errno, libc::EACCES | libc::EPERM)
}

/// EOPNOTSUPP is a counter that counts but cannot interrupt.
pub fn is_missing_counter(errno: i32) -> bool {
    matches!(errno, libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EOPNOTSUPP)
}
