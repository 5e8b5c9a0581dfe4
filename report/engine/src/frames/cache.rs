//! The frames of the places that any worker has met.

use std::sync::Mutex;

use foldhash::HashMap;
use perfpipe_common::Words;
use smallvec::SmallVec;

use super::catalog::FrameId;
use crate::model::Model;
use crate::resolve::{CodeAddress, Place, SharedCache};
use crate::workers::lock;

/// Marks a position in [`FrameCache::lists`].
const LISTED: u32 = 1 << 31;

/// The frame that a sample at a place counts for, and then the frames of that place in a stack.
pub type List = SmallVec<[FrameId; 8]>;

/// All workers share it, and take a lock only to add a list. By default it holds nothing.
#[derive(Debug, Default)]
pub struct FrameCache {
    /// A frame's id, or with [`LISTED`] a position in `lists`.
    cache: SharedCache,
    /// For each place that is not simply one frame.
    lists: boxcar::Vec<List>,
    /// The cache forgets, and a list that is made again must not be stored again.
    positions: Mutex<HashMap<List, u32>>,
}

/// What [`FrameCache::find`] found.
#[derive(Clone, Copy)]
pub struct Frames(u32);

impl FrameCache {
    pub fn with_room() -> FrameCache {
        FrameCache { cache: SharedCache::with_room(), ..FrameCache::default() }
    }

    #[inline]
    pub fn prefetch(&self, code: CodeAddress) {
        self.cache.prefetch(code);
    }

    #[inline(always)]
    pub fn find(&self, code: CodeAddress, model: &Model, number: impl FnOnce(Place) -> List) -> Frames {
        Frames(self.cache.get(code, model, |place| {
            let frames = number(place);
            match frames[..] {
                [leaf, only] if leaf == only => leaf.0,
                _ => *lock(&self.positions)
                    .entry(frames)
                    .or_insert_with_key(|frames| self.lists.push(frames.clone()) as u32 | LISTED),
            }
        }))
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

    /// Adds the frames of `first` and its `callers` to a stack. `find` is asked for those that are not cached.
    #[inline(always)]
    pub fn extend_with_run(
        &self,
        (first, callers): (CodeAddress, Words<'_>),
        found: &mut Vec<u32>,
        stack: &mut Vec<FrameId>,
        find: impl Fn(CodeAddress) -> Frames,
    ) {
        // Sampled addresses are many, so this one is the likeliest to be far away.
        self.cache.prefetch(first);
        let start = stack.len();
        stack.push(FrameId(0));
        let all = self.push_cached(first, callers, stack);
        let own = find(first);
        stack[start] = FrameId(own.0);
        if (all | own.0) & LISTED == 0 {
            return;
        }
        found.clear();
        found.extend(stack.drain(start..).map(|id| id.0));
        for (code, &found) in first.with_callers(callers).zip(&*found) {
            self.extend(if found == SharedCache::UNKNOWN { find(code) } else { Frames(found) }, stack);
        }
    }

    /// Gives the bits of all that it has found. A function of its own keeps the loop in registers.
    #[inline(never)]
    fn push_cached(&self, callee: CodeAddress, callers: Words<'_>, stack: &mut Vec<FrameId>) -> u32 {
        let (cached, start, mut all) = (self.cache.of_callers(callee), stack.len(), 0);
        stack.resize(start + callers.len(), FrameId(0));
        for (id, address) in stack[start..].iter_mut().zip(callers.iter()) {
            id.0 = cached(address);
            all |= id.0;
        }
        all
    }
}
