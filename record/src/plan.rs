//! What to record, once the command line has been checked.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::events::Request;
use crate::messages::Verbosity;
use crate::target::Target;

#[derive(Debug)]
pub struct Plan {
    /// What to sample. Without one, it is the command.
    pub target: Option<Target>,
    /// The recording lasts as long as this runs. It may be empty only if there is a target.
    pub command: Vec<OsString>,
    pub request: Request,
    pub output: PathBuf,
    /// Whether to describe the tasks that already run. The kernel is described either way, as in perf.
    pub describe_tasks: bool,
    pub synth_workers: Option<NonZeroUsize>,
    pub build_id_table: bool,
    /// Whether to keep the binaries in the build-id cache.
    pub keep_binaries: bool,
    pub verbosity: Verbosity,
}
