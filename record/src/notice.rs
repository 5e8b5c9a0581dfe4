//! What other threads tell the main thread.

use crate::control::Command;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Much was written, or writing failed.
    TickNow,
    WorkloadEnded,
    Signal(libc::c_int),
    /// SIGUSR2.
    Dump,
    Command(Command),
}
