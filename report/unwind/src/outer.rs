//! The way from a copied stack into an earlier look at the frames beyond it.
//!
//! A call writes its return address to the stack. If that word, the anchor, has not been written since the
//! look, then a frame that has its return address there was already alive at the time. So none of its
//! callers has run since, and the look still shows them.

use perfpipe_common::VirtAddr;
use smallvec::SmallVec;

use crate::frame::Failure;
use crate::rule::Kind;
use crate::{Frame, Rule, Stack};

/// What lies beyond the copy of one stack.
#[derive(Debug, Default)]
pub struct OuterFrames<'a> {
    /// All of the stack, to take the place of the copy, if the thread stood still while it was read.
    pub whole: Option<&'a [u8]>,
    known: SmallVec<[Stack<'a>; 2]>,
    is_at_anchor: bool,
    /// The outermost return address that a somewhat deeper sample would still have in its copy.
    well_inside: Option<VirtAddr>,
    wanted: Option<VirtAddr>,
}

impl<'a> OuterFrames<'a> {
    /// Each of `known` starts at an anchor that the thread has not written since before the sample.
    pub fn new(known: impl IntoIterator<Item = Stack<'a>>) -> OuterFrames<'a> {
        OuterFrames { known: known.into_iter().collect(), ..OuterFrames::default() }
    }

    /// After a walk that left the copy: the anchor that would have let it go on.
    pub fn wanted(&self) -> Option<VirtAddr> {
        self.wanted
    }

    /// Whether the last step took its return address from an anchor.
    pub(crate) fn is_at_anchor(&self) -> bool {
        self.is_at_anchor
    }

    /// Takes the result of a step by `rule` from a frame at `below`. At the anchor, it replaces `stack`.
    #[inline]
    pub(crate) fn cross(
        &mut self,
        (frame, below): (&mut Frame, VirtAddr),
        rule: &Rule,
        stack: &mut Stack<'a>,
        stepped: Result<u64, Failure>,
    ) -> Result<u64, Failure> {
        self.is_at_anchor = false;
        let stored = rule.stored.iter().find(|(register, _)| *register == rule.return_address);
        let has_moved = rule.kind == Kind::Call && frame.stack_pointer() > below;
        let Some(&(_, offset)) = stored.filter(|_| has_moved) else { return stepped };
        let slot = VirtAddr(frame.stack_pointer().0.wrapping_add_signed(offset.into()));
        if let Some(&known) = self.known.iter().find(|known| known.start == slot)
            && let Ok(address) = known.read(slot.0, frame.architecture.word())
            && (stepped == Ok(address) || stepped == Err(Failure::Beyond))
        {
            (*stack, self.is_at_anchor, self.well_inside) = (known, true, None);
            frame.set(rule.return_address, Ok(address));
            return Ok(address);
        }
        let margin = stack.bytes.len() as u64 / 4;
        if stepped == Err(Failure::Beyond) {
            // What a huge frame calls comes and goes, so only its own return address can last.
            let is_huge = slot.0.saturating_sub(below.0) >= margin;
            self.wanted = self.well_inside.filter(|_| !is_huge).or(Some(slot));
        } else if slot.0.wrapping_sub(stack.start.0) < 3 * margin {
            self.well_inside = Some(slot);
        }
        stepped
    }
}
