//! Stacks as lists of numbers, which sort in an order that the workers have no say in.

use std::cmp::Ordering;
use std::ops::Range;

use perfpipe_engine::workers::Workers;
use perfpipe_profile::{Bucket, Profile, Spell, Stack, Weight};

#[derive(Clone, Copy, Debug)]
pub struct Row<'a, O> {
    pub numbers: &'a [u32],
    /// What sets apart stacks that have the same numbers.
    pub origin: O,
    pub weight: Weight,
    pub spells: &'a [Spell],
}

/// The stacks of one bucket.
pub struct Part<O> {
    numbers: Vec<u32>,
    spells: Vec<Spell>,
    rows: Vec<([Range<usize>; 2], O, Weight)>,
}

impl<O: Send> Part<O> {
    pub fn new() -> Self {
        Part { numbers: Vec::new(), spells: Vec::new(), rows: Vec::new() }
    }

    /// One for each bucket. `spell` is given each stack with its bucket.
    pub fn all(
        profile: &Profile,
        workers: Workers,
        spell: impl Fn(&mut Self, &Stack, &Bucket) + Sync,
    ) -> Vec<Self> {
        workers.map(&profile.buckets, |bucket| {
            let mut part = Part::new();
            bucket.stacks.iter().for_each(|stack| spell(&mut part, stack, bucket));
            part
        })
    }

    pub fn push(
        &mut self,
        numbers: impl Iterator<Item = u32>,
        origin: O,
        weight: Weight,
        spells: impl IntoIterator<Item = Spell>,
    ) {
        let starts = (self.numbers.len(), self.spells.len());
        self.numbers.extend(numbers);
        self.spells.extend(spells);
        self.rows.push(([starts.0..self.numbers.len(), starts.1..self.spells.len()], origin, weight));
    }
}

/// In no particular order, and some may be alike.
pub fn rows<O: Copy>(parts: &[Part<O>]) -> impl Iterator<Item = Row<'_, O>> {
    parts.iter().flat_map(|Part { numbers, spells, rows }| {
        rows.iter().map(|&([ref own, ref times], origin, weight)| Row {
            numbers: &numbers[own.clone()],
            origin,
            weight,
            spells: &spells[times.clone()],
        })
    })
}

pub fn sorted<O: Copy + Send + Sync>(
    parts: &[Part<O>],
    workers: Workers,
    compare: impl Fn(&Row<'_, O>, &Row<'_, O>) -> Ordering + Sync,
) -> Vec<Row<'_, O>> {
    let mut all = Vec::with_capacity(parts.iter().map(|part| part.rows.len()).sum());
    all.extend(rows(parts));
    workers.sort_by(&mut all, compare);
    all
}

/// Sorted, with the weights of those that are alike added up.
pub fn merged<O: Copy + Eq + Send + Sync>(
    parts: &[Part<O>],
    workers: Workers,
    compare: impl Fn(&Row<'_, O>, &Row<'_, O>) -> Ordering + Sync,
) -> Vec<Row<'_, O>> {
    let mut rows = sorted(parts, workers, compare);
    rows.dedup_by(|next, kept| {
        let is_alike = next.origin == kept.origin && next.numbers == kept.numbers;
        if is_alike {
            kept.weight += next.weight;
        }
        is_alike
    });
    rows
}
