//! One worker's way from an address to its frames: through a window on a binary's functions, or else the cache.

use std::cell::LazyCell;

use perfpipe_common::{VirtAddr, Words};

use crate::frames::{FrameId, Frames, Window};
use crate::model::SpaceId;
use crate::passes::Scene;
use crate::resolve::{CodeAddress, Place, SharedCache, step_to_call};

/// More than the processes that run by turns on the few CPUs of a chunk.
const SPACES: usize = 32;
const WINDOWS: usize = 10;

/// Windows on the maps of one space that were last used. The first is that of the latest sample, or the newest.
#[derive(Clone, Copy, Default)]
struct Recent<'a> {
    space: SpaceId,
    windows: [Window<'a>; WINDOWS],
    open: usize,
    /// Whether some of its code has no window, or has lost it. Only then is the cache of addresses worth its misses.
    needs_cache: bool,
}

pub struct Finder<'a> {
    scene: &'a Scene<'a>,
    recent: Box<[Recent<'a>; SPACES]>,
    cached: Vec<Option<Frames>>,
    /// The addresses that nothing maps. Most are pointers of one process.
    strays: LazyCell<SharedCache>,
    /// Whether the last address outside the latest window was in the cache. The next is then tried there first.
    expects_cached: bool,
}

impl<'a> Finder<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Finder<'a> {
        Finder {
            scene,
            recent: Box::new([Recent::default(); SPACES]),
            cached: Vec::new(),
            strays: LazyCell::new(SharedCache::small),
            expects_cached: false,
        }
    }

    #[inline(always)]
    pub fn find(&mut self, code: CodeAddress) -> Frames {
        let mut window = self.latest(code.space);
        self.find_from(&mut window, code)
    }

    /// Adds the frames of `first` and of its `callers` to a stack.
    #[inline(always)]
    pub fn extend(&mut self, first: CodeAddress, callers: Words<'_>, stack: &mut Vec<FrameId>) {
        let (cache, mut window) = (&self.scene.frames.cache, self.latest(first.space));
        cache.extend(self.find_from(&mut window, first), stack);
        let (mut rest, back) = (callers, step_to_call(true, first.mode));
        while !rest.is_empty() {
            rest = rest.split_at(push_plain(&window, rest, back, stack)).1;
            let Some(address) = rest.get(0) else { break };
            cache.extend(self.find_from(&mut window, first.caller_at(VirtAddr(address))), stack);
            rest = rest.split_at(1).1;
            if self.expects_cached && !window.covers(address.wrapping_sub(back)) {
                return self.extend_from_cache(first, rest, stack);
            }
        }
    }

    /// For code that has no windows. All addresses are looked up first, so that the processor fetches many at once.
    #[inline(never)]
    fn extend_from_cache(&mut self, callee: CodeAddress, callers: Words<'_>, stack: &mut Vec<FrameId>) {
        let (cache, mut cached) = (&self.scene.frames.cache, std::mem::take(&mut self.cached));
        let (peek, codes) =
            (cache.peeker(), callers.iter().map(|address| callee.caller_at(VirtAddr(address))));
        cached.extend(codes.clone().map(peek));
        for (code, frames) in codes.zip(cached.drain(..)) {
            cache.extend(frames.unwrap_or_else(|| self.find(code)), stack);
        }
        self.cached = cached;
    }

    #[inline(always)]
    fn find_from(&mut self, window: &mut Window<'a>, code: CodeAddress) -> Frames {
        let instruction = code.address.0.wrapping_sub(step_to_call(code.is_return, code.mode));
        if !window.covers(instruction) {
            let cached = self.expects_cached.then(|| self.scene.frames.cache.peeker()(code)).flatten();
            return cached.unwrap_or_else(|| self.find_elsewhere(window, code, instruction));
        }
        self.find_within(window, code, instruction)
    }

    /// For a window that covers the `instruction`.
    #[inline(always)]
    fn find_within(&self, window: &Window<'a>, code: CodeAddress, instruction: u64) -> Frames {
        window.frame_at(instruction).map_or_else(|| self.find_cached(code), Frames::from)
    }

    #[inline(never)]
    fn find_cached(&self, code: CodeAddress) -> Frames {
        let Scene { frames, needs, index, library, .. } = self.scene;
        frames
            .cache
            .find(code, &index.model, |place| frames.number(place, needs.detail, &index.model, library))
    }

    #[inline(always)]
    fn latest(&self, space: SpaceId) -> Window<'a> {
        let recent = &self.recent[slot_of(space)];
        if recent.space == space { recent.windows[0] } else { Window::default() }
    }

    /// Changes `window` to one that covers the `instruction`, if there is one.
    #[inline(never)]
    fn find_elsewhere(&mut self, window: &mut Window<'a>, code: CodeAddress, instruction: u64) -> Frames {
        let Scene { frames, needs, index, library, .. } = self.scene;
        let recent = &mut self.recent[slot_of(code.space)];
        if recent.space != code.space {
            (recent.space, recent.windows[0]) = (code.space, Window::default());
            (recent.open, recent.needs_cache) = (0, false);
        }
        self.expects_cached = false;
        if let Some(position) = recent.windows[..recent.open].iter().position(|it| it.covers(instruction)) {
            *window = recent.windows[position];
            // The next sample more likely starts where this one did than where its stack ends.
            if !code.is_return {
                recent.windows.swap(0, position);
            }
            return self.find_within(window, code, instruction);
        }
        if let Some(frames) = recent.needs_cache.then(|| frames.cache.peeker()(code)).flatten() {
            self.expects_cached = true;
            return frames;
        }
        let (model, number) =
            (&index.model, |place| frames.number(place, needs.detail, &index.model, library));
        let mapping = Place::code_at(code, model);
        // A chain of frame pointers ends in stray words where the code keeps none.
        if mapping.is_none() && !recent.needs_cache && model.runtime_frame_at(code.address).is_none() {
            return frames.cache.find_in(&self.strays, Place::within(None, code), number);
        }
        // Only a binary that is hit is loaded, and a call may return just past a map.
        let mapping = mapping.filter(|mapping| mapping.start.0 <= instruction);
        let new = mapping.map(|mapping| frames.window(&mapping, needs.detail, model, library));
        let new = new.filter(|new| !new.is_empty() && new.covers(instruction));
        recent.needs_cache |= new.is_none() || recent.open == WINDOWS;
        if let Some(new) = new {
            recent.open = WINDOWS.min(recent.open + 1);
            recent.windows.copy_within(..recent.open - 1, 1);
            (recent.windows[0], *window) = (new, new);
        }
        if recent.needs_cache {
            self.expects_cached = new.is_none();
            return self.find_cached(code);
        }
        self.find_within(window, code, instruction)
    }
}

#[inline(always)]
fn slot_of(space: SpaceId) -> usize {
    (space.0.wrapping_mul(0x9e37_79b9) >> (u32::BITS - SPACES.ilog2())) as usize
}

/// Adds frames for as long as the window has them, and says how many.
#[inline(always)]
fn push_plain(window: &Window<'_>, callers: Words<'_>, back: u64, stack: &mut Vec<FrameId>) -> usize {
    let (window, before) = (*window, stack.len());
    for call in callers.iter().map(|address| address.wrapping_sub(back)) {
        let Some(frame) = window.covers(call).then(|| window.frame_at(call)).flatten() else { break };
        stack.push(frame);
    }
    stack.len() - before
}
