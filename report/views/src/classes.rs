//! Sorts frames or contexts into classes that a view does not tell apart.

use std::hash::Hash;

use perfpipe_engine::Interner;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::Profile;

use crate::leads::Leads;

/// Classes are numbered in the order of their keys, so the numbers do not depend on the workers.
#[derive(Debug, Default)]
pub struct Classes {
    /// The class of each item.
    pub of: Vec<u32>,
    /// An item of each class.
    pub examples: Vec<u32>,
}

impl Classes {
    pub(crate) fn new<K: Ord + Hash>(keys: impl Iterator<Item = K>) -> Classes {
        // Many items may have one key, and need not all be compared.
        let (mut distinct, mut firsts) = (Interner::default(), Vec::new());
        let mut of = Vec::from_iter(keys.zip(0..).map(|(key, item)| {
            let number = distinct.intern(key);
            firsts.extend((number as usize == firsts.len()).then_some(item));
            number
        }));
        let mut sorted = Vec::from_iter(distinct.into_values().into_iter().zip(0_usize..));
        // Keys often come in long runs, which this sort makes use of.
        sorted.sort();
        let mut ranks = vec![0; sorted.len()];
        sorted.iter().zip(0..).for_each(|((_, number), rank)| ranks[*number] = rank);
        of.iter_mut().for_each(|class| *class = ranks[*class as usize]);
        Classes { of, examples: sorted.iter().map(|(_, number)| firsts[*number]).collect() }
    }

    /// The same for keys that start with a [lead](Leads::new). The `rest` is asked for only where that is a tie.
    pub(crate) fn with_leads<K: Ord>(
        count: usize,
        lead: impl Fn(usize) -> u128 + Sync,
        rest: impl Fn(usize) -> K,
        workers: Workers,
    ) -> Classes {
        let (mut classes, mut keyed) =
            (Classes { of: vec![0; count], examples: Vec::with_capacity(count) }, Vec::new());
        for tie in Leads::new(count, lead, workers).ties() {
            if tie.len() == 1 {
                classes.add_class(tie.map(|item| item as u32));
            } else {
                keyed.clear();
                keyed.extend(tie.map(|item| (rest(item), item as u32)));
                keyed.sort();
                keyed
                    .chunk_by(|a, b| a.0 == b.0)
                    .for_each(|alike| classes.add_class(alike.iter().map(|it| it.1)));
            }
        }
        classes
    }

    fn add_class(&mut self, items: impl Iterator<Item = u32>) {
        let class = self.examples.len() as u32;
        self.examples.extend(items.inspect(|&item| self.of[item as usize] = class).min());
    }

    /// All items are alike.
    pub(crate) fn single(items: usize) -> Classes {
        Classes { of: vec![0; items], examples: vec![0; items.min(1)] }
    }

    /// Like perf, it takes binaries of the same short name for one.
    pub(crate) fn of_modules(profile: &Profile) -> Classes {
        Classes::new(profile.modules.iter().map(|module| &module.name))
    }

    /// One class for each function.
    pub(crate) fn of_functions(profile: &Profile, workers: Workers) -> Classes {
        let (modules, frames) = (Classes::of_modules(profile), &profile.frames);
        let lead = |at: usize| {
            let module = frames[at].module.map_or(0, |module| modules.of[module.0 as usize] + 1);
            u128::from(module) << 96 | u128::from(frames[at].address) << 32
        };
        let rest = |at: usize| (&frames[at].function, frames[at].mode, frames[at].is_inlined());
        Classes::with_leads(frames.len(), lead, rest, workers)
    }

    /// Splits each class by one more key.
    pub(crate) fn split<K: Ord + Hash>(&self, keys: impl Iterator<Item = K>) -> Classes {
        Classes::new(self.of.iter().zip(keys))
    }
}
