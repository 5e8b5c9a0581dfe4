//! One worker's way from samples to its table of stacks.

use std::sync::Mutex;

use foldhash::HashMap;
use perfpipe_common::{Cpu, EventIndex, Pid, Tid, Timestamp};
use smallvec::SmallVec;

use super::addresses::AddressTable;
use super::frames::FrameTable;
use super::stacks::StackTable;
use super::trace::{TraceCache, TraceId, TraceTable};
use super::{BranchOutcome, Context, ContextId, Dimensions, FrameId, Recipe, ThreadLabel, Weight};
use crate::filter::Window;
use crate::interner::Interner;
use crate::model::{MachineId, Model, Moment, ThreadId, ThreadName, ThreadState};
use crate::resolve::{AddressCache, CodeAddress, Hit, Library, Place, Walker};
use crate::workers::lock;

/// So many addresses wait before they are looked up, while their part of the cache is fetched.
const WAITING_ADDRESSES: usize = 64;

/// A [`Context`] before its names are looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextKey {
    event: EventIndex,
    name: ThreadName,
    thread: Option<(Pid, Tid, Option<ThreadId>)>,
    cpu: Option<Cpu>,
    time: Timestamp,
    cgroup: Option<u64>,
    branch: BranchOutcome,
    pub(super) trace: TraceId,
}

/// What the workers share during a batch.
pub struct Shared<'a> {
    pub recipe: &'a Recipe<'a>,
    pub window: Window,
    pub model: &'a Model,
    pub library: &'a Library,
    pub frames: &'a FrameTable,
    pub contexts: &'a Mutex<Interner<ContextKey>>,
}

/// What one worker owns, from the first batch to the last.
#[derive(Default)]
pub struct Worker {
    frames: FrameCache,
    contexts: HashMap<ContextKey, ContextId>,
    last_context: Option<(ContextKey, ContextId)>,
    /// The last one, if these two are all that tells contexts apart.
    plain_context: Option<(EventIndex, ThreadName, ContextId)>,
    /// For each waiting sample, its leaf and then its callchain.
    addresses: Vec<CodeAddress>,
    /// The waiting samples, each with where its addresses end.
    waiting: Vec<(ContextId, Weight, usize)>,
    chain: Vec<FrameId>,
    traces: TraceCache,
    pub stacks: StackTable,
    pub sampled_addresses: AddressTable,
    pub walker: Walker,
}

impl Worker {
    pub fn new(dimensions: Dimensions) -> Worker {
        let walker = if dimensions.skid { Walker::default() } else { Walker::from_exact_leaves() };
        Worker { walker, ..Worker::default() }
    }

    pub fn forget_names(&mut self) {
        self.frames = FrameCache::default();
    }

    /// The sample may wait until the next [`flush`](Self::flush).
    #[inline(always)]
    pub fn add(&mut self, hit: &Hit<'_>, traces: Option<&TraceTable>, shared: &Shared<'_>) {
        if !shared.window.admits(hit.sample.origin.time, hit.sample.origin.cpu) {
            return;
        }
        let (dimensions, origin) = (&shared.recipe.dimensions, &hit.sample.origin);
        let context = match self.plain_context {
            Some((event, name, context)) if (event, name) == (hit.event, hit.thread.name) => context,
            _ => {
                let key = ContextKey {
                    trace: traces.map_or(TraceId::default(), |traces| {
                        traces.id(hit, shared.library, &mut self.traces)
                    }),
                    cgroup: if dimensions.cgroup { hit.tail().cgroup } else { None },
                    ..ContextKey::of(
                        hit.event,
                        hit.thread,
                        origin.cpu,
                        origin.time.unwrap_or_default(),
                        *dimensions,
                    )
                };
                if dimensions.branches {
                    return self.add_branches(hit, key, shared);
                }
                let context = self.context(key, shared);
                self.plain_context =
                    dimensions.has_plain_contexts().then_some((hit.event, hit.thread.name, context));
                context
            }
        };
        let mut note = |code| {
            self.frames.cache.prefetch(code);
            self.addresses.push(code);
        };
        note(hit.leaf());
        if dimensions.callchain {
            self.walker.walk(hit, shared.library, shared.recipe.max_stack, note);
        }
        self.waiting.push((context, Weight { period: hit.period, samples: 1 }, self.addresses.len()));
        if self.addresses.len() >= WAITING_ADDRESSES {
            self.flush(shared);
        }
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
            self.addresses.extend([branch.to, branch.from].map(|end| hit.anywhere(end)));
            self.waiting.push((context, Weight { period: 1, samples: 1 }, self.addresses.len()));
        }
        self.flush(shared);
    }

    #[inline(never)]
    pub fn flush(&mut self, shared: &Shared<'_>) {
        if shared.recipe.dimensions.keeps_addresses() {
            self.count_addresses(shared);
        }
        let mut start = 0;
        for (context, weight, end) in self.waiting.drain(..) {
            let leaf = self.frames.leaf(self.addresses[start], shared);
            self.chain.clear();
            self.addresses[start + 1..end]
                .iter()
                .for_each(|&code| self.frames.extend(code, shared, &mut self.chain));
            self.stacks.add(context, leaf, &self.chain, weight);
            start = end;
        }
        self.addresses.clear();
    }

    #[inline(never)]
    fn count_addresses(&mut self, shared: &Shared<'_>) {
        let mut start = 0;
        for &(context, weight, end) in &self.waiting {
            let code = self.addresses[start];
            let leaf = self.frames.leaf(code, shared);
            self.sampled_addresses.add(context, leaf, Place::of(code, shared.model).offset, weight);
            start = end;
        }
    }

    #[inline(always)]
    fn context(&mut self, key: ContextKey, shared: &Shared<'_>) -> ContextId {
        match self.last_context {
            Some((last, id)) if last == key => id,
            _ => self.other_context(key, shared),
        }
    }

    #[inline(never)]
    fn other_context(&mut self, key: ContextKey, shared: &Shared<'_>) -> ContextId {
        let id = *self.contexts.entry(key).or_insert_with(|| ContextId(lock(shared.contexts).intern(key)));
        self.last_context = Some((key, id));
        id
    }
}

