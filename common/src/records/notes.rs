//! What the recorder has learnt about a process from outside its events. Like all [`tagged`] records, perf passes
//! over them.

use super::{Record, RecordTooLong, tagged};
use crate::{Encoder, Pid, Tid, Timestamp};

/// The arguments that a process was started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandLine<'a> {
    /// The process.
    pub pid: Pid,
    /// The time of its exec's COMM record, or 0 if it ran already.
    pub since: Timestamp,
    /// With a space between them.
    pub text: &'a [u8],
}

/// What a thread was waiting in when the recorder made a sample of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked<'a> {
    /// The thread.
    pub tid: Tid,
    /// The time of that sample, which follows this record.
    pub time: Timestamp,
    /// Such as `read of a pipe`.
    pub text: &'a [u8],
}

/// A sentence that every report of the recording repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caveat<'a>(pub &'a [u8]);

impl<'a> CommandLine<'a> {
    const TAG: &'static [u8; 8] = b"PPcmdlin";

    /// `None` for any other record.
    pub fn of(record: &Record<'a>) -> Option<CommandLine<'a>> {
        let mut fields = tagged::fields(record, Self::TAG)?;
        Some(CommandLine {
            since: Timestamp(fields.u64()?),
            pid: Pid(fields.i32()?),
            text: fields.c_string(),
        })
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        tagged::encode(out, Self::TAG, |out| _ = out.u64(self.since.0).i32(self.pid.0).c_string(self.text))
    }
}

impl<'a> Blocked<'a> {
    const TAG: &'static [u8; 8] = b"PPblockd";

    /// `None` for any other record.
    pub fn of(record: &Record<'a>) -> Option<Blocked<'a>> {
        let mut fields = tagged::fields(record, Self::TAG)?;
        Some(Blocked { time: Timestamp(fields.u64()?), tid: Tid(fields.i32()?), text: fields.c_string() })
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        tagged::encode(out, Self::TAG, |out| _ = out.u64(self.time.0).i32(self.tid.0).c_string(self.text))
    }
}

impl<'a> Caveat<'a> {
    const TAG: &'static [u8; 8] = b"PPcaveat";

    /// `None` for any other record.
    pub fn of(record: &Record<'a>) -> Option<Caveat<'a>> {
        Some(Caveat(tagged::fields(record, Self::TAG)?.c_string()))
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        tagged::encode(out, Self::TAG, |out| _ = out.c_string(self.0))
    }
}
