//! Indexes a pipe or a compressed file round by round, in bounded memory.
//!
//! One thread only reads and decompresses. Blocks are then scanned, and wait until the rounds promise that
//! nothing older can follow, are handed on, and are dropped.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam::channel::{self, RecvTimeoutError, Sender};
use perfpipe_common::{Block, BlockReader, FileOffset, Metadata, ReadError, Timestamp};

use super::{Batch, Chunk, ChunkIndex, Index, Pace, Sequence, TimeSpan};
use crate::model::{Clock, Patience};
use crate::timings::Step;
use crate::workers::Workers;

/// How much new input makes a batch worth waking a worker for.
const BATCH_BYTES_PER_WORKER: usize = 1 << 20;
/// One reader cannot keep more of them busy.
const MOST_WORKERS: usize = 8;
/// In blocks.
const READ_AHEAD: usize = 8;
const LONG_BATCH: usize = 8 * READ_AHEAD;
/// A slow pipe gets smaller batches, so that its output keeps flowing.
const PATIENCE: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A thread that stays in the kernel never sends its deferred frames. So much input is held for it.
const MOST_HELD_FOR_DEFERRED: usize = 256 << 20;
/// A JIT may name its code late, or never. So much input is held for it.
const MOST_HELD_FOR_JITS: usize = 256 << 20;
/// While the workers would only wait for the kernel's symbols, so many bytes are read ahead.
const MOST_HELD_FOR_SYMBOLS: usize = 32 << 20;
const END_OF_TIME: Timestamp = Timestamp(u64::MAX);

/// A block that has not been handed on in full.
struct Waiting {
    block: Block,
    number: usize,
    index: ChunkIndex,
    /// Its records before this time have been.
    resume: Timestamp,
}

struct Backlog {
    /// Takes the memory of finished blocks back to the reader.
    spares: Sender<Vec<u8>>,
    waiting: Vec<Waiting>,
    /// The latest time seen, and what that was at the last round and at the one before.
    latest: Timestamp,
    at_last_round: Option<Timestamp>,
    promised: Option<Timestamp>,
    /// Whether the reader was at most one block ahead when the last block was taken.
    has_waited: bool,
}

pub fn index(
    index: &mut Index,
    mut blocks: BlockReader,
    workers: Workers,
    sequence: Sequence,
    is_busy: &dyn Fn() -> bool,
    consume: &mut dyn FnMut(Batch<'_>) -> Result<()>,
) -> Result<()> {
    let batch_bytes = BATCH_BYTES_PER_WORKER * workers.count().min(MOST_WORKERS);
    // The files of a folder come one after another, so the rounds of one promise nothing about the next.
    let has_rounds = blocks.files() == 1;
    index.tally.foreign += blocks.skipped();
    // With huge pages, the memory that passes through would count several times over.
    _ = rustix::thread::disable_transparent_huge_pages(true);
    let (sender, arrivals) = channel::bounded(READ_AHEAD);
    let (spares, spare) = channel::bounded(4 * READ_AHEAD);
    // It is not joined: after an error it may be blocked on a pipe that stays open.
    let read = move || {
        std::iter::from_fn(|| blocks.next_in(spare.try_recv().unwrap_or_default()))
            .enumerate()
            .try_for_each(|arrival| sender.send(arrival).ok())
    };
    thread::Builder::new().spawn(read).context("cannot start a thread to read the input")?;

    let mut backlog = Backlog {
        spares,
        waiting: Vec::new(),
        latest: Timestamp(0),
        at_last_round: None,
        promised: None,
        has_waited: false,
    };
    let mut fresh = 0;
    loop {
        Step::Index.begin();
        let arrival = match (fresh, sequence.pace) {
            (0, Pace::Live) => arrivals.recv_timeout(HEARTBEAT),
            (0, _) => arrivals.recv().map_err(Into::into),
            _ => arrivals.recv_timeout(PATIENCE),
        };
        match arrival {
            Ok((number, Ok(block))) => {
                fresh += block.bytes.len();
                backlog.admit(scan(block, number, index), index);
                if fresh < batch_bytes || (fresh < MOST_HELD_FOR_SYMBOLS && is_busy()) {
                    continue;
                }
            }
            Ok((_, Err(ReadError::Format(damage)))) => index.tally.damage.push(damage),
            Ok((_, Err(error))) => return Err(error).context("cannot read the recording"),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                backlog.has_waited = false;
                return backlog.release(END_OF_TIME, index, sequence, consume);
            }
        }
        (fresh, backlog.has_waited) = (0, arrivals.len() < 2);
        let promised = if index.model.clock() == Clock::Untimed {
            Some(END_OF_TIME)
        } else {
            backlog.promised.filter(|_| has_rounds)
        };
        if let Some(until) = promised.and_then(|promised| backlog.before_first_awaited(promised, index)) {
            backlog.release(until, index, sequence, consume)?;
        }
    }
}

