//! What sets samples apart besides their stacks.

use std::sync::Arc;

use perfpipe_common::profile::Text;
use perfpipe_common::{Cpu, EventIndex, Pid, Tid, Timestamp};
use perfpipe_engine::model::{ExecutionId, MachineId, Model, Moment, ThreadId, ThreadName, ThreadState};

use crate::dimensions::{Dimensions, TracepointKey};
use crate::tracepoint_texts::{CELL_END, TextId};

/// A position in [`Profile::contexts`](crate::Profile::contexts).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContextId(pub u32);

/// What sets samples apart besides their stack. Only the [`Dimensions`](crate::Dimensions) that were asked for are filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    /// The event that was sampled.
    pub event: EventIndex,
    /// The thread's name at the time.
    pub comm: String,
    /// The thread itself.
    pub thread: Option<ThreadLabel>,
    /// That of its process, if the recording has it.
    pub command_line: Option<Arc<str>>,
    /// What a person is shown in its place, once the profile's names have been shortened.
    pub short_command_line: Option<Arc<str>>,
    /// Where it ran.
    pub cpu: Option<Cpu>,
    /// The start of the slice of time.
    pub time: Timestamp,
    /// The cgroup's path.
    pub cgroup: Option<String>,
    /// Only in a profile of branches.
    pub branch: BranchOutcome,
    /// For [`Context::cell`].
    pub(crate) tracepoint: Option<Arc<str>>,
    /// Keys and values, sorted by key.
    pub labels: Option<Arc<[(Text, Text)]>>,
}

impl Context {
    /// What a tracepoint's key says of it.
    pub fn cell(&self, key: &TracepointKey) -> Option<&str> {
        self.tracepoint.as_ref()?.split_terminator(char::from(CELL_END)).nth(key.cell(self.event)?.position)
    }

    /// Its command line as it is shown, or else the thread's name.
    pub fn command(&self) -> &str {
        self.short_command_line.as_deref().or(self.command_line.as_deref()).unwrap_or(&self.comm)
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_deref()?.iter().find(|label| *label.0 == *key).map(|label| &*label.1)
    }
}

/// A thread, as a table shows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ThreadLabel {
    /// Its process.
    pub pid: Pid,
    /// Its own id.
    pub tid: Tid,
    /// The name that it ended with.
    pub name: String,
    /// The name that its process ended with.
    pub process_name: String,
}

/// In a profile of branches, a stack's leaf is where a branch went, and its one frame where it came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BranchOutcome {
    /// `None` if the hardware does not say.
    pub mispredicted: Option<bool>,
    /// Whether it was taken in a hardware transaction.
    pub in_transaction: bool,
    /// Whether it ended one.
    pub aborted: bool,
    /// Since the branch before, or 0 if that is not known.
    pub cycles: u16,
}

/// A [`Context`] before its names are looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextKey {
    event: EventIndex,
    name: ThreadName,
    thread: Option<(Pid, Tid, Option<ThreadId>)>,
    execution: ExecutionId,
    cpu: Option<Cpu>,
    time: Timestamp,
    pub cgroup: Option<u64>,
    pub branch: BranchOutcome,
    pub tracepoint: TextId,
}

impl ContextKey {
    /// Without what only a sample can tell.
    #[inline(always)]
    pub fn of(
        event: EventIndex,
        thread: &ThreadState,
        cpu: Option<Cpu>,
        time: Timestamp,
        dimensions: Dimensions,
    ) -> ContextKey {
        ContextKey {
            event,
            name: thread.name,
            thread: dimensions.thread.then_some((thread.pid, thread.tid, thread.id)),
            execution: if dimensions.command_line { thread.user.execution } else { ExecutionId::default() },
            cpu: cpu.filter(|_| dimensions.cpu),
            time: Timestamp(dimensions.time.map_or(0, |slice| time.0 - time.0 % slice)),
            cgroup: None,
            branch: BranchOutcome::default(),
            tracepoint: TextId::default(),
        }
    }

    pub fn label(&self, model: &Model) -> Context {
        let comm = model.name_in_hindsight(self.name);
        let thread = self.thread.map(|(pid, tid, id)| {
            let name = model.name(id.and_then(|id| model.last_name(id)).unwrap_or(comm)).into_owned();
            let leader = model.thread_at(MachineId::Host, pid, pid.main_thread(), Moment::LAST);
            let process_name =
                if tid == leader.tid { name.clone() } else { model.name(leader.name).into_owned() };
            ThreadLabel { pid, tid, name, process_name }
        });
        Context {
            event: self.event,
            comm: model.name(comm).into_owned(),
            thread,
            command_line: model.command_line(self.execution).map(Into::into),
            short_command_line: None,
            cpu: self.cpu,
            time: self.time,
            cgroup: self.cgroup.map(|id| model.cgroup(id).map_or("unknown".to_owned(), Into::into)),
            branch: self.branch,
            tracepoint: None,
            labels: None,
        }
    }
}
