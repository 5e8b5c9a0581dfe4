//! Adds samples up: each worker has a table of the distinct stacks that it has met.

use std::sync::Mutex;

use anyhow::Result;
use foldhash::HashMap;
use perfpipe_common::profile::{Fingerprint, Weight};
use perfpipe_common::{EventIndex, Timestamp};
use perfpipe_engine::model::ThreadName;
use perfpipe_engine::workers::{Workers, lock};
use perfpipe_engine::{
    ChunkNumber, CodeAddress, Engine, FrameId, Hit, Interner, Place, Resolver, Visit, Visitor,
};

use crate::addresses::AddressTable;
use crate::contexts::{BranchOutcome, ContextId, ContextKey};
use crate::dimensions::Dimensions;
use crate::stacks::{Pool, Spell, StackTable};
use crate::tracepoint_texts::{TextCache, TextTable};

/// So many samples without a stack wait to be looked up, while their part of the cache is fetched.
const MOST_WAITING: usize = 64;
/// So much of their stacks all workers together keep to themselves, in bytes.
const PRIVATE_BYTES: usize = 32 << 20;
/// So much of a sample tells it from others: it has the address, the thread and the time.
const FINGERPRINTED_BYTES: usize = 64;

/// What the workers share.
pub struct Adder {
    pub dimensions: Dimensions,
    pub max_stack: usize,
    pub workers: Workers,
    pub contexts: Mutex<Interner<ContextKey>>,
    pub texts: TextTable,
    pub pool: Pool,
    takes_fingerprints: bool,
}

impl Adder {
    pub fn new(engine: &Engine, dimensions: Dimensions) -> Adder {
        Adder {
            dimensions,
            max_stack: engine.options.max_stack,
            workers: engine.options.workers,
            contexts: Mutex::default(),
            pool: Pool::default(),
            texts: TextTable::new(dimensions.tracepoint),
            takes_fingerprints: dimensions.portable || !engine.filter.slice.is_whole(),
        }
    }

    /// Adds those of a record's samples that `count`. The filters by name come later, since totals ignore them.
    #[inline(always)]
    pub fn add(&self, worker: &mut Worker, visit: &mut Visit<'_, '_>, counts: impl Fn(&Hit<'_>) -> bool) {
        if self.takes_fingerprints && visit.is_sample() {
            let own =
                Fingerprint::of(&visit.record.bytes[..visit.record.bytes.len().min(FINGERPRINTED_BYTES)]);
            worker.fingerprint.include(own);
            if !visit.scene.filter.slice.holds(own) {
                return;
            }
        }
        visit.unfiltered_samples(
            #[inline(always)]
            |hit, resolver| {
                if counts(hit) {
                    worker.add(hit, self, resolver);
                }
            },
        );
    }
}

impl Visitor for Adder {
    type State = Worker;

    #[inline(always)]
    fn visit(&self, worker: &mut Worker, mut visit: Visit<'_, '_>) {
        self.add(worker, &mut visit, |_| true);
    }

    fn settle(&self, worker: &mut Worker, resolver: &mut Resolver<'_>, _: Option<ChunkNumber>) -> Result<()> {
        worker.flush(self, resolver);
        if self.workers.count() > 1 && worker.stacks.bytes() > PRIVATE_BYTES / self.workers.count() {
            self.pool.take_in(&mut worker.stacks);
        }
        Ok(())
    }

