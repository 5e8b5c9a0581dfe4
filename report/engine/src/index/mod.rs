//! Cuts a recording into chunks, and replays what is not a sample into the [`Model`].
//!
//! A mapped file is indexed whole and handed on as one [`Batch`]. A pipe is handed on in many, each as
//! soon as its rounds promise that the model is complete for it.

mod mapped;
mod scan;
mod stream;
mod tally;

use anyhow::Result;
use perfpipe_common::{
    Body, ByteOrder, FileOffset, Metadata, Record, Recording, Records, Section, Timestamp,
};
use perfpipe_symbols::JitSearch;
use prefetch_index::prefetch_index;
use scan::ChunkIndex;
pub use tally::{Tally, TimeSpan};

use crate::model::{Clock, Model, Moment};
use crate::timings::Step;
use crate::workers::Workers;

/// The records to replay lie far apart, and are fetched so many ahead.
const LOOKAHEAD: usize = 8;

/// Whole records that one worker deals with.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub bytes: &'a [u8],
    pub offset: FileOffset,
    /// Which file of a folder.
    pub section: usize,
    /// Its position among all chunks, as they are stored.
    pub number: usize,
    pub order: ByteOrder,
    /// None of its records is older.
    pub earliest: Timestamp,
    /// The records with other times belong to other batches.
    pub window: TimeSpan,
}

impl<'a> Chunk<'a> {
    #[inline]
    pub fn records(&self) -> Records<'a> {
        Records::new(self.bytes, self.offset, self.order)
    }

    /// Gives the records to `walk`. If that is inlined, it is compiled once more for this machine's byte order.
    #[inline(always)]
    pub fn walk<R>(&self, mut walk: impl FnMut(Records<'a>) -> R) -> R {
        #[cold]
        #[inline(never)]
        fn foreign<'a, R>(records: Records<'a>, walk: &mut dyn FnMut(Records<'a>) -> R) -> R {
            walk(records)
        }
        if self.order == ByteOrder::NATIVE {
            walk(Records::new(self.bytes, self.offset, ByteOrder::NATIVE))
        } else {
            foreign(self.records(), &mut walk)
        }
    }

    /// Makes the reading of a small record, a little later, quick.
    #[inline(always)]
    pub fn prefetch(&self, offset: FileOffset) {
        let start = offset.0.saturating_sub(self.offset.0) as usize;
        (0..3).for_each(|line| prefetch_index(self.bytes, start + 64 * line));
    }

    #[inline]
    pub fn record_at(&self, offset: FileOffset) -> Option<Record<'a>> {
        let bytes = self.bytes.get(offset.0.checked_sub(self.offset.0)? as usize..)?;
        Records::new(bytes, offset, self.order).next()?.ok()
    }
}

/// Chunks, and a model that is complete for every record in their windows.
#[derive(Debug)]
pub struct Batch<'a> {
    pub index: &'a Index,
    pub chunks: Vec<Chunk<'a>>,
    /// The mapped files that the chunks lie in, if any.
    pub sections: &'a [Section],
    /// Whether this is all of the recording.
    pub is_whole: bool,
    /// Whether it has come more slowly than the workers could take it.
    pub has_kept_us_waiting: bool,
}

impl Batch<'_> {
    /// Says that these chunks will hardly be read again, so that they need not count as this process's memory.
    pub fn release(&self, chunks: &[Chunk<'_>]) {
        for run in chunks.chunk_by(|a, b| a.section == b.section) {
            let length = run.iter().map(|chunk| chunk.bytes.len()).sum();
            self.sections.get(run[0].section).inspect(|section| section.release(run[0].offset, length));
        }
    }
}

/// What a consumer needs of the batches of a pipe.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// No record of a batch is older than any of an earlier batch. Otherwise each chunk comes once, whole.
    pub by_time: bool,
    pub pace: Pace,
}

/// How long a batch may be held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Until the JITs in it have exited, and so have named all their code.
    Patient,
    /// Briefly, since the output is being watched.
    Prompt,
    /// As `Prompt`, and while nothing arrives there are empty batches.
    Live,
}

/// All that is known of a recording besides its samples, as far as it has been read.
#[derive(Debug)]
pub struct Index {
    /// The events and the header.
    pub metadata: Metadata,
    /// The threads and their maps.
    pub model: Model,
    /// What was lost or damaged, and the times of the samples.
    pub tally: Tally,
}

impl Index {
    /// Reads a recording to its end, and passes its records to `consume`. With `jits`, generated code has names.
    /// `is_busy` says whether `consume` would have to wait.
    pub(crate) fn build(
        recording: Recording,
        jits: Option<JitSearch>,
        workers: Workers,
        sequence: Sequence,
        is_busy: &dyn Fn() -> bool,
        consume: &mut dyn FnMut(Batch<'_>) -> Result<()>,
    ) -> Result<Index> {
        let Recording { metadata, body, damage, .. } = recording;
        let mut index =
            Index { model: Model::new(Clock::of(&metadata.events)), metadata, tally: Tally::default() };
        index.tally.damage.extend(damage);
        index.learn_build_ids();
        jits.into_iter().for_each(|search| index.model.name_jit_code(search));
        let consume = &mut |batch: Batch<'_>| {
            Step::Resolve.begin();
            consume(batch)
        };
        match body {
            Body::Mapped(sections) => mapped::index(&mut index, sections, workers, is_busy, consume)?,
            Body::Streamed(blocks) => stream::index(&mut index, blocks, workers, sequence, is_busy, consume)?,
        }
        Step::View.begin();
        Ok(index)
    }

    /// The time of the first sample, from which `--time` can count.
    pub fn start(&self) -> Timestamp {
        self.tally.sample_times.first
    }

    fn learn_build_ids(&mut self) {
        self.metadata.features.build_ids().for_each(|entry| self.model.add_build_id(entry));
    }

    /// Takes in the parts of a chunk's index that need no order.
    fn admit(&mut self, chunk: &Chunk<'_>, scanned: &mut ChunkIndex) {
        self.tally.add(std::mem::take(&mut scanned.tally));
        for record in scanned.unordered.drain(..).filter_map(|offset| chunk.record_at(offset)) {
            if let Err(error) = self.model.add_unordered(&record, &self.metadata.events) {
                self.tally.note_malformed(error);
            }
        }
    }

    /// Brings the model up to `until`, or to where a running JIT has not named its code yet, and gives that
    /// time. `changes` name a chunk by its position in `chunks`; those that must wait are left there.
    fn replay(
        &mut self,
        changes: &mut Vec<(Moment, usize, FileOffset)>,
        chunks: &[Chunk<'_>],
        until: Timestamp,
    ) -> Timestamp {
        let limit = |model: &Model| model.jit_horizon().map_or(until, |horizon| horizon.min(until));
        changes.sort_by_key(|change| change.0);
        let mut done = 0;
        for &(moment, chunk, offset) in changes.iter() {
            if moment.time > limit(&self.model) {
                break;
            }
            done += 1;
            changes.get(done + LOOKAHEAD).inspect(|&&(_, chunk, offset)| chunks[chunk].prefetch(offset));
            self.model.replay_jits(moment.time);
            let Some(record) = chunks[chunk].record_at(offset) else { continue };
            if let Err(error) = self.model.replay(&record, moment, &self.metadata.events) {
                self.tally.note_malformed(error);
            }
        }
        changes.drain(..done);
        let reached = limit(&self.model);
        self.model.replay_jits(reached);
        self.model.settle();
        reached
    }
}
