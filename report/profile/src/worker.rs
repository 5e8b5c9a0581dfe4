//! Adds samples up: the workers fill one table of distinct stacks.

use std::sync::Mutex;

use foldhash::HashMap;
use perfpipe_common::profile::{Fingerprint, Weight};
use perfpipe_common::{EventIndex, Timestamp};
use perfpipe_engine::model::ThreadName;
use perfpipe_engine::workers::{Workers, lock};
use perfpipe_engine::{CodeAddress, Engine, FrameId, Hit, Interner, Place, Resolver, Visit, Visitor};

use crate::addresses::AddressTable;
use crate::contexts::{BranchOutcome, ContextId, ContextKey};
use crate::dimensions::Dimensions;
use crate::stacks::{Batch, Spell, StackTable};
use crate::tracepoint_texts::{TextCache, TextTable};

/// So much of a sample tells it from others: it has the address, the thread and the time.
const FINGERPRINTED_BYTES: usize = 64;

/// What the workers share.
pub struct Adder {
    pub dimensions: Dimensions,
    pub max_stack: usize,
    pub workers: Workers,
    pub contexts: Mutex<Interner<ContextKey>>,
    pub texts: TextTable,
    pub stacks: StackTable,
    takes_fingerprints: bool,
}

impl Adder {
    pub fn new(engine: &Engine, dimensions: Dimensions) -> Adder {
        Adder {
            dimensions,
            max_stack: engine.options.max_stack,
            workers: engine.options.workers,
            contexts: Mutex::default(),
            stacks: StackTable::default(),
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
}

/// What one worker owns, from the start of a recording to its end.
#[derive(Default)]
pub struct Worker {
    contexts: HashMap<ContextKey, ContextId>,
    last_context: Option<(ContextKey, ContextId)>,
    /// The last one, if these two are all that tells contexts apart.
    plain_context: Option<(EventIndex, ThreadName, ContextId)>,
    chain: Vec<FrameId>,
    texts: TextCache,
    pub batch: Batch,
    pub sampled_addresses: AddressTable,
    /// Of all samples, also those outside the slice.
    pub fingerprint: Fingerprint,
}

/// A sample, apart from its stack.
#[derive(Clone, Copy)]
struct Sample {
    context: ContextId,
    code: CodeAddress,
    leaf: FrameId,
    period: u64,
    time: Timestamp,
}

impl Worker {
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
        let sample = Sample { context, code: leaf, leaf: resolver.leaf(leaf), period: hit.period, time };
        if dimensions.callchain {
            resolver.find_stack(hit, adder.max_stack, &mut self.chain);
            if dimensions.always_chain && self.chain.is_empty() {
                resolver.extend(leaf, &mut self.chain);
            }
        }
        self.count(sample, adder, resolver);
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
            let code = hit.anywhere(branch.to);
            self.count(Sample { context, code, leaf: resolver.leaf(code), period: 1, time }, adder, resolver);
        }
    }

    /// Its stack is in `chain`.
    #[inline(always)]
    fn count(&mut self, sample: Sample, adder: &Adder, resolver: &mut Resolver<'_>) {
        let Sample { context, leaf, period, time, .. } = sample;
        let weight = Weight { period, samples: 1 };
        if adder.dimensions.keeps_addresses() {
            self.count_address(sample, resolver);
        }
        if adder.dimensions.timeline {
            let spell = Spell { start: time, period, is_wait: false };
            adder.stacks.add_timed(&mut self.batch, (context, leaf, &self.chain), weight, [spell]);
        } else {
            adder.stacks.add(&mut self.batch, context, leaf, &self.chain, weight);
        }
    }

    #[inline(never)]
    fn count_address(&mut self, sample: Sample, resolver: &mut Resolver<'_>) {
        if resolver.scene.filter.reshape.focus.is_empty() || resolver.is_in_focus(&self.chain) {
            let offset = Place::of(sample.code, &resolver.scene.index.model).offset;
            self.sampled_addresses.add(
                sample.context,
                sample.leaf,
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
