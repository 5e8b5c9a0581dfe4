//! SAMPLE records, up to and including the callchain: the part that every analysis reads.

use super::{RecordTooLong, SampleId, SampleTail, encode_record};
use crate::abi::{Misc, ReadFormat, RecordType, SampleFormat as F};
use crate::{
    Cpu, Cursor, Encoder, EventAttr, EventId, FormatError, Pid, Record, Tid, Timestamp, VirtAddr, Words,
};

/// A sample. A field is `None` or empty when the event does not record it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// From the header: it has the privilege level of `ip`.
    pub misc: Misc,
    /// Which task, when, where and of which event.
    pub origin: SampleId,
    /// The instruction that was running.
    pub ip: Option<VirtAddr>,
    /// The address of the data that the event was about.
    pub addr: Option<VirtAddr>,
    /// How many occurrences the sample stands for.
    pub period: Option<u64>,
    /// The counts of the event or of its group, with `:S`.
    pub reading: Option<Reading<'a>>,
    /// Addresses from the leaf outward, between [`context`](crate::abi::context) markers.
    pub callchain: Words<'a>,
    /// The later fields, for [`SampleTail::decode`].
    pub tail: &'a [u8],
}

/// Where the samples of one event have their fields. With it, a field that nobody reads costs nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleLayout {
    /// Positions in words, or [`ABSENT`].
    ip: u8,
    task: u8,
    time: u8,
    addr: u8,
    id: u8,
    stream_id: u8,
    cpu: u8,
    period: u8,
    /// How many words those take.
    words: u8,
    read_format: Option<ReadFormat>,
    has_callchain: bool,
}

/// Beyond the words of every layout.
const ABSENT: u8 = u8::MAX;

impl SampleLayout {
    pub(crate) fn of(attr: &EventAttr) -> SampleLayout {
        let (has, mut words) = (|field| attr.sample_type.contains(field), 0);
        let [identifier, ip, task, time, addr, id, stream_id, cpu, period] =
            [F::IDENTIFIER, F::IP, F::TID, F::TIME, F::ADDR, F::ID, F::STREAM_ID, F::CPU, F::PERIOD].map(
                |field| {
                    words += u8::from(has(field));
                    if has(field) { words - 1 } else { ABSENT }
                },
            );
        let (id, read_format) = (id.min(identifier), has(F::READ).then_some(attr.read_format));
        SampleLayout {
            ip,
            task,
            time,
            addr,
            id,
            stream_id,
            cpu,
            period,
            words,
            read_format,
            has_callchain: has(F::CALLCHAIN),
        }
    }

    /// The id of a sample, which may be too short for its other fields.
    #[inline(always)]
    pub(crate) fn id_in(&self, record: &Record<'_>) -> Option<EventId> {
        let words = Words::new(record.body().rest(), record.order);
        words.get(self.id.into()).filter(|_| self.id != ABSENT).map(EventId)
    }

    #[inline(always)]
    pub(crate) fn decode<'a>(&self, record: &Record<'a>) -> Option<Sample<'a>> {
        let mut fields = record.body();
        let words = fields.words(self.words.into())?;
        let (word, halves) = (|at: u8| words.get(at.into()), |at: u8| words.halves(at.into()));
        let origin = SampleId {
            task: halves(self.task).map(|[pid, tid]| (Pid(pid as i32), Tid(tid as i32))),
            time: word(self.time).map(Timestamp),
            id: word(self.id).map(EventId),
            stream_id: word(self.stream_id),
            cpu: halves(self.cpu).map(|[cpu, _]| Cpu(cpu)),
        };
        let reading = match self.read_format {
            Some(format) => Some(Reading::decode(format, &mut fields)?),
            None => None,
        };
        let depth = fields.u64_if(self.has_callchain)?.unwrap_or(0);
        Some(Sample {
            misc: record.misc,
            origin,
            ip: word(self.ip).map(VirtAddr),
            addr: word(self.addr).map(VirtAddr),
            period: word(self.period),
            reading,
            callchain: fields.words(depth)?,
            tail: fields.rest(),
        })
    }
}

