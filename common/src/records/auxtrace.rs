//! The records that carry hardware trace, and those that say what it is.

use super::framing::AUXTRACE_SIZE;
use super::{Record, RecordTooLong, Trailer, encode_record};
use crate::abi::{Misc, RecordType};
use crate::{Cpu, Cursor, Encoder, Pid, Tid, Timestamp, VirtAddr};

/// AUX: the kernel has added one unbroken stretch of trace to a ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aux {
    /// Counts on across the laps of the ring. With [`OVERWRITE`](Self::OVERWRITE), it is where the stretch ends.
    pub offset: u64,
    /// The bytes in the stretch.
    pub size: u64,
    /// The bits that are this type's constants.
    pub flags: u64,
}

impl Aux {
    /// The ring was full, so trace is missing after this.
    pub const TRUNCATED: u64 = 1;
    /// The ring is one that the kernel overwrites.
    pub const OVERWRITE: u64 = 2;
    /// The stretch has gaps.
    pub const PARTIAL: u64 = 4;
    /// The hardware stopped for a moment, as a per-CPU sink does while its interrupt is served.
    pub const COLLISION: u64 = 8;
    /// CoreSight: the trace of one CPU as it is, and not in frames.
    pub const RAW: u64 = 0x100;

    /// From the record's own fields; `None` if they are too short.
    pub fn decode(mut fields: Cursor<'_>) -> Option<Aux> {
        Some(Aux { offset: fields.u64()?, size: fields.u64()?, flags: fields.u64()? })
    }

    /// Appends the whole record.
    pub fn encode(&self, trailer: Trailer<'_>, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::AUX, Misc::default(), |out| {
            trailer.encode(out.u64(self.offset).u64(self.size).u64(self.flags));
        })
    }

    /// Whether `flag`, one of this type's constants, is set.
    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }
}

/// AUXTRACE: a copy of part of a ring, which follows the record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AuxTrace {
    /// Of the copy, with its padding to whole words.
    pub size: u64,
    /// Counts as [`Aux::offset`] does.
    pub offset: u64,
    /// A number that tells this copy from the others.
    pub reference: u64,
    /// The number of the ring.
    pub ring: u32,
    /// The thread that the ring follows, or [`Tid::NONE`].
    pub tid: Tid,
    /// `None` for a ring that follows a thread.
    pub cpu: Option<Cpu>,
}

impl AuxTrace {
    /// Of the record, without the copy.
    pub const SIZE: usize = AUXTRACE_SIZE;

    /// From the record's body; `None` if it is too short.
    pub fn decode(mut fields: Cursor<'_>) -> Option<AuxTrace> {
        Some(AuxTrace {
            size: fields.u64()?,
            offset: fields.u64()?,
            reference: fields.u64()?,
            ring: fields.u32()?,
            tid: Tid(fields.i32()?),
            cpu: Some(Cpu(fields.u32()?)).filter(|cpu| cpu.0 != u32::MAX),
        })
    }

    /// The caller appends the copy.
    pub fn encode(&self, out: &mut Encoder<'_>) {
        out.u32(RecordType::AUXTRACE.0).u16(0).u16(Self::SIZE as u16);
        out.u64(self.size).u64(self.offset).u64(self.reference);
        out.u32(self.ring).i32(self.tid.0).u32(self.cpu.map_or(u32::MAX, |cpu| cpu.0)).u32(0);
    }
}

/// AUXTRACE_ERROR: a place where trace could not be followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AuxError<'a> {
    /// The decoder's number for the cause.
    pub code: u32,
    /// Whose unit wrote the trace.
    pub cpu: Cpu,
    /// The process that ran there.
    pub pid: Pid,
    /// The thread that ran there.
    pub tid: Tid,
    /// The address that the error is about.
    pub ip: VirtAddr,
    /// Zero in the older form of the record.
    pub time: Timestamp,
    /// perf shows up to 63 bytes.
    pub message: &'a [u8],
}

impl<'a> AuxError<'a> {
    /// The one type that there is: an error in instruction trace.
    pub const TYPE: u32 = 1;

    /// `None` if the record is too short.
    pub fn decode(record: &Record<'a>) -> Option<AuxError<'a>> {
        let mut fields = record.body();
        let (_, code, cpu) = (fields.u32()?, fields.u32()?, Cpu(fields.u32()?));
        let (pid, tid, has_time) = (Pid(fields.i32()?), Tid(fields.i32()?), fields.u32()? != 0);
        let (ip, time) = (VirtAddr(fields.u64()?), Timestamp(fields.u64_if(has_time)?.unwrap_or(0)));
        Some(AuxError { code, cpu, pid, tid, ip, time, message: fields.c_string() })
    }

    /// Appends the whole record, in the form that has a time.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::AUXTRACE_ERROR, Misc::default(), |out| {
            out.u32(Self::TYPE).u32(self.code).u32(self.cpu.0).i32(self.pid.0).i32(self.tid.0).u32(1);
            out.u64(self.ip.0).u64(self.time.0).c_string(self.message);
        })
    }
}

/// TIME_CONV: how the hardware's counter relates to the time of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeConversion {
    /// A count times `multiplier` is shifted right by this.
    pub shift: u64,
    /// Nanoseconds for each count, shifted left by `shift`.
    pub multiplier: u64,
    /// The time at which the counter was zero.
    pub zero: u64,
    /// For a counter of less than 64 bits: a recent value, and a mask of its bits.
    pub short: Option<(u64, u64)>,
}

impl Default for TimeConversion {
    /// For a counter of nanoseconds.
    fn default() -> TimeConversion {
        TimeConversion { shift: 0, multiplier: 1, zero: 0, short: None }
    }
}

impl TimeConversion {
    /// `None` if the record is too short, or its shift impossible.
    pub fn decode(record: &Record<'_>) -> Option<TimeConversion> {
        let mut fields = record.body();
        let (shift, multiplier, zero) =
            (fields.u64().filter(|&shift| shift < 64)?, fields.u64()?, fields.u64()?);
        let mut short = || {
            let (recent, mask, _has_zero) = (fields.u64()?, fields.u64()?, fields.u8()?);
            (fields.u8()? != 0).then_some((recent, mask))
        };
        Some(TimeConversion { shift, multiplier, zero, short: short() })
    }

    /// Appends the whole record, in its longer form.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(out, RecordType::TIME_CONV, Misc::default(), |out| {
            let (recent, mask) = self.short.unwrap_or_default();
            out.u64(self.shift).u64(self.multiplier).u64(self.zero).u64(recent).u64(mask);
            out.u8(1).u8(self.short.is_some().into()).zeros(6);
        })
    }

    /// The time at which the counter had this value.
    pub fn time(&self, count: u64) -> Timestamp {
        let count =
            self.short.map_or(count, |(recent, mask)| recent.wrapping_add(count.wrapping_sub(recent) & mask));
        Timestamp(
            self.zero.wrapping_add(((u128::from(count) * u128::from(self.multiplier)) >> self.shift) as u64),
        )
    }
}
