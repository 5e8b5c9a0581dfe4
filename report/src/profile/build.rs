//! Index, resolve, reduce: from a recording to a [`Profile`].

use std::num::NonZeroU64;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use foldhash::HashMap;
use perfpipe_common::abi::RecordType;
use perfpipe_common::text::printable;
use perfpipe_common::{Cpu, EventIndex, Pid, Recording, Tid, Timestamp};

use super::frames::FrameTable;
use super::stacks::StackTable;
use super::{BranchOutcome, Context, ContextId, EventSummary, FrameId, Module, Profile, ThreadLabel, Weight};
use crate::filter::{Selection, Window};
use crate::index::{Batch, Index, Sequence};
use crate::interner::Interner;
use crate::model::{BinaryId, MachineId, Model, Moment, ThreadId, ThreadName};
use crate::progress::Progress;
use crate::resolve::{AddressCache, CodeAddress, Hit, Library, SampleReader, StackEnds};
use crate::warnings::{self, Unnamed};
use crate::workers::{Workers, lock, share_out};

/// What a profile tells apart besides events, commands and leaves. Each makes it larger.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dimensions {
    pub callchain: bool,
    pub thread: bool,
    pub cpu: bool,
    /// The length of a slice, in nanoseconds.
    pub time: Option<NonZeroU64>,
    pub cgroup: bool,
    /// Each branch of a branch stack counts, in place of the sample.
    pub branches: bool,
}

/// How to make a profile.
#[derive(Debug)]
pub struct Recipe<'a> {
    pub dimensions: Dimensions,
    pub max_stack: usize,
    pub selection: &'a Selection,
    pub workers: Workers,
}

/// A [`Context`] before its names are looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ContextKey {
    event: EventIndex,
    name: ThreadName,
    thread: Option<(Pid, Tid, Option<ThreadId>)>,
    cpu: Option<Cpu>,
    time: Timestamp,
    cgroup: Option<u64>,
    branch: BranchOutcome,
}

/// What the workers share during a batch.
struct Shared<'a> {
    recipe: &'a Recipe<'a>,
    window: Window,
    library: &'a Library,
    frames: &'a FrameTable,
    contexts: &'a Mutex<Interner<ContextKey>>,
}

/// What one worker owns, from the first batch to the last.
#[derive(Default)]
struct Worker {
    frames: AddressCache,
    contexts: HashMap<ContextKey, ContextId>,
    last_context: Option<(ContextKey, ContextId)>,
    chain: Vec<FrameId>,
    stacks: StackTable,
    ends: StackEnds,
}

pub fn build(
    recording: Recording,
    mut library: Library,
    recipe: &Recipe<'_>,
    progress: &Progress,
) -> Result<Profile> {
    let (mut frames, contexts) = (FrameTable::default(), Mutex::default());
    let mut workers = recipe.workers.states(Worker::default);
    let index = Index::build(recording, recipe.workers, Sequence::Any, progress, &mut |batch: Batch<'_>| {
        library.catch_up(&batch.index.model);
        frames.catch_up(&batch.index.model);
        let window = recipe.selection.window(&batch)?;
        let shared = Shared { recipe, window, library: &library, frames: &frames, contexts: &contexts };
        let mut states: Vec<_> =
            workers.iter_mut().map(|worker| (worker, SampleReader::new(batch.index))).collect();
        share_out(&mut states, &batch.chunks, |(worker, reader), chunk| {
            for record in chunk.records().flatten().filter(|record| record.kind == RecordType::SAMPLE) {
                reader.read(&record, chunk, |hit| worker.add(hit, &shared));
            }
            progress.advance(chunk.bytes.len());
        });
        Ok(())
    })?;

    let mut ends = StackEnds::default();
    workers.iter().for_each(|worker| ends.add(&worker.ends));
    let contexts = contexts.into_inner().unwrap_or_else(PoisonError::into_inner);
    let binaries = index.model.binaries().iter();
    let mut profile = Profile {
        events: summarize_events(&index),
        modules: binaries
            .map(|binary| Module {
                name: printable(&binary.short_name()).into(),
                path: printable(&binary.path).into(),
            })
            .collect(),
        frames: frames.into_frames(),
        contexts: contexts.values().iter().map(|key| key.label(&index.model)).collect(),
        shards: StackTable::reduce(workers.into_iter().map(|worker| worker.stacks).collect(), recipe.workers),
        warnings: Vec::new(),
    };
    profile.recount();
    profile.warnings = warnings::gather(&index, &library, &ends, &count_unnamed(&profile));
    Ok(profile)
}

