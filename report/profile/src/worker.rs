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
use crate::stacks::{Spell, StackTable};
use crate::tracepoint_texts::{TextCache, TextTable};

/// So many addresses wait before they are looked up, while their part of the cache is fetched.
const WAITING_ADDRESSES: usize = 64;
/// So much of a sample tells it from others: it has the address, the thread and the time.
const FINGERPRINTED_BYTES: usize = 64;

/// What the workers share.
pub struct Adder {
    pub dimensions: Dimensions,
    pub max_stack: usize,
    pub workers: Workers,
    pub contexts: Mutex<Interner<ContextKey>>,
    pub texts: TextTable,
    takes_fingerprints: bool,
}

impl Adder {
    pub fn new(engine: &Engine, dimensions: Dimensions) -> Adder {
        Adder {
            dimensions,
            max_stack: engine.options.max_stack,
            workers: engine.options.workers,
            contexts: Mutex::default(),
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
    /// For each waiting sample, its leaf and then its callchain.
    addresses: Vec<CodeAddress>,
    /// The waiting samples, each with its period, its time and where its addresses end.
    waiting: Vec<(ContextId, u64, Timestamp, usize)>,
    chain: Vec<FrameId>,
    texts: TextCache,
    pub stacks: StackTable,
    pub sampled_addresses: AddressTable,
    /// Of all samples, also those outside the slice.
    pub fingerprint: Fingerprint,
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
        let leaf = resolver.leaf_of(hit);
        resolver.push(leaf, &mut self.addresses);
        if dimensions.callchain {
            let before = self.addresses.len();
            resolver.push_stack(hit, adder.max_stack, &mut self.addresses);
            self.addresses
                .extend((dimensions.always_chain && self.addresses.len() == before).then_some(leaf));
        }
        self.waiting.push((context, hit.period, origin.time.unwrap_or_default(), self.addresses.len()));
        if self.addresses.len() >= WAITING_ADDRESSES {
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
            let context = self.context(key, adder);
            self.addresses.extend([branch.to, branch.from].map(|end| hit.anywhere(end)));
            self.waiting.push((context, 1, hit.sample.origin.time.unwrap_or_default(), self.addresses.len()));
        }
        self.flush(adder, resolver);
    }

    #[inline(never)]
    pub fn flush(&mut self, adder: &Adder, resolver: &mut Resolver<'_>) {
        if adder.dimensions.keeps_addresses() {
            self.count_addresses(resolver);
        }
        let mut start = 0;
        for (context, period, time, end) in self.waiting.drain(..) {
            let leaf = resolver.leaf(self.addresses[start]);
            self.chain.clear();
            self.addresses[start + 1..end].iter().for_each(|&code| resolver.extend(code, &mut self.chain));
            let weight = Weight { period, samples: 1 };
            if adder.dimensions.timeline {
                self.stacks.add_timed(
                    context,
                    leaf,
                    &self.chain,
                    weight,
                    [Spell { start: time, period, is_wait: false }],
                );
            } else {
                self.stacks.add(context, leaf, &self.chain, weight);
            }
            start = end;
        }
        self.addresses.clear();
    }

    #[inline(never)]
    fn count_addresses(&mut self, resolver: &mut Resolver<'_>) {
        let mut start = 0;
        for &(context, period, _, end) in &self.waiting {
            let (code, callers) = (self.addresses[start], &self.addresses[start + 1..end]);
            start = end;
            if !resolver.scene.filter.reshape.focus.is_empty() {
                self.chain.clear();
                callers.iter().for_each(|&code| resolver.extend(code, &mut self.chain));
                if !resolver.is_in_focus(&self.chain) {
                    continue;
                }
            }
            let offset = Place::of(code, &resolver.scene.index.model).offset;
            self.sampled_addresses.add(context, resolver.leaf(code), offset, Weight { period, samples: 1 });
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
