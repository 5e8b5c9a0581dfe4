//! Distinct stacks and their weights.
//!
//! All workers add to one table. A stack's hash picks its shard, and each shard has a lock of its own. A worker
//! gathers a batch first, so that it takes few locks, and so that the reads which miss the processor's cache overlap.

use std::sync::Mutex;

use perfpipe_common::Timestamp;
use perfpipe_engine::FrameId;
use perfpipe_engine::workers::{States, Workers, lock};
use prefetch_index::prefetch_index;

use super::{ContextId, Weight};

const SHARD_BITS: u32 = 7;
/// A shard grows by buckets of at most so many stacks, so that nothing has to be copied.
const BUCKET_STACKS: usize = 256;
const USUAL_DEPTH: usize = 16;
/// A batch is full with so many stacks, or with so many frames.
const BATCH_STACKS: usize = 4096;
const BATCH_FRAMES: usize = 16 * BATCH_STACKS;

/// The samples that share a context, a leaf and a callchain.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    /// What else sets it apart.
    pub context: ContextId,
    /// The real function that the samples hit. The callchain starts with what was inlined there, if anything.
    pub leaf: FrameId,
    /// The sum of its samples.
    pub weight: Weight,
    start: u32,
    length: u32,
    hash: u32,
    /// Its position in its bucket, before any stack was taken out.
    number: u32,
}

impl Stack {
    /// Whether it is alike but for its callchain, as far as that is known without a look at it.
    #[inline]
    fn resembles(&self, other: &Stack) -> bool {
        (self.hash, self.context, self.leaf) == (other.hash, other.context, other.leaf)
    }
}

/// When one sample was taken, or one wait began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spell {
    /// That time.
    pub start: Timestamp,
    /// The sample's, or the length of the wait.
    pub period: u64,
    /// Which of the two it is.
    pub is_wait: bool,
}

/// Some of a profile's stacks, a few hundred at most.
#[derive(Debug, Default)]
pub struct Bucket {
    /// In no order.
    pub stacks: Vec<Stack>,
    frames: Vec<FrameId>,
    /// Each with the number of its stack. They are sorted once the bucket is complete.
    spells: Vec<(u32, Spell)>,
}

impl Bucket {
    fn with_room(frames: usize) -> Bucket {
        Bucket {
            stacks: Vec::with_capacity(BUCKET_STACKS),
            frames: Vec::with_capacity(frames),
            spells: Vec::new(),
        }
    }

    /// The callchain of one of this bucket's stacks, from the leaf outward.
    #[inline]
    pub fn chain(&self, stack: &Stack) -> &[FrameId] {
        &self.frames[stack.start as usize..][..stack.length as usize]
    }

    /// The callchain, or else only the leaf.
    #[inline]
    pub fn frames<'a>(&'a self, stack: &'a Stack) -> &'a [FrameId] {
        if stack.length == 0 { std::slice::from_ref(&stack.leaf) } else { self.chain(stack) }
    }

    /// With [`Dimensions::timeline`](crate::Dimensions), one for each of a stack's samples, by time.
    pub fn spells(&self, stack: &Stack) -> impl Iterator<Item = Spell> + use<'_> {
        let (number, first) = (stack.number, self.spells.partition_point(|spell| spell.0 < stack.number));
        self.spells[first..].iter().take_while(move |spell| spell.0 == number).map(|spell| spell.1)
    }

    /// Gives `removed` each spell of the stacks that go.
    pub(crate) fn retain(
        &mut self,
        keeps: impl Fn(&Stack, &[FrameId]) -> bool,
        mut removed: impl FnMut(&Stack, Spell),
    ) {
        let mut stacks = std::mem::take(&mut self.stacks);
        stacks.retain(|stack| {
            let stays = keeps(stack, self.frames(stack));
            if !stays {
                self.spells(stack).for_each(|spell| removed(stack, spell));
            }
            stays
        });
        self.stacks = stacks;
    }

    /// Stacks stay distinct only if the new leaf follows from the callchain.
    pub(crate) fn change_leaves(&mut self, leaf: impl Fn(&Stack, &[FrameId]) -> Option<FrameId>) {
        for position in 0..self.stacks.len() {
            let stack = &self.stacks[position];
            self.stacks[position].leaf = leaf(stack, self.chain(stack)).unwrap_or(stack.leaf);
        }
    }

    pub(crate) fn change_periods(&mut self, is_wanted: impl Fn(&Stack) -> bool, change: impl Fn(u64) -> u64) {
        for stack in self.stacks.iter_mut().filter(|stack| is_wanted(stack)) {
            stack.weight.period = change(stack.weight.period);
        }
        let spells = self.spells.iter_mut().filter(|spell| is_wanted(&self.stacks[spell.0 as usize]));
        spells.for_each(|(_, spell)| spell.period = change(spell.period));
    }
}

