//! x86 of either width. Registers that an instruction writes without naming them are not followed: none
//! is one that a frame is found by.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register as Name};
use perfpipe_symbols::LinkAddr;
use smallvec::smallvec;

use super::Effect::{Clobber, Copy, Load, Store};
use super::{Effects, Flow, Instruction};
use crate::Architecture;
use crate::architecture::Register;

pub fn decode(bytes: &[u8], address: LinkAddr, architecture: Architecture) -> Option<Instruction> {
    let bits = 8 * u32::from(architecture.word());
    // The decoder takes all that it is given for one buffer, which must not be larger than 4 GB.
    let bytes = &bytes[..bytes.len().min(15)];
    let raw = Decoder::try_with_ip(bits, bytes, address.0, DecoderOptions::NONE).ok()?.decode();
    let decoded = Decoded { raw, architecture };
    let length = raw.len() as u64;
    (!raw.is_invalid()).then(|| Instruction { length, effects: decoded.effects(), flow: decoded.flow() })
}

struct Decoded {
    raw: iced_x86::Instruction,
    architecture: Architecture,
}

impl Decoded {
    fn flow(&self) -> Flow {
        use Mnemonic::*;
        match (self.raw.mnemonic(), self.target()) {
            (Call, _) if self.pushes_own_address() => Flow::Next,
            (Call, target) => Flow::Call(target),
            (Jmp, Some(target)) => Flow::Jump(target),
            (Jmp, None) if self.raw.memory_base() == Name::RIP => Flow::Leave,
            (Ret, _) if self.raw.op_count() == 0 => Flow::Return,
            (Ret, _) => Flow::Leave,
            (Hlt | Int3 | Ud0 | Ud1 | Ud2, _) => Flow::Trap,
            (Jmp | Retf | Iret | Iretd | Iretq | Sysenter, _) => Flow::Unknown,
            (Enter | Pusha | Pushad | Popa | Popad | Pushf | Popf, _) => Flow::Unknown,
            (_, Some(target)) => Flow::Branch(target),
            (_, None) => Flow::Next,
        }
    }

    fn effects(&self) -> Effects {
        use Mnemonic::*;
        let (stack, frame) = (self.architecture.stack_pointer(), self.architecture.frame_pointer());
        let word = i64::from(self.architecture.word());
        let add = |to, plus| Copy { to, from: to, plus };
        let push = |from| smallvec![Store { from, base: stack, offset: -word }, add(stack, -word)];
        let pop = |to| [add(stack, word), Load { to, base: stack, offset: -word }];
        let [first, second] = [0, 1].map(|operand| self.whole(self.raw.op_register(operand)));
        match (self.raw.mnemonic(), first, second, self.memory(), self.immediate()) {
            (Push | Pushfd | Pushfq, from, ..) => push(from),
            (Call, ..) if self.pushes_own_address() => push(None),
            (Pop, Some(to), ..) => pop(to).into_iter().collect(),
            (Pop | Popfd | Popfq, ..) => smallvec![add(stack, word)],
            (Leave, ..) => [Copy { to: stack, from: frame, plus: 0 }].into_iter().chain(pop(frame)).collect(),
            (Mov, Some(to), Some(from), ..) => smallvec![Copy { to, from, plus: 0 }],
            (Mov, Some(to), _, Some((base, offset)), _) => smallvec![Load { to, base, offset }],
            (Mov, _, Some(from), Some((base, offset)), _) => {
                smallvec![Store { from: Some(from), base, offset }]
            }
            (Lea, Some(to), _, Some((from, plus)), _) => smallvec![Copy { to, from, plus }],
            (Add, Some(to), _, _, Some(amount)) => smallvec![add(to, amount)],
            (Sub, Some(to), _, _, Some(amount)) => smallvec![add(to, -amount)],
            (Cmp | Test | Bt | Call | Jmp | Nop | Mul | Div | Idiv, ..) => smallvec![],
            (Xchg | Xadd | Mulx, ..) => {
                [0, 1].into_iter().filter_map(|at| self.written(at)).map(Clobber).collect()
            }
            _ => self.written(0).map(Clobber).into_iter().collect(),
        }
    }

    /// A call of the next instruction is how 32-bit code learns where it is.
    fn pushes_own_address(&self) -> bool {
        self.architecture == Architecture::X86 && self.target() == Some(LinkAddr(self.raw.next_ip()))
    }

    fn target(&self) -> Option<LinkAddr> {
        let is_direct = matches!(self.raw.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
        is_direct.then(|| LinkAddr(self.raw.near_branch_target()))
    }

    fn immediate(&self) -> Option<i64> {
        Some(self.raw.try_immediate(1).ok()? as i32 as i64)
    }

    /// An operand that is a register and a distance, and no more.
    fn memory(&self) -> Option<(Register, i64)> {
        let is_plain = self.raw.memory_index() == Name::None
            && !matches!(self.raw.segment_prefix(), Name::FS | Name::GS);
        let base = self.whole(self.raw.memory_base()).filter(|_| is_plain)?;
        Some((base, (self.raw.memory_displacement32() as i32).into()))
    }

    fn whole(&self, name: Name) -> Option<Register> {
        self.among(name, if self.architecture == Architecture::X86 { Name::EAX } else { Name::RAX })
    }

    /// The register that an operand is all or part of. No compiler leaves an address in one whose low byte it sets.
    fn written(&self, operand: u32) -> Option<Register> {
        let name = self.raw.op_register(operand);
        [Name::RAX, Name::EAX, Name::AX].into_iter().find_map(|first| self.among(name, first))
    }

    /// The sixteen names of each width follow one another, in the order of their encoding.
    fn among(&self, name: Name, first: Name) -> Option<Register> {
        let number = (name as u8).checked_sub(first as u8).filter(|&number| number < 16)?;
        let renumbered = [0, 2, 1, 3, 7, 6, 4, 5].get(usize::from(number));
        Some(Register(*renumbered.filter(|_| self.architecture == Architecture::X86_64).unwrap_or(&number)))
    }
}
