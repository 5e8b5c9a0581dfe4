//! What to record, once the command line has been checked.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use perfpipe_events::Target;

use crate::control::Channel;
use crate::messages::Verbosity;
use crate::reader_groups::Threads;
use crate::sampling::Request;
use crate::schedule::Schedule;

#[derive(Debug)]
pub struct Plan {
    /// What to sample. Without one, it is the command.
    pub target: Option<Target>,
    /// The recording lasts as long as this runs. It may be empty only if there is a target.
    pub command: Vec<OsString>,
    pub request: Request,
    pub flow: Flow,
    pub output: PathBuf,
    /// Whether to describe the tasks that already run. The kernel is described either way, as in perf.
    pub describe_tasks: bool,
    pub synth_workers: Option<NonZeroUsize>,
    /// Whether to store the command line of each process.
    pub command_lines: bool,
    pub build_id_table: bool,
    /// Whether to keep the binaries in the build-id cache.
    pub keep_binaries: bool,
    pub verbosity: Verbosity,
}

/// How records get from the rings to the output, and when.
#[derive(Debug, Default)]
pub struct Flow {
    pub threads: Threads,
    /// zstd's level.
    pub compression: Option<u8>,
    pub directory: bool,
    pub control: Option<Channel>,
    pub schedule: Schedule,
    pub overwrite: bool,
    /// A finished file gets the time added to its name.
    pub stamps_names: bool,
    pub rotation: Option<Rotation>,
    pub most_files: Option<NonZeroUsize>,
    /// In all files together.
    pub most_bytes: Option<NonZeroU64>,
}

/// When to start a new file, besides on request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rotation {
    pub size: Option<NonZeroU64>,
    pub time: Option<Duration>,
}
