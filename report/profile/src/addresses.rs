//! The weight of each sampled address. It is kept apart from the stacks, so that it does not multiply them.

use foldhash::HashMap;
use perfpipe_engine::{Code, FrameId};
use perfpipe_symbols::ImageOffset;

use super::{ContextId, Weight};

/// What it takes to annotate a function, also when the recording and its library are gone.
#[derive(Clone, Debug, Default)]
pub struct Addresses {
    /// In no order, and an address may come once for each worker.
    pub sampled: Vec<SampledAddress>,
    /// Indexed by [`ModuleId`](super::ModuleId).
    pub code: Vec<Code>,
}

#[derive(Clone, Copy, Debug)]
pub struct SampledAddress {
    pub context: ContextId,
    pub leaf: FrameId,
    pub offset: ImageOffset,
    pub weight: Weight,
}

/// One worker's part.
#[derive(Debug, Default)]
pub struct AddressTable(HashMap<(ContextId, FrameId, ImageOffset), Weight>);

impl AddressTable {
    pub fn add(&mut self, context: ContextId, leaf: FrameId, offset: ImageOffset, weight: Weight) {
        *self.0.entry((context, leaf, offset)).or_default() += weight;
    }

    pub fn iter(&self) -> impl Iterator<Item = SampledAddress> {
        self.0.iter().map(|(&(context, leaf, offset), &weight)| SampledAddress {
            context,
            leaf,
            offset,
            weight,
        })
    }
}
