//! Distinct stacks and their weights.
//!
//! A stack's hash picks its bucket, the same one for every worker. So the third step, folding the
//! workers' tables into one, is parallel too, and so are the views.

use std::sync::Mutex;

use perfpipe_common::Timestamp;
use perfpipe_engine::FrameId;
use perfpipe_engine::workers::{Workers, lock};
use prefetch_index::prefetch_index;

use super::{ContextId, Weight};

const BUCKET_BITS: u32 = 6;
/// Finding a stack takes three reads, each of which needs the one before and misses the cache. So many
/// stacks take each step together, which lets their reads overlap.
const BATCH: usize = 32;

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

/// Some of a profile's stacks.
#[derive(Debug, Default)]
pub struct Bucket {
    /// In no order.
    pub stacks: Vec<Stack>,
    frames: Vec<FrameId>,
    /// Each with the number of its stack. They are sorted once the bucket is complete.
    spells: Vec<(u32, Spell)>,
}

impl Bucket {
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

/// A stack's hash, and one more than its position. All zeros is an empty slot.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    hash: u32,
    number: u32,
}

/// A bucket and its hash table, which is our own because no library's lets a lookup be prefetched.
#[derive(Debug)]
struct GrowingBucket {
    bucket: Bucket,
    /// A power of two, at most half full.
    slots: Vec<Slot>,
}

impl Default for GrowingBucket {
    fn default() -> GrowingBucket {
        GrowingBucket { bucket: Bucket::default(), slots: vec![Slot::default(); 16] }
    }
}

impl GrowingBucket {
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

    /// Where a stack with this hash most likely is.
    #[inline]
    fn guess(&self, hash: u32) -> usize {
        (self.slots[self.probe(hash, hash as usize)].number as usize).saturating_sub(1)
    }

    /// `stack` need not have its place in the frames set. Gives its number.
    #[inline]
    fn add(&mut self, stack: &Stack, chain: &[FrameId]) -> u32 {
        let mut at = self.probe(stack.hash, stack.hash as usize);
        while let Some(position) = (self.slots[at].number as usize).checked_sub(1) {
            let known = &self.bucket.stacks[position];
            if (known.context, known.leaf) == (stack.context, stack.leaf) && self.bucket.chain(known) == chain
            {
                self.bucket.stacks[position].weight += stack.weight;
                return position as u32;
            }
            at = self.probe(stack.hash, at + 1);
        }
        let number = self.bucket.stacks.len() as u32;
        self.bucket.stacks.push(Stack { start: self.bucket.frames.len() as u32, number, ..*stack });
        self.bucket.frames.extend_from_slice(chain);
        self.slots[at] = Slot { hash: stack.hash, number: self.bucket.stacks.len() as u32 };
        if 2 * self.bucket.stacks.len() > self.slots.len() {
            self.grow();
        }
        number
    }

    /// Adds all the stacks of another.
    fn absorb(&mut self, other: &Bucket) {
        const AHEAD: usize = 8;
        let mut numbers = Vec::new();
        for (position, stack) in other.stacks.iter().enumerate() {
            let later = |steps: usize| other.stacks.get(position + steps * AHEAD).map(|stack| stack.hash);
            later(2).inspect(|&hash| prefetch_index(&self.slots, self.home(hash)));
            later(1).inspect(|&hash| prefetch_index(&self.bucket.stacks, self.guess(hash)));
            let number = self.add(stack, other.chain(stack));
            numbers.extend((!other.spells.is_empty()).then_some(number));
        }
        self.bucket.spells.extend(other.spells.iter().map(|&(old, spell)| (numbers[old as usize], spell)));
    }

