//! Distinct stacks and their weights.
//!
//! A stack's hash picks its shard, the same one for every worker. So the third step, folding the
//! workers' tables into one, is parallel too, and so are the views.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{ContextId, FrameId, Weight};
use crate::workers::Workers;

const SHARD_BITS: u32 = 6;

/// The samples that share a context, a leaf and a callchain.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub context: ContextId,
    /// Where the samples hit. The callchain usually starts with it, but need not.
    pub leaf: FrameId,
    pub weight: Weight,
    start: usize,
    length: u32,
    hash: u32,
}

/// Some of a profile's stacks.
#[derive(Debug, Default)]
pub struct Shard {
    pub stacks: Vec<Stack>,
    frames: Vec<FrameId>,
}

impl Shard {
    /// The callchain of one of this shard's stacks, from the leaf outward.
    #[inline]
    pub fn chain(&self, stack: &Stack) -> &[FrameId] {
        &self.frames[stack.start..][..stack.length as usize]
    }
}

#[derive(Debug, Default)]
struct GrowingShard {
    shard: Shard,
    positions: HashTable<u32>,
}

impl GrowingShard {
    /// `stack` need not have its place in the frames set.
    #[inline]
    fn add(&mut self, stack: Stack, chain: &[FrameId]) {
        // The table looks at the lowest and the highest bits.
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let shard = &mut self.shard;
        let is_same = |&position: &u32| {
            let known = &shard.stacks[position as usize];
            (known.hash, known.context, known.leaf) == (stack.hash, stack.context, stack.leaf)
                && shard.chain(known) == chain
        };
        match self
            .positions
            .entry(spread(stack.hash), is_same, |&position| spread(shard.stacks[position as usize].hash))
        {
            Entry::Occupied(position) => shard.stacks[*position.get() as usize].weight += stack.weight,
            Entry::Vacant(place) => {
                place.insert(shard.stacks.len() as u32);
                shard.stacks.push(Stack { start: shard.frames.len(), ..stack });
                shard.frames.extend_from_slice(chain);
            }
        }
    }
}

/// One worker's stacks.
#[derive(Debug)]
pub struct StackTable {
    shards: Vec<GrowingShard>,
}

impl Default for StackTable {
    fn default() -> StackTable {
        StackTable { shards: (0..1 << SHARD_BITS).map(|_| GrowingShard::default()).collect() }
    }
}

impl StackTable {
    #[inline]
    pub fn add(&mut self, context: ContextId, leaf: FrameId, chain: &[FrameId], weight: Weight) {
        let mix = |hash: u64, high: u32, low: u32| {
            let product = u128::from(hash ^ (u64::from(high) << 32 | u64::from(low))) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        let (pairs, odd) = chain.as_chunks();
        let start = mix(0x243f_6a88_85a3_08d3, context.0, leaf.0);
        let hash = pairs.iter().fold(start, |hash, [high, low]| mix(hash, high.0, low.0));
        let hash = mix(hash, chain.len() as u32, odd.first().map_or(0, |frame| frame.0));
        let stack = Stack { context, leaf, weight, start: 0, length: chain.len() as u32, hash: hash as u32 };
        self.shards[(hash >> (64 - SHARD_BITS)) as usize].add(stack, chain);
    }

    /// Folds the workers' tables into one set of shards.
    pub fn reduce(tables: Vec<StackTable>, workers: Workers) -> Vec<Shard> {
        let mut alike: Vec<Vec<GrowingShard>> = (0..1 << SHARD_BITS).map(|_| Vec::new()).collect();
        for table in tables {
            alike.iter_mut().zip(table.shards).for_each(|(alike, shard)| alike.push(shard));
        }
        workers.map(alike, |mut parts| {
            parts.sort_by_key(|part| part.shard.stacks.len());
            let mut largest = parts.pop().unwrap_or_default();
            for GrowingShard { shard, .. } in parts {
                shard.stacks.iter().for_each(|stack| largest.add(*stack, shard.chain(stack)));
            }
            largest.shard
        })
    }
}
