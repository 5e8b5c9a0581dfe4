//! Gives each distinct value a small number.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Distinct values, numbered in the order they were first seen.
#[derive(Clone, Debug)]
pub struct Interner<T> {
    values: Vec<T>,
    /// Each number with its value's hash, so that growing and probing need not look at the values.
    numbers: HashTable<(u32, u32)>,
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
        // The table looks at the lowest and the highest bits.
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let (values, hash) = (&mut self.values, self.hasher.hash_one(&value) as u32);
        let is_same = |&(number, other): &(u32, u32)| other == hash && values[number as usize] == value;
        let entry = self.numbers.entry(spread(hash), is_same, |&(_, hash)| spread(hash));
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
