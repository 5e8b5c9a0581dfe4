//! Command lines, and the other things that only perfpipe's recorder says.

use foldhash::HashMap;
use perfpipe_common::records::{Blocked, Caveat, CommandLine};
use perfpipe_common::text::printable;
use perfpipe_common::{Pid, Record, Tid, Timestamp};

use super::Model;
use crate::interner::Interner;

/// One run of a program, from an exec on. A forked child continues that of its parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ExecutionId(u32);

/// Stands for what a thread was found waiting in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockageId(u32);

#[derive(Debug, Default)]
pub struct Notes {
    executions: Interner<(Pid, Timestamp)>,
    command_lines: HashMap<ExecutionId, String>,
    blockages: Interner<String>,
    blocked: HashMap<(Tid, Timestamp), BlockageId>,
    caveats: Interner<String>,
}

impl Notes {
    pub fn add(&mut self, record: &Record<'_>) {
        if let Some(CommandLine { pid, since, text }) = CommandLine::of(record) {
            let execution = self.execution(pid, since);
            self.command_lines.insert(execution, printable(text).into_owned());
        } else if let Some(Blocked { tid, time, text }) = Blocked::of(record) {
            self.blocked.insert((tid, time), BlockageId(self.blockages.intern(printable(text).into_owned())));
        } else if let Some(Caveat(text)) = Caveat::of(record) {
            self.caveats.intern(printable(text).into_owned());
        }
    }

    /// It is never the default one.
    pub fn execution(&mut self, pid: Pid, since: Timestamp) -> ExecutionId {
        ExecutionId(self.executions.intern((pid, since)) + 1)
    }
}

impl Model {
    /// Safe to print. `None` if the recording lacks it.
    pub fn command_line(&self, execution: ExecutionId) -> Option<&str> {
        self.notes.command_lines.get(&execution).map(String::as_str)
    }

    /// What a thread waited in, if its sample of this time was made while it did.
    pub fn blockage_at(&self, tid: Tid, time: Timestamp) -> Option<BlockageId> {
        self.notes.blocked.get(&(tid, time)).copied()
    }

    /// The text of one, safe to print.
    pub fn blockage(&self, id: BlockageId) -> &str {
        &self.notes.blockages.values()[id.0 as usize]
    }

    /// What the recorder wants every report to say.
    pub fn caveats(&self) -> &[String] {
        self.notes.caveats.values()
    }
}
