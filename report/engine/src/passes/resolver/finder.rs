//! One worker's way from an address to its frames: through a window on a binary's functions, or else the cache.

use perfpipe_common::{VirtAddr, Words};

use crate::frames::{FrameId, Frames, Window};
use crate::model::SpaceId;
use crate::passes::Scene;
use crate::resolve::{CodeAddress, step_to_call};

/// More than the processes that run by turns on the few CPUs of a chunk.
const SPACES: usize = 32;

/// Windows on the maps of one space that were last used, the latest first.
#[derive(Clone, Copy, Default)]
struct Recent<'a> {
    space: SpaceId,
    windows: [Window<'a>; 6],
}

pub struct Finder<'a> {
    scene: &'a Scene<'a>,
    recent: Box<[Recent<'a>; SPACES]>,
}

impl<'a> Finder<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Finder<'a> {
        Finder { scene, recent: Box::new([Recent::default(); SPACES]) }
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
        }
    }

    #[inline(always)]
    fn find_from(&mut self, window: &mut Window<'a>, code: CodeAddress) -> Frames {
        let instruction = code.address.0.wrapping_sub(step_to_call(code.is_return, code.mode));
        let is_covered = window.covers(instruction) || self.turn_to(code.space, instruction, window);
        is_covered
            .then(|| window.frame_at(instruction))
            .flatten()
            .map_or_else(|| self.find_cached(code), Frames::from)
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

    /// Gives `false` if no window covers the address.
    #[inline(never)]
    fn turn_to(&mut self, space: SpaceId, address: u64, window: &mut Window<'a>) -> bool {
        let Scene { frames, needs, index, library, .. } = self.scene;
        let recent = &mut self.recent[slot_of(space)];
        let windows = &mut recent.windows;
        if let Some(position) =
            windows.iter().position(|it| it.covers(address)).filter(|_| recent.space == space)
        {
            windows.swap(0, position);
        } else {
            let Some(mapping) = index.model.mapping(space, VirtAddr(address)) else { return false };
            // Only a binary that is hit is loaded, and a call may return just past a map.
            if address + 1 == mapping.end.0 {
                return false;
            }
            if std::mem::replace(&mut recent.space, space) != space {
                *windows = Default::default();
            }
            windows.rotate_right(1);
            windows[0] = frames.window(mapping, needs.detail, &index.model, library);
        }
        *window = windows[0];
        true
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
