//! One worker's way to the numbers of frames and stacks.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::catalog::{FrameId, StackId};
use super::table::FrameTable;
use crate::model::Model;
use crate::resolve::{AddressCache, CodeAddress, Place};

/// Marks a position in [`FrameCache::lists`].
const LISTED: u32 = 1 << 31;

/// The frames of the places that a worker has met.
#[derive(Debug, Default)]
pub struct FrameCache {
    /// A frame's id, or with [`LISTED`] a position in `lists`.
    cache: AddressCache,
    /// For each place that is not simply one frame: how many frames it has, its leaf, and the frames.
    lists: Vec<FrameId>,
    /// The cache forgets, and a list that is made again must not be stored again.
    positions: HashMap<SmallVec<[FrameId; 8]>, u32>,
    stacks: HashMap<Box<[FrameId]>, StackId>,
}

/// What [`FrameCache::find`] found.
#[derive(Clone, Copy)]
pub struct Frames(u32);

impl FrameCache {
    #[inline]
    pub fn prefetch(&self, code: CodeAddress) {
        self.cache.prefetch(code);
    }

    /// `number` is [`FrameTable::number`].
    #[inline(always)]
    pub fn find(
        &mut self,
        code: CodeAddress,
        model: &Model,
        number: impl FnOnce(Place) -> SmallVec<[FrameId; 8]>,
    ) -> Frames {
        Frames(self.cache.get(code, model, |place| {
            let frames = number(place);
            match frames[..] {
                [leaf, only] if leaf == only => leaf.0,
                _ => *self.positions.entry(frames).or_insert_with_key(|frames| {
                    let position = self.lists.len() as u32;
                    self.lists.push(FrameId(frames.len() as u32 - 1));
                    self.lists.extend_from_slice(frames);
                    position | LISTED
                }),
            }
        }))
    }

    #[inline(always)]
    pub fn leaf(&self, Frames(found): Frames) -> FrameId {
        found.checked_sub(LISTED).map_or(FrameId(found), |position| self.lists[position as usize + 1])
    }

    #[inline(always)]
    pub fn extend(&self, Frames(found): Frames, stack: &mut Vec<FrameId>) {
        match found.checked_sub(LISTED).map(|position| &self.lists[position as usize..]) {
            None => stack.push(FrameId(found)),
            Some(list) => stack.extend_from_slice(&list[2..][..list[0].0 as usize]),
        }
    }

    pub fn stack(&mut self, frames: &[FrameId], table: &FrameTable) -> StackId {
        self.stacks.get(frames).copied().unwrap_or_else(|| {
            let id = table.stack(frames);
            self.stacks.insert(frames.into(), id);
            id
        })
    }
}
