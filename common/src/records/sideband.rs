//! The small kernel records. Each decodes from the fields that
//! [`EventTable::split`](crate::EventTable::split) gives, and is `None` if they are too few.

use super::{RecordTooLong, Trailer, encode_record};
use crate::abi::{CpuMode, Misc, RecordType};
use crate::{Cursor, Encoder, EventId, Pid, Record, Tid, Timestamp, VirtAddr, Words};

/// COMM: a thread took a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Comm<'a> {
    /// The thread's process.
    pub pid: Pid,
    /// The thread that was named.
    pub tid: Tid,
    /// The kernel keeps 15 bytes of it.
    pub name: &'a [u8],
    /// The cause was an exec, which also drops the process's maps.
    pub exec: bool,
}

impl<'a> Comm<'a> {
    /// `fields` are the record's own, without its trailer. `None` if they are too short.
    pub fn decode(record: &Record<'a>, mut fields: Cursor<'a>) -> Option<Self> {
        let (pid, tid) = (Pid(fields.i32()?), Tid(fields.i32()?));
        Some(Comm { pid, tid, name: fields.c_string(), exec: record.misc.has(Misc::COMM_EXEC) })
    }

    /// Appends the whole record.
    pub fn encode(&self, trailer: Trailer<'_>, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::COMM, Misc::default().with(Misc::COMM_EXEC, self.exec), |out| {
            trailer.encode(out.i32(self.pid.0).i32(self.tid.0).c_string(self.name));
        })
    }
}

/// FORK or EXIT: a thread began or ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// The thread's process.
    pub pid: Pid,
    /// The process of its parent. For a new thread of a process, it equals `pid`.
    pub parent_pid: Pid,
    /// The thread that began or ended.
    pub tid: Tid,
    /// In FORK, the thread that started it.
    pub parent_tid: Tid,
    /// When that happened.
    pub time: Timestamp,
    /// The thread was already running, so it does not start from a copy of its parent's maps.
    pub synthesized: bool,
}

impl Task {
    /// `fields` are the record's own, without its trailer. `None` if they are too short.
    pub fn decode(record: &Record<'_>, mut fields: Cursor<'_>) -> Option<Self> {
        Some(Task {
            pid: Pid(fields.i32()?),
            parent_pid: Pid(fields.i32()?),
            tid: Tid(fields.i32()?),
            parent_tid: Tid(fields.i32()?),
            time: Timestamp(fields.u64().unwrap_or(0)),
            synthesized: record.misc.has(Misc::FORK_EXEC),
        })
    }

    /// `kind` is FORK or EXIT.
    pub fn encode(
        &self,
        kind: RecordType,
        trailer: Trailer<'_>,
        out: &mut Encoder<'_>,
    ) -> Result<(), RecordTooLong> {
        encode_record(out, kind, Misc::default().with(Misc::FORK_EXEC, self.synthesized), |out| {
            out.i32(self.pid.0).i32(self.parent_pid.0).i32(self.tid.0).i32(self.parent_tid.0);
            trailer.encode(out.u64(self.time.0));
        })
    }
}

/// LOST (a ring was full) or LOST_SAMPLES (the hardware dropped some, or the recorder's final count).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    /// Present in LOST only.
    pub id: Option<EventId>,
    /// How many records.
    pub count: u64,
}

impl Lost {
    /// `fields` are the record's own, without its trailer. `None` if they are too short.
    pub fn decode(record: &Record<'_>, mut fields: Cursor<'_>) -> Option<Self> {
        let id = fields.u64_if(record.kind == RecordType::LOST)?.map(EventId);
        Some(Lost { id, count: fields.u64()? })
    }

    /// Appends LOST if there is an id, and otherwise LOST_SAMPLES.
    pub fn encode(&self, trailer: Trailer<'_>, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        let kind = if self.id.is_some() { RecordType::LOST } else { RecordType::LOST_SAMPLES };
        encode_record(out, kind, Misc::default(), |out| {
            trailer.encode(out.u64_if(self.id.is_some(), self.id.map(|id| id.0)).u64(self.count));
        })
    }
}

/// THROTTLE or UNTHROTTLE: the kernel paused or resumed an event that sampled too often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// When that happened.
    pub time: Timestamp,
    /// The event that it happened to.
    pub id: EventId,
    /// As in [`SampleId`](super::SampleId).
    pub stream_id: u64,
}

