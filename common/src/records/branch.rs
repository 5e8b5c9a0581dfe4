//! The branch stack of a sample.

use crate::abi::BranchFormat;
use crate::{ByteOrder, Cursor, Encoder, VirtAddr, Words};

/// The last branches taken before a sample, newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchStack<'a> {
    /// The newest branch's place in the processor's buffer, with [`BranchFormat::HW_INDEX`].
    pub hardware_index: Option<u64>,
    /// Three words for each branch: from, to and flags.
    pub entries: Words<'a>,
    /// A word for each branch, with [`BranchFormat::COUNTERS`].
    pub counters: Words<'a>,
}

/// One taken branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    /// The branch instruction.
    pub from: VirtAddr,
    /// Its target.
    pub to: VirtAddr,
    /// The processor guessed wrong.
    pub mispredicted: bool,
    /// It guessed right. Neither is set if it does not tell.
    pub predicted: bool,
    /// It ran within a hardware transaction.
    pub in_transaction: bool,
    /// It is the abort of such a transaction.
    pub aborted: bool,
    /// Cycles since the branch before it, or 0.
    pub cycles: u16,
    /// A `PERF_BR_*` value, or 0.
    pub kind: u8,
    /// A `PERF_BR_*SPEC*` value, or 0.
    pub speculation: u8,
}

impl<'a> BranchStack<'a> {
    pub(super) fn decode(format: BranchFormat, fields: &mut Cursor<'a>) -> Option<Self> {
        let count = fields.u64()?;
        Some(BranchStack {
            hardware_index: fields.u64_if(format.contains(BranchFormat::HW_INDEX))?,
            entries: fields.words(count.checked_mul(3)?)?,
            counters: fields.words(if format.contains(BranchFormat::COUNTERS) { count } else { 0 })?,
        })
    }

    pub(super) fn encode(&self, format: BranchFormat, out: &mut Encoder<'_>) {
        out.u64(self.entries.len() as u64 / 3);
        out.u64_if(format.contains(BranchFormat::HW_INDEX), self.hardware_index);
        out.words(self.entries).words(self.counters);
    }

    /// Decodes each branch, newest first.
    pub fn iter(&self) -> impl Iterator<Item = Branch> + use<'a> {
        let order = self.entries.order();
        let mut words = self.entries.iter();
        std::iter::from_fn(move || {
            let (from, to, flags) = (words.next()?, words.next()?, words.next()?);
            let field = |first: u32, width: u32| {
                // Big-endian compilers hand out bit fields from the top of the word down.
                let shift = if order == ByteOrder::Big { 64 - first - width } else { first };
                flags >> shift & ((1 << width) - 1)
            };
            Some(Branch {
                from: VirtAddr(from),
                to: VirtAddr(to),
                mispredicted: field(0, 1) != 0,
                predicted: field(1, 1) != 0,
                in_transaction: field(2, 1) != 0,
                aborted: field(3, 1) != 0,
                cycles: field(4, 16) as u16,
                kind: field(20, 4) as u8,
                speculation: field(24, 2) as u8,
            })
        })
    }
}
