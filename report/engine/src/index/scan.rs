//! The first walk over a chunk, which notes the few records that need more than resolving.

use perfpipe_common::abi::{AttrFlags, RecordType, context};
use perfpipe_common::event_names::OFF_CPU_SWITCHES;
use perfpipe_common::records::{AuxError, Lost, Sample};
use perfpipe_common::{EventTable, FileOffset, FormatError, Metadata, Record, Tid, Timestamp};

use super::{Chunk, Tally, TimeSpan};
use crate::model::{Clock, Cookie, Model, Moment};

/// perf gives such times to its sums of short waits, so that they sort last.
const SUMS_OF_WAITS: Timestamp = Timestamp(u64::MAX << 32);

/// What a chunk holds. Records are named by their offset, because a pipe's blocks move.
#[derive(Debug, Default)]
pub struct ChunkIndex {
    /// Where the last record that was scanned ends.
    pub end: FileOffset,
    /// Of all records that have a time.
    pub times: TimeSpan,
    /// The records for [`Model::replay`].
    pub changes: Vec<(Moment, FileOffset)>,
    /// The records for [`Model::add_unordered`].
    pub unordered: Vec<FileOffset>,
    /// The records that add to the events or the header.
    pub descriptions: Vec<FileOffset>,
    /// The samples whose user frames come later.
    pub awaited: Vec<(Timestamp, Cookie)>,
    /// For each FINISHED_ROUND, the latest time before it in this chunk.
    pub rounds: Vec<Timestamp>,
    pub tally: Tally,
}

impl ChunkIndex {
    /// The time of the oldest record, or zero if none has a time.
    pub fn earliest(&self) -> Timestamp {
        self.times.first.min(self.times.last)
    }

    /// Scans the records of `chunk` that start before `stop`.
    pub fn scan(chunk: &Chunk<'_>, stop: FileOffset, metadata: &Metadata, clock: Clock) -> ChunkIndex {
        let mut index = ChunkIndex::default();
        index.end = chunk.walk(
            #[inline(always)]
            |mut records| {
                while records.offset() < stop {
                    match records.next() {
                        Some(Ok(record)) => {
                            record.read_ahead();
                            if let Err(error) = index.note(&record, chunk.section, &metadata.events, clock) {
                                index.tally.note_malformed(error);
                            }
                        }
                        Some(Err(damage)) => index.tally.damage.push(damage),
                        None => break,
                    }
                }
                records.offset()
            },
        );
        index
    }

    #[inline(always)]
    fn note(
        &mut self,
        record: &Record<'_>,
        section: usize,
        events: &EventTable,
        clock: Clock,
    ) -> Result<(), FormatError> {
        if record.kind != RecordType::SAMPLE {
            return self.note_other(*record, section, events, clock);
        }
        let (event, sample) = events.sample(record)?;
        let moment = clock.moment(sample.origin.time, section, record.offset);
        self.times.include(moment.time);
        let time = sample.origin.time.unwrap_or_default();
        if time < SUMS_OF_WAITS {
            self.tally.sample_times.include(time);
        }
        if sample.reading.is_some() {
            self.changes.push((moment, record.offset));
        }
        if events[event].attr.flags.contains(AttrFlags::DEFER_CALLCHAIN) {
            self.awaited.extend(awaited_cookie(&sample).map(|cookie| (moment.time, cookie)));
        }
        Ok(())
    }

    #[inline(never)]
    fn note_other(
        &mut self,
        record: Record<'_>,
        section: usize,
        events: &EventTable,
        clock: Clock,
    ) -> Result<(), FormatError> {
        let record = &record;
        match record.kind {
            RecordType::FINISHED_ROUND => self.rounds.push(self.times.last),
            kind if kind.is_metadata() || kind == RecordType::EVENT_UPDATE => {
                self.descriptions.push(record.offset)
            }
            RecordType::ID_INDEX => self.unordered.push(record.offset),
            RecordType::AUXTRACE => self.tally.aux_bytes += record.payload().len() as u64,
            RecordType::AUXTRACE_ERROR => {
                let time = AuxError::decode(record).map(|error| error.time);
                self.times.include(clock.moment(time, section, record.offset).time);
            }
            kind if kind.name().is_none() => self.tally.foreign += 1,
            kind if kind.is_from_kernel() => {
                let (fields, origin) = events.split(record)?;
                let moment = clock.moment(origin.time, section, record.offset);
                self.times.include(moment.time);
                match kind {
                    RecordType::CALLCHAIN_DEFERRED => self.unordered.push(record.offset),
                    // These mark where an off-CPU recording starts and stops.
                    RecordType::THROTTLE | RecordType::UNTHROTTLE if is_of_switches(record, events) => {
                        self.tally.sample_times.include(moment.time);
                    }
                    RecordType::THROTTLE => self.tally.throttles += 1,
                    RecordType::LOST | RecordType::LOST_SAMPLES => {
                        let lost = Lost::decode(record, fields).ok_or_else(|| record.too_short())?;
                        let event = lost.id.or(origin.id).and_then(|id| events.by_id(id)).unwrap_or_default();
                        let losses = self.tally.losses.entry(event).or_default();
                        let count = if lost.id.is_some() { &mut losses.in_ring } else { &mut losses.samples };
                        *count = count.saturating_add(lost.count);
                    }
                    _ if Model::is_changed_by(kind) => self.changes.push((moment, record.offset)),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_of_switches(record: &Record<'_>, events: &EventTable) -> bool {
    events.owner(record).is_ok_and(|event| *events[event].name() == *OFF_CPU_SWITCHES.as_bytes())
}

#[inline(always)]
fn awaited_cookie(sample: &Sample<'_>) -> Option<Cookie> {
    let mut words = sample.callchain.iter().rev();
    let (value, marker) = (words.next()?, words.next()?);
    let tid = sample.origin.task.map_or(Tid::NONE, |(_, tid)| tid);
    (marker == context::USER_DEFERRED).then_some(Cookie { tid, value })
}
