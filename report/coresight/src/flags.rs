//! What kind of branch a sample stands for.

use bitflags::bitflags;
use perfpipe_common::coresight::Registers;

use crate::step::Ending;

bitflags! {
    /// The bits are perf's.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct BranchFlags: u32 {
        /// Every kind has this bit.
        const BRANCH = 1 << 0;
        /// It enters a function or a handler.
        const CALL = 1 << 1;
        /// It leaves one.
        const RETURN = 1 << 2;
        /// It might not have been taken.
        const CONDITIONAL = 1 << 3;
        /// A system call, or the return from one.
        const SYSTEM = 1 << 4;
        /// Its cause lies outside the code that ran.
        const ASYNC = 1 << 5;
        /// A fault or an interrupt, or the return from one.
        const INTERRUPT = 1 << 6;
        /// It comes from where there is no trace.
        const TRACE_BEGIN = 1 << 8;
        /// It leads to where there is no trace.
        const TRACE_END = 1 << 9;
    }
}

use BranchFlags as F;

impl BranchFlags {
    const TO_FUNCTION: F = F::BRANCH.union(F::CALL);
    const FROM_FUNCTION: F = F::BRANCH.union(F::RETURN);
    const IF: F = F::BRANCH.union(F::CONDITIONAL);
    const SYSTEM_CALL: F = F::TO_FUNCTION.union(F::SYSTEM);
    const FAULT: F = F::TO_FUNCTION.union(F::INTERRUPT);
    const FROM_OUTSIDE: F = F::FAULT.union(F::ASYNC);
    pub(crate) const SYSTEM_RETURN: F = F::FROM_FUNCTION.union(F::SYSTEM);
    pub(crate) const EXCEPTION_RETURN: F = F::FROM_FUNCTION.union(F::INTERRUPT);

    /// As in perf, any indirect jump counts as a return.
    #[inline]
    pub(crate) fn of_ending(ending: Ending) -> F {
        match ending {
            Ending::Jump => F::BRANCH,
            Ending::ConditionalJump => F::IF,
            Ending::Call => F::TO_FUNCTION,
            Ending::Return | Ending::IndirectJump => F::FROM_FUNCTION,
            Ending::ExceptionReturn | Ending::Other => F::empty(),
        }
    }

    /// ETMv4 has one number for the calls of all levels. As in perf, the exceptions of ETE have no kind.
    pub(crate) fn of_exception(number: u32, unit: Registers, is_system_call: impl FnOnce() -> bool) -> F {
        match (unit, number) {
            (Registers::Etm4 { devarch: Some(_), .. }, _) => F::empty(),
            (Registers::Etm3 { .. }, 10) => F::SYSTEM_CALL,
            (Registers::Etm3 { .. }, 1 | 4 | 8 | 14 | 15) => F::FROM_OUTSIDE,
            (Registers::Etm3 { .. }, 2 | 3 | 5 | 9 | 11..=13) => F::FAULT,
            (Registers::Etm4 { .. }, 2) if is_system_call() => F::SYSTEM_CALL,
            (Registers::Etm4 { .. }, 0 | 1 | 4 | 6 | 7 | 14 | 15) => F::FROM_OUTSIDE,
            (Registers::Etm4 { .. }, 2 | 3 | 10..=12 | 16..=31) => F::FAULT,
            _ => F::empty(),
        }
    }

    /// perf's words: for the edge of the trace that it lies at, and for its kind. Either may be empty.
    pub fn names(self) -> [&'static str; 2] {
        let edge = match self {
            _ if self.contains(F::TRACE_BEGIN) => "tr strt",
            _ if self.contains(F::TRACE_END) => "tr end",
            _ => "",
        };
        let kind = match self - (F::TRACE_BEGIN | F::TRACE_END) {
            F::BRANCH => "jmp",
            F::IF => "jcc",
            F::TO_FUNCTION => "call",
            F::FROM_FUNCTION => "return",
            F::SYSTEM_CALL => "syscall",
            F::SYSTEM_RETURN => "sysret",
            F::FAULT => "int",
            F::FROM_OUTSIDE => "hw int",
            F::EXCEPTION_RETURN => "iret",
            _ => "",
        };
        [edge, kind]
    }
}
