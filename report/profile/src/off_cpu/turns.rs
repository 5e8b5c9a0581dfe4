//! What happens to threads, as far as it tells when they ran.

use perfpipe_common::{Cpu, Pid, Tid};
use perfpipe_engine::model::{BlockageId, Moment};
use perfpipe_engine::{StackId, Timed};

use super::wakers::Waker;

/// Something that happened to a thread, or to the recording.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub moment: Moment,
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: Option<Cpu>,
    pub step: Step,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The thread is about to leave its CPU, here.
    Stack(StackId),
    /// The recorder has found it waiting here.
    Found(StackId, BlockageId),
    /// This one has made it ready to run.
    Woken(Waker),
    Leave(Cause),
    Return,
    /// The thread was sampled after so many cycles.
    Cycles(u64),
    Birth,
    Exec,
    Exit,
    /// Switches are watched from now on, or no longer.
    Start,
    Stop,
    /// The thread slept at the start.
    Asleep,
    /// The CPU's ring of samples had no room for so many records.
    Loss(u64),
    /// A part of the recorder's final count of those.
    CountedLoss(u64),
    /// Births and exits were lost.
    TaskLoss,
}

/// Why a thread was off the CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Sleeping,
    Preempted,
    /// It left before switches were watched.
    Earlier,
}

impl Timed for Turn {
    #[inline]
    fn moment(&self) -> Moment {
        self.moment
    }
}
