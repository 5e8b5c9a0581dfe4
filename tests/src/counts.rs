//! What an output means, free of order and spacing: how often each thing was seen.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Write};

/// How often each key was seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts<K>(BTreeMap<K, u64>);

/// Counts of one key add up, and a key that was never seen is left out.
impl<K: Ord> FromIterator<(K, u64)> for Counts<K> {
    fn from_iter<I: IntoIterator<Item = (K, u64)>>(items: I) -> Counts<K> {
        let mut counts = BTreeMap::new();
        for (key, count) in items.into_iter().filter(|&(_, count)| count > 0) {
            *counts.entry(key).or_default() += count;
        }
        Counts(counts)
    }
}

impl<K: Ord + Debug> Counts<K> {
    /// The sum of all counts.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// The keys that were seen, in their order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Gives each key a new one, or drops it.
    pub fn regroup<L: Ord>(&self, new_key: impl Fn(&K) -> Option<L>) -> Counts<L> {
        self.0.iter().filter_map(|(key, &count)| Some((new_key(key)?, count))).collect()
    }

    /// Fails with a list of the differences, and also if there is nothing to compare.
    #[track_caller]
    pub fn assert_equals(&self, right: &Counts<K>) {
        assert!(right.total() > 0, "the right answer is empty, so nothing is compared");
        let mut differences = String::new();
        for key in self.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
            let [found, expected] = [self, right].map(|counts| counts.0.get(key).copied().unwrap_or(0));
            if found != expected {
                _ = writeln!(differences, "{found:>8} {expected:>8}  {key:?}");
            }
        }
        assert!(differences.is_empty(), "the counts differ:\n   found expected\n{differences}");
    }
}

impl Counts<Vec<String>> {
    /// Asserts that some key has these parts, one after the other.
    #[track_caller]
    pub fn assert_has(&self, parts: &[&str]) {
        let has_parts = |key: &Vec<String>| key.windows(parts.len()).any(|window| window == parts);
        assert!(self.keys().any(has_parts), "nothing has {parts:?} in {self:#?}");
    }
}
