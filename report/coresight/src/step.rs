//! What trace says that a CPU did.

use perfpipe_common::{Tid, Timestamp, VirtAddr};

/// Whom a CPU was working for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    /// A virtual machine was running.
    pub is_guest: bool,
    /// `None` if the trace does not say.
    pub tid: Option<Tid>,
}

/// The code that was traced. Trace holds only which way each branch went, so it means nothing without this.
pub trait Program {
    /// From now on, code is that of this owner.
    fn switch_to(&mut self, owner: Owner);
    /// From now on, code is as it was mapped at this time.
    fn advance_to(&mut self, time: Timestamp);
    /// Copies as much as there is of the owner's code at `address`, and gives that length.
    fn read(&mut self, address: VirtAddr, into: &mut [u8]) -> usize;
}

/// One thing that the trace says of a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It ran these instructions.
    Ran(Range),
    /// It began to work for this owner.
    Switch(Owner),
    /// The number is the protocol's.
    Exception(u32),
    /// It came back from an exception.
    ExceptionReturn,
    /// The steps before it were done by then.
    Time(Timestamp),
    /// The next range does not follow from the last one, as when tracing was off in between.
    Break,
    /// What it did next is not known.
    Gap(Gap),
}

/// Why some instructions are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The unit wrote faster than its sink took.
    Overflow,
    /// The bytes are no valid packets.
    Damaged,
    /// The trace cannot be of the code that was read.
    OtherCode(VirtAddr),
    /// The code at this address cannot be read.
    NoCode(VirtAddr),
}

/// Instructions that lie side by side, and ran one after the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The first instruction.
    pub start: VirtAddr,
    /// In bytes.
    pub length: u32,
    /// In instructions.
    pub count: u32,
    /// How they are encoded.
    pub set: InstructionSet,
    /// What kind of instruction ends it.
    pub last: Ending,
    /// The bytes of that instruction.
    pub last_size: u8,
    /// The last instruction is a branch, which was taken.
    pub is_taken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    A64,
    A32,
    T32,
}

/// The last instruction of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Jump,
    ConditionalJump,
    IndirectJump,
    Call,
    Return,
    ExceptionReturn,
    Other,
}

impl Range {
    /// The address just past the last instruction.
    pub fn end(&self) -> VirtAddr {
        VirtAddr(self.start.0.wrapping_add(self.length.into()))
    }

    pub(crate) fn last_address(&self) -> VirtAddr {
        VirtAddr(self.end().0.wrapping_sub(self.last_size.into()))
    }

    /// The address that lies `count` instructions after `from`.
    pub fn skip(&self, from: VirtAddr, count: u64, program: &mut impl Program) -> VirtAddr {
        if self.set != InstructionSet::T32 {
            return VirtAddr(from.0.wrapping_add(4 * count));
        }
        (0..count).fold(from, |address, _| {
            let mut half = [0; 2];
            program.read(address, &mut half);
            VirtAddr(address.0.wrapping_add(if half[1] >= 0xe8 { 4 } else { 2 }))
        })
    }

    /// Whether the instruction before `address` is a system call.
    pub(crate) fn follows_system_call(&self, address: VirtAddr, program: &mut impl Program) -> bool {
        let (mut bytes, size) = ([0; 4], if self.set == InstructionSet::T32 { 2 } else { 4 });
        program.read(VirtAddr(address.0.wrapping_sub(size as u64)), &mut bytes[..size]);
        let code = u32::from_le_bytes(bytes);
        match self.set {
            InstructionSet::A64 => code & 0xffe0_001f == 0xd400_0001,
            InstructionSet::A32 => code >> 24 & 0xf == 0xf && code >> 28 != 0xf,
            InstructionSet::T32 => code >> 8 == 0xdf,
        }
    }
}
