//! The registers of one frame, and the step from them to the caller's.

mod expression;

use perfpipe_common::VirtAddr;
use perfpipe_common::records::{Caller, Registers};

use crate::architecture::Register;
use crate::rule::{Cfa, Recovery};
use crate::{Architecture, Rule};

/// A copy of the top of a stack, which starts at the sampled stack pointer.
#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    /// The address of the first byte.
    pub start: VirtAddr,
    /// From there towards the callers.
    pub bytes: &'a [u8],
}

/// Why a value cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It lies past the end of the copy.
    Beyond,
    /// It lies below the stack pointer.
    Popped,
    Unknown,
}

impl Stack<'_> {
    #[inline]
    pub(crate) fn read(&self, address: u64, size: u8) -> Result<u64, Failure> {
        let offset = address.checked_sub(self.start.0).ok_or(Failure::Popped)?;
        let rest =
            usize::try_from(offset).ok().and_then(|offset| self.bytes.get(offset..)).unwrap_or_default();
        if size == 8 {
            return rest.first_chunk().map(|word| u64::from_le_bytes(*word)).ok_or(Failure::Beyond);
        }
        let bytes = rest.get(..size.into()).ok_or(Failure::Beyond)?;
        Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

/// The registers of one function's frame, as far as they are known.
#[derive(Clone, Debug)]
pub struct Frame {
    pub(crate) architecture: Architecture,
    values: [u64; Register::COUNT],
    /// A bit for each register that has a value, and for each that was stored past the end of the copy.
    known: u64,
    beyond: u64,
}

impl Frame {
    /// `mask` is the one that the registers were sampled with. `None` if it lacks the two that matter most.
    #[inline]
    pub fn sampled(architecture: Architecture, registers: &Registers<'_>, mut mask: u64) -> Option<Frame> {
        let mut frame = Frame { architecture, values: [0; Register::COUNT], known: 0, beyond: 0 };
        let all_ones = u64::MAX >> (64 - 8 * architecture.word());
        for value in registers.values.iter() {
            if let Some(register) =
                architecture.sampled_register(mask.trailing_zeros()).filter(|_| value != Registers::UNKNOWN)
            {
                frame.set(register, Ok(value & all_ones));
            }
            mask &= mask.wrapping_sub(1);
        }
        frame.get(architecture.stack_pointer()).and(frame.get(architecture.program_counter())).ok()?;
        Some(frame)
    }

    /// One of which a runtime has worked out the three registers that matter most.
    pub(crate) fn resumed(architecture: Architecture, caller: Caller) -> Frame {
        let mut frame = Frame { architecture, values: [0; Register::COUNT], known: 0, beyond: 0 };
        frame.set(architecture.program_counter(), Ok(caller.address.0));
        frame.set(architecture.stack_pointer(), Ok(caller.stack_pointer.0));
        frame.set(architecture.frame_pointer(), Ok(caller.frame_pointer));
        frame
    }

    /// Where the frame's part of the stack starts.
    #[inline]
    pub fn stack_pointer(&self) -> VirtAddr {
        VirtAddr(self.values[usize::from(self.architecture.stack_pointer().0)])
    }

    /// Where its function is running, or will go on.
    #[inline]
    pub fn program_counter(&self) -> VirtAddr {
        VirtAddr(self.values[usize::from(self.architecture.program_counter().0)])
    }

    #[inline]
    pub(crate) fn get(&self, register: Register) -> Result<u64, Failure> {
        match (self.known >> register.0 & 1, self.beyond >> register.0 & 1) {
            (1, _) => Ok(self.values[usize::from(register.0)]),
            (_, 1) => Err(Failure::Beyond),
            _ => Err(Failure::Unknown),
        }
    }

    #[inline]
    pub(crate) fn set(&mut self, register: Register, value: Result<u64, Failure>) {
        let bit = 1 << register.0;
        match value {
            Ok(value) => (self.values[usize::from(register.0)], self.known) = (value, self.known | bit),
            // Compilers leave the rule for a register as it is after the epilogue has restored it.
            Err(Failure::Popped) => {}
            Err(Failure::Beyond) => (self.known, self.beyond) = (self.known & !bit, self.beyond | bit),
            Err(Failure::Unknown) => (self.known, self.beyond) = (self.known & !bit, self.beyond & !bit),
        }
    }

    /// Becomes the caller's frame, but for its program counter, which is given.
    #[inline]
    pub(crate) fn step(&mut self, rule: &Rule, stack: &Stack<'_>) -> Result<u64, Failure> {
        let cfa = match &rule.cfa {
            Cfa::Offset(base, offset) => self.get(*base)?.wrapping_add_signed((*offset).into()),
            Cfa::Framed(distance) => self.stack_pointer().0.wrapping_add_signed((*distance).into()),
            Cfa::Switched => self.get(self.architecture.frame_pointer())?.wrapping_add(16),
            Cfa::Expression(code) => expression::evaluate(code, None, self, stack)?,
        };
        let (word, stack_pointer) = (self.architecture.word(), self.architecture.stack_pointer());
        let old = (!rule.others.is_empty()).then(|| self.clone());
        self.set(stack_pointer, Ok(cfa));
        for &(register, offset) in &rule.stored {
            self.set(register, stack.read(cfa.wrapping_add_signed(offset.into()), word));
        }
        if let Some(old) = old {
            rule.others.iter().for_each(|(register, how)| self.set(*register, old.recover(how, cfa, stack)));
        }
        self.get(stack_pointer).and(self.get(rule.return_address))
    }

    #[cold]
    fn recover(&self, how: &Recovery, cfa: u64, stack: &Stack<'_>) -> Result<u64, Failure> {
        let read = |address| stack.read(address, self.architecture.word());
        let pointer = self.architecture.frame_pointer();
        match how {
            Recovery::Undefined => Err(Failure::Unknown),
            Recovery::Register(other) => self.get(*other),
            Recovery::At(offset) => read(cfa.wrapping_add_signed(*offset)),
            Recovery::Offset(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            // gcc keeps the rules of a realigned frame after the epilogue has restored the frame pointer,
            // which then points into some caller's frame.
            Recovery::AtExpression(code)
                if code.first() == Some(&(gimli::DW_OP_breg0.0 + pointer.0))
                    && self.get(pointer).is_ok_and(|pointer| pointer >= cfa) =>
            {
                Err(Failure::Popped)
            }
            Recovery::AtExpression(code) => read(expression::evaluate(code, Some(cfa), self, stack)?),
            Recovery::Expression(code) => expression::evaluate(code, Some(cfa), self, stack),
        }
    }
}
