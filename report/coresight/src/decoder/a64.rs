//! Tells the A64 instructions that trace reports on from the rest.

use crate::step::Ending;

/// What a unit counts as a branch, beyond what all do.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// Pointer authentication, and waits with a timeout.
    pub is_recent: bool,
    pub traces_waits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// The trace says nothing of it.
    Plain,
    /// With the distance to its target.
    Direct(Ending, i64),
    /// The trace gives its target.
    Indirect(Ending),
    /// It has an atom, and goes on with the next instruction.
    Barrier,
    /// Data, or an instruction of a newer architecture.
    Unknown,
}

impl Instruction {
    #[inline(always)]
    pub fn of(word: u32, dialect: Dialect) -> Instruction {
        const GROUP: u32 = 0b111 << 26;
        const BRANCHES_AND_SYSTEM: u32 = 0b101 << 26;
        if word & GROUP != BRANCHES_AND_SYSTEM {
            return if word >> 16 == 0 { Instruction::Unknown } else { Instruction::Plain };
        }
        // A count of instructions, with a sign, in `width` bits from `lowest` up.
        let distance =
            |lowest: u32, width: u32| 4 * i64::from((word << (32 - lowest - width)) as i32 >> (32 - width));
        match word >> 24 {
            0x14..=0x17 => Instruction::Direct(Ending::Jump, distance(0, 26)),
            0x94..=0x97 => Instruction::Direct(Ending::Call, distance(0, 26)),
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Instruction::Direct(Ending::ConditionalJump, distance(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Instruction::Direct(Ending::ConditionalJump, distance(5, 14)),
            0xd4 => Instruction::Plain,
            0xd5 => system(word, dialect),
            0xd6 | 0xd7 => {
                through_register(word, dialect).map_or(Instruction::Unknown, Instruction::Indirect)
            }
            _ => Instruction::Unknown,
        }
    }

    #[inline]
    pub fn ending(self) -> Ending {
        match self {
            Instruction::Direct(ending, _) | Instruction::Indirect(ending) => ending,
            _ => Ending::Other,
        }
    }
}

fn system(word: u32, Dialect { is_recent, traces_waits }: Dialect) -> Instruction {
    const ISB: u32 = 0xd503_30df;
    const WFE: u32 = 0xd503_205f;
    const WFI: u32 = 0xd503_207f;
    const WFET_OR_WFIT: u32 = 0xd503_1000;
    const TSTART: u32 = 0xd523_3060;
    let is_wait = matches!(word, WFE | WFI) || is_recent && word & !0x3f == WFET_OR_WFIT;
    if word & !0xf00 == ISB || traces_waits && is_wait {
        Instruction::Barrier
    } else if word & !0x1f == TSTART {
        Instruction::Unknown
    } else {
        Instruction::Plain
    }
}

fn through_register(word: u32, dialect: Dialect) -> Option<Ending> {
    let (operation, key, target, modifier) =
        (word >> 21 & 0xf, word >> 10 & 0x3f, word >> 5 & 0x1f, word & 0x1f);
    let is_plain = (key, modifier) == (0, 0);
    let is_authenticated = dialect.is_recent && matches!(key, 2 | 3);
    let has_zero_modifier = is_authenticated && modifier == 0x1f;
    let ending = match operation {
        0 if is_plain || has_zero_modifier => Ending::IndirectJump,
        1 if is_plain || has_zero_modifier => Ending::Call,
        2 if is_plain || has_zero_modifier && target == 0x1f => Ending::Return,
        4 if (is_plain || has_zero_modifier) && target == 0x1f => Ending::ExceptionReturn,
        8 if is_authenticated => Ending::IndirectJump,
        9 if is_authenticated => Ending::Call,
        _ => return None,
    };
    (word >> 16 & 0x1f == 0x1f).then_some(ending)
}
