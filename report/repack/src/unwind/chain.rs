//! A sample's frames as a plain callchain.

use perfpipe_common::Encoder;
use perfpipe_common::abi::{CpuMode, context};
use perfpipe_common::unwinding::MOST_FRAMES;
use perfpipe_engine::{Hit, Resolver, StackEnd};
use perfpipe_unwind::OuterFrames;

/// Appends the words of a callchain with `max_stack` frames at most. If it is cut, they say why.
pub fn write<'a>(
    resolver: &mut Resolver<'_>,
    hit: &Hit<'a>,
    max_stack: usize,
    outer: Option<&mut OuterFrames<'a>>,
    words: &mut Encoder<'_>,
) -> StackEnd {
    let (most, mut mode, mut depth) = (usize::from(MOST_FRAMES), None, 0);
    // One frame more than fits tells a stack that is too deep from one that just fits.
    let end = resolver.walk_code(hit, max_stack.min(most + 1), outer, |code| {
        depth += 1;
        if depth > most {
            return;
        }
        // The frame after a marker is no return address, which also suits one that a signal interrupted.
        if mode.replace(code.mode) != Some(code.mode) || (code.mode == CpuMode::User && !code.is_return) {
            words.u64(context::of(code.mode));
        }
        words.u64(code.address.0);
    });
    let end = if depth > most { StackEnd::TooDeep } else { end };
    end.markers().for_each(|marker| _ = words.u64(marker));
    if end == StackEnd::Whole && resolver.doubts_chain(hit) {
        words.u64(StackEnd::KNOWN_TO_BE_WHOLE);
    }
    end
}
