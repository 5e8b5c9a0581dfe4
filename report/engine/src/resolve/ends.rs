//! Counts why stacks have no more frames.

use std::collections::BTreeMap;

use perfpipe_common::records::StackEnd;

use crate::model::BinaryId;

/// How many stacks ended in each way.
#[derive(Clone, Debug, Default)]
pub struct StackEnds {
    counts: [u64; StackEnd::ALL.len()],
    without_rules: BTreeMap<Option<BinaryId>, u64>,
    /// The stacks that have a [`MISSING_CALLER`](super::CodeAddress::MISSING_CALLER), however they end.
    pub missing_callers: u64,
    /// The stacks that lack the frames of their interpreter.
    pub unread: u64,
}

impl StackEnds {
    #[inline]
    pub(crate) fn count(&mut self, end: StackEnd) {
        self.counts[end as usize] += 1;
    }

    /// Notes where a stack that counts as [`StackEnd::NoRules`] ended.
    pub(crate) fn blame(&mut self, binary: Option<BinaryId>) {
        *self.without_rules.entry(binary).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: &StackEnds) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, other)| *own += other);
        self.missing_callers += other.missing_callers;
        self.unread += other.unread;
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
