//! Decodes events on every core, and hands them to a state machine in time order.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::{Cpu, Metadata, Pid, Recording, Tid, Timestamp, VirtAddr};

use super::losses;
use super::stacks::{Site, StackCache, StackId, Stacks};
use crate::index::{Batch, Index, Sequence};
use crate::model::{MachineId, Model, Moment, SpaceId, ThreadName};
use crate::ordered::{self, Sorted, Timed};
use crate::progress::Progress;
use crate::resolve::{CodeAddress, Hit, Library, Place, SampleReader, StackEnds};
use crate::warnings::{self, Unnamed};
use crate::workers::{Workers, lock, share_out_after};

/// So many events stay in the processor's cache between the merge and the analysis.
const LONGEST_RUN: usize = 1 << 14;
/// In bytes, for a tracepoint without a callchain.
const USUAL_SAMPLE_SIZE: usize = 80;

/// The parallel half of a tool: it turns a sample into the few numbers that the tool needs.
pub trait Decoder: Sync {
    type Event: Send + Sync;

    /// Whether the tool reads this sample.
    fn wants(&self, hit: &Hit<'_>) -> bool;

    /// `None` if `raw` is too short for its format, which is counted.
    fn decode(&self, hit: &Hit<'_>, raw: &[u8]) -> Option<Self::Event>;

    /// How many frames of its callchain the event needs.
    fn depth(&self, event: &Self::Event) -> usize;
}

/// The serial half of a tool.
pub trait Analysis {
    type Decoder: Decoder;

    /// Called before each batch, since a pipe may describe more events as it goes.
    fn decoder(&mut self, metadata: &Metadata) -> Result<Self::Decoder>;

    /// Each run follows the one before in time.
    fn consume(
        &mut self,
        run: &[Occurrence<<Self::Decoder as Decoder>::Event>],
        names: &Names<'_>,
    ) -> Result<()>;

    /// Writes what is left to write, and gives the tool's own warnings.
    fn finish(self, warnings: &[String], names: &Names<'_>) -> Result<Vec<String>>;
}

#[derive(Clone, Copy, Debug)]
pub struct Occurrence<E> {
    pub moment: Moment,
    pub cpu: Option<Cpu>,
    /// The thread that ran.
    pub pid: Pid,
    pub tid: Tid,
    pub name: ThreadName,
    pub stack: StackId,
    pub what: What<E>,
}

#[derive(Clone, Copy, Debug)]
pub enum What<E> {
    Event(E),
    /// So many records of this CPU's ring were lost just before, so nothing that began earlier may be paired.
    /// A count of zero marks where such a loss began.
    Lost(u64),
}

impl<E> Timed for Occurrence<E> {
    #[inline]
    fn moment(&self) -> Moment {
        self.moment
    }
}

impl<E> Occurrence<E> {
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.moment.time
    }
}

/// What turns the numbers in events into text.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub metadata: &'a Metadata,
    pub model: &'a Model,
    pub library: &'a Library,
    pub stacks: &'a Stacks,
}

impl<'a> Names<'a> {
    pub fn thread(&self, name: ThreadName) -> Cow<'a, str> {
        self.model.name(name)
    }

    pub fn kernel_at(&self, moment: Moment) -> SpaceId {
        self.model.kernel_at(MachineId::Host, moment, &mut (Moment::FIRST..Moment::LAST))
    }

    /// Names an address that a field holds. It is not cached.
    pub fn kernel_site(&self, address: VirtAddr, moment: Moment) -> Site {
        let space = self.kernel_at(moment);
        let code = CodeAddress { space, mode: CpuMode::Kernel, address, is_return: false };
        Site::new(Place::of(code, self.model), self.model, self.library)
    }
}

/// A recording, ready to be analysed.
pub struct Stream {
    pub recording: Recording,
    pub library: Library,
    pub workers: Workers,
}

struct Worker<E> {
    stacks: StackCache,
    found: Vec<Occurrence<E>>,
    too_short: u64,
}

