//! Distinct stacks and their weights.
//!
//! A stack's hash picks its bucket, the same one for every worker. So the third step, folding the
//! workers' tables into one, is parallel too, and so are the views.

use perfpipe_engine::FrameId;
use perfpipe_engine::workers::Workers;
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
    start: usize,
    length: u32,
    hash: u32,
}

/// Some of a profile's stacks.
#[derive(Debug, Default)]
pub struct Bucket {
    /// In no order.
    pub stacks: Vec<Stack>,
    frames: Vec<FrameId>,
}

impl Bucket {
    /// The callchain of one of this bucket's stacks, from the leaf outward.
    #[inline]
    pub fn chain(&self, stack: &Stack) -> &[FrameId] {
        &self.frames[stack.start..][..stack.length as usize]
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

    /// `stack` need not have its place in the frames set.
    #[inline]
    fn add(&mut self, stack: &Stack, chain: &[FrameId]) {
        let mut at = self.probe(stack.hash, stack.hash as usize);
        while let Some(position) = (self.slots[at].number as usize).checked_sub(1) {
            let known = &self.bucket.stacks[position];
            if (known.context, known.leaf) == (stack.context, stack.leaf) && self.bucket.chain(known) == chain
            {
                self.bucket.stacks[position].weight += stack.weight;
                return;
            }
            at = self.probe(stack.hash, at + 1);
        }
        self.bucket.stacks.push(Stack { start: self.bucket.frames.len(), ..*stack });
        self.bucket.frames.extend_from_slice(chain);
        self.slots[at] = Slot { hash: stack.hash, number: self.bucket.stacks.len() as u32 };
        if 2 * self.bucket.stacks.len() > self.slots.len() {
            self.grow();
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

        let (start, length) = (self.waiting.frames.len(), chain.len() as u32);
        self.waiting.stacks.push(Stack { context, leaf, weight, start, length, hash });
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
                    prefetch_index(&bucket.frames, known.start);
                    prefetch_index(&bucket.frames, known.start + known.length as usize);
                }
            }
        }
        batch().for_each(|(stack, &target)| self.buckets[target].add(stack, self.waiting.chain(stack)));
        self.waiting.stacks.clear();
        self.waiting.frames.clear();
        self.targets.clear();
    }

    /// Folds the workers' tables into one set of buckets.
    pub fn reduce(mut tables: Vec<StackTable>, workers: Workers) -> Vec<Bucket> {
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
            for GrowingBucket { bucket, .. } in parts {
                bucket.stacks.iter().for_each(|stack| largest.add(stack, bucket.chain(stack)));
            }
            largest.bucket
        })
    }
}
