//! Puts the records of a batch in time order, for the views that need it.
//!
//! Chunks are taken in waves, oldest first. After a wave, what is older than the next chunk is complete.
//! So only a wave's records are held and sorted, however long the recording is.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::vec;

use anyhow::Result;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{AuxError, SampleId};
use perfpipe_common::{EventTable, Record};

use crate::index::{Batch, Chunk};
use crate::model::Moment;
use crate::workers::{lock, share_out};

const CHUNKS_PER_WORKER: usize = 3;

/// Chunks to read side by side, by their positions in the batch.
#[derive(Debug)]
pub struct Wave {
    pub chunks: Vec<usize>,
    /// No later wave has anything older.
    pub horizon: Moment,
}

pub fn waves(batch: &Batch<'_>, workers: usize) -> Vec<Wave> {
    let clock = batch.index.model.clock();
    let start = |chunk: &Chunk<'_>| clock.moment(Some(chunk.earliest), chunk.section, chunk.offset);
    let mut queue: Vec<(Moment, usize)> = batch.chunks.iter().map(start).zip(0..).collect();
    queue.sort_unstable();
    let size = CHUNKS_PER_WORKER * workers;
    let wave = |(number, chunks): (usize, &[(Moment, usize)])| Wave {
        chunks: chunks.iter().map(|chunk| chunk.1).collect(),
        horizon: queue.get((number + 1) * size).map_or(Moment::LAST, |next| next.0),
    };
    queue.chunks(size).enumerate().map(wave).collect()
}

pub trait Timed {
    fn moment(&self) -> Moment;
}

/// What a worker found in one chunk, in order.
#[derive(Debug)]
pub struct Sorted<T>(vec::IntoIter<T>);

impl<T: Timed> Sorted<T> {
    pub fn new(mut items: Vec<T>) -> Sorted<T> {
        // Each CPU's records are in order already, and this sort only merges such runs.
        if !items.is_sorted_by_key(T::moment) {
            items.sort_by_key(T::moment);
        }
        Sorted(items.into_iter())
    }

    fn first(&self) -> Option<Moment> {
        self.0.as_slice().first().map(T::moment)
    }
}

/// Moves the oldest items of `held` to `run` in order: at most `limit`, and only those before `horizon`.
pub fn merge<T: Timed>(held: &mut Vec<Sorted<T>>, horizon: Moment, limit: usize, run: &mut Vec<T>) {
    run.clear();
    let head = |(number, part): (usize, &Sorted<T>)| Some(Reverse((part.first()?, number)));
    let mut heads: BinaryHeap<_> = held.iter().enumerate().filter_map(head).collect();
    while let Some(mut oldest) = heads.peek_mut().filter(|head| head.0.0 < horizon && run.len() < limit) {
        let part = &mut held[oldest.0.1];
        run.extend(part.0.next());
        oldest.0.0 = part.first().unwrap_or(Moment::LAST);
    }
    held.retain(|part| part.first().is_some());
}

/// A record of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub moment: Moment,
    chunk: usize,
}

impl Timed for Entry {
    #[inline]
    fn moment(&self) -> Moment {
        self.moment
    }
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
    let (mut held, mut run) = (Vec::new(), Vec::new());
    for wave in waves(batch, states.len()) {
        let found = Mutex::new(&mut held);
        share_out(states, wave.chunks, |state, number| {
            let (chunk, mut entries) = (&batch.chunks[number], Vec::new());
            for record in chunk.records().flatten() {
                chunk.read_ahead(&record);
                let Some(origin) = origin_of(&record, events) else { continue };
                let time = if record.kind.is_from_kernel() {
                    origin.time
                } else {
                    origin.time.or(Some(chunk.earliest))
                };
                let moment = clock.moment(time, chunk.section, record.offset);
                if chunk.window.contains(moment.time) && keep(state, &record, chunk, &origin) {
                    entries.push(Entry { moment, chunk: number });
                }
            }
            let entries = Sorted::new(entries);
            lock(&found).push(entries);
        });
        merge(&mut held, wave.horizon, usize::MAX, &mut run);
        emit(states, &run)?;
    }
    Ok(())
}

#[inline]
fn origin_of(record: &Record<'_>, events: &EventTable) -> Option<SampleId> {
    match record.kind {
        RecordType::SAMPLE => Some(events.sample(record).ok()?.1.origin),
        RecordType::AUXTRACE_ERROR => AuxError::decode(record).map(|error| SampleId {
            time: Some(error.time),
            cpu: Some(error.cpu),
            ..SampleId::default()
        }),
        kind if kind.name().is_none() => None,
        kind if kind.is_from_kernel() => Some(events.split(record).ok()?.1),
        _ => Some(SampleId::default()),
    }
}
