//! Where the sampled function has its return address. The kernel's walk of frame pointers finds that only in
//! a frame record, and otherwise goes straight to the caller's caller.

use perfpipe_common::VirtAddr;
use perfpipe_symbols::{LinkAddr, Processor};

use crate::instruction::Effect::{self, Clobber, Constant, Copy, Load, Store, Sum};
use crate::instruction::{Flow, Instruction};
use crate::rule::{Cfa, Kind};
use crate::{Architecture, Frame, Rule};

/// Where the return address is, at one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ReturnSlot {
    /// In the record that the frame pointer points at, or else there is no caller.
    FrameRecord,
    /// In aarch64's x30.
    LinkRegister,
    /// This many bytes above the stack pointer.
    Stack(u16),
    /// Nothing tells.
    #[default]
    Unknown,
}

impl ReturnSlot {
    /// So many bytes of the code before an instruction are of use.
    pub const CODE_BEFORE: u64 = 64;

    /// From the rule at the instruction, or on aarch64 from the code that leads up to it.
    pub fn of(rule: Option<&Rule>, code_before: &[u8], architecture: Architecture) -> ReturnSlot {
        let by_code = (architecture == Architecture::Aarch64).then(|| after_arm_code(code_before)).flatten();
        match rule {
            Some(rule) if rule.kind != Kind::Call => ReturnSlot::FrameRecord,
            _ => by_code.or_else(|| by_rule(rule?, architecture)).unwrap_or_default(),
        }
    }

    /// At the first instruction of any function.
    pub fn at_entry(architecture: Architecture) -> ReturnSlot {
        by_rule(&Rule::at_entry(architecture, 0), architecture).unwrap_or_default()
    }
}

fn by_rule(rule: &Rule, architecture: Architecture) -> Option<ReturnSlot> {
    if rule.keeps_frame_pointer(architecture) {
        return Some(ReturnSlot::FrameRecord);
    }
    match (rule.stored.iter().find(|(register, _)| *register == rule.return_address), &rule.cfa) {
        (Some(&(_, at)), &Cfa::Offset(base, size)) if base == architecture.stack_pointer() => {
            Some(ReturnSlot::Stack(size.checked_add(at.into())?.try_into().ok()?))
        }
        (None, _) if architecture == Architecture::Aarch64 => {
            let is_untouched = rule.others.iter().all(|(register, _)| *register != rule.return_address);
            (is_untouched && rule.return_address == architecture.return_address())
                .then_some(ReturnSlot::LinkRegister)
        }
        _ => None,
    }
}

/// Rules say when a record is stored, but not when the frame pointer is set to it. Some compilers' rules
/// also lag behind the prologue, and ignore the epilogue. The instructions since the last branch do tell.
fn after_arm_code(code: &[u8]) -> Option<ReturnSlot> {
    let arm = Architecture::Aarch64;
    let (pointer, link, stack) = (arm.frame_pointer(), arm.return_address(), arm.stack_pointer());
    for word in code.as_rchunks::<4>().1.iter().rev() {
        let instruction = Instruction::decode(word, LinkAddr(0), arm).filter(|it| it.flow == Flow::Next)?;
        match instruction.effects[..] {
            [Copy { to, from, .. }] if (to, from) == (pointer, stack) => {
                return Some(ReturnSlot::FrameRecord);
            }
            [Store { from: Some(first), .. }, Store { from: Some(second), .. }, ..]
            | [Load { to: first, .. }, Load { to: second, .. }, ..]
                if (first, second) == (pointer, link) =>
            {
                return Some(ReturnSlot::LinkRegister);
            }
            _ => {}
        }
        let writes_link = |effect: &Effect| match *effect {
            Copy { to, .. } | Constant { to, .. } | Sum { to, .. } | Load { to, .. } | Clobber(to) => {
                to == link
            }
            Store { .. } => false,
        };
        if instruction.effects.iter().any(writes_link) {
            break;
        }
    }
    None
}

impl Architecture {
    /// That of a binary's code.
    pub fn of_processor(processor: Processor) -> Option<Architecture> {
        match processor {
            Processor::X86_64 => Some(Architecture::X86_64),
            Processor::X86 => Some(Architecture::X86),
            Processor::Aarch64 => Some(Architecture::Aarch64),
            Processor::Other => None,
        }
    }

    /// The return addresses that the bytes of a slot may stand for, the likeliest first.
    pub fn return_addresses(self, slot: u64) -> impl Iterator<Item = VirtAddr> {
        let value = slot & u64::MAX >> (64 - 8 * self.word());
        [value].into_iter().chain(self.unsigned(value)).map(VirtAddr)
    }
}

impl Frame {
    /// The same registers, as those of another instruction.
    pub fn at(&self, address: VirtAddr) -> Frame {
        let mut frame = self.clone();
        frame.set(self.architecture.program_counter(), Ok(address.0));
        frame
    }
}

#[test]
fn the_link_register_holds_until_the_frame_pointer_is_set_and_once_it_is_restored() {
    use ReturnSlot::{FrameRecord, LinkRegister};
    let [store, set, load] = [0xa9be_7bfd, 0x9100_03fd, 0xa8c2_7bfd];
    let [add, call, authenticate, clobber] = [0x9100_0400, 0x9400_0003, 0xd503_23bf, 0x9000_001e];
    let arm = Architecture::Aarch64;
    let slot = |rule: &Rule, words: &[u32]| {
        ReturnSlot::of(Some(rule), &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())), arm)
    };
    let (at_entry, stored) = (Rule::at_entry(arm, 0), Rule::by_frame_pointer(arm));
    assert_eq!(slot(&at_entry, &[set, call, add]), LinkRegister);
    assert_eq!(slot(&at_entry, &[store, set]), FrameRecord);
    assert_eq!(slot(&stored, &[store, add]), LinkRegister);
    assert_eq!(slot(&stored, &[store, add, set, add]), FrameRecord);
    assert_eq!(slot(&stored, &[store, clobber]), FrameRecord);
    assert_eq!(slot(&stored, &[load, authenticate]), LinkRegister);
    assert_eq!(slot(&stored, &[load, call]), FrameRecord);
}
