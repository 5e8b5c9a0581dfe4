//! A fold over samples that a running recorder lends, a round at a time, and that are in no recording yet.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use perfpipe_common::{ByteOrder, FileOffset, Metadata, Record, Records, Timestamp};
use perfpipe_symbols::Search;
use perfpipe_system::cache;

use super::crew::Crew;
use super::fold::fold;
use super::scene::{Naming, Needs};
use super::visit::Visitor;
use crate::filter::Filter;
use crate::index::{Batch, Chunk, Index, Tally, TimeSpan};
use crate::model::{Clock, Model, Patience};
use crate::options::Options;
use crate::resolve::Library;
use crate::workers::Workers;

/// One worker unwinds far more than this many CPUs sample at usual rates.
const CPUS_PER_WORKER: usize = 8;
/// A binary that was missing may turn up in the cache a moment later. Looking again takes this share of the time
/// at most, however many stay missing.
const TIME_PER_SEARCH: u32 = 200;

/// All that is known of the processes that a recorder on this machine samples. Each worker has an `S`.
pub struct Lender<S> {
    index: Index,
    crew: Crew<S>,
    /// Records that are newer than every sample so far. Older ones may still come, from other CPUs.
    waiting: Vec<(Timestamp, Vec<u8>)>,
    next_search: Instant,
}

fn records(bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    Records::new(bytes, FileOffset(0), ByteOrder::NATIVE).flatten()
}

impl<S: Default + Send> Lender<S> {
    /// `first_records` describe the events.
    pub fn new(first_records: &[u8]) -> Lender<S> {
        let mut metadata = Metadata::default();
        records(first_records).for_each(|record| _ = metadata.absorb(&record));
        // No server is asked: samples cannot wait for a download.
        let search = Search { build_id_cache: cache::folder(), is_recording: true, ..Search::default() };
        let workers = Workers::new(NonZeroUsize::new(Workers::new(None).count().div_ceil(CPUS_PER_WORKER)));
        let (library, options) =
            (Library::new(search, None, false, &metadata), Options { workers, ..Options::default() });
        let mut model = Model::of_running_processes();
        model.name_jit_code(library.jits.clone());
        Lender {
            crew: Crew::new(library, Filter::default(), Needs::naming(Naming::Nothing), &options),
            index: Index { model, metadata, tally: Tally::default() },
            waiting: Vec::new(),
            next_search: Instant::now(),
        }
    }

    /// Takes in `new_records`, which are no samples, and visits the samples. Each block is a chunk.
    pub fn fold(
        &mut self,
        new_records: &[u8],
        blocks: &[&[u8]],
        visitor: &impl Visitor<State = S>,
    ) -> Result<()> {
        self.catch_up(new_records, blocks);
        let (offset, order, earliest, window) =
            (FileOffset(0), ByteOrder::NATIVE, Timestamp(0), TimeSpan::ALL);
        let chunks = blocks.iter().enumerate();
        let chunks = chunks.map(|(number, bytes)| Chunk {
            bytes,
            offset,
            section: 0,
            number,
            order,
            earliest,
            window,
        });
        let batch = Batch {
            index: &self.index,
            chunks: chunks.collect(),
            sections: &[],
            is_whole: false,
            has_kept_us_waiting: false,
        };
        let (scene, members) = self.crew.scene(&batch)?;
        fold(&scene, members, visitor)
    }

    /// Brings the model up to the newest sample.
    fn catch_up(&mut self, new_records: &[u8], blocks: &[&[u8]]) {
        let Index { metadata: Metadata { events, .. }, model, .. } = &mut self.index;
        for record in records(new_records).filter(|record| Model::is_changed_by(record.kind)) {
            let time = events.split(&record).ok().and_then(|(_, origin)| origin.time);
            self.waiting.push((time.unwrap_or_default(), record.bytes.to_vec()));
        }
        self.waiting.sort_by_key(|(time, _)| *time);
        let samples = blocks.iter().flat_map(|block| records(block));
        let newest = samples.filter_map(|record| events.sample(&record).ok()?.1.origin.time).max();
        let due = self.waiting.partition_point(|(time, _)| Some(*time) <= newest);
        model.follow_jits(Patience::None);
        for (time, bytes) in self.waiting.drain(..due) {
            model.replay_jits(time);
            let moment = Clock::Timed.moment(Some(time), 0, FileOffset(0));
            records(&bytes).for_each(|record| _ = model.replay(&record, moment, events));
        }
        model.replay_jits(newest.unwrap_or_default());
        model.settle();
        self.crew.library.catch_up(model);

        let start = Instant::now();
        if start >= self.next_search {
            if self.crew.library.look_again(model) {
                self.crew.forget_unwind_rules();
            }
            self.next_search = start + (start.elapsed() * TIME_PER_SEARCH).min(Duration::from_secs(10));
        }
    }
}
