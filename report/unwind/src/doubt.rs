//! Checks on a return address that no table vouches for.

use perfpipe_common::VirtAddr;

use crate::rule::{Basis, Cfa, Kind};
use crate::{Architecture, Code, Found, Rule};

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSite {
    /// No file holds the code.
    Unreadable,
    NoCall,
    /// It may lead to code without rules: it is indirect, or of a stub, or of such code itself.
    Open,
    /// A direct call of a function that has rules.
    OfDescribed,
}

impl CallSite {
    /// In the order of their numbers.
    pub const ALL: [CallSite; 4] =
        [CallSite::Unreadable, CallSite::NoCall, CallSite::Open, CallSite::OfDescribed];
}

/// Whether `address` can be taken for the caller of a frame that was crossed on this `basis`.
///
/// `passed` has the words that a guess by frame pointer stepped over, and is `None` if they were not copied.
/// If the code left the frame pointer as it found it, the record is that of a function further out, and the
/// address at which that function goes on is among them.
#[inline(never)]
pub(crate) fn is_caller(
    address: VirtAddr,
    basis: Basis,
    passed: Option<&mut dyn Iterator<Item = u64>>,
    architecture: Architecture,
    code: &mut impl Code,
) -> bool {
    let Some(address) = mapped(address, architecture, code) else { return false };
    let site = code.call_before(address);
    let kind = if let Found::Rule(rule) = code.find(address, true) { Some(rule.kind) } else { None };
    if site == CallSite::NoCall {
        return kind == Some(Kind::Signal);
    }
    if basis != Basis::FramePointer {
        return true;
    }
    let Some(passed) = passed.filter(|_| kind.is_some() || site == CallSite::OfDescribed) else {
        return site != CallSite::OfDescribed;
    };
    // With no such address, a function with rules that was called has left by a tail call.
    let is_skipped = |rule: &Rule| site == CallSite::OfDescribed || may_own_record(rule, architecture);
    for word in passed {
        let candidates = [word].into_iter().chain(architecture.unsigned(word)).map(VirtAddr);
        for candidate in candidates.filter(|&candidate| candidate != address) {
            if matches!(code.call_before(candidate), CallSite::Open | CallSite::OfDescribed)
                && matches!(code.find(candidate, true), Found::Rule(rule) if is_skipped(rule))
            {
                return false;
            }
        }
    }
    true
}

/// A frame that is realigned has a record too, but is described by an expression.
fn may_own_record(rule: &Rule, architecture: Architecture) -> bool {
    rule.keeps_frame_pointer(architecture)
        || (rule.kind == Kind::Call && matches!(rule.cfa, Cfa::Expression(_)))
}

/// A return address as it is, or else without its signature, if that lies in code.
#[cold]
pub(crate) fn mapped(
    address: VirtAddr,
    architecture: Architecture,
    code: &mut impl Code,
) -> Option<VirtAddr> {
    let mut candidates = [address].into_iter().chain(architecture.unsigned(address.0).map(VirtAddr));
    candidates.find(|&plain| !matches!(code.find(plain, true), Found::Unmapped))
}