fn scan(block: Block, number: usize, index: &mut Index) -> Waiting {
    let (metadata, clock) = (&mut index.metadata, index.model.clock());
    let mut waiting = Waiting { block, number, index: ChunkIndex::default(), resume: Timestamp(0) };
    let scan = |waiting: &Waiting, metadata: &Metadata| {
        ChunkIndex::scan(&waiting.chunk(metadata, END_OF_TIME), FileOffset(u64::MAX), metadata, clock)
    };
    waiting.index = scan(&waiting, metadata);
    let descriptions = std::mem::take(&mut waiting.index.descriptions);
    if descriptions.is_empty() {
        return waiting;
    }
    // They may describe the events of samples in this very block.
    let chunk = waiting.chunk(metadata, END_OF_TIME);
    let records = descriptions.into_iter().filter_map(|offset| chunk.record_at(offset));
    let faults = Vec::from_iter(records.filter_map(|record| metadata.absorb(&record).err()));
    waiting.index = scan(&waiting, metadata);
    faults.into_iter().for_each(|fault| waiting.index.tally.note_malformed(fault));
    index.learn_build_ids();
    waiting
}

impl Waiting {
    fn chunk(&self, metadata: &Metadata, until: Timestamp) -> Chunk<'_> {
        let Block { bytes, offset, section } = &self.block;
        let window = TimeSpan { first: self.resume, last: until };
        Chunk {
            bytes,
            offset: *offset,
            section: *section,
            number: self.number,
            order: metadata.order(),
            earliest: self.index.earliest(),
            window,
        }
    }
}

impl Backlog {
    fn admit(&mut self, mut waiting: Waiting, index: &mut Index) {
        let mut scanned = std::mem::take(&mut waiting.index);
        index.admit(&waiting.chunk(&index.metadata, END_OF_TIME), &mut scanned);
        for &round in &scanned.rounds {
            self.promised = self.at_last_round.replace(self.latest.max(round));
        }
        self.latest = self.latest.max(scanned.times.last);
        self.waiting.push(Waiting { index: scanned, ..waiting });
    }

    fn held(&self) -> usize {
        self.waiting.iter().map(|waiting| waiting.block.bytes.len()).sum()
    }

    /// `until`, or the time just before the first sample whose user frames have not come yet.
    fn before_first_awaited(&mut self, until: Timestamp, index: &Index) -> Option<Timestamp> {
        let held = self.held();
        for waiting in &mut self.waiting {
            waiting.index.awaited.retain(|&(time, cookie)| {
                let given_up = held > MOST_HELD_FOR_DEFERRED && time <= until;
                !given_up && index.model.deferred_callchain(cookie, index.metadata.order()).is_none()
            });
        }
        let first =
            self.waiting.iter().flat_map(|waiting| &waiting.index.awaited).map(|(time, _)| time).min();
        first.map_or(Some(until), |first| Some(until.min(Timestamp(first.0.checked_sub(1)?))))
    }

    /// Brings the model up to `until`, and hands on what that makes safe.
    fn release(
        &mut self,
        until: Timestamp,
        index: &mut Index,
        sequence: Sequence,
        consume: &mut dyn FnMut(Batch<'_>) -> Result<()>,
    ) -> Result<()> {
        Step::Replay.begin();
        index.model.follow_jits(match sequence.pace {
            _ if until == END_OF_TIME || self.held() > MOST_HELD_FOR_JITS => Patience::None,
            Pace::Live => Patience::ForDumps,
            Pace::Prompt => Patience::ForBuffers,
            Pace::Patient => Patience::ForExits,
        });
        let until = index.model.jit_horizon().map_or(until, |horizon| horizon.min(until));
        let mut changes = Vec::new();
        for (number, waiting) in self.waiting.iter_mut().enumerate() {
            let due = waiting.index.changes.extract_if(.., |(moment, _)| moment.time <= until);
            changes.extend(due.map(|(moment, offset)| (moment, number, offset)));
        }
        let mut chunks: Vec<Chunk<'_>> =
            self.waiting.iter().map(|waiting| waiting.chunk(&index.metadata, until)).collect();
        let until = index.replay(&mut changes, &chunks, until);
        chunks.iter_mut().for_each(|chunk| chunk.window.last = until);

        let mut times = self.waiting.iter().map(|waiting| waiting.index.times);
        chunks.retain(|chunk| {
            let times = times.next().unwrap_or_default();
            times.last <= until || (sequence.by_time && times.first.max(chunk.window.first) <= until)
        });
        // During a long batch the reader soon fills its queue, and then needs no core.
        let is_short = chunks.len() <= LONG_BATCH;
        consume(Batch {
            index,
            chunks,
            sections: &[],
            is_whole: false,
            has_kept_us_waiting: self.has_waited && is_short,
        })?;

        for (moment, number, offset) in changes {
            self.waiting[number].index.changes.push((moment, offset));
        }
        let finished = self.waiting.extract_if(.., |waiting| waiting.index.times.last <= until);
        finished.for_each(|waiting| _ = self.spares.try_send(waiting.block.bytes));
        for waiting in self.waiting.iter_mut().filter(|_| sequence.by_time) {
            waiting.resume = waiting.resume.max(Timestamp(until.0 + 1));
        }
        let oldest = self.waiting.iter().map(|waiting| waiting.index.times.first.max(waiting.resume)).min();
        let oldest = oldest.unwrap_or(until).min(until);
        index.model.forget_before(oldest);
        if sequence.pace == Pace::Live {
            index.model.forget_maps_before(oldest);
        }
        Ok(())
    }
}
