//! Index, resolve, reduce: from a recording to a [`Profile`].

use std::mem::take;
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::profile::Fingerprint;
use perfpipe_common::text::printable;
use perfpipe_common::{FeatureId, Recording};

use super::frames::FrameTable;
use super::off_cpu::{OffCpu, Roles};
use super::portable::{self, Findings, Provenance};
use super::stacks::StackTable;
use super::trace::{TraceKey, TraceTable};
use super::worker::{ContextKey, Shared, Worker};
use super::{Addresses, Context, EventSummary, Module, Profile, Weight};
use crate::filter::Selection;
use crate::index::{Batch, Index, Sequence, TimeSpan};
use crate::interner::Interner;
use crate::model::{Binary, BinaryId};
use crate::progress::Progress;
use crate::resolve::{Hit, Library, SampleReader, StackEnds, Walker};
use crate::timings::Step;
use crate::warnings::{self, Unnamed};
use crate::workers::{Workers, lock, share_out};

const SAMPLES_PER_JOB: usize = 1024;
/// Each release interrupts every core.
const CHUNKS_PER_RELEASE: usize = 16;
/// So much of a sample tells it from others: it has the address, the thread and the time.
const FINGERPRINTED_BYTES: usize = 64;

/// What a profile tells apart besides events, commands and leaves. Each makes it larger.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dimensions {
    pub callchain: bool,
    /// The callchain of a precise sample starts where its interrupt came, as in perf's tables, and not at its leaf.
    pub skid: bool,
    /// Each line of source is a frame of its own.
    pub lines: bool,
    pub thread: bool,
    pub cpu: bool,
    /// The length of a slice, in nanoseconds.
    pub time: Option<NonZeroU64>,
    pub cgroup: bool,
    /// Each branch of a branch stack counts, in place of the sample.
    pub branches: bool,
    /// The weight of each leaf address is kept too, for annotation. It adds no stacks. Branches have none.
    pub addresses: bool,
    /// Running and waiting make one event, and the others are left out.
    pub wall_clock: bool,
    pub trace: &'static [TraceKey],
    pub labels: bool,
    /// What the stored form needs is kept too.
    pub portable: bool,
}

impl Dimensions {
    /// Whether only the event and the command tell the contexts of samples apart.
    pub(super) fn has_plain_contexts(&self) -> bool {
        !(self.thread || self.cpu || self.cgroup || self.branches)
            && self.time.is_none()
            && self.trace.is_empty()
    }

    pub(super) fn keeps_addresses(self) -> bool {
        self.addresses && !self.branches
    }
}

/// How to make a profile.
#[derive(Debug)]
pub struct Recipe<'a> {
    pub dimensions: Dimensions,
    pub max_stack: usize,
    pub selection: &'a Selection,
    pub workers: Workers,
}

pub fn build(
    recording: Recording,
    library: Library,
    recipe: &Recipe<'_>,
    progress: &Progress,
) -> Result<Profile> {
    let (jits, mut builder) = (library.jit_search(), Builder::new(library, recipe));
    builder.off_cpu = Roles::of(&recording.metadata.events, recipe.dimensions.wall_clock)?.map(OffCpu::new);
    let mut consume = |batch: Batch<'_>| builder.add(&batch, progress);
    let index =
        Index::build_with_jits(recording, jits, recipe.workers, Sequence::Any, progress, &mut consume)?;
    Step::Reduce.begin();
    let profile = builder.take(&index);
    Step::View.begin();
    Ok(profile)
}

/// Resolves batches, and adds their samples up.
pub(super) struct Builder<'a> {
    recipe: &'a Recipe<'a>,
    library: Library,
    frames: FrameTable,
    contexts: Mutex<Interner<ContextKey>>,
    workers: Vec<Worker>,
    off_cpu: Option<OffCpu>,
    traces: Option<TraceTable>,
    /// Of all samples, also those outside the slice.
    fingerprint: Mutex<Fingerprint>,
}

