//! The forms of aarch64 that build frames, take them down, and branch. Of the rest, only the general register
//! that is written matters.

use perfpipe_symbols::LinkAddr;
use smallvec::smallvec;

use super::Effect::{self, Clobber, Constant, Copy, Load, Store, Sum};
use super::{Effects, Flow, Instruction};
use crate::architecture::Register;

pub fn decode(word: u32, address: LinkAddr) -> Instruction {
    let word = Word(word);
    Instruction { length: 4, effects: word.effects(), flow: word.flow(address) }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bits(self, lowest: u32, count: u32) -> i64 {
        (self.0 >> lowest & ((1 << count) - 1)).into()
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        self.bits(lowest, count) << (64 - count) >> (64 - count)
    }

    /// In a place where 31 is the stack pointer.
    fn register(self, lowest: u32) -> Register {
        Register(self.bits(lowest, 5) as u8)
    }

    /// In a place where 31 is the zero register.
    fn general(self, lowest: u32) -> Option<Register> {
        Some(self.register(lowest)).filter(|register| register.0 != 31)
    }

    fn flow(self, address: LinkAddr) -> Flow {
        let target = |lowest, count| LinkAddr(address.0.wrapping_add_signed(4 * self.signed(lowest, count)));
        match self.0 >> 24 {
            0x14..=0x17 => Flow::Jump(target(0, 26)),
            0x94..=0x97 => Flow::Call(Some(target(0, 26))),
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(target(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
            // `ret`, `retaa` and `retab`.
            0xd6 if matches!(self.0, 0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff) => Flow::Return,
            0xd6 | 0xd7 if self.bits(21, 3) == 1 => Flow::Call(None),
            0xd4 if self.bits(21, 3) == 0 => Flow::Next,
            0xd6 | 0xd7 => Flow::Unknown,
            0xd4 | 0x00 => Flow::Trap,
            _ => Flow::Next,
        }
    }

    fn effects(self) -> Effects {
        let (to, from, sign) = (self.register(0), self.register(5), 1 - 2 * self.bits(30, 1));
        let general = self.general(0);
        let effect = if self.is(0xbf80_0000, 0x9100_0000) {
            // `add` and `sub` of a number.
            Some(Copy { to, from, plus: sign * (self.bits(10, 12) << (12 * self.bits(22, 1))) })
        } else if self.is(0xbfe0_fc00, 0x8b20_6000) {
            // The same of a register, which is how a large frame is made.
            Some(self.general(16).map_or(Clobber(to), |other| Sum { to, from, other, sign }))
        } else if self.is(0xffe0_ffe0, 0xaa00_03e0) {
            general.map(|to| self.general(16).map_or(Clobber(to), |from| Copy { to, from, plus: 0 }))
        } else if self.is(0xffc0_0000, 0xd280_0000) {
            general.map(|to| Constant { to, value: self.bits(5, 16) << (16 * self.bits(21, 1)) })
        } else if self.is(0x0a00_0000, 0x0800_0000) {
            return self.transfer();
        } else if self.is(0xff80_0000, 0x9200_0000)
            || self.is(0xbfe0_0000, 0x8b20_0000)
            || self.is(0xffa0_f800, 0x0420_5000)
        {
            // `and`, other sums, and `addvl` can set the stack pointer.
            Some(Clobber(to))
        } else {
            let is_arithmetic = self.is(0x1c00_0000, 0x1000_0000) || self.is(0x0e00_0000, 0x0a00_0000);
            let is_conditional_compare = self.is(0x1fe0_0000, 0x1a40_0000);
            general.filter(|_| is_arithmetic && !is_conditional_compare).map(Clobber)
        };
        effect.into_iter().collect()
    }

    /// Loads and stores.
    fn transfer(self) -> Effects {
        let (size, is_vector) = (self.bits(30, 2), self.bits(26, 1) == 1);
        let is_pair = self.is(0x3800_0000, 0x2800_0000);
        // In `indexing`, 1 moves the base after the transfer and 3 before it.
        let (distance, indexing, is_whole) = if is_pair {
            let scale = if is_vector { 2 + size } else { 2 + size / 2 };
            (self.signed(15, 7) << scale, self.bits(23, 2), size == 2)
        } else if self.is(0x3b20_0000, 0x3800_0000) {
            (self.signed(12, 9), self.bits(10, 2), size == 3)
        } else if self.is(0x3b00_0000, 0x3900_0000) {
            (self.bits(10, 12) << size, 0, size == 3)
        } else {
            (0, 0, false)
        };
        let is_prefetch = !is_pair && size == 3 && self.bits(22, 2) == 2;
        let is_load = self.bits(22, if is_pair { 1 } else { 2 }) != 0;
        let (base, first) = (self.register(5), if indexing == 1 { 0 } else { distance });
        let one = |register: Option<Register>, offset| -> Option<Effect> {
            match (is_load, is_whole) {
                _ if is_vector || is_prefetch => None,
                (true, true) => register.map(|to| Load { to, base, offset }),
                (true, false) => register.map(Clobber),
                (false, true) => Some(Store { from: register, base, offset }),
                (false, false) => None,
            }
        };
        let mut effects: Effects = smallvec![];
        effects.extend(one(self.general(0), first));
        effects.extend(one(self.general(10), first + 8).filter(|_| is_pair));
        // A pair may overwrite its own base.
        if is_load && self.general(0) == Some(base) {
            effects.reverse();
        }
        effects.extend((indexing % 2 == 1).then_some(Copy { to: base, from: base, plus: distance }));
        effects
    }
}
