//! The frames of the places that any worker has met.

use std::sync::{LazyLock, Mutex};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::catalog::FrameId;
use crate::model::Model;
use crate::resolve::{CodeAddress, Place, SharedCache};
use crate::workers::lock;

/// Marks a position in [`FrameCache::lists`].
const LISTED: u32 = 1 << 31;

/// The frame that a sample at a place counts for, and then the frames of that place in a stack.
pub type List = SmallVec<[FrameId; 8]>;

/// All workers share it, and take a lock only to add a list.
#[derive(Debug, Default)]
pub struct FrameCache {
    /// A frame's id, or with [`LISTED`] a position in `lists`.
    cache: LazyLock<SharedCache>,
    /// For each place that is not simply one frame.
    lists: boxcar::Vec<List>,
    /// The cache forgets, and a list that is made again must not be stored again.
    positions: Mutex<HashMap<List, u32>>,
}

/// What [`FrameCache::find`] found.
#[derive(Clone, Copy)]
pub struct Frames(u32);

impl From<FrameId> for Frames {
    #[inline(always)]
    fn from(only: FrameId) -> Frames {
        Frames(only.0)
    }
}

impl FrameCache {
    /// Gives what is known of an address without any work.
    #[inline(always)]
    pub fn peeker(&self) -> impl Fn(CodeAddress) -> Option<Frames> {
        let cache = &*self.cache;
        #[inline(always)]
        move |code| cache.peek(code).map(Frames)
    }

    #[inline(always)]
    pub fn find(&self, code: CodeAddress, model: &Model, number: impl FnOnce(Place) -> List) -> Frames {
        Frames(self.cache.get(code, model, |place| self.store(number(place))))
    }

    /// Through a `cache` of the caller's, for a place that other workers will hardly meet.
    #[inline(always)]
    pub fn find_in(&self, cache: &SharedCache, place: Place, number: impl FnOnce(Place) -> List) -> Frames {
        Frames(cache.get_by_place(place, |place| self.store(number(place))))
    }

    fn store(&self, frames: List) -> u32 {
        match frames[..] {
            [leaf, only] if leaf == only => leaf.0,
            _ => *lock(&self.positions)
                .entry(frames)
                .or_insert_with_key(|frames| self.lists.push(frames.clone()) as u32 | LISTED),
        }
    }

    #[inline(always)]
    pub fn leaf(&self, Frames(found): Frames) -> FrameId {
        found.checked_sub(LISTED).map_or(FrameId(found), |position| self.lists[position as usize][0])
    }

    #[inline(always)]
    pub fn extend(&self, Frames(found): Frames, stack: &mut Vec<FrameId>) {
        match found.checked_sub(LISTED) {
            None => stack.push(FrameId(found)),
            Some(position) => stack.extend_from_slice(&self.lists[position as usize][1..]),
        }
    }
}
