//! Why stacks have no more frames.

use std::collections::BTreeMap;

use crate::model::BinaryId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StackEnd {
    /// As far as can be told, it is whole.
    Whole,
    /// The kernel stops walking at a fixed depth.
    KernelLimit,
    /// The user frames were deferred, and their record never came.
    NeverDelivered,
    /// The callchain holds a marker that means nothing.
    Garbled,
    /// The stack is larger than the room for its copy.
    CopyTooShort,
    /// There was room, but the kernel did not copy the part that is needed.
    NotCopied,
    NoRules,
    Astray,
    OtherArchitecture,
}

impl StackEnd {
    const ALL: [StackEnd; 9] = {
        use StackEnd::*;
        [
            Whole,
            KernelLimit,
            NeverDelivered,
            Garbled,
            CopyTooShort,
            NotCopied,
            NoRules,
            Astray,
            OtherArchitecture,
        ]
    };
}

/// How many stacks ended in each way.
#[derive(Clone, Debug, Default)]
pub struct StackEnds {
    counts: [u64; StackEnd::ALL.len()],
    without_rules: BTreeMap<Option<BinaryId>, u64>,
}

impl StackEnds {
    #[inline]
    pub fn count(&mut self, end: StackEnd) {
        self.counts[end as usize] += 1;
    }

    /// Notes where a stack that counts as [`StackEnd::NoRules`] ended.
    pub fn blame(&mut self, binary: Option<BinaryId>) {
        *self.without_rules.entry(binary).or_default() += 1;
    }

    pub fn add(&mut self, other: &StackEnds) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, other)| *own += other);
        other
            .without_rules()
            .for_each(|(binary, count)| *self.without_rules.entry(binary).or_default() += count);
    }

    pub fn iter(&self) -> impl Iterator<Item = (StackEnd, u64)> {
        StackEnd::ALL.into_iter().zip(self.counts)
    }

    pub fn without_rules(&self) -> impl Iterator<Item = (Option<BinaryId>, u64)> {
        self.without_rules.iter().map(|(&binary, &count)| (binary, count))
    }
}
