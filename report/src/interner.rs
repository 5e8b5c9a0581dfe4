//! Gives each distinct value a small number.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Distinct values, numbered in the order they were first seen.
#[derive(Clone, Debug)]
pub struct Interner<T> {
    values: Vec<T>,
    numbers: HashTable<u32>,
    hasher: RandomState,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Interner { values: Vec::new(), numbers: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn intern(&mut self, value: T) -> u32 {
        let (values, hasher) = (&mut self.values, &self.hasher);
        let is_same = |&number: &u32| values[number as usize] == value;
        let entry = self
            .numbers
            .entry(hasher.hash_one(&value), is_same, |&number| hasher.hash_one(&values[number as usize]));
        *entry
            .or_insert_with(|| {
                values.push(value);
                values.len() as u32 - 1
            })
            .get()
    }
}

impl<T> Interner<T> {
    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}
