//! Precise events. The processor notes the exact instruction, but runs on until its interrupt comes, and
//! only then does the kernel look at the stack. Meanwhile functions may have returned, or been called.

use perfpipe_common::abi::{AttrFlags, CpuMode, Misc};
use perfpipe_unwind::{Code, Frame, Stack, unwind};

use super::calls::{CallSites, Calls};
use super::{CodeAddress, Hit};

/// So few instructions enter no more functions than this.
const MOST_ENTERED: usize = 3;

#[inline]
pub fn is_precise(hit: &Hit<'_>) -> bool {
    hit.attr.precise_ip > 0 || hit.sample.misc.has(Misc::EXACT_IP)
}

/// Makes the exact instruction the first of `frames`, in place of what was entered after it.
pub fn start_at_leaf(hit: &Hit<'_>, frames: &mut Vec<CodeAddress>, calls: &mut Calls<'_>) {
    let leaf = hit.leaf();
    let is_left_out = hit.attr.flags.contains(if leaf.mode.is_kernel() {
        AttrFlags::EXCLUDE_CALLCHAIN_KERNEL
    } else {
        AttrFlags::EXCLUDE_CALLCHAIN_USER
    });
    let is_other_side = |frame: &&CodeAddress| frame.mode != leaf.mode;
    if hit.sample.ip.is_none()
        || frames.first().is_none_or(|&first| first == leaf)
        || (is_left_out && frames.iter().all(|frame| is_other_side(&frame)))
    {
        return;
    }
    // The kernel may have been entered since, by a system call or a fault.
    let start = if leaf.mode == CpuMode::User { frames.iter().take_while(is_other_side).count() } else { 0 };
    let mut near = (start..).zip(&frames[start..]).take(MOST_ENTERED + 1);
    let function = calls.function(leaf);
    let first_caller = near.find_map(|(position, &frame)| {
        if frame.mode != leaf.mode {
            None
        } else if calls.function(frame) == function {
            Some(position + 1)
        } else {
            (calls.sites(frame, leaf) != CallSites::None).then_some(position)
        }
    });
    // Where the code tells nothing, the likeliest is that the leaf has returned to the first frame.
    match first_caller.unwrap_or(start) {
        0 => frames.insert(0, leaf),
        first_caller => {
            frames[first_caller - 1] = leaf;
            frames.drain(..first_caller - 1);
        }
    }
}

/// The instruction that the registers of a precise sample belong to.
///
/// Their program counter is the exact instruction. The others are as the interrupt found them, or from
/// Linux 6.15 on, and in the older series that took that change, as that instruction left them. So each
/// reading is tried, and judged by the caller that it leads to.
pub fn place_of_registers(
    frame: &Frame,
    (exact, interrupted): (CodeAddress, Option<CodeAddress>),
    stack: Stack<'_>,
    code: &mut impl Code,
    calls: &mut Calls<'_>,
) -> CodeAddress {
    #[derive(Clone, Copy, PartialEq, PartialOrd)]
    enum Fit {
        NoCaller,
        /// As after a tail call, or through a stub.
        CallerOfAnother,
        Possible,
    }
    let mut best = (Fit::NoCaller, exact);
    for place in [Some(exact), calls.successor(exact), interrupted].into_iter().flatten() {
        let (mut is_first, mut caller) = (true, None);
        unwind(frame.at(place.address), stack, &[], None, code, |address, is_return| {
            caller = (!is_first).then_some(CodeAddress { address, is_return, ..place });
            std::mem::take(&mut is_first)
        });
        let fit = match caller.map(|caller| calls.returns_from(caller, place)) {
            Some(Some(true)) => return place,
            Some(None) => Fit::Possible,
            Some(Some(false)) => Fit::CallerOfAnother,
            None => Fit::NoCaller,
        };
        if fit > best.0 {
            best = (fit, place);
        }
    }
    best.1
}
