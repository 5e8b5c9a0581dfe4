//! SAMPLE records, up to and including the callchain: the part that every analysis reads.

use super::{RecordTooLong, SampleId, SampleTail, encode_record};
use crate::abi::{Misc, ReadFormat, RecordType, SampleFormat as F};
use crate::{Cursor, Encoder, EventAttr, EventId, FormatError, Record, VirtAddr, Words};

/// A sample. A field is `None` or empty when the event does not record it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    pub misc: Misc,
    pub origin: SampleId,
    pub ip: Option<VirtAddr>,
    pub addr: Option<VirtAddr>,
    pub period: Option<u64>,
    pub reading: Option<Reading<'a>>,
    /// Addresses from the leaf outward, between [`context`](crate::abi::context) markers.
    pub callchain: Words<'a>,
    /// The later fields, for [`SampleTail::decode`].
    pub tail: &'a [u8],
}

impl<'a> Sample<'a> {
    #[inline(always)]
    pub fn decode(record: &Record<'a>, attr: &EventAttr) -> Result<Sample<'a>, FormatError> {
        Self::decode_fields(record, attr).ok_or_else(|| record.too_short())
    }

    #[inline(always)]
    fn decode_fields(record: &Record<'a>, attr: &EventAttr) -> Option<Sample<'a>> {
        let format = attr.sample_type;
        let mut fields = record.body();
        let id = fields.u64_if(format.contains(F::IDENTIFIER))?.map(EventId);
        let mut origin = SampleId { id, ..SampleId::default() };
        let ip = fields.u64_if(format.contains(F::IP))?.map(VirtAddr);
        origin.decode_task_and_time(format, &mut fields)?;
        let addr = fields.u64_if(format.contains(F::ADDR))?.map(VirtAddr);
        origin.decode_ids_and_cpu(format, &mut fields)?;
        let period = fields.u64_if(format.contains(F::PERIOD))?;
        let reading = if format.contains(F::READ) {
            Some(Reading::decode(attr.read_format, &mut fields)?)
        } else {
            None
        };
        let depth = fields.u64_if(format.contains(F::CALLCHAIN))?.unwrap_or(0);
        let callchain = fields.words(depth)?;
        Some(Sample { misc: record.misc, origin, ip, addr, period, reading, callchain, tail: fields.rest() })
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

/// The values of a counter, or of a group of counters, as `read(2)` gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading<'a> {
    format: ReadFormat,
    words: Words<'a>,
}

/// One counter of a [`Reading`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterValue {
    pub value: u64,
    pub id: Option<EventId>,
    pub lost: Option<u64>,
}

impl<'a> Reading<'a> {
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