/// A stack's hash, and one more than its number in its shard. All zeros is an empty slot.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    hash: u32,
    number: u32,
}

/// The stacks of some hashes, and their hash table, which is our own because no library's lets a lookup be prefetched.
#[derive(Debug)]
struct Shard {
    buckets: Vec<Bucket>,
    count: usize,
    /// A power of two, at most half full.
    slots: Vec<Slot>,
}

impl Default for Shard {
    fn default() -> Shard {
        Shard { buckets: Vec::new(), count: 0, slots: vec![Slot::default(); 16] }
    }
}

/// The position of a stack's bucket in its shard, and its own in that bucket.
#[inline]
fn place_of(number: u32) -> (usize, usize) {
    (number as usize / BUCKET_STACKS, number as usize % BUCKET_STACKS)
}

impl Shard {
    #[inline]
    fn home(&self, hash: u32) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    /// The first slot from `at` on that is empty or has this hash.
    #[inline]
    fn probe(&self, hash: u32, mut at: usize) -> usize {
        loop {
            at &= self.slots.len() - 1;
            if self.slots[at].hash == hash || self.slots[at].number == 0 {
                return at;
            }
            at += 1;
        }
    }

    #[inline]
    fn get(&self, number: u32) -> Option<(&Bucket, &Stack)> {
        let (bucket, position) = place_of(number);
        self.buckets.get(bucket).and_then(|bucket| Some((bucket, bucket.stacks.get(position)?)))
    }

    /// `stack` need not have its place in the frames set. Gives its number.
    #[inline]
    fn add(&mut self, stack: &Stack, chain: &[FrameId]) -> u32 {
        let mut at = self.probe(stack.hash, stack.hash as usize);
        while let Some(number) = self.slots[at].number.checked_sub(1) {
            let (bucket, position) = place_of(number);
            let bucket = &mut self.buckets[bucket];
            if bucket.stacks[position].resembles(stack) && bucket.chain(&bucket.stacks[position]) == chain {
                bucket.stacks[position].weight += stack.weight;
                return number;
            }
            at = self.probe(stack.hash, at + 1);
        }
        let last = self.bucket_with_room(chain.len());
        let bucket = &mut self.buckets[last];
        let position = bucket.stacks.len() as u32;
        bucket.stacks.push(Stack { start: bucket.frames.len() as u32, number: position, ..*stack });
        bucket.frames.extend_from_slice(chain);
        let number = (last * BUCKET_STACKS) as u32 + position;
        (self.slots[at], self.count) = (Slot { hash: stack.hash, number: number + 1 }, self.count + 1);
        if 2 * self.count > self.slots.len() {
            self.grow();
        }
        number
    }

    /// The first bucket's frames grow as it fills, and show how much room the next one needs.
    #[inline]
    fn bucket_with_room(&mut self, depth: usize) -> usize {
        match &self.buckets[..] {
            [] => self.buckets.push(Bucket::with_room(BUCKET_STACKS * depth.min(USUAL_DEPTH))),
            [earlier @ .., Bucket { stacks, frames, .. }] => {
                let has_room = earlier.is_empty() || frames.len() + depth <= frames.capacity();
                if stacks.len() == BUCKET_STACKS || !has_room {
                    let room = depth + BUCKET_STACKS * (frames.len() + depth).div_ceil(stacks.len() + 1);
                    self.buckets.push(Bucket::with_room(room));
                }
            }
        }
        self.buckets.len() - 1
    }

