//! Decodes events on every core, and hands them to a state machine in time order.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::{Cpu, Metadata, Pid, Record, Recording, Tid, Timestamp, VirtAddr};

use super::losses;
use super::stacks::{Site, StackCache, StackId, Stacks};
use crate::index::{Batch, Chunk, Index, Sequence};
use crate::model::{MachineId, Model, Moment, SpaceId, ThreadName, ThreadState};
use crate::ordered::{self, Merged, Sorted, Timed};
use crate::progress::Progress;
use crate::resolve::{CodeAddress, Hit, Library, Place, SampleReader, StackEnds};
use crate::warnings::{self, Unnamed};
use crate::workers::{Workers, lock, pipeline};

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
        run: Events<'_, <Self::Decoder as Decoder>::Event>,
        names: &Names<'_>,
    ) -> Result<()>;

    /// The next run may be long in coming, so what is held back should be written.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }

    /// Writes what is left to write, and gives the tool's own warnings.
    fn finish(self, warnings: &[String], names: &Names<'_>) -> Result<Vec<String>>;
}

pub type Events<'a, E> = Merged<'a, Occurrence<E>>;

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

#[derive(Default)]
struct Worker {
    stacks: StackCache,
    too_short: u64,
}

/// What the workers share during a batch.
struct Shared<'a, D> {
    decoder: D,
    index: &'a Index,
    library: &'a Library,
    stacks: &'a Mutex<Stacks>,
}

impl Stream {
    /// Gives the warnings.
    pub fn analyse<A: Analysis>(self, mut analysis: A) -> Result<Vec<String>> {
        let Stream { recording, mut library, workers } = self;
        // A pipe describes its tracepoints first, so a wrong input is refused before it is read.
        analysis.decoder(&recording.metadata)?;
        let mut states = workers.states(Worker::default);
        let (stacks, spares, jits) =
            (Mutex::<Stacks>::default(), Mutex::new(Vec::new()), library.jit_search());
        let mut consume = |batch: Batch<'_>| {
            let Index { metadata, model, .. } = batch.index;
            library.follow_perf_maps(model);
            library.catch_up(model);
            let shared = Shared {
                decoder: analysis.decoder(metadata)?,
                index: batch.index,
                library: &library,
                stacks: &stacks,
            };
            let mut states: Vec<_> =
                states.iter_mut().map(|worker| (worker, SampleReader::new(batch.index))).collect();
            let mut held = vec![Sorted::new(losses::beginnings(&batch))];
            pipeline(
                &mut states,
                &ordered::waves(&batch, 1),
                |(worker, reader), wave| {
                    let mut found = lock(&spares).pop().unwrap_or_default();
                    wave.chunks
                        .iter()
                        .for_each(|&chunk| worker.decode(&batch.chunks[chunk], reader, &shared, &mut found));
                    Sorted::new(found)
                },
                |wave, found| {
                    held.push(found);
                    let names = Names { metadata, model, library: &library, stacks: &lock(&stacks) };
                    analysis.consume(ordered::merge(&mut held, wave.horizon), &names)?;
                    lock(&spares).extend(held.extract_if(.., |part| part.is_spent()).map(Sorted::into_spare));
                    anyhow::Ok(())
                },
            )?;
            analysis.pause()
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

impl Worker {
    fn decode<D: Decoder>(
        &mut self,
        chunk: &Chunk<'_>,
        reader: &mut SampleReader<'_>,
        shared: &Shared<'_, D>,
        found: &mut Vec<Occurrence<D::Event>>,
    ) {
        found.reserve(chunk.bytes.len() / USUAL_SAMPLE_SIZE);
        chunk.walk(
            #[inline(always)]
            |mut records| {
                while let Some(Ok(record)) = records.next() {
                    chunk.read_ahead(&record);
                    if record.kind != RecordType::SAMPLE {
                        found.extend(losses::announcement(record, chunk, shared.index));
                        continue;
                    }
                    // The callchain is read apart, so that the rest can stay in registers.
                    let mut depth = 0;
                    reader.read_record(
                        &record,
                        chunk,
                        #[inline(always)]
                        |hit| {
                            if chunk.window.contains(hit.moment.time) && shared.decoder.wants(hit) {
                                let Some(event) = shared.decoder.decode(hit, hit.raw()) else {
                                    return self.too_short += 1;
                                };
                                let (&ThreadState { pid, tid, name, .. }, cpu) =
                                    (hit.thread, hit.sample.origin.cpu);
                                depth = shared.decoder.depth(&event);
                                let (stack, what) = (StackId::EMPTY, What::Event(event));
                                found.push(Occurrence {
                                    moment: hit.moment,
                                    cpu,
                                    pid,
                                    tid,
                                    name,
                                    stack,
                                    what,
                                });
                            }
                        },
                    );
                    if depth > 0
                        && let Some(last) = found.last_mut()
                    {
                        last.stack = self.stack_of(record, chunk, depth, reader, shared);
                    }
                }
            },
        );
    }

    #[inline(never)]
    fn stack_of<D>(
        &mut self,
        record: Record<'_>,
        chunk: &Chunk<'_>,
        depth: usize,
        reader: &mut SampleReader<'_>,
        shared: &Shared<'_, D>,
    ) -> StackId {
        let mut stack = StackId::EMPTY;
        reader.read_record(&record, chunk, |hit| {
            stack = self.stacks.number(hit, shared.library, depth, shared.stacks)
        });
        stack
    }
}
