//! Why a stack has no more frames, and how a callchain says so.
//!
//! The reason follows the last address, spelled in context markers: that of the hypervisor, and then a
//! number in binary, with the kernel's marker for 0 and the user's for 1. A marker only says whose addresses
//! follow, so other readers make nothing of these.

use crate::Words;
use crate::abi::context;

/// The numbers are stored in recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StackEnd {
    /// As far as can be told, it is whole.
    Whole = 0,
    /// Unwinding could not keep up or had ended, so the chain is the one that the kernel found.
    NotUnwound = 1,
    /// The stack is larger than the room for its copy.
    CopyTooShort = 2,
    /// There was room, but the kernel did not copy the part that is needed.
    NotCopied = 3,
    /// The last frame's code has no unwind rules, and nothing else vouches for its caller.
    NoRules = 4,
    /// A rule led to no code.
    Astray = 5,
    /// The kernel stops walking at a fixed depth.
    KernelLimit = 6,
    /// A record has no room for more frames.
    TooDeep = 7,
    /// The user frames were deferred, and their record never came.
    NeverDelivered = 8,
    /// The callchain holds a marker that means nothing.
    Garbled = 9,
    /// The stack was copied on an architecture that the unwinder does not know.
    OtherArchitecture = 10,
    /// The processor keeps no more calls in its branch stack.
    BranchLimit = 11,
    /// A runtime does not say where the caller of one of its frames is.
    HiddenByRuntime = 12,
}

impl StackEnd {
    /// In the order of their numbers.
    pub const ALL: [StackEnd; 13] = {
        use StackEnd::*;
        [
            Whole,
            NotUnwound,
            CopyTooShort,
            NotCopied,
            NoRules,
            Astray,
            KernelLimit,
            TooDeep,
            NeverDelivered,
            Garbled,
            OtherArchitecture,
            BranchLimit,
            HiddenByRuntime,
        ]
    };

    /// The word to end an unwound callchain with, where the kernel's own would skip a caller. It spells 0.
    pub const KNOWN_TO_BE_WHOLE: u64 = context::HYPERVISOR;

    /// Whether a callchain says how it ends, which the kernel's never does.
    pub fn is_stated_in(chain: Words<'_>) -> bool {
        chain.iter().rev().find(|word| ![context::KERNEL, context::USER].contains(word))
            == Some(context::HYPERVISOR)
    }

    /// The words to end a callchain with. A whole stack has none.
    pub fn markers(self) -> impl Iterator<Item = u64> {
        let number = self as u32;
        let digits = (0..u32::BITS - number.leading_zeros()).rev();
        let digits =
            digits.map(move |bit| if number >> bit & 1 == 1 { context::USER } else { context::KERNEL });
        (self != StackEnd::Whole).then_some(context::HYPERVISOR).into_iter().chain(digits)
    }

    /// The reason that `words` spell, if they are all that follows the hypervisor's marker.
    pub fn spelled_by(mut words: impl Iterator<Item = u64>) -> Option<StackEnd> {
        let number = words.try_fold(0_usize, |number, word| match word {
            context::KERNEL | context::USER => {
                Some(number.saturating_mul(2) | usize::from(word == context::USER))
            }
            _ => None,
        })?;
        (number > 0).then(|| StackEnd::ALL.get(number).copied().unwrap_or(StackEnd::Garbled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use context::{HYPERVISOR, KERNEL, USER};

    #[test]
    fn every_reason_is_read_back_and_addresses_are_no_reason() {
        assert_eq!(StackEnd::Whole.markers().count(), 0);
        assert_eq!(Vec::from_iter(StackEnd::NoRules.markers()), [HYPERVISOR, USER, KERNEL, KERNEL]);
        for (number, end) in StackEnd::ALL.into_iter().enumerate().skip(1) {
            assert_eq!(end as usize, number);
            assert_eq!(StackEnd::spelled_by(end.markers().skip(1)), Some(end));
        }
        assert_eq!(StackEnd::spelled_by([0x1000, USER].into_iter()), None);
        assert_eq!(StackEnd::spelled_by([].into_iter()), None);
        assert_eq!(StackEnd::spelled_by([USER; 100].into_iter()), Some(StackEnd::Garbled));
    }
}
