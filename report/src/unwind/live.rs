//! The unwind stage as record's child: it answers each round of samples with their callchains.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashMap;
use perfpipe_common::unwinding::{Anchor, Answer, GREETING, Look, MOST_FRAMES, Question};
use perfpipe_common::{ByteOrder, Encoder, FileOffset, Metadata, Records, Section, Tid, Timestamp};
use perfpipe_symbols::Search;
use perfpipe_system::cache;
use perfpipe_unwind::{OuterFrames, Stack};

use super::chain;
use crate::index::{Chunk, Index, Tally, TimeSpan};
use crate::model::{Clock, Model};
use crate::resolve::{Hit, Library, SampleReader, StackEnd, Walker};
use crate::workers::{Workers, share_out};

/// One worker unwinds far more than this many CPUs sample at usual rates.
const CPUS_PER_WORKER: usize = 8;
/// A binary that was missing may turn up in the cache a moment later. Looking again takes this share of the time
/// at most, however many stay missing.
const TIME_PER_SEARCH: u32 = 200;

/// All that is known of the recording since it last started over.
struct Unwinder {
    index: Index,
    library: Library,
    walkers: Vec<Walker>,
    /// Records that are newer than every sample so far. Older ones may still come, from other CPUs.
    waiting: Vec<(Timestamp, Vec<u8>)>,
    next_search: Instant,
}

/// What a block of samples gave.
#[derive(Default)]
struct Unwound {
    chains: Vec<u8>,
    wanted: Vec<(Timestamp, Anchor)>,
}

/// Answers questions until record hangs up.
pub fn serve() -> Result<()> {
    // With huge pages, every table that is barely used would count in full.
    _ = rustix::thread::disable_transparent_huge_pages(true);
    let shared = Section::map(io::stdin().as_fd().try_clone_to_owned()?.into());
    let shared = shared.context("standard input is not the memory of `perfpipe record`")?;
    let mut socket = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket.write_all(GREETING)?;
    let (mut unwinder, mut looks) = (None, Vec::new());
    loop {
        let question = match Question::receive(&socket) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            question => question?,
        };
        looks.retain(|look: &Look| !question.ended.contains(&look.anchor));
        looks.extend(question.looks);
        unwinder.take_if(|_| question.starts_over);
        let unwinder = unwinder.get_or_insert_with(|| Unwinder::new(&question.records));
        let block = |range: &Range<u64>| shared.bytes().get(range.start as usize..range.end as usize);
        let blocks: Option<Vec<&[u8]>> = question.blocks.iter().map(block).collect();
        let blocks = blocks.context("a block lies outside the shared memory")?;
        unwinder.catch_up(&question.records, &blocks);
        unwinder.answer(&blocks, &looks).send(&socket)?;
    }
}

fn records(bytes: &[u8]) -> impl Iterator<Item = perfpipe_common::Record<'_>> {
    Records::new(bytes, FileOffset(0), ByteOrder::NATIVE).flatten()
}

impl Unwinder {
    fn new(first_records: &[u8]) -> Unwinder {
        let mut metadata = Metadata::default();
        records(first_records).for_each(|record| _ = metadata.absorb(&record));
        // No server is asked: samples cannot wait for a download.
        let search = Search { build_id_cache: cache::folder(), is_recording: true, ..Search::default() };
        let workers = NonZeroUsize::new(Workers::new(None).count().div_ceil(CPUS_PER_WORKER));
        Unwinder {
            library: Library::new(search, None, false, &metadata),
            index: Index { model: Model::of_running_processes(), metadata, tally: Tally::default() },
            walkers: Workers::new(workers).states(Walker::default),
            waiting: Vec::new(),
            next_search: Instant::now(),
        }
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
        for (time, bytes) in self.waiting.drain(..due) {
            let moment = Clock::Timed.moment(Some(time), 0, FileOffset(0));
            records(&bytes).for_each(|record| _ = model.replay(&record, moment, events));
        }
        model.settle();
        self.library.catch_up(model);

        let start = Instant::now();
        if start >= self.next_search {
            if self.library.look_again(model) {
                self.walkers.fill_with(Walker::default);
            }
            self.next_search = start + (start.elapsed() * TIME_PER_SEARCH).min(Duration::from_secs(10));
        }
    }

    fn answer(&mut self, blocks: &[&[u8]], looks: &[Look]) -> Answer {
        let (index, library) = (&self.index, &self.library);
        let mut results: Vec<Unwound> = blocks.iter().map(|_| Unwound::default()).collect();
        let mut states: Vec<_> =
            self.walkers.iter_mut().map(|walker| (walker, SampleReader::new(index), Vec::new())).collect();
        share_out(
            &mut states,
            blocks.iter().zip(&mut results),
            |(walker, reader, words), (bytes, result)| {
                let (offset, order) = (FileOffset(0), ByteOrder::NATIVE);
                let chunk =
                    Chunk { bytes, offset, section: 0, order, earliest: Timestamp(0), window: TimeSpan::ALL };
                for record in records(bytes) {
                    words.clear();
                    reader.read_record(&record, &chunk, |hit| {
                        let wanted = unwind(walker, hit, library, looks, words);
                        result.wanted.extend(wanted.map(|anchor| (hit.moment.time, anchor)));
                    });
                    Encoder::native(&mut result.chains).u64(words.len() as u64 / 8).bytes(words);
                }
            },
        );
        let mut wanted: Vec<_> = results.iter().flat_map(|result| &result.wanted).collect();
        wanted.sort_by_key(|(time, _)| *time);
        let newest: HashMap<Tid, Anchor> =
            wanted.into_iter().map(|(_, anchor)| (anchor.tid, *anchor)).collect();
        Answer {
            blocks: results.into_iter().map(|result| result.chains).collect(),
            wanted: newest.into_values().collect(),
        }
    }
}

/// Appends the sample's callchain. If that is cut for want of a look, it gives where to look.
fn unwind(
    walker: &mut Walker,
    hit: &Hit<'_>,
    library: &Library,
    looks: &[Look],
    words: &mut Vec<u8>,
) -> Option<Anchor> {
    let tid = hit.thread.tid;
    let own = looks.iter().filter(|look| look.anchor.tid == tid);
    let mut outer =
        OuterFrames::new(own.map(|look| Stack { start: look.anchor.address, bytes: &look.bytes }));
    let chosen_depth = Some(hit.attr.sample_max_stack).filter(|depth| (1..MOST_FRAMES).contains(depth));
    let depth = chosen_depth.map_or(usize::MAX, usize::from);
    let end = chain::write(walker, hit, library, depth, Some(&mut outer), &mut Encoder::native(words));
    let address = outer.wanted().filter(|_| !matches!(end, StackEnd::Whole | StackEnd::TooDeep))?;
    Some(Anchor { tid, address })
}
