//! Finds a function's frame by arithmetic, where that frame is all there is to say about an address.
//!
//! The first hit in a function marks all of its code, for every process. A cache of single addresses would have
//! to learn each instruction, and each again in every process.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use perfpipe_symbols::ImageOffset;

use super::catalog::FrameId;
use crate::model::Mapping;

/// Compilers start most functions at a multiple of this many bytes.
const PIECE: u64 = 16;
/// The bytes of code whose pieces get their memory together.
const BLOCK: u64 = 4 << 10;
const LONGEST: u64 = 1 << 30;
/// A piece has its frame above the count of its leading bytes that the function has.
const COUNT_BITS: u32 = PIECE.ilog2() + 1;

type Block = OnceLock<Box<[AtomicU32; (BLOCK / PIECE) as usize]>>;

/// The functions of one binary that have been hit. All workers share it without a lock. By default it has no room.
#[derive(Debug, Default)]
pub struct FunctionMap {
    first: u64,
    blocks: Box<[Block]>,
}

/// A [`FunctionMap`] as one map of a process shows it. By default it covers no address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window<'a> {
    start: u64,
    length: u64,
    /// Takes an address to its distance from the first block.
    shift: u64,
    blocks: &'a [Block],
}

impl FunctionMap {
    pub fn new(offsets: Range<ImageOffset>) -> FunctionMap {
        let first = offsets.start.0 - offsets.start.0 % BLOCK;
        let count = offsets.end.0.saturating_sub(first).min(LONGEST).div_ceil(BLOCK);
        FunctionMap { first, blocks: (0..count).map(|_| Block::new()).collect() }
    }

    /// Marks the part of a function that shares a block with `hit`, if there is room for it.
    pub fn add(
        &self,
        hit: ImageOffset,
        frame: FrameId,
        stretch: impl FnOnce() -> Option<Range<ImageOffset>>,
    ) {
        let block = self.blocks.get((hit.0.wrapping_sub(self.first) / BLOCK) as usize);
        let Some(block) = block.filter(|_| frame.0.leading_zeros() >= COUNT_BITS) else { return };
        let Some(stretch) = stretch().filter(|stretch| stretch.contains(&hit)) else { return };
        let base = hit.0 - hit.0 % BLOCK;
        let (start, end) = (stretch.start.0.saturating_sub(base), (stretch.end.0 - base).min(BLOCK));
        let pieces = block.get_or_init(|| Box::new([const { AtomicU32::new(0) }; _]));
        for piece in start.div_ceil(PIECE)..end.div_ceil(PIECE) {
            let count = (end - piece * PIECE).min(PIECE) as u32;
            pieces[piece as usize].store(frame.0 << COUNT_BITS | count, Ordering::Release);
        }
    }

    /// It leaves out the map's last byte, so that the return address of a call within it is in the map too.
    pub fn window(&self, mapping: &Mapping) -> Window<'_> {
        let (start, offset) = (mapping.start.0, mapping.offset_of(mapping.start).0);
        let shift = offset.wrapping_sub(start).wrapping_sub(self.first);
        Window { start, length: (mapping.end.0 - start).saturating_sub(1), shift, blocks: &self.blocks }
    }
}

impl Window<'_> {
    /// Whether it can never show a function.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    #[inline(always)]
    pub fn covers(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length
    }

    /// For an address that it [`covers`](Self::covers).
    #[inline(always)]
    pub fn frame_at(&self, address: u64) -> Option<FrameId> {
        let distance = address.wrapping_add(self.shift);
        let pieces = self.blocks.get((distance / BLOCK) as usize)?.get()?;
        let piece = pieces[(distance % BLOCK / PIECE) as usize].load(Ordering::Acquire);
        (((distance % PIECE) as u32) < piece % (1 << COUNT_BITS)).then_some(FrameId(piece >> COUNT_BITS))
    }
}

#[test]
fn a_function_is_found_in_the_pieces_that_it_starts_and_nowhere_else() {
    use perfpipe_common::VirtAddr;
    let map = FunctionMap::new(ImageOffset(0x4100)..ImageOffset(0xc000));
    let functions = [0x4100..0x4125, 0x4125..0x4160, 0x7fe0..0x8011];
    for (number, function) in (0..).zip(&functions) {
        let stretch = ImageOffset(function.start)..ImageOffset(function.end);
        map.add(stretch.start, FrameId(number), || Some(stretch.clone()));
    }
    let (start, end) = (VirtAddr(0x50_4000), VirtAddr(0x50_c000));
    let window = map.window(&Mapping { start, end, offset: ImageOffset(0x4000), ..Mapping::default() });
    for offset in 0x4000..0xbfff {
        let expected =
            [0x4100..0x4125, 0x4130..0x4160, 0x7fe0..0x8000].iter().position(|it| it.contains(&offset));
        assert!(window.covers(0x50_0000 + offset));
        assert_eq!(window.frame_at(0x50_0000 + offset), expected.map(|number| FrameId(number as u32)));
    }
    assert!(!window.covers(0x50_3fff) && !window.covers(0x50_bfff));
}