impl Worker {
    #[inline]
    fn add(&mut self, hit: &Hit<'_>, shared: &Shared<'_>) {
        if !shared.window.admits(hit.sample.origin.time, hit.sample.origin.cpu) {
            return;
        }
        let (dimensions, thread) = (shared.recipe.dimensions, hit.thread);
        let time = hit.sample.origin.time.unwrap_or_default().0;
        let key = ContextKey {
            event: hit.event,
            name: thread.name,
            thread: dimensions.thread.then_some((thread.pid, thread.tid, thread.id)),
            cpu: hit.sample.origin.cpu.filter(|_| dimensions.cpu),
            time: Timestamp(dimensions.time.map_or(0, |slice| time - time % slice)),
            cgroup: if dimensions.cgroup { hit.tail().cgroup } else { None },
            branch: BranchOutcome::default(),
        };
        if dimensions.branches {
            return self.add_branches(hit, key, shared);
        }
        let context = self.context(key, shared);
        let leaf = frame(&mut self.frames, hit.leaf(), hit, shared);
        self.chain.clear();
        if dimensions.callchain {
            let end = hit.walk(shared.recipe.max_stack, |code| {
                self.chain.push(frame(&mut self.frames, code, hit, shared))
            });
            self.ends.count(end);
        }
        self.stacks.add(context, leaf, &self.chain, Weight { period: hit.period, samples: 1 });
    }

    #[inline(never)]
    fn add_branches(&mut self, hit: &Hit<'_>, key: ContextKey, shared: &Shared<'_>) {
        for branch in hit.tail().branches.iter() {
            let outcome = BranchOutcome {
                mispredicted: (branch.mispredicted || branch.predicted).then_some(branch.mispredicted),
                in_transaction: branch.in_transaction,
                aborted: branch.aborted,
                cycles: branch.cycles,
            };
            let context = self.context(ContextKey { branch: outcome, ..key }, shared);
            let [from, to] =
                [branch.from, branch.to].map(|end| frame(&mut self.frames, hit.anywhere(end), hit, shared));
            self.stacks.add(context, to, &[from], Weight { period: 1, samples: 1 });
        }
    }

    #[inline]
    fn context(&mut self, key: ContextKey, shared: &Shared<'_>) -> ContextId {
        self.last_context.take_if(|(last, _)| *last != key);
        let known = || {
            (key, *self.contexts.entry(key).or_insert_with(|| ContextId(lock(shared.contexts).intern(key))))
        };
        self.last_context.get_or_insert_with(known).1
    }
}

#[inline]
fn frame(cache: &mut AddressCache, code: CodeAddress, hit: &Hit<'_>, shared: &Shared<'_>) -> FrameId {
    FrameId(cache.get(code, || shared.frames.frame(code, &hit.index.model, shared.library).0))
}

impl ContextKey {
    fn label(&self, model: &Model) -> Context {
        let comm = model.name_in_hindsight(self.name);
        let thread = self.thread.map(|(pid, tid, id)| {
            let name = model.name(id.and_then(|id| model.last_name(id)).unwrap_or(comm)).into_owned();
            let leader = model.thread_at(MachineId::Host, pid, pid.main_thread(), Moment::LAST);
            let process_name =
                if tid == leader.tid { name.clone() } else { model.name(leader.name).into_owned() };
            ThreadLabel { pid, tid, name, process_name }
        });
        Context {
            event: self.event,
            comm: model.name(comm).into_owned(),
            thread,
            cpu: self.cpu,
            time: self.time,
            cgroup: self.cgroup.map(|id| model.cgroup(id).map_or("unknown".to_owned(), Into::into)),
            branch: self.branch,
        }
    }
}

fn summarize_events(index: &Index) -> Vec<EventSummary> {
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

fn count_unnamed(profile: &Profile) -> Unnamed {
    let mut unnamed = Unnamed::default();
    for stack in profile.shards.iter().flat_map(|shard| &shard.stacks) {
        let leaf = profile.frame(stack.leaf);
        unnamed.count(
            leaf.module.map(|module| BinaryId(module.0)),
            leaf.function.is_some(),
            stack.weight.samples,
        );
    }
    unnamed
}
