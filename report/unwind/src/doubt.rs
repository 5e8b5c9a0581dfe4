//! Checks on a return address that no table vouches for.

use perfpipe_common::VirtAddr;

use crate::rule::{Basis, Kind};
use crate::{Architecture, CallSite, Code, Found, Frame, Stack};

/// That of the widest vectors.
const LARGEST_ALIGNMENT: u64 = 64;

/// Whose frame record the frame pointer of code without rules points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Nothing shows, or it was not looked into.
    Unseen,
    /// The code's own, as far as the stack tells.
    Itself,
    /// Its caller's. The code has no frame yet, or no longer.
    Caller,
    /// Some function's further out, or one that does not show where the caller's frame starts.
    Other,
}

/// If code leaves the frame pointer as it found it, the record is that of a function further out, and the
/// address at which that function goes on lies between the stack pointer and the record.
///
/// A JIT's frames have many stale words, so a record that leads to its code is doubted only on stronger evidence.
#[inline(never)]
pub(crate) fn owner(
    record: u64,
    frame: &Frame,
    is_return: bool,
    stack: &Stack<'_>,
    code: &mut impl Code,
) -> Owner {
    let (architecture, word) = (frame.architecture, frame.architecture.word());
    let Ok(signed) = stack.read(record.wrapping_add(word.into()), word) else { return Owner::Unseen };
    let Some(landing) = mapped(VirtAddr(signed), architecture, code) else { return Owner::Unseen };
    let site = code.call_before(landing);
    if site == CallSite::Unreadable {
        let is_passed_on = code.has_careless_jit() && is_saved_below(record, frame, stack, code);
        return if is_passed_on { Owner::Other } else { Owner::Unseen };
    }
    // gcc copies the return address when it realigns a frame, so that record is not at the frame's end.
    let mut above = (0..=LARGEST_ALIGNMENT)
        .step_by(word.into())
        .map(|gap| record.wrapping_add(2 * u64::from(word) + gap));
    if above.any(|place| stack.read(place, word) == Ok(signed))
        && architecture.realigner().is_some()
        && code.call_before(frame.program_counter()) != CallSite::Unreadable
    {
        return Owner::Other;
    }
    let is_direct = site == CallSite::OfDescribed;
    let has_link = architecture == Architecture::Aarch64;
    let link = frame
        .get(architecture.return_address())
        .ok()
        .filter(|&link| has_link && !is_return && link != signed);
    let places = (frame.stack_pointer().0..record).step_by(word.into());
    let words = link.into_iter().chain(places.map_while(|place| stack.read(place, word).ok()));
    let mut owners = words.enumerate().filter(|&(_, word)| {
        [word].into_iter().chain(architecture.unsigned(word)).map(VirtAddr).any(|address| {
            matches!(code.call_before(address), CallSite::Open | CallSite::OfDescribed)
                && match code.find(address, true) {
                    Found::Rule(rule) => is_direct || rule.may_keep_frame_pointer(architecture),
                    _ => true,
                }
        })
    });
    match owners.next() {
        // If the call was direct, its callee has left by a tail call.
        None => Owner::Itself,
        // The callee has not returned, so the only such address is not a stale one, and no frame fits before it.
        Some((0, _)) if is_direct && link.is_some() == has_link && owners.next().is_none() => Owner::Caller,
        Some(_) => Owner::Other,
    }
}

/// Whether a frame nearer the leaf has saved this frame pointer, beside a return address in generated code.
fn is_saved_below(record: u64, frame: &Frame, stack: &Stack<'_>, code: &mut impl Code) -> bool {
    let (architecture, word) = (frame.architecture, frame.architecture.word());
    let places = (frame.stack_pointer().0..record).step_by(word.into());
    places.filter(|&place| stack.read(place, word) == Ok(record)).any(|place| {
        let next = stack.read(place + u64::from(word), word).ok();
        let landing = next.and_then(|next| mapped(VirtAddr(next), architecture, code));
        landing.is_some_and(|landing| code.call_before(landing) == CallSite::Unreadable)
    })
}

/// Whether the code at `address` may have called a frame that was crossed on this `basis`.
#[inline(never)]
pub(crate) fn is_caller(
    address: VirtAddr,
    basis: Basis,
    architecture: Architecture,
    code: &mut impl Code,
) -> bool {
    mapped(address, architecture, code).is_some_and(|address| match code.call_before(address) {
        CallSite::NoCall => {
            matches!(code.find(address, true), Found::Rule(rule) if rule.kind == Kind::Signal)
        }
        CallSite::OfDescribed => basis != Basis::FramePointer,
        CallSite::Open | CallSite::Unreadable => true,
    })
}

/// A return address as it is, or else without its signature, if that lies in code.
pub(crate) fn mapped(
    address: VirtAddr,
    architecture: Architecture,
    code: &mut impl Code,
) -> Option<VirtAddr> {
    let mut candidates = [address].into_iter().chain(architecture.unsigned(address.0).map(VirtAddr));
    candidates.find(|&plain| !matches!(code.find(plain, true), Found::Unmapped))
}