    /// Adds a `part` of the `waiting` stacks, and empties it. Finding a stack takes three reads, each of which needs
    /// the one before, so all of the part take each step together.
    fn take_in(&mut self, waiting: &mut Bucket, part: &mut Part) {
        let hashes = || part.stacks.iter().map(|&at| waiting.stacks[usize::from(at)].hash);
        hashes().for_each(|hash| prefetch_index(&self.slots, self.home(hash)));
        for &at in &part.stacks {
            let stack = &mut waiting.stacks[usize::from(at)];
            stack.number = self.slots[self.probe(stack.hash, stack.hash as usize)].number.wrapping_sub(1);
            let Some((_, guess)) = self.get(stack.number) else { continue };
            prefetch_index(std::slice::from_ref(guess), 0);
            prefetch_index(std::slice::from_ref(guess), 1);
        }
        for &at in &part.stacks {
            let Some((bucket, guess)) = self.get(waiting.stacks[usize::from(at)].number) else { continue };
            prefetch_index(&bucket.frames, guess.start as usize);
            prefetch_index(&bucket.frames, (guess.start + guess.length) as usize);
        }
        for at in part.stacks.drain(..).map(usize::from) {
            let stack = &waiting.stacks[at];
            waiting.stacks[at].number = self.add(stack, waiting.chain(stack));
        }
        for (at, spell) in part.spells.drain(..) {
            let (bucket, position) = place_of(waiting.stacks[usize::from(at)].number);
            self.buckets[bucket].spells.push((position as u32, spell));
        }
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Slot::default(); 4 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.number != 0) {
            let mut at = self.home(slot.hash);
            while self.slots[at].number != 0 {
                at = (at + 1) & (self.slots.len() - 1);
            }
            self.slots[at] = slot;
        }
    }
}

/// The stacks that all workers have handed in.
#[derive(Debug)]
pub struct StackTable(States<Mutex<Shard>>);

impl Default for StackTable {
    fn default() -> StackTable {
        StackTable((0..1 << SHARD_BITS).map(|_| Mutex::default()).collect())
    }
}

/// The stacks that one worker has not handed in yet.
#[derive(Debug, Default)]
pub struct Batch {
    waiting: Bucket,
    /// For each shard, once there is a stack.
    parts: Vec<Part>,
    /// By hash, where a stack may be waiting already. Else a hot stack would have all workers queue for one lock.
    recent: Vec<Waiting>,
    /// For each leaf, the latest samples without a callchain. They need no hash while their context lasts.
    bare: Vec<Option<(ContextId, Weight)>>,
}

/// A position, with enough of the hash to spare most looks at it.
#[derive(Clone, Copy, Debug, Default)]
struct Waiting {
    at: u16,
    tag: u16,
}

/// The positions of the waiting stacks that belong in one shard.
#[derive(Debug, Default)]
struct Part {
    stacks: Vec<u16>,
    spells: Vec<(u16, Spell)>,
}

impl StackTable {
    #[inline(always)]
    pub fn add(
        &self,
        batch: &mut Batch,
        context: ContextId,
        leaf: FrameId,
        chain: &[FrameId],
        weight: Weight,
    ) {
        if !chain.is_empty() {
            return self.add_timed(batch, (context, leaf, chain), weight, []);
        }
        let position = leaf.0 as usize;
        if position >= batch.bare.len() {
            batch.bare.resize(position + 1, None);
        }
        match &mut batch.bare[position] {
            Some((latest, sum)) if *latest == context => *sum += weight,
            slot => {
                if let Some((earlier, sum)) = slot.replace((context, weight)) {
                    self.add_timed(batch, (earlier, leaf, &[]), sum, []);
                }
            }
        }
    }

