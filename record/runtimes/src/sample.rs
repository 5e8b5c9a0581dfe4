//! The part of a sample that a runtime needs.

use std::ops::Range;

use perfpipe_common::{Pid, Tid, VirtAddr};

use crate::memory::Pointer;

/// A thread of a 64-bit process, as it was sampled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    /// Its process.
    pub pid: Pid,
    /// Its own id.
    pub tid: Tid,
    /// Where it ran in user space.
    pub program_counter: VirtAddr,
    /// Where `stack` starts.
    pub stack_pointer: VirtAddr,
    /// The register, whatever it was used for.
    pub frame_pointer: u64,
    /// The register in which HotSpot's interpreter has its place in the bytecode.
    pub r13: u64,
    /// The copy of the top of its stack.
    pub stack: &'a [u8],
}

impl Sample<'_> {
    pub(crate) fn top(&self) -> Pointer {
        Pointer(self.stack_pointer.0)
    }

    pub(crate) fn copied(&self) -> Range<Pointer> {
        self.top()..self.top() + self.stack.len() as u64
    }

    pub(crate) fn word(&self, slot: Pointer) -> Option<Pointer> {
        let rest = self.stack.get(usize::try_from(slot.0.checked_sub(self.stack_pointer.0)?).ok()?..)?;
        rest.first_chunk().map(|word| Pointer(u64::from_ne_bytes(*word)))
    }

    /// Each slot of the copy, with its word.
    pub(crate) fn words(&self) -> impl Iterator<Item = (Pointer, Pointer)> {
        let (top, words) = (self.top(), self.stack.as_chunks().0.iter().zip(0..));
        words.map(move |(word, number)| (top + 8 * number, Pointer(u64::from_ne_bytes(*word))))
    }

    /// Whether it may be running this code, or be called by it.
    pub(crate) fn touches(&self, code: &Range<Pointer>) -> bool {
        code.contains(&Pointer(self.program_counter.0)) || self.words().any(|(_, word)| code.contains(&word))
    }
}