impl Stream {
    /// Gives the warnings.
    pub fn analyse<A: Analysis>(self, mut analysis: A) -> Result<Vec<String>> {
        let Stream { recording, mut library, workers } = self;
        // A pipe describes its tracepoints first, so a wrong input is refused before it is read.
        analysis.decoder(&recording.metadata)?;
        let mut states =
            workers.states(|| Worker { stacks: StackCache::default(), found: Vec::new(), too_short: 0 });
        let (stacks, jits) = (Mutex::<Stacks>::default(), library.jit_search());
        let mut run = Vec::new();
        let mut consume = |batch: Batch<'_>| {
            let Index { metadata, model, .. } = batch.index;
            library.follow_perf_maps(model);
            library.catch_up(model);
            let decoder = analysis.decoder(metadata)?;
            let mut states: Vec<_> =
                states.iter_mut().map(|worker| (worker, SampleReader::new(batch.index))).collect();
            let (mut held, mut horizon) = (vec![Sorted::new(losses::beginnings(&batch))], Moment::FIRST);
            let mut release = |held: &mut Vec<_>, horizon| loop {
                ordered::merge(held, horizon, LONGEST_RUN, &mut run);
                if run.is_empty() {
                    return anyhow::Ok(());
                }
                analysis
                    .consume(&run, &Names { metadata, model, library: &library, stacks: &lock(&stacks) })?;
            };
            for wave in ordered::waves(&batch, states.len()) {
                let found = Mutex::new(Vec::new());
                // This thread analyses the wave before, while the others decode this one.
                share_out_after(
                    || release(&mut held, horizon),
                    &mut states,
                    wave.chunks,
                    |(worker, reader), number| {
                        let chunk = &batch.chunks[number];
                        worker.found.reserve(chunk.bytes.len() / USUAL_SAMPLE_SIZE);
                        for record in chunk.records().flatten() {
                            chunk.read_ahead(&record);
                            match record.kind {
                                RecordType::SAMPLE => reader.read_record(&record, chunk, |hit| {
                                    if chunk.window.contains(hit.moment.time) && decoder.wants(hit) {
                                        worker.add(hit, &decoder, &library, &stacks);
                                    }
                                }),
                                RecordType::LOST => {
                                    worker.found.extend(losses::announcement(&record, chunk, batch.index))
                                }
                                _ => {}
                            }
                        }
                        let sorted = Sorted::new(std::mem::take(&mut worker.found));
                        lock(&found).push(sorted);
                    },
                )?;
                held.append(&mut lock(&found));
                horizon = wave.horizon;
            }
            release(&mut held, horizon)
        };
        let index = Index::build_with_jits(
            recording,
            jits,
            workers,
            Sequence::ByTime,
            &Progress::new(false),
            &mut consume,
        )?;

        let mut ends = StackEnds::default();
        states.iter().for_each(|worker| ends.add(&worker.stacks.walker.ends));
        let mut warnings = warnings::gather(&index, &library, &ends, &Unnamed::default());
        let too_short: u64 = states.iter().map(|worker| worker.too_short).sum();
        warnings.extend((too_short > 0).then(|| {
            format!("{too_short} events were left out, because they are shorter than their format")
        }));
        let stacks = stacks.into_inner().unwrap_or_else(PoisonError::into_inner);
        let own = analysis.finish(
            &warnings,
            &Names { metadata: &index.metadata, model: &index.model, library: &library, stacks: &stacks },
        )?;
        Ok([warnings, own].concat())
    }
}

impl<E> Worker<E> {
    #[inline(always)]
    fn add(
        &mut self,
        hit: &Hit<'_>,
        decoder: &impl Decoder<Event = E>,
        library: &Library,
        stacks: &Mutex<Stacks>,
    ) {
        let Some(event) = decoder.decode(hit, hit.raw()) else { return self.too_short += 1 };
        let stack = match decoder.depth(&event) {
            0 => StackId::EMPTY,
            depth => self.stacks.number(hit, library, depth, stacks),
        };
        let (pid, tid, name) = (hit.thread.pid, hit.thread.tid, hit.thread.name);
        self.found.push(Occurrence {
            moment: hit.moment,
            cpu: hit.sample.origin.cpu,
            pid,
            tid,
            name,
            stack,
            what: What::Event(event),
        });
    }
}
