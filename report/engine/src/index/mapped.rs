//! Indexes a mapped recording in parallel.
//!
//! Only a walk from the start can say where a record begins, and that would be serial. So each worker
//! guesses the first boundary in its stretch. A guess stands if the walk of the stretch before ends
//! exactly on it; if not, the stretch is walked again from the right place.

use anyhow::Result;
use perfpipe_common::{ByteOrder, FileOffset, Records, Section, Timestamp};

use super::{Batch, Chunk, ChunkIndex, Index, TimeSpan};
use crate::timings::Step;
use crate::workers::Workers;

/// It must not depend on the workers, because a record without a time is ordered by its chunk.
const STRETCHES: usize = 128;
const SMALLEST_STRETCH: usize = 1 << 10;
const LARGEST_STRETCH: usize = 1 << 20;
const QUICKLY_INDEXED: usize = 32 << 20;
/// So many records in a row must look sound for a guess to be made.
const WITNESSES: usize = 4;

pub fn index(
    index: &mut Index,
    sections: Vec<Section>,
    mut workers: Workers,
    is_busy: &dyn Fn() -> bool,
    consume: &mut dyn FnMut(Batch<'_>) -> Result<()>,
) -> Result<()> {
    Step::Index.begin();
    let total: usize = sections.iter().map(|section| section.bytes().len()).sum();
    // The worker that shared a core with the reader of the kernel's symbols would hold the others up.
    if total < QUICKLY_INDEXED && is_busy() {
        workers = workers.at_most(workers.count() - 1);
    }
    let stretch = (total / STRETCHES).next_multiple_of(8).clamp(SMALLEST_STRETCH, LARGEST_STRETCH);
    let starts = |number: usize| {
        (0..sections[number].bytes().len()).step_by(stretch).map(move |start| (number, start))
    };
    let stretches: Vec<(usize, usize)> = (0..sections.len()).flat_map(starts).collect();

    let (order, clock) = (index.metadata.order(), index.model.clock());
    let rest_of = |number: usize, from: usize| Chunk {
        bytes: &sections[number].bytes()[from..],
        offset: sections[number].offset().plus(from),
        section: number,
        number: 0,
        order,
        earliest: Timestamp(0),
        window: TimeSpan::ALL,
    };
    let scan = |index: &Index, number: usize, from: usize, start: usize| {
        ChunkIndex::scan(
            &rest_of(number, from),
            sections[number].offset().plus(start + stretch),
            &index.metadata,
            clock,
        )
    };
    let guesses = workers.map(&stretches, |&(number, start)| {
        let from = if start == 0 {
            0
        } else {
            start + guess_boundary(rest_of(number, start).bytes, stretch, order)?
        };
        Some((from, scan(index, number, from, start)))
    });

    Step::Replay.begin();
    let expected = guesses.iter().flatten().map(|(_, scanned)| scanned.changes.len()).sum();
    let (mut chunks, mut changes, mut from) = (Vec::new(), Vec::with_capacity(expected), 0);
    for (&(number, start), guess) in stretches.iter().zip(guesses) {
        if start == 0 {
            from = 0;
        } else if from >= start + stretch {
            continue;
        }
        let confirmed = guess.filter(|(guessed, _)| *guessed == from).map(|(_, scanned)| scanned);
        let mut scanned = confirmed.unwrap_or_else(|| scan(index, number, from, start));
        let mut chunk = rest_of(number, from);
        chunk.bytes = &chunk.bytes[..(scanned.end.0 - chunk.offset.0) as usize];
        (chunk.earliest, chunk.number) = (scanned.earliest(), chunks.len());
        from = if scanned.tally.damage.is_empty() { from + chunk.bytes.len() } else { usize::MAX };
        index.admit(&chunk, &mut scanned);
        changes.extend(scanned.changes.iter().map(|&(moment, offset)| (moment, chunks.len(), offset)));
        chunks.push(chunk);
    }
    index.replay(&mut changes, &chunks, Timestamp(u64::MAX));
    drop(changes);
    consume(Batch { index, chunks, sections: &sections, is_whole: true, has_kept_us_waiting: false })
}

fn guess_boundary(bytes: &[u8], within: usize, order: ByteOrder) -> Option<usize> {
    (0..bytes.len().min(within)).step_by(8).find(|&at| {
        let mut records = Records::new(&bytes[at..], FileOffset(0), order).take(WITNESSES);
        records.all(|record| record.is_ok_and(|record| record.kind.name().is_some() && record.size % 8 == 0))
    })
}
