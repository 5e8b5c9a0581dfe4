//! The fields of a SAMPLE record that follow the callchain.

use super::BranchStack;
use crate::abi::SampleFormat as F;
use crate::{Cursor, Encoder, EventAttr, Words};

/// The rarer fields of a sample. A field is `None` or empty when the event does not record it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleTail<'a> {
    /// For a tracepoint, its fields.
    pub raw: &'a [u8],
    /// The last branches taken.
    pub branches: BranchStack<'a>,
    /// As user space had them.
    pub user_registers: Registers<'a>,
    /// A copy, for unwinding later.
    pub user_stack: UserStack<'a>,
    /// With `WEIGHT_STRUCT`, three weights of 32, 16 and 16 bits, the first in the lowest bits.
    pub weight: Option<u64>,
    /// Where in the memory hierarchy the data was found, as `perf_mem_data_src`.
    pub data_source: Option<u64>,
    /// Why a hardware transaction was aborted.
    pub transaction: Option<u64>,
    /// As they were at the interrupt, which may be in the kernel.
    pub interrupt_registers: Registers<'a>,
    /// That of [`Sample::addr`](super::Sample::addr).
    pub physical_address: Option<u64>,
    /// The id that a CGROUP record names.
    pub cgroup: Option<u64>,
    /// The size of the page that held the data.
    pub data_page_size: Option<u64>,
    /// The size of the page that held the instruction.
    pub code_page_size: Option<u64>,
    /// The hardware trace that led up to the sample.
    pub aux: &'a [u8],
}

/// The registers that the attr's mask selects, lowest bit first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers<'a> {
    /// 0 when there are none (a kernel thread), 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    /// A word for each bit of the mask.
    pub values: Words<'a>,
}

/// A copy of the top of the user stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UserStack<'a> {
    /// The room that the record sets aside.
    pub capacity: u64,
    /// The part of it that the kernel filled.
    pub bytes: &'a [u8],
}

impl<'a> SampleTail<'a> {
    pub(super) fn decode_fields(mut fields: Cursor<'a>, attr: &EventAttr) -> Option<Self> {
        let has = |field| attr.sample_type.intersects(field);
        let mut tail = SampleTail::default();
        if has(F::RAW) {
            let size = fields.u32()?;
            tail.raw = fields.bytes(size.into())?;
        }
        if has(F::BRANCH_STACK) {
            tail.branches = BranchStack::decode(attr.branch_sample_type, &mut fields)?;
        }
        if has(F::REGS_USER) {
            tail.user_registers = Registers::decode(attr.sample_regs_user, &mut fields)?;
        }
        if has(F::STACK_USER) {
            tail.user_stack = UserStack::decode(&mut fields)?;
        }
        tail.weight = fields.u64_if(has(F::WEIGHT | F::WEIGHT_STRUCT))?;
        tail.data_source = fields.u64_if(has(F::DATA_SRC))?;
        tail.transaction = fields.u64_if(has(F::TRANSACTION))?;
        if has(F::REGS_INTR) {
            tail.interrupt_registers = Registers::decode(attr.sample_regs_intr, &mut fields)?;
        }
        tail.physical_address = fields.u64_if(has(F::PHYS_ADDR))?;
        tail.cgroup = fields.u64_if(has(F::CGROUP))?;
        tail.data_page_size = fields.u64_if(has(F::DATA_PAGE_SIZE))?;
        tail.code_page_size = fields.u64_if(has(F::CODE_PAGE_SIZE))?;
        if has(F::AUX) {
            let size = fields.u64()?;
            tail.aux = fields.bytes(size)?;
        }
        Some(tail)
    }

    pub(super) fn encode(&self, attr: &EventAttr, out: &mut Encoder<'_>) {
        let has = |field| attr.sample_type.intersects(field);
        if has(F::RAW) {
            // The length counts the padding that brings it and the data to whole words.
            let padded = (self.raw.len() + 4).next_multiple_of(8) - 4;
            out.u32(padded as u32).bytes(self.raw).zeros(padded - self.raw.len());
        }
        if has(F::BRANCH_STACK) {
            self.branches.encode(attr.branch_sample_type, out);
        }
        if has(F::REGS_USER) {
            out.u64(self.user_registers.abi).words(self.user_registers.values);
        }
        if has(F::STACK_USER) {
            self.user_stack.encode(out);
        }
        out.u64_if(has(F::WEIGHT | F::WEIGHT_STRUCT), self.weight);
        out.u64_if(has(F::DATA_SRC), self.data_source).u64_if(has(F::TRANSACTION), self.transaction);
        if has(F::REGS_INTR) {
            out.u64(self.interrupt_registers.abi).words(self.interrupt_registers.values);
        }
        out.u64_if(has(F::PHYS_ADDR), self.physical_address).u64_if(has(F::CGROUP), self.cgroup);
        out.u64_if(has(F::DATA_PAGE_SIZE), self.data_page_size);
        out.u64_if(has(F::CODE_PAGE_SIZE), self.code_page_size);
        if has(F::AUX) {
            out.u64(self.aux.len() as u64).bytes(self.aux);
        }
    }
}

impl<'a> Registers<'a> {
    /// In a sample that the recorder has made, the value of a register that it could not read. It is no address.
    pub const UNKNOWN: u64 = 0x756e_6b6e_6f77_6e21;

    fn decode(mask: u64, fields: &mut Cursor<'a>) -> Option<Self> {
        let abi = fields.u64()?;
        let count = if abi == 0 { 0 } else { mask.count_ones() };
        Some(Registers { abi, values: fields.words(count.into())? })
    }

    /// The value of register `number`, given the mask that the registers were sampled with.
    pub fn get(&self, mask: u64, number: u32) -> Option<u64> {
        let bit = 1_u64.checked_shl(number).filter(|bit| mask & bit != 0)?;
        self.values.get((mask & (bit - 1)).count_ones() as usize)
    }
}

impl<'a> UserStack<'a> {
    fn decode(fields: &mut Cursor<'a>) -> Option<Self> {
        let capacity = fields.u64()?;
        let room = fields.bytes(capacity)?;
        let filled = fields.u64_if(capacity != 0)?.unwrap_or(0);
        Some(UserStack { capacity, bytes: room.get(..usize::try_from(filled).ok()?)? })
    }

    fn encode(&self, out: &mut Encoder<'_>) {
        let capacity = (self.capacity as usize).max(self.bytes.len().next_multiple_of(8));
        out.u64(capacity as u64).bytes(self.bytes).zeros(capacity - self.bytes.len());
        out.u64_if(capacity != 0, Some(self.bytes.len() as u64));
    }
}
