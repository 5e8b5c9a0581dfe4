//! What each runtime's module provides.

use perfpipe_common::Pid;
use perfpipe_common::records::{Language, Observation};

use crate::binary::Binary;
use crate::memory::View;
use crate::names::Names;
use crate::sample::Sample;

/// How a runtime is found.
pub struct Recogniser {
    /// The symbols that it needs start with one of these. Only its own binary has the first.
    pub symbols: &'static [&'static str],
    /// The error names a version that is not known.
    pub recognise: fn(Binary) -> Result<Box<dyn Runtime>, String>,
}

/// One build of a runtime.
pub trait Runtime: Send + Sync {
    /// Which of its native frames are only machinery.
    fn language(&self) -> Language;

    /// Whether its frames change so soon that they must be read before the sampled thread runs on.
    fn is_fleeting(&self) -> bool;

    /// Whether a forked child goes on running it.
    fn survives_fork(&self) -> bool {
        false
    }

    /// A process has loaded it. This must not wait for that process.
    fn meet(&self, _: Pid) {}

    /// That process has ended, or the recording has.
    fn leave(&self, _: Pid) {}

    /// A reader for a process that has it `bias` bytes from where it was linked.
    fn reader(&self, pid: Pid, bias: u64) -> Box<dyn Reader>;
}

/// One thread's way to one process. All that it reads is untrusted.
pub trait Reader: Send {
    /// `None` if the sample has no frames of this runtime.
    fn observe(
        &mut self,
        sample: &Sample<'_>,
        memory: &mut View<'_>,
        names: &mut Names<'_>,
    ) -> Option<Observation>;
}

/// The note on a runtime, or a version of one, that cannot be read.
pub fn unknown(runtime: &str) -> String {
    format!("perfpipe cannot read the frames of {runtime}, so its stacks have only native ones")
}
