//! Sorts frames or contexts into classes that a view does not tell apart.

use perfpipe_engine::Frame;
use perfpipe_profile::Profile;

/// Classes are numbered in the order of their keys, so the numbers do not depend on the workers.
#[derive(Debug, Default)]
pub struct Classes {
    /// The class of each item.
    pub of: Vec<u32>,
    /// An item of each class.
    pub examples: Vec<u32>,
}

impl Classes {
    pub(crate) fn new<K: Ord>(keys: impl Iterator<Item = K>) -> Classes {
        let mut sorted: Vec<(K, u32)> = keys.zip(0..).collect();
        // Keys often come in long runs, which this sort makes use of.
        sorted.sort();
        let mut classes = Classes { of: vec![0; sorted.len()], examples: Vec::new() };
        for alike in sorted.chunk_by(|a, b| a.0 == b.0) {
            alike.iter().for_each(|(_, item)| classes.of[*item as usize] = classes.examples.len() as u32);
            classes.examples.push(alike[0].1);
        }
        classes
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
    pub(crate) fn of_functions(profile: &Profile) -> Classes {
        let modules = Classes::of_modules(profile);
        let module = |frame: &Frame| frame.module.map(|module| modules.of[module.0 as usize]);
        Classes::new(
            profile
                .frames
                .iter()
                .map(|frame| (module(frame), frame.address, &frame.function, frame.mode, frame.is_inlined())),
        )
    }

    /// Splits each class by one more key.
    pub(crate) fn split<K: Ord>(&self, keys: impl Iterator<Item = K>) -> Classes {
        Classes::new(self.of.iter().zip(keys))
    }
}