impl Throttle {
    /// From the record's own fields; `None` if they are too short.
    pub fn decode(mut fields: Cursor<'_>) -> Option<Self> {
        Some(Throttle {
            time: Timestamp(fields.u64()?),
            id: EventId(fields.u64()?),
            stream_id: fields.u64()?,
        })
    }

    /// `kind` is THROTTLE or UNTHROTTLE.
    pub fn encode(
        &self,
        kind: RecordType,
        trailer: Trailer<'_>,
        out: &mut Encoder<'_>,
    ) -> Result<(), RecordTooLong> {
        encode_record(out, kind, Misc::default(), |out| {
            trailer.encode(out.u64(self.time.0).u64(self.id.0).u64(self.stream_id));
        })
    }
}

/// SWITCH or SWITCH_CPU_WIDE: a thread left or entered a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    /// It left.
    pub out: bool,
    /// It left although it could have run on.
    pub preempted: bool,
    /// The next thread when switching out, else the previous one. CPU-wide records only.
    pub other: Option<(Pid, Tid)>,
}

impl Switch {
    /// `fields` are the record's own, without its trailer. `None` if they are too short.
    pub fn decode(record: &Record<'_>, mut fields: Cursor<'_>) -> Option<Self> {
        let cpu_wide = record.kind == RecordType::SWITCH_CPU_WIDE;
        Some(Switch {
            out: record.misc.has(Misc::SWITCH_OUT),
            preempted: record.misc.has(Misc::SWITCH_OUT_PREEMPT),
            other: if cpu_wide { Some((Pid(fields.i32()?), Tid(fields.i32()?))) } else { None },
        })
    }
}

/// KSYMBOL: the kernel loaded or dropped generated code, such as a BPF program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ksymbol<'a> {
    /// Where the code lies.
    pub start: VirtAddr,
    /// In bytes.
    pub length: u32,
    /// 1 for BPF, 2 for other out-of-line code.
    pub kind: u16,
    /// It was dropped, and not loaded.
    pub removed: bool,
    /// As `/proc/kallsyms` has it.
    pub name: &'a [u8],
}

impl<'a> Ksymbol<'a> {
    /// From the record's own fields; `None` if they are too short.
    pub fn decode(mut fields: Cursor<'a>) -> Option<Self> {
        Some(Ksymbol {
            start: VirtAddr(fields.u64()?),
            length: fields.u32()?,
            kind: fields.u16()?,
            removed: fields.u16()? & 1 != 0,
            name: fields.c_string(),
        })
    }

    /// Appends the whole record.
    pub fn encode(&self, trailer: Trailer<'_>, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::KSYMBOL, Misc::default(), |out| {
            out.u64(self.start.0).u32(self.length).u16(self.kind).u16(self.removed.into());
            trailer.encode(out.c_string(self.name));
        })
    }
}

/// CGROUP: the path of the cgroup that samples know by this id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cgroup<'a> {
    /// As in [`SampleTail::cgroup`](super::SampleTail::cgroup).
    pub id: u64,
    /// From the root of the hierarchy.
    pub path: &'a [u8],
}

impl<'a> Cgroup<'a> {
    /// From the record's own fields; `None` if they are too short.
    pub fn decode(mut fields: Cursor<'a>) -> Option<Self> {
        Some(Cgroup { id: fields.u64()?, path: fields.c_string() })
    }

    /// Appends the whole record.
    pub fn encode(&self, trailer: Trailer<'_>, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::CGROUP, Misc::default(), |out| {
            trailer.encode(out.u64(self.id).c_string(self.path));
        })
    }
}

/// CALLCHAIN_DEFERRED: the user frames of the earlier samples that carry this cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeferredCallchain<'a> {
    /// The word that follows the marker for deferred frames in those samples' callchains.
    pub cookie: u64,
    /// From the leaf outward.
    pub callchain: Words<'a>,
}

impl<'a> DeferredCallchain<'a> {
    /// From the record's own fields; `None` if they are too short.
    pub fn decode(mut fields: Cursor<'a>) -> Option<Self> {
        let (cookie, depth) = (fields.u64()?, fields.u64()?);
        Some(DeferredCallchain { cookie, callchain: fields.words(depth)? })
    }

    /// Appends the whole record.
    pub fn encode(&self, trailer: Trailer<'_>, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::CALLCHAIN_DEFERRED, Misc::new(CpuMode::User), |out| {
            trailer.encode(out.u64(self.cookie).u64(self.callchain.len() as u64).words(self.callchain));
        })
    }
}
