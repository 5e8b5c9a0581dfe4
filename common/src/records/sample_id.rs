//! The trailer that says when and where a record other than a sample was written.

use crate::abi::{AttrFlags, SampleFormat as F};
use crate::{Cpu, Cursor, Encoder, EventAttr, EventId, FormatError, Pid, Record, Tid, Timestamp};

const FIELDS: F = F::TID.union(F::TIME).union(F::ID).union(F::STREAM_ID).union(F::CPU).union(F::IDENTIFIER);

/// The fields that `sample_id_all` adds. Samples start with the same ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleId {
    /// The process and the thread that were running.
    pub task: Option<(Pid, Tid)>,
    /// On the event's clock.
    pub time: Option<Timestamp>,
    /// The opened event that wrote the record. An inherited one has its parent's id.
    pub id: Option<EventId>,
    /// The id of the inherited event itself.
    pub stream_id: Option<u64>,
    /// Where it was written.
    pub cpu: Option<Cpu>,
}

impl SampleId {
    /// Splits a record into its own fields and its trailer.
    pub fn split<'a>(record: &Record<'a>, attr: &EventAttr) -> Result<(Cursor<'a>, SampleId), FormatError> {
        let format = trailer_format(attr);
        let body = record.body().rest();
        let decode = || {
            let (own, trailer) =
                body.split_at(body.len().checked_sub(8 * format.bits().count_ones() as usize)?);
            let mut fields = Cursor::new(trailer, record.order);
            let mut word = |field| if format.contains(field) { fields.words(1) } else { None };
            let [task, time, id, stream_id, cpu, identifier] =
                [F::TID, F::TIME, F::ID, F::STREAM_ID, F::CPU, F::IDENTIFIER]
                    .map(|field| word(field).unwrap_or_default());
            let id = SampleId {
                task: task.halves(0).map(|[pid, tid]| (Pid(pid as i32), Tid(tid as i32))),
                time: time.get(0).map(Timestamp),
                id: identifier.get(0).or(id.get(0)).map(EventId),
                stream_id: stream_id.get(0),
                cpu: cpu.halves(0).map(|[cpu, _]| Cpu(cpu)),
            };
            Some((Cursor::new(own, record.order), id))
        };
        decode().ok_or_else(|| record.too_short())
    }

    pub(super) fn encode_identifier(&self, format: F, out: &mut Encoder<'_>) {
        out.u64_if(format.contains(F::IDENTIFIER), self.id.map(|id| id.0));
    }

    pub(super) fn encode_task_and_time(&self, format: F, out: &mut Encoder<'_>) {
        if format.contains(F::TID) {
            let (pid, tid) = self.task.unwrap_or_default();
            out.i32(pid.0).i32(tid.0);
        }
        out.u64_if(format.contains(F::TIME), self.time.map(|time| time.0));
    }

    pub(super) fn encode_ids_and_cpu(&self, format: F, out: &mut Encoder<'_>) {
        out.u64_if(format.contains(F::ID), self.id.map(|id| id.0));
        out.u64_if(format.contains(F::STREAM_ID), self.stream_id);
        if format.contains(F::CPU) {
            out.u32(self.cpu.unwrap_or_default().0).u32(0);
        }
    }
}

fn trailer_format(attr: &EventAttr) -> F {
    if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) { attr.sample_type & FIELDS } else { F::empty() }
}

/// How to end a record that is being encoded.
#[derive(Clone, Copy, Debug)]
pub enum Trailer<'a> {
    /// Zeros, as many as the longest trailer has. Readers take a trailer from the end of a record, and
    /// see the surplus as padding. So under every layout this says "time 0, the first event", and the
    /// record can be copied unchanged into any recording.
    Synthesized,
    /// What the kernel would write for this event.
    Of(&'a EventAttr, SampleId),
}

impl Trailer<'_> {
    /// Appends it, after a record's own fields.
    pub fn encode(&self, out: &mut Encoder<'_>) {
        match self {
            Trailer::Synthesized => {
                out.zeros(8 * FIELDS.bits().count_ones() as usize);
            }
            Trailer::Of(attr, id) => {
                let format = trailer_format(attr);
                id.encode_task_and_time(format, out);
                id.encode_ids_and_cpu(format, out);
                id.encode_identifier(format, out);
            }
        }
    }
}
