//! Stacks as lists of numbers, which sort in an order that the workers have no say in.

use std::cmp::Ordering;
use std::ops::Range;

use perfpipe_engine::FrameId;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::{Bucket, Profile, Stack, Weight};

#[derive(Clone, Copy, Debug)]
pub struct Row<'a, O> {
    pub numbers: &'a [u32],
    /// What sets apart stacks that have the same numbers.
    pub origin: O,
    pub weight: Weight,
}

/// The stacks of one bucket.
pub struct Part<O> {
    numbers: Vec<u32>,
    rows: Vec<(Range<usize>, O, Weight)>,
}

impl<O: Send> Part<O> {
    /// One for each bucket. `spell` is given each stack with its [`frames`].
    pub fn all(
        profile: &Profile,
        workers: Workers,
        spell: impl Fn(&mut Self, &Stack, &[FrameId]) + Sync,
    ) -> Vec<Self> {
        workers.map(&profile.buckets, |bucket| {
            let mut part = Part { numbers: Vec::new(), rows: Vec::new() };
            bucket.stacks.iter().for_each(|stack| spell(&mut part, stack, frames(bucket, stack)));
            part
        })
    }

    pub fn push(&mut self, numbers: impl Iterator<Item = u32>, origin: O, weight: Weight) {
        let start = self.numbers.len();
        self.numbers.extend(numbers);
        self.rows.push((start..self.numbers.len(), origin, weight));
    }
}

/// The callchain, or else only the leaf.
#[inline]
pub fn frames<'a>(bucket: &'a Bucket, stack: &'a Stack) -> &'a [FrameId] {
    Some(bucket.chain(stack)).filter(|chain| !chain.is_empty()).unwrap_or(std::slice::from_ref(&stack.leaf))
}

/// In no particular order, and some may be alike.
pub fn rows<O: Copy>(parts: &[Part<O>]) -> impl Iterator<Item = Row<'_, O>> {
    parts.iter().flat_map(|Part { numbers, rows }| {
        rows.iter().map(|&(ref span, origin, weight)| Row { numbers: &numbers[span.clone()], origin, weight })
    })
}

/// Sorted, with those that are alike added up.
pub fn merged<O: Copy + Eq + Send>(
    parts: &[Part<O>],
    workers: Workers,
    compare: impl Fn(&Row<'_, O>, &Row<'_, O>) -> Ordering + Sync,
) -> Vec<Row<'_, O>> {
    let mut rows: Vec<_> = rows(parts).collect();
    workers.sort_by(&mut rows, compare);
    rows.dedup_by(|next, kept| {
        let is_alike = next.origin == kept.origin && next.numbers == kept.numbers;
        if is_alike {
            kept.weight += next.weight;
        }
        is_alike
    });
    rows
}
