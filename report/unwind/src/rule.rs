//! How to get from a frame to its caller's, at one instruction.

use smallvec::{SmallVec, smallvec};

use crate::Architecture;
use crate::architecture::Register;

/// The canonical frame address: the stack pointer as it was before the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cfa {
    Offset(Register, i32),
    Expression(Box<[u8]>),
    /// This far above the stack pointer, in a function that keeps a frame pointer too.
    Framed(i32),
    /// On another stack, just above the record that the frame pointer points at.
    Switched,
}

/// The rare ways to get a register of the caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Recovery {
    Undefined,
    Register(Register),
    /// Stored at this distance from the CFA.
    At(i64),
    /// It is this far from the CFA.
    Offset(i64),
    AtExpression(Box<[u8]>),
    Expression(Box<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Call,
    /// The "caller" was interrupted, so its address is that of its next instruction.
    Signal,
    /// There is no caller.
    Outermost,
}

/// What a rule rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Basis {
    /// The word of the compiler, or code that is known for what it is.
    Table,
    /// The instructions around the address.
    Code,
    /// The same, between `clone` and the branch on its result. The new thread is here too, with no caller.
    CodeAfterClone,
    /// The return addresses on the stack, which show whose record the frame pointer points at.
    Stack,
    /// The hope that the code keeps a frame pointer.
    FramePointer,
}

/// A register that it does not name keeps its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub(crate) kind: Kind,
    pub(crate) basis: Basis,
    pub(crate) cfa: Cfa,
    pub(crate) return_address: Register,
    /// The registers that are stored near the CFA, with their distance from it.
    pub(crate) stored: SmallVec<[(Register, i16); 8]>,
    pub(crate) others: Vec<(Register, Recovery)>,
}

impl Rule {
    /// As things are at the first instruction of a function, after `pushed` more words went on the stack.
    pub(crate) fn at_entry(architecture: Architecture, pushed: i32) -> Rule {
        let (word, return_address) = (i32::from(architecture.word()), architecture.return_address());
        let (words, stored) = match architecture {
            Architecture::Aarch64 => (pushed, smallvec![]),
            _ => (pushed + 1, smallvec![(return_address, -word as i16)]),
        };
        let cfa = Cfa::Offset(architecture.stack_pointer(), words * word);
        Rule { kind: Kind::Call, basis: Basis::Table, cfa, return_address, stored, others: Vec::new() }
    }

    /// The frame pointer points at the caller's, which the return address follows.
    pub(crate) fn by_frame_pointer(architecture: Architecture) -> Rule {
        let (word, pointer) = (i16::from(architecture.word()), architecture.frame_pointer());
        Rule {
            cfa: Cfa::Offset(pointer, (2 * word).into()),
            stored: smallvec![(pointer, -2 * word), (architecture.return_address(), -word)],
            ..Rule::at_entry(architecture, 0)
        }
    }

    pub(crate) fn outermost(architecture: Architecture) -> Rule {
        Rule { kind: Kind::Outermost, ..Rule::at_entry(architecture, 0) }
    }

    /// Whether the function has put itself on the chain of frame pointers.
    pub(crate) fn keeps_frame_pointer(&self, architecture: Architecture) -> bool {
        // gcc for aarch64 describes a frame by the stack pointer even when it has set the frame pointer.
        let is_based_on_it = matches!(self.cfa, Cfa::Offset(base, _) if base == architecture.frame_pointer())
            || matches!(self.cfa, Cfa::Framed(_) | Cfa::Switched);
        self.has_record(architecture) && (is_based_on_it || architecture == Architecture::Aarch64)
    }

    /// Also true of a realigned frame, and where only an epilogue that does not use the pointer was seen.
    pub(crate) fn may_keep_frame_pointer(&self, architecture: Architecture) -> bool {
        self.keeps_frame_pointer(architecture)
            || (self.basis == Basis::Code && self.has_record(architecture))
            || (self.kind == Kind::Call && matches!(self.cfa, Cfa::Expression(_)))
    }

    /// Whether the caller's frame pointer is stored just below the return address.
    fn has_record(&self, architecture: Architecture) -> bool {
        let place =
            |wanted| self.stored.iter().find(|(register, _)| *register == wanted).map(|stored| stored.1);
        let (pointer, word) = (architecture.frame_pointer(), i16::from(architecture.word()));
        self.kind == Kind::Call
            && place(pointer).is_some_and(|at| place(self.return_address) == at.checked_add(word))
    }
}