    fn grows(&self) -> bool {
        self.dimensions.callchain
    }
}

/// What one worker owns, from the start of a recording to its end.
#[derive(Default)]
pub struct Worker {
    contexts: HashMap<ContextKey, ContextId>,
    last_context: Option<(ContextKey, ContextId)>,
    /// The last one, if these two are all that tells contexts apart.
    plain_context: Option<(EventIndex, ThreadName, ContextId)>,
    waiting: Vec<Sample>,
    chain: Vec<FrameId>,
    texts: TextCache,
    pub stacks: StackTable,
    pub sampled_addresses: AddressTable,
    /// Of all samples, also those outside the slice.
    pub fingerprint: Fingerprint,
}

/// A sample, apart from its stack.
#[derive(Clone, Copy)]
struct Sample {
    context: ContextId,
    leaf: CodeAddress,
    period: u64,
    time: Timestamp,
}

impl Worker {
    /// The sample may wait until the next [`flush`](Self::flush).
    #[inline(always)]
    pub fn add(&mut self, hit: &Hit<'_>, adder: &Adder, resolver: &mut Resolver<'_>) {
        if !resolver.scene.window.admits(hit.sample.origin.time, hit.sample.origin.cpu) {
            return;
        }
        let (dimensions, origin) = (&adder.dimensions, &hit.sample.origin);
        let context = match self.plain_context {
            Some((event, name, context)) if (event, name) == (hit.event, hit.thread.name) => context,
            _ => {
                let mut key = ContextKey::of(
                    hit.event,
                    hit.thread,
                    origin.cpu,
                    origin.time.unwrap_or_default(),
                    *dimensions,
                );
                if !dimensions.tracepoint.is_empty() {
                    key.tracepoint = adder.texts.id(hit, resolver, &mut self.texts);
                }
                key.cgroup = dimensions.cgroup.then(|| hit.tail().cgroup).flatten();
                if dimensions.branches {
                    return self.add_branches(hit, key, adder, resolver);
                }
                let context = self.context(key, adder);
                self.plain_context =
                    dimensions.has_plain_contexts().then_some((hit.event, hit.thread.name, context));
                context
            }
        };
        let (leaf, time) = (resolver.leaf_of(hit), origin.time.unwrap_or_default());
        let sample = Sample { context, leaf, period: hit.period, time };
        if dimensions.callchain {
            resolver.find_stack(hit, adder.max_stack, &mut self.chain);
            if dimensions.always_chain && self.chain.is_empty() {
                resolver.extend(leaf, &mut self.chain);
            }
            return self.count(sample, adder, resolver);
        }
        resolver.prefetch(leaf);
        self.waiting.push(sample);
        if self.waiting.len() >= MOST_WAITING {
            self.flush(adder, resolver);
        }
    }

    #[inline(never)]
    fn add_branches(
        &mut self,
        hit: &Hit<'_>,
        mut key: ContextKey,
        adder: &Adder,
        resolver: &mut Resolver<'_>,
    ) {
        for branch in hit.tail().branches.iter() {
            key.branch = BranchOutcome {
                mispredicted: (branch.mispredicted || branch.predicted).then_some(branch.mispredicted),
                in_transaction: branch.in_transaction,
                aborted: branch.aborted,
                cycles: branch.cycles,
            };
            let (context, time) = (self.context(key, adder), hit.sample.origin.time.unwrap_or_default());
            self.chain.clear();
            resolver.extend(hit.anywhere(branch.from), &mut self.chain);
            self.count(Sample { context, leaf: hit.anywhere(branch.to), period: 1, time }, adder, resolver);
        }
    }

    #[inline(never)]
    pub fn flush(&mut self, adder: &Adder, resolver: &mut Resolver<'_>) {
        let mut waiting = std::mem::take(&mut self.waiting);
        self.chain.clear();
        waiting.drain(..).for_each(|sample| self.count(sample, adder, resolver));
        self.waiting = waiting;
    }

    /// Its stack is in `chain`.
    #[inline(always)]
    fn count(&mut self, sample: Sample, adder: &Adder, resolver: &mut Resolver<'_>) {
        let Sample { context, period, time, .. } = sample;
        let (leaf, weight) = (resolver.leaf(sample.leaf), Weight { period, samples: 1 });
        if adder.dimensions.keeps_addresses() {
            self.count_address(sample, leaf, resolver);
        }
        if adder.dimensions.timeline {
            let spell = Spell { start: time, period, is_wait: false };
            self.stacks.add_timed(context, leaf, &self.chain, weight, [spell]);
        } else {
            self.stacks.add(context, leaf, &self.chain, weight);
        }
    }

    #[inline(never)]
    fn count_address(&mut self, sample: Sample, leaf: FrameId, resolver: &mut Resolver<'_>) {
        if resolver.scene.filter.reshape.focus.is_empty() || resolver.is_in_focus(&self.chain) {
            let offset = Place::of(sample.leaf, &resolver.scene.index.model).offset;
            self.sampled_addresses.add(
                sample.context,
                leaf,
                offset,
                Weight { period: sample.period, samples: 1 },
            );
        }
    }

    #[inline(always)]
    fn context(&mut self, key: ContextKey, adder: &Adder) -> ContextId {
        match self.last_context {
            Some((last, id)) if last == key => id,
            _ => self.other_context(key, adder),
        }
    }

    #[inline(never)]
    fn other_context(&mut self, key: ContextKey, adder: &Adder) -> ContextId {
        let id = *self.contexts.entry(key).or_insert_with(|| ContextId(lock(&adder.contexts).intern(key)));
        self.last_context = Some((key, id));
        id
    }
}
