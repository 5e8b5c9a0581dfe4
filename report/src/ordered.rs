//! Puts the records of a batch in time order, for the views that need it.
//!
//! Chunks are taken in waves, oldest first. After a wave, what is older than the next chunk is complete.
//! So only a wave's records are held and sorted, however long the recording is.

use anyhow::Result;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::SampleId;
use perfpipe_common::{EventTable, Record};

use crate::index::{Batch, Chunk};
use crate::model::Moment;
use crate::workers::{lock, share_out};

const CHUNKS_PER_WORKER: usize = 4;

/// A record of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub moment: Moment,
    chunk: usize,
}

impl Entry {
    #[inline]
    pub fn record<'a>(&self, batch: &'a Batch<'a>) -> Option<(Record<'a>, &'a Chunk<'a>)> {
        let chunk = &batch.chunks[self.chunk];
        Some((chunk.record_at(self.moment.offset())?, chunk))
    }
}

/// Passes the records that `keep` wants to `emit`, in runs that are in order. Those of the recorder have no
/// time, and come as early as anything in their chunk. Each worker has one of the `states`.
pub fn sweep<S: Send>(
    batch: &Batch<'_>,
    states: &mut [S],
    keep: impl Fn(&mut S, &Record<'_>, &Chunk<'_>, &SampleId) -> bool + Sync,
    mut emit: impl FnMut(&mut [S], &[Entry]) -> Result<()>,
) -> Result<()> {
    let (events, clock) = (&batch.index.metadata.events, batch.index.model.clock());
    let start = |chunk: &Chunk<'_>| clock.moment(Some(chunk.earliest), chunk.section, chunk.offset);
    let mut queue: Vec<(Moment, usize)> = batch.chunks.iter().map(start).zip(0..).collect();
    queue.sort_unstable();

    let (mut held, mut rest) = (Vec::new(), queue.as_slice());
    while !rest.is_empty() {
        let wave;
        (wave, rest) = rest.split_at(rest.len().min(CHUNKS_PER_WORKER * states.len()));
        let found = std::sync::Mutex::new(&mut held);
        share_out(states, wave, |state, &(_, number)| {
            let (chunk, mut entries) = (&batch.chunks[number], Vec::new());
            for record in chunk.records().flatten() {
                chunk.read_ahead(&record);
                let Some(origin) = origin_of(&record, events) else { continue };
                let time = if record.kind.is_from_kernel() { origin.time } else { Some(chunk.earliest) };
                let moment = clock.moment(time, chunk.section, record.offset);
                if chunk.window.contains(moment.time) && keep(state, &record, chunk, &origin) {
                    entries.push(Entry { moment, chunk: number });
                }
            }
            lock(&found).append(&mut entries);
        });
        // Each CPU's records are in order already, and this sort only merges such runs.
        held.sort_by_key(|entry| entry.moment);
        let horizon = rest.first().map_or(Moment::LAST, |(start, _)| *start);
        let complete = held.partition_point(|entry| entry.moment < horizon);
        emit(states, &held[..complete])?;
        held.drain(..complete);
    }
    Ok(())
}

#[inline]
fn origin_of(record: &Record<'_>, events: &EventTable) -> Option<SampleId> {
    match record.kind {
        RecordType::SAMPLE => Some(events.sample(record).ok()?.1.origin),
        kind if kind.name().is_none() => None,
        kind if kind.is_from_kernel() => Some(events.split(record).ok()?.1),
        _ => Some(SampleId::default()),
    }
}