    /// Keeps its memory.
    fn clear(&mut self) {
        self.bucket.stacks.clear();
        self.bucket.frames.clear();
        self.bucket.spells.clear();
        self.slots.fill(Slot::default());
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

/// The stacks that workers have handed in, so that many workers do not each hold a copy of most.
#[derive(Debug)]
pub struct Pool(Vec<Mutex<GrowingBucket>>);

impl Default for Pool {
    fn default() -> Pool {
        Pool((0..1 << BUCKET_BITS).map(|_| Mutex::default()).collect())
    }
}

impl Pool {
    /// Empties the buckets of `table`. One that another worker is adding to comes last.
    pub fn take_in(&self, table: &mut StackTable) {
        let mut pairs = Vec::from_iter(self.0.iter().zip(&mut table.buckets));
        pairs.retain_mut(|(pooled, own)| {
            pooled.try_lock().map(|mut pooled| pooled.absorb(&own.bucket)).is_err()
        });
        pairs.into_iter().for_each(|(pooled, own)| lock(pooled).absorb(&own.bucket));
        table.buckets.iter_mut().for_each(GrowingBucket::clear);
    }

    pub fn take(&self) -> StackTable {
        let buckets = self.0.iter().map(|bucket| std::mem::take(&mut *lock(bucket))).collect();
        StackTable { buckets, ..StackTable::default() }
    }
}

/// One worker's stacks.
#[derive(Debug)]
pub struct StackTable {
    buckets: Vec<GrowingBucket>,
    /// The next batch, and the bucket that each of its stacks belongs in.
    waiting: Bucket,
    targets: Vec<usize>,
    /// For each leaf, the latest samples without a callchain. They need no hash while their context lasts.
    bare: Vec<Option<(ContextId, Weight)>>,
}

impl Default for StackTable {
    fn default() -> StackTable {
        let buckets = (0..1 << BUCKET_BITS).map(|_| GrowingBucket::default()).collect();
        StackTable { buckets, waiting: Bucket::default(), targets: Vec::new(), bare: Vec::new() }
    }
}

impl StackTable {
    /// How much memory its stacks take.
    pub fn bytes(&self) -> usize {
        let bytes = |own: &Bucket| size_of_val(&own.stacks[..]) + size_of_val(&own.frames[..]);
        self.buckets.iter().map(|growing| bytes(&growing.bucket)).sum()
    }

    #[inline(always)]
    pub fn add(&mut self, context: ContextId, leaf: FrameId, chain: &[FrameId], weight: Weight) {
        if !chain.is_empty() {
            return self.enqueue(context, leaf, chain, weight);
        }
        let position = leaf.0 as usize;
        if position >= self.bare.len() {
            self.bare.resize(position + 1, None);
        }
        match &mut self.bare[position] {
            Some((latest, sum)) if *latest == context => *sum += weight,
            slot => {
                if let Some((earlier, sum)) = slot.replace((context, weight)) {
                    self.enqueue(earlier, leaf, &[], sum);
                }
            }
        }
    }

    /// The same, with the times of its samples.
    pub fn add_timed(
        &mut self,
        context: ContextId,
        leaf: FrameId,
        chain: &[FrameId],
        weight: Weight,
        spells: impl IntoIterator<Item = Spell>,
    ) {
        let number = self.targets.len() as u32;
        self.waiting.spells.extend(spells.into_iter().map(|spell| (number, spell)));
        self.enqueue(context, leaf, chain, weight);
    }

    fn enqueue(&mut self, context: ContextId, leaf: FrameId, chain: &[FrameId], weight: Weight) {
        let mix = |hash: u64, high: u32, low: u32| {
            let product = u128::from(hash ^ (u64::from(high) << 32 | u64::from(low))) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        let (pairs, odd) = chain.as_chunks();
        let start = mix(0x243f_6a88_85a3_08d3, context.0, leaf.0);
        let hash = pairs.iter().fold(start, |hash, [high, low]| mix(hash, high.0, low.0));
        let hash = mix(hash, chain.len() as u32, odd.first().map_or(0, |frame| frame.0));
        let (target, hash) = ((hash >> (64 - BUCKET_BITS)) as usize, hash as u32);
        let bucket = &self.buckets[target];
        prefetch_index(&bucket.slots, bucket.home(hash));

        let (start, length) = (self.waiting.frames.len() as u32, chain.len() as u32);
        self.waiting.stacks.push(Stack { context, leaf, weight, start, length, hash, number: 0 });
        self.waiting.frames.extend_from_slice(chain);
        self.targets.push(target);
        if self.targets.len() == BATCH {
            self.flush();
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        let batch = || self.waiting.stacks.iter().zip(&self.targets);
        if !self.waiting.frames.is_empty() {
            let mut guesses = [0; BATCH];
            for ((stack, &target), guess) in batch().zip(&mut guesses) {
                *guess = self.buckets[target].guess(stack.hash);
                prefetch_index(&self.buckets[target].bucket.stacks, *guess);
            }
            for (&target, guess) in self.targets.iter().zip(guesses) {
                let bucket = &self.buckets[target].bucket;
                if let Some(known) = bucket.stacks.get(guess) {
                    prefetch_index(&bucket.frames, known.start as usize);
                    prefetch_index(&bucket.frames, (known.start + known.length) as usize);
                }
            }
        }
        let mut numbers = [0; BATCH];
        for ((stack, &target), number) in batch().zip(&mut numbers) {
            *number = self.buckets[target].add(stack, self.waiting.chain(stack));
        }
        for (waiting, spell) in self.waiting.spells.drain(..) {
            self.buckets[self.targets[waiting as usize]]
                .bucket
                .spells
                .push((numbers[waiting as usize], spell));
        }
        self.waiting.stacks.clear();
        self.waiting.frames.clear();
        self.targets.clear();
    }

    /// Folds the workers' tables into one set of buckets.
    pub fn reduce(tables: impl IntoIterator<Item = StackTable>, workers: Workers) -> Vec<Bucket> {
        let mut tables = Vec::from_iter(tables);
        workers.map(&mut tables, |table| {
            for (leaf, bare) in (0..).zip(std::mem::take(&mut table.bare)) {
                bare.inspect(|&(context, sum)| table.enqueue(context, FrameId(leaf), &[], sum));
            }
            table.flush();
        });
        let mut alike: Vec<Vec<GrowingBucket>> = (0..1 << BUCKET_BITS).map(|_| Vec::new()).collect();
        for table in tables {
            alike.iter_mut().zip(table.buckets).for_each(|(alike, bucket)| alike.push(bucket));
        }
        workers.map(alike, |mut parts| {
            parts.sort_by_key(|part| part.bucket.stacks.len());
            let mut largest = parts.pop().unwrap_or_default();
            parts.into_iter().for_each(|part| largest.absorb(&part.bucket));
            largest.bucket.spells.sort_unstable();
            largest.bucket
        })
    }
}