    /// The same, with the times of its samples.
    #[inline(never)]
    pub fn add_timed(
        &self,
        batch: &mut Batch,
        (context, leaf, chain): (ContextId, FrameId, &[FrameId]),
        weight: Weight,
        spells: impl IntoIterator<Item = Spell>,
    ) {
        let Batch { waiting, parts, recent, .. } = batch;
        if parts.is_empty() {
            parts.resize_with(self.0.len(), Part::default);
            recent.resize(2 * BATCH_STACKS, Waiting::default());
            // Growing would leave as much again behind, for each of many workers.
            waiting.stacks.reserve(BATCH_STACKS);
            waiting.frames.reserve(BATCH_FRAMES + BATCH_STACKS);
        }
        let (start, length, hash) =
            (waiting.frames.len() as u32, chain.len() as u32, hash_of(context, leaf, chain));
        let stack = Stack { context, leaf, weight, start, length, hash, number: 0 };
        let part = &mut parts[(hash >> (u32::BITS - SHARD_BITS)) as usize];
        let Waiting { at, tag } = &mut recent[hash as usize % (2 * BATCH_STACKS)];
        let has_tag = std::mem::replace(tag, (hash >> 16) as u16) == *tag;
        let known = has_tag.then(|| waiting.stacks.get(usize::from(*at))).flatten();
        if known.is_some_and(|known| known.resembles(&stack) && waiting.chain(known) == chain) {
            waiting.stacks[usize::from(*at)].weight += weight;
        } else {
            *at = waiting.stacks.len() as u16;
            waiting.stacks.push(stack);
            waiting.frames.extend_from_slice(chain);
            part.stacks.push(*at);
        }
        spells.into_iter().for_each(|spell| part.spells.push((*at, spell)));
        if waiting.stacks.len() == BATCH_STACKS || waiting.frames.len() >= BATCH_FRAMES {
            self.take_in(batch);
        }
    }

    /// A shard that another worker is adding to comes last.
    #[inline(never)]
    fn take_in(&self, Batch { waiting, parts, .. }: &mut Batch) {
        for is_patient in [false, true] {
            for (shard, part) in self.0.iter().zip(&mut *parts).filter(|(_, part)| !part.stacks.is_empty()) {
                if let Some(mut shard) = if is_patient { Some(lock(shard)) } else { shard.try_lock().ok() } {
                    shard.take_in(waiting, part);
                }
            }
        }
        waiting.stacks.clear();
        waiting.frames.clear();
    }

    /// Takes in the last batches, and gives up all of its stacks.
    pub fn finish(&self, batches: impl IntoIterator<Item = Batch>, workers: Workers) -> Vec<Bucket> {
        workers.map(Vec::from_iter(batches), |mut batch| {
            for (leaf, bare) in (0..).zip(std::mem::take(&mut batch.bare)) {
                bare.inspect(|&(context, sum)| {
                    self.add_timed(&mut batch, (context, FrameId(leaf), &[]), sum, [])
                });
            }
            self.take_in(&mut batch);
        });
        let mut buckets =
            Vec::from_iter(self.0.iter().flat_map(|shard| std::mem::take(&mut *lock(shard)).buckets));
        let timed = Vec::from_iter(buckets.iter_mut().filter(|bucket| !bucket.spells.is_empty()));
        workers.map(timed, |bucket| bucket.spells.sort_unstable());
        buckets
    }
}

#[inline(always)]
fn hash_of(context: ContextId, leaf: FrameId, chain: &[FrameId]) -> u32 {
    let pair = |high: FrameId, low: FrameId| u64::from(high.0) << 32 | u64::from(low.0);
    let mix = |one: u64, other: u64| {
        let product = u128::from(one ^ 0x243f_6a88_85a3_08d3) * u128::from(other ^ 0x9e37_79b9_7f4a_7c15);
        product as u64 ^ (product >> 64) as u64
    };
    let (fours, rest) = chain.as_chunks();
    let last: [FrameId; 4] =
        std::array::from_fn(|at| rest.get(at).copied().unwrap_or(FrameId(chain.len() as u32)));
    let step = |hash: u64, &[a, b, c, d]: &[FrameId; 4]| mix(hash ^ pair(b, a), pair(d, c));
    let hash = step(fours.iter().fold(0, step), &last);
    (mix(hash, pair(FrameId(context.0), leaf)) >> 16) as u32
}