/// The frames of the places that a worker has met.
#[derive(Default)]
pub struct FrameCache {
    /// A frame's id, or with [`Self::LISTED`] a position in `lists`.
    pub cache: AddressCache,
    /// For each place that is not simply one frame: how many frames it has, its leaf, and the frames.
    lists: Vec<FrameId>,
    /// The cache forgets, and a list that is made again must not be stored again.
    positions: HashMap<SmallVec<[FrameId; 8]>, u32>,
}

impl FrameCache {
    const LISTED: u32 = 1 << 31;

    #[inline(always)]
    fn find(&mut self, code: CodeAddress, shared: &Shared<'_>) -> u32 {
        self.cache.get(code, shared.model, |place| {
            let frames = shared.frames.frames(place, shared.recipe.dimensions, shared.model, shared.library);
            match frames[..] {
                [leaf, only] if leaf == only => leaf.0,
                _ => *self.positions.entry(frames).or_insert_with_key(|frames| {
                    let position = self.lists.len() as u32;
                    self.lists.push(FrameId(frames.len() as u32 - 1));
                    self.lists.extend_from_slice(frames);
                    position | Self::LISTED
                }),
            }
        })
    }

    #[inline(always)]
    pub fn leaf(&mut self, code: CodeAddress, shared: &Shared<'_>) -> FrameId {
        let found = self.find(code, shared);
        found.checked_sub(Self::LISTED).map_or(FrameId(found), |position| self.lists[position as usize + 1])
    }

    #[inline(always)]
    pub fn extend(&mut self, code: CodeAddress, shared: &Shared<'_>, chain: &mut Vec<FrameId>) {
        let found = self.find(code, shared);
        match found.checked_sub(Self::LISTED).map(|position| &self.lists[position as usize..]) {
            None => chain.push(FrameId(found)),
            Some(list) => chain.extend_from_slice(&list[2..][..list[0].0 as usize]),
        }
    }
}

impl ContextKey {
    /// Without what only a sample can tell.
    #[inline(always)]
    pub fn of(
        event: EventIndex,
        thread: &ThreadState,
        cpu: Option<Cpu>,
        time: Timestamp,
        dimensions: Dimensions,
    ) -> ContextKey {
        ContextKey {
            event,
            name: thread.name,
            thread: dimensions.thread.then_some((thread.pid, thread.tid, thread.id)),
            cpu: cpu.filter(|_| dimensions.cpu),
            time: Timestamp(dimensions.time.map_or(0, |slice| time.0 - time.0 % slice)),
            cgroup: None,
            branch: BranchOutcome::default(),
            trace: TraceId::default(),
        }
    }

    pub fn label(&self, model: &Model) -> Context {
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
            trace: None,
            labels: None,
        }
    }
}