impl<'a> Sample<'a> {
    /// For many samples, [`EventTable::sample`](crate::EventTable::sample) is quicker.
    pub fn decode(record: &Record<'a>, attr: &EventAttr) -> Result<Sample<'a>, FormatError> {
        SampleLayout::of(attr).decode(record).ok_or_else(|| record.too_short())
    }

    /// Appends the sample in the layout of `attr`, with `tail` in place of its own.
    pub fn encode(
        &self,
        tail: &SampleTail<'_>,
        attr: &EventAttr,
        out: &mut Encoder<'_>,
    ) -> Result<(), RecordTooLong> {
        let format = attr.sample_type;
        encode_record(out, RecordType::SAMPLE, self.misc, |out| {
            self.origin.encode_identifier(format, out);
            out.u64_if(format.contains(F::IP), self.ip.map(|ip| ip.0));
            self.origin.encode_task_and_time(format, out);
            out.u64_if(format.contains(F::ADDR), self.addr.map(|addr| addr.0));
            self.origin.encode_ids_and_cpu(format, out);
            out.u64_if(format.contains(F::PERIOD), self.period);
            if let Some(reading) = self.reading.filter(|_| format.contains(F::READ)) {
                out.words(reading.words);
            }
            if format.contains(F::CALLCHAIN) {
                out.u64(self.callchain.len() as u64).words(self.callchain);
            }
            tail.encode(attr, out);
        })
    }
}

impl<'a> SampleTail<'a> {
    /// Decodes the rest of `sample`, which came from `record`.
    pub fn decode(sample: &Sample<'a>, record: &Record<'a>, attr: &EventAttr) -> Result<Self, FormatError> {
        Self::decode_fields(Cursor::new(sample.tail, record.order), attr).ok_or_else(|| record.too_short())
    }
}

/// The values of a counter, or of a group of counters, as `read(2)` gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading<'a> {
    format: ReadFormat,
    words: Words<'a>,
}

/// One counter of a [`Reading`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterValue {
    /// The count since the event was opened.
    pub value: u64,
    /// With [`ReadFormat::ID`].
    pub id: Option<EventId>,
    /// How many records found no room, with [`ReadFormat::LOST`].
    pub lost: Option<u64>,
}

impl<'a> Reading<'a> {
    /// Takes as many words as `format` and the size of the group call for.
    #[inline(always)]
    pub fn decode(format: ReadFormat, fields: &mut Cursor<'a>) -> Option<Reading<'a>> {
        let (times, per_counter) = Self::shape(format);
        let length = if format.contains(ReadFormat::GROUP) {
            fields.clone().u64()?.checked_mul(per_counter as u64)?.checked_add(1 + times as u64)?
        } else {
            (times + per_counter) as u64
        };
        Some(Reading { format, words: fields.words(length)? })
    }

    /// How many time words there are, and how many words each counter has.
    #[inline]
    fn shape(format: ReadFormat) -> (usize, usize) {
        let count = |fields: ReadFormat| (format & fields).bits().count_ones() as usize;
        let times = count(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
        (times, 1 + count(ReadFormat::ID | ReadFormat::LOST))
    }

    /// How long the counters were enabled, and how long they ran. Both layouts keep these second.
    pub fn times(&self) -> (Option<u64>, Option<u64>) {
        let mut words = self.words.iter().skip(1);
        let mut next = |field| if self.format.contains(field) { words.next() } else { None };
        (next(ReadFormat::TOTAL_TIME_ENABLED), next(ReadFormat::TOTAL_TIME_RUNNING))
    }

    /// The leader first, and then its members in the order of their opening.
    pub fn counters(&self) -> impl Iterator<Item = CounterValue> + use<'a> {
        let format = self.format;
        // In a group the times follow the count; alone, they follow the value.
        let mut lone_value = self.words.get(0).filter(|_| !format.contains(ReadFormat::GROUP));
        let mut words = self.words.iter().skip(1 + Self::shape(format).0);
        std::iter::from_fn(move || {
            let value = lone_value.take().or_else(|| words.next())?;
            let mut next = |field| if format.contains(field) { words.next() } else { None };
            Some(CounterValue { value, id: next(ReadFormat::ID).map(EventId), lost: next(ReadFormat::LOST) })
        })
    }
}
