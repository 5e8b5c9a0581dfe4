//! What the unwinder asks of the address space that a stack belongs to.

use perfpipe_common::VirtAddr;

use crate::rule::{Basis, Rule};

/// What is known of the code at an address.
#[derive(Clone, Copy, Debug)]
pub enum Found<'a> {
    /// No code is mapped there.
    Unmapped,
    /// There is code, and nothing says how to leave it.
    NoRule,
    /// How to get from there to the caller.
    Rule(&'a Rule),
}

impl Found<'_> {
    #[inline]
    pub(crate) fn basis(self) -> Basis {
        if let Found::Rule(rule) = self { rule.basis } else { Basis::FramePointer }
    }
}

/// The address space that a stack belongs to.
pub trait Code {
    /// A return address lies past its call, so with `is_return` the rule is that of the byte before.
    fn find(&mut self, address: VirtAddr, is_return: bool) -> Found<'_>;

    /// Asked only around code that has no table, and then of any word on the stack.
    fn call_before(&mut self, address: VirtAddr) -> CallSite;

    /// How far the frame pointer is above the stack pointer there, if the function's instructions show that.
    fn frame_size(&mut self, _address: VirtAddr, _is_return: bool) -> Option<u64> {
        None
    }

    /// Whether the process has a JIT whose code may save the frame pointer without setting it, as HotSpot's does.
    fn has_careless_jit(&mut self) -> bool {
        false
    }
}

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSite {
    /// No file holds the code.
    Unreadable,
    /// It is something else, so the address is no return address.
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