impl<'a> Builder<'a> {
    pub fn new(library: Library, recipe: &'a Recipe<'a>) -> Builder<'a> {
        Builder {
            recipe,
            library,
            frames: FrameTable::default(),
            contexts: Mutex::default(),
            workers: Vec::new(),
            off_cpu: None,
            fingerprint: Mutex::default(),
            traces: (!recipe.dimensions.trace.is_empty()).then(|| TraceTable::new(recipe.dimensions.trace)),
        }
    }

    pub fn add(&mut self, batch: &Batch<'_>, progress: &Progress) -> Result<()> {
        let Builder { recipe, library, frames, contexts, workers, off_cpu, traces, fingerprint } = self;
        let slice = recipe.selection.slice;
        let takes_fingerprints = recipe.dimensions.portable || !slice.is_whole();
        traces.iter_mut().for_each(|traces| traces.catch_up(&batch.index.metadata));
        let traces = traces.as_ref();
        workers.resize_with(recipe.workers.count(), || Worker::new(recipe.dimensions));
        if library.follow_perf_maps(&batch.index.model) {
            workers.iter_mut().for_each(Worker::forget_names);
            off_cpu.iter_mut().for_each(OffCpu::forget_names);
        }
        library.catch_up(&batch.index.model);
        frames.catch_up(&batch.index.model);
        let window = recipe.selection.window(batch)?;
        let shared = Shared { recipe, window, model: &batch.index.model, library, frames, contexts };
        let roles = off_cpu.as_ref().map(|off_cpu| &off_cpu.roles);
        // Callchains are what makes the heap grow, and the input gives way to them.
        let releases_chunks = recipe.dimensions.callchain && roles.is_none();
        let mut states: Vec<_> =
            workers.iter_mut().map(|worker| (worker, SampleReader::new(batch.index), Vec::new())).collect();
        share_out(
            &mut states,
            batch.chunks.iter().enumerate(),
            |(worker, reader, put_off), (number, chunk)| {
                let (must_wait, mut of_chunk) = (library.is_loading_kernel(), Fingerprint::default());
                chunk.walk(
                    #[inline(always)]
                    |mut records| {
                        while let Some(Ok(record)) = records.next() {
                            chunk.read_ahead(&record);
                            if record.kind != RecordType::SAMPLE {
                                continue;
                            }
                            if takes_fingerprints {
                                let own = Fingerprint::of(
                                    &record.bytes[..record.bytes.len().min(FINGERPRINTED_BYTES)],
                                );
                                of_chunk.include(own);
                                if !slice.holds(own) {
                                    continue;
                                }
                            }
                            if must_wait && record.misc.cpu_mode().is_kernel() {
                                put_off.push((record, chunk));
                            } else {
                                reader.read(
                                    &record,
                                    chunk,
                                    #[inline(always)]
                                    |hit| add_plain(worker, hit, roles, traces, &shared),
                                );
                            }
                        }
                    },
                );
                let done = number.saturating_sub(2 * recipe.workers.count());
                if releases_chunks && done % CHUNKS_PER_RELEASE == 0 {
                    batch.release(&batch.chunks[done.saturating_sub(CHUNKS_PER_RELEASE)..done]);
                }
                worker.flush(&shared);
                lock(fingerprint).include(of_chunk);
                progress.advance(chunk.bytes.len());
            },
        );
        let put_off: Vec<_> = states.iter_mut().flat_map(|state| take(&mut state.2)).collect();
        share_out(&mut states, put_off.chunks(SAMPLES_PER_JOB), |(worker, reader, _), samples| {
            samples.iter().for_each(|(record, chunk)| {
                reader.read(record, chunk, |hit| add_plain(worker, hit, roles, traces, &shared))
            });
            worker.flush(&shared);
        });
        // A wait is made of several records, so all waits go to one slice.
        off_cpu.iter_mut().filter(|_| slice.is_first()).for_each(|off_cpu| off_cpu.add(batch, &shared));
        Ok(())
    }

    /// The profile of what has been added since the last call. Only the library keeps what it has learnt.
    pub fn take(&mut self, index: &Index) -> Profile {
        let (recipe, library) = (self.recipe, &self.library);
        let (frames, contexts, workers) =
            (take(&mut self.frames), take(&mut self.contexts), take(&mut self.workers));
        let mut ends = StackEnds::default();
        workers.iter().for_each(|worker| ends.add(&worker.walker.ends));
        let contexts = contexts.into_inner().unwrap_or_else(PoisonError::into_inner);
        let trace_of = self.traces.as_mut().map(TraceTable::take);
        let host = index
            .metadata
            .features
            .string(FeatureId::HOSTNAME)
            .filter(|name| !name.is_empty() && recipe.dimensions.labels);
        let labels: Option<Arc<[_]>> =
            host.map(|name| [(portable::HOST.into(), (*printable(name)).into())].into());
        let label = |key: &ContextKey| Context {
            labels: labels.clone(),
            trace: trace_of.as_ref().and_then(|trace_of| trace_of(key.trace)),
            ..key.label(&index.model)
        };
        let binaries = index.model.binaries().iter();
        let mut profile = Profile {
            events: summarize_events(index),
            modules: binaries.map(Module::of).collect(),
            frames: frames.into_frames(),
            contexts: contexts.values().iter().map(label).collect(),
            addresses: recipe.dimensions.keeps_addresses().then(|| Addresses {
                sampled: workers.iter().flat_map(|worker| worker.sampled_addresses.iter()).collect(),
                code: library.code(&index.model),
            }),
            shards: Vec::new(),
            sample_times: index.tally.sample_times,
            warnings: Vec::new(),
            provenance: None,
        };
        let tables = workers.into_iter().map(|worker| worker.stacks).collect();
        match self.off_cpu.take() {
            Some(off_cpu) => off_cpu.finish(&mut profile, tables, &mut ends, index, recipe),
            None => profile.shards = StackTable::reduce(tables, recipe.workers),
        }
        profile.recount();
        let Dimensions { callchain, branches, .. } = recipe.dimensions;
        let events: Vec<bool> = index
            .metadata
            .events
            .iter()
            .map(|(_, event)| Walker::follows_frame_pointers(&event.attr))
            .collect();
        let has_whole_stacks = callchain && !branches && recipe.max_stack == usize::MAX;
        let (without_callers, all) =
            if has_whole_stacks { count_without_callers(&profile, &events, recipe.workers) } else { (0, 0) };
        let unnamed = count_unnamed(&profile, recipe.workers);
        profile.provenance = recipe.dimensions.portable.then(|| {
            let ids = index
                .metadata
                .events
                .iter()
                .flat_map(|(_, event)| &event.ids)
                .flat_map(|id| id.0.to_le_bytes());
            let ids = Vec::from_iter(ids);
            let content = lock(&self.fingerprint).with(host.unwrap_or_default()).with(&ids);
            // A cut or unwound copy has other bytes, but starts in the same nanosecond.
            let TimeSpan { first, last } = index.tally.sample_times;
            let start = (first < last).then(|| Fingerprint::of(&ids).with(&first.0.to_le_bytes()));
            Provenance {
                recording: content.akin_to(start.unwrap_or(content)),
                notes: portable::notes(Findings {
                    index,
                    library,
                    ends: &ends,
                    unnamed: &unnamed,
                    without_callers,
                    remarks: &profile.warnings,
                }),
                modules: index.model.binaries().iter().map(portable::module).collect(),
            }
        });
        profile.warnings.splice(..0, warnings::gather(index, library, &ends, &unnamed));
        // Some views show only the first warning, and this one is about a fifth of the stacks or more.
        let place = warnings::about_recording(index).len();
        profile.warnings.splice(place..place, warnings::about_frame_pointers(without_callers, all));
        profile
    }
}

