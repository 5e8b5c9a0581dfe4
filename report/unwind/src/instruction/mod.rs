//! What an instruction does to the stack and where it leads, in terms that all processors share.

mod aarch64;
mod x86;

use perfpipe_symbols::{Image, LinkAddr};
use smallvec::SmallVec;

use crate::Architecture;
use crate::architecture::Register;

/// Loads and stores are those of whole registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Copy { to: Register, from: Register, plus: i64 },
    Constant { to: Register, value: i64 },
    Sum { to: Register, from: Register, other: Register, sign: i64 },
    Load { to: Register, base: Register, offset: i64 },
    Store { from: Option<Register>, base: Register, offset: i64 },
    Clobber(Register),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// An indirect one has no target.
    Call(Option<LinkAddr>),
    Jump(LinkAddr),
    Branch(LinkAddr),
    Return,
    /// A tail call through the global offset table, or a return that takes arguments off the stack.
    Leave,
    /// A jump to an address that only the run knows, or something else that is not followed.
    Unknown,
    Trap,
}

type Effects = SmallVec<[Effect; 4]>;

#[derive(Debug)]
pub struct Instruction {
    pub length: u64,
    pub effects: Effects,
    pub flow: Flow,
}

impl Instruction {
    /// `bytes` start at `address`.
    pub fn decode(bytes: &[u8], address: LinkAddr, architecture: Architecture) -> Option<Instruction> {
        match architecture {
            Architecture::Aarch64 => {
                Some(aarch64::decode(u32::from_le_bytes(*bytes.first_chunk()?), address))
            }
            _ => x86::decode(bytes, address, architecture),
        }
    }
}

/// The target of the call that ends at `address`, if one does.
pub fn call_before(image: &Image, address: LinkAddr, architecture: Architecture) -> Option<Option<LinkAddr>> {
    // x86 cannot be read backwards, so each length that a call can have is tried, a direct one's first.
    let lengths: &[u64] = if architecture == Architecture::Aarch64 { &[4] } else { &[5, 2, 3, 4, 6, 7] };
    lengths.iter().find_map(|&length| {
        let start = LinkAddr(address.0.checked_sub(length)?);
        let instruction = Instruction::decode(&image.bytes_at(start)?, start, architecture)?;
        let Flow::Call(target) = instruction.flow else { return None };
        let is_real = instruction.length == length && target.is_none_or(|at| image.bytes_at(at).is_some());
        is_real.then_some(target)
    })
}
