//! Gives each distinct value a small number.

use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;

use crossbeam::utils::CachePadded;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::workers::lock;

const SHARDS: usize = 64;

/// Each number with its value's hash, so that growing and probing need not look at the values.
type Numbers = HashTable<(u32, u32)>;

fn entry(numbers: &mut Numbers, hash: u32, is_it: impl Fn(u32) -> bool) -> Entry<'_, (u32, u32)> {
    // The table looks at the lowest and the highest bits.
    let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
    numbers.entry(spread(hash), |&(number, other)| other == hash && is_it(number), |&(_, hash)| spread(hash))
}

/// Distinct values, numbered in the order they were first seen.
#[derive(Clone, Debug)]
pub struct Interner<T> {
    values: Vec<T>,
    numbers: Numbers,
    hasher: RandomState,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Interner { values: Vec::new(), numbers: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Hash + Eq> Interner<T> {
    /// The number of an equal value, or else the next one.
    pub fn intern(&mut self, value: T) -> u32 {
        let (values, hash) = (&mut self.values, self.hasher.hash_one(&value) as u32);
        let entry = entry(&mut self.numbers, hash, |number| values[number as usize] == value);
        let add = || {
            values.push(value);
            (values.len() as u32 - 1, hash)
        };
        entry.or_insert_with(add).get().0
    }
}

impl<T> Interner<T> {
    /// Indexed by their numbers.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Indexed by their numbers.
    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

/// An [`Interner`] for all workers. A value's hash picks one of many locks, and reading takes none.
#[derive(Debug)]
pub struct SharedInterner<T> {
    values: boxcar::Vec<T>,
    shards: Vec<CachePadded<Mutex<Numbers>>>,
    hasher: RandomState,
}

impl<T> Default for SharedInterner<T> {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| CachePadded::default()).collect();
        SharedInterner { values: boxcar::Vec::new(), shards, hasher: RandomState::default() }
    }
}

impl<T: Hash + Eq + Clone> SharedInterner<T> {
    /// The number of an equal value, or else the next one.
    pub fn intern(&self, value: T) -> u32 {
        let hash = self.hasher.hash_one(&value);
        let mut numbers = lock(&self.shards[(hash >> 32) as usize % SHARDS]);
        let entry = entry(&mut numbers, hash as u32, |number| *self.get(number) == value);
        entry.or_insert_with(|| (self.values.push(value) as u32, hash as u32)).get().0
    }

    /// The value that was given this number.
    pub fn get(&self, number: u32) -> &T {
        &self.values[number as usize]
    }

    /// How many values it has.
    pub fn count(&self) -> usize {
        self.values.count()
    }

    /// Adds to a copy of the values those that it lacks.
    pub fn update(&self, copy: &mut Vec<T>) {
        if copy.len() < self.values.count() {
            // While a value is being added, there may be a gap before later ones.
            let _all = Vec::from_iter(self.shards.iter().map(|shard| lock(shard)));
            copy.extend((copy.len()..self.values.count()).map(|number| self.values[number].clone()));
        }
    }

    /// Indexed by their numbers.
    pub fn into_values(self) -> Vec<T> {
        let mut values = Vec::with_capacity(self.values.count());
        values.extend(self.values);
        values
    }
}