#[inline(always)]
fn add_plain(
    worker: &mut Worker,
    hit: &Hit<'_>,
    roles: Option<&Roles>,
    traces: Option<&TraceTable>,
    shared: &Shared<'_>,
) {
    if roles.is_none_or(|roles| roles.counts_plainly(hit)) {
        worker.add(hit, traces, shared);
    }
}

impl Module {
    pub fn of(binary: &Binary) -> Module {
        Module {
            name: printable(&binary.short_name()).into(),
            path: printable(&binary.path).into(),
            build_id: binary.build_id,
        }
    }
}

pub fn summarize_events(index: &Index) -> Vec<EventSummary> {
    let events = &index.metadata.events;
    let lost = index.tally.lost(events);
    let summaries = events.iter().map(|(number, event)| EventSummary {
        name: printable(&event.name()).into_owned(),
        total: Weight::default(),
        lost: lost.get(&number).copied().unwrap_or(0),
        is_hidden: event.attr.is_dummy(),
    });
    summaries.collect()
}

fn count_unnamed(profile: &Profile, workers: Workers) -> Unnamed {
    let mut counts = workers.states(Unnamed::default);
    share_out(&mut counts, &profile.shards, |unnamed, shard| {
        for stack in &shard.stacks {
            let leaf = profile.frame(stack.leaf);
            let binary = leaf.module.map(|module| BinaryId(module.0));
            unnamed.count(binary, leaf.has_real_name(), stack.weight.samples);
        }
    });
    let mut all = Unnamed::default();
    counts.iter().for_each(|count| all.add(count));
    all
}

/// Of the samples of these `events` that have frames in user space: how many have no caller there that lies
/// in mapped code, and how many there are.
fn count_without_callers(profile: &Profile, events: &[bool], workers: Workers) -> (u64, u64) {
    let counts = workers.map(&profile.shards, |shard| {
        let (mut orphans, mut all) = (0, 0);
        for stack in
            shard.stacks.iter().filter(|stack| events[profile.context(stack.context).event.0 as usize])
        {
            let frames = shard.chain(stack).iter().map(|&frame| profile.frame(frame));
            // A stack that is marked as cut has a warning of its own.
            if frames.clone().next_back().is_some_and(|root| root.module.is_none() && root.function.is_some())
            {
                continue;
            }
            let mut user = frames.filter(|frame| frame.mode == CpuMode::User && !frame.is_inlined);
            if user.next().is_some_and(|first| first.module.is_some()) {
                all += stack.weight.samples;
                orphans += stack.weight.samples
                    * u64::from(
                        user.next().is_none_or(|caller| caller.module.is_none() && caller.function.is_none()),
                    );
            }
        }
        (orphans, all)
    });
    counts.into_iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1))
}
