//! Puts the records of a batch in time order, for the views that need it.
//!
//! Chunks are taken in waves, oldest first. After a wave, what is older than the next chunk is complete.
//! So only a wave's records are held and sorted, however long the recording is.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;

use anyhow::Result;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{AuxError, SampleId};
use perfpipe_common::{EventTable, Record};
use prefetch_index::prefetch_index;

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

/// Groups of `size` chunks, oldest first.
pub fn waves(batch: &Batch<'_>, size: usize) -> Vec<Wave> {
    let clock = batch.index.model.clock();
    let start = |chunk: &Chunk<'_>| clock.moment(Some(chunk.earliest), chunk.section, chunk.offset);
    let mut queue: Vec<(Moment, usize)> = batch.chunks.iter().map(start).zip(0..).collect();
    queue.sort_unstable();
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
pub struct Sorted<T> {
    items: Vec<T>,
    taken: usize,
}

impl<T: Timed> Sorted<T> {
    pub fn new(mut items: Vec<T>) -> Sorted<T> {
        // Each CPU's records are in order already, and this sort only merges such runs.
        if !items.is_sorted_by_key(T::moment) {
            items.sort_by_key(T::moment);
        }
        Sorted { items, taken: 0 }
    }

    pub fn is_spent(&self) -> bool {
        self.taken == self.items.len()
    }

    /// Its memory, for another chunk.
    pub fn into_spare(mut self) -> Vec<T> {
        self.items.clear();
        self.items
    }
}

/// The items of several chunks in order. They stay where they are, since they may be large.
pub struct Merged<'a, T> {
    parts: Vec<&'a [T]>,
    /// What is left of the part with this number, which `heads` leaves out.
    current: (&'a [T], usize),
    heads: BinaryHeap<Reverse<(Moment, usize)>>,
    /// The oldest of the heads.
    rival: Moment,
}

/// Takes the items before `horizon` from `held`.
pub fn merge<T: Timed>(held: &mut [Sorted<T>], horizon: Moment) -> Merged<'_, T> {
    let mut parts = Vec::new();
    for Sorted { items, taken } in held {
        let due = &items[*taken..][..items[*taken..].partition_point(|item| item.moment() < horizon)];
        *taken += due.len();
        parts.extend((!due.is_empty()).then_some(due));
    }
    let heads = parts.iter().enumerate().map(|(number, part)| Reverse((part[0].moment(), number))).collect();
    Merged { parts, current: (&[], 0), heads, rival: Moment::FIRST }
}

impl<'a, T: Timed> Iterator for Merged<'a, T> {
    type Item = &'a T;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a T> {
        let (rest, number) = self.current;
        let head = rest.first().map(T::moment);
        if head.is_none_or(|head| head > self.rival) {
            let Reverse((_, oldest)) = match head {
                Some(head) => {
                    self.parts[number] = rest;
                    std::mem::replace(&mut *self.heads.peek_mut()?, Reverse((head, number)))
                }
                None => self.heads.pop()?,
            };
            self.current = (self.parts[oldest], oldest);
            self.rival = self.heads.peek().map_or(Moment::LAST, |head| head.0.0);
        }
        // Another core may have written them.
        prefetch_index(self.current.0, 8);
        self.current.0.split_off_first()
    }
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
    /// Makes a [`record`](Self::record) a little later quick, although another core may have read it last.
    #[inline]
    pub fn prefetch(&self, batch: &Batch<'_>) {
        let chunk = &batch.chunks[self.chunk];
        let start = self.moment.offset().0.saturating_sub(chunk.offset.0) as usize;
        (0..3).for_each(|line| prefetch_index(chunk.bytes, start + 64 * line));
    }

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
    for wave in waves(batch, CHUNKS_PER_WORKER * states.len()) {
        let found = Mutex::new(&mut held);
        share_out(states, wave.chunks, |state, number| {
            let (chunk, mut entries) = (&batch.chunks[number], Vec::new());
            chunk.walk(
                #[inline(always)]
                |mut records| {
                    while let Some(Ok(record)) = records.next() {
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
                },
            );
            let entries = Sorted::new(entries);
            lock(&found).push(entries);
        });
        run.clear();
        run.extend(merge(&mut held, wave.horizon));
        held.retain(|part| !part.is_spent());
        emit(states, &run)?;
    }
    Ok(())
}

#[inline(always)]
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
