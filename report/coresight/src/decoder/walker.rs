//! Follows ETMv4 or ETE packets through A64 code, for a unit that does not trace speculatively.

use perfpipe_common::VirtAddr;
use perfpipe_common::coresight::Registers;
use perfpipe_common::records::TimeConversion;

use super::a64::{Dialect, Instruction};
use crate::opencsd::{Packet, has_recent_instructions};
use crate::situation::{Context, Situation};
use crate::step::{Ending, Gap, InstructionSet, Program, Range, Step};

const INSTRUCTION_SIZE: u8 = 4;

/// The walker has met what it does not know, and is of no more use.
#[derive(Debug)]
pub struct GaveUp;

#[derive(Clone, Copy, Debug)]
enum Stage {
    Fresh,
    AwaitingSync,
    AwaitingInfo,
    Following,
    InException { number: u32, is_at_target: bool, context: Option<Context> },
}

#[derive(Debug)]
pub struct Walker {
    dialect: Dialect,
    /// ETE has no packet for the return from an exception.
    is_ete: bool,
    situation: Situation,
    stage: Stage,
    /// They take effect with the next atom or exception.
    pending: Vec<Packet>,
    /// Where the walk has come to. Only with `has_address` is the CPU known to be there.
    next: Option<VirtAddr>,
    has_address: bool,
    has_context: bool,
    /// After a branch that was not taken, code that goes on elsewhere is not the traced one.
    expected: Option<VirtAddr>,
    /// Timestamps before the first marker are about earlier trace.
    awaits_marker: bool,
    has_overflowed: bool,
}

impl Walker {
    /// `None` if this unit's trace is beyond it.
    pub fn new(unit: Registers, conversion: TimeConversion) -> Option<Walker> {
        const RETURN_STACK: u32 = 1 << 12;
        /// Loads and stores, conditional instructions, and their data.
        const MORE_THAN_BRANCHES: u32 = 0b11 << 1 | 0b111 << 8 | 0b11 << 16;
        const TIMESTAMP_MARKERS: u32 = 1 << 23;
        const WAITS_ARE_BRANCHES: u32 = 1 << 31;
        let Registers::Etm4 { configr, idr0, idr1, idr2, idr8: 0, devarch, .. } = unit else { return None };
        let version =
            devarch.map_or((idr1 >> 8 & 0xf, idr1 >> 4 & 0xf), |id| (id >> 12 & 0xf, id >> 16 & 0xf));
        (configr & (RETURN_STACK | MORE_THAN_BRANCHES) == 0).then(|| Walker {
            dialect: Dialect {
                is_recent: has_recent_instructions(idr1, devarch),
                traces_waits: idr2 & WAITS_ARE_BRANCHES != 0 && version >= (4, 3),
            },
            is_ete: version >= (5, 0),
            situation: Situation::new(unit, conversion),
            stage: Stage::Fresh,
            pending: Vec::new(),
            next: None,
            has_address: false,
            has_context: false,
            expected: None,
            awaits_marker: idr0 & TIMESTAMP_MARKERS != 0 && version >= (5, 1),
            has_overflowed: false,
        })
    }

    pub fn follow(
        &mut self,
        packets: &[Packet],
        program: &mut impl Program,
        steps: &mut Vec<Step>,
    ) -> Result<(), GaveUp> {
        self.situation.resume(program);
        for packet in packets {
            match (self.stage, *packet) {
                (Stage::Following, Packet::Atoms { taken, count }) => {
                    if !self.pending.is_empty() {
                        self.commit(program, steps);
                    }
                    (0..count).try_for_each(|atom| self.atom(taken >> atom & 1 == 1, program, steps))?;
                }
                (Stage::Following, Packet::Address(address)) => {
                    (self.next, self.has_address) = (Some(address), true)
                }
                _ => self.take_rare(*packet, program, steps)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn take_rare(
        &mut self,
        packet: Packet,
        program: &mut impl Program,
        steps: &mut Vec<Step>,
    ) -> Result<(), GaveUp> {
        self.stage = match (self.stage, packet) {
            (_, Packet::Unreadable) | (Stage::AwaitingInfo, Packet::Info { is_plain: false }) => {
                return Err(GaveUp);
            }
            (Stage::Fresh, _) => {
                steps.push(Step::Break);
                if matches!(packet, Packet::Sync) { Stage::AwaitingInfo } else { Stage::AwaitingSync }
            }
            (Stage::AwaitingSync, Packet::Sync) => Stage::AwaitingInfo,
            (Stage::AwaitingInfo, Packet::Info { .. }) => Stage::Following,
            (stage @ (Stage::AwaitingSync | Stage::AwaitingInfo), _) => stage,
            (Stage::Following, Packet::Exception { number, is_at_target }) => {
                Stage::InException { number, is_at_target, context: None }
            }
            (Stage::Following, Packet::Overflow) => {
                self.pending
                    .retain(|packet| matches!(packet, Packet::Timestamp(_) | Packet::TimestampMarker));
                self.commit(program, steps);
                steps.push(Step::Break);
                (self.next, self.has_address, self.has_context, self.has_overflowed) =
                    (None, false, false, true);
                Stage::AwaitingSync
            }
            (Stage::Following, Packet::Unusual) => return Err(GaveUp),
            (Stage::Following, _) => {
                self.pending.push(packet);
                Stage::Following
            }
            (Stage::InException { number, is_at_target, context: None }, Packet::Context(context)) => {
                Stage::InException { number, is_at_target, context: Some(context) }
            }
            (Stage::InException { number, is_at_target, context }, Packet::Address(address)) => {
                self.pending.extend(context.map(Packet::Context));
                self.commit(program, steps);
                if is_at_target {
                    (self.next, self.has_address) = (Some(address), true);
                }
                let start = self.next.filter(|_| self.has_context).ok_or(GaveUp)?;
                if start < address {
                    // It is not known whose code that would be.
                    context.map_or(Ok(()), |_| Err(GaveUp))?;
                    self.walk(start, |end, _| end == address, program, steps)?;
                }
                self.expected = None;
                steps.push(Step::Exception(number));
                Stage::Following
            }
            (Stage::InException { .. }, _) => return Err(GaveUp),
        };
        Ok(())
    }

    #[inline(never)]
    fn commit(&mut self, program: &mut impl Program, steps: &mut Vec<Step>) {
        for packet in self.pending.drain(..) {
            match packet {
                Packet::On => {
                    steps
                        .extend(std::mem::take(&mut self.has_overflowed).then_some(Step::Gap(Gap::Overflow)));
                    steps.push(Step::Break);
                    self.expected = None;
                }
                Packet::Context(context) => {
                    steps.push(self.situation.switch(context, program));
                    self.has_context = true;
                }
                Packet::ExceptionReturn => {
                    steps.push(Step::ExceptionReturn);
                    self.expected = None;
                }
                Packet::Timestamp(counter) if !self.awaits_marker => {
                    steps.extend(self.situation.stamp(counter, program))
                }
                Packet::TimestampMarker => self.awaits_marker = false,
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn atom(
        &mut self,
        is_taken: bool,
        program: &mut impl Program,
        steps: &mut Vec<Step>,
    ) -> Result<(), GaveUp> {
        let Some(start) = self.next.filter(|_| self.has_address && self.has_context) else { return Ok(()) };
        let expected = self.expected.take();
        let Some((end, last)) = self.walk(start, |_, last| last != Instruction::Plain, program, steps)?
        else {
            return Ok(());
        };
        let is_impossible = matches!(last, Instruction::Direct(Ending::Jump | Ending::Call, distance)
            if !is_taken && distance != INSTRUCTION_SIZE.into());
        if is_impossible || expected.is_some_and(|expected| expected != start) {
            return Err(GaveUp);
        }
        match (last, steps.last_mut()) {
            (_, Some(Step::Ran(range))) if !is_taken => (range.is_taken, self.expected) = (false, Some(end)),
            (Instruction::Direct(_, distance), _) => {
                self.next = Some(VirtAddr(end.0.wrapping_add_signed(distance - i64::from(INSTRUCTION_SIZE))));
            }
            (Instruction::Indirect(ending), _) => {
                self.has_address = false;
                steps.extend(
                    (self.is_ete && ending == Ending::ExceptionReturn).then_some(Step::ExceptionReturn),
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds the range from `start` to the first instruction that `is_last`, as if a branch there were taken. Gives
    /// its end and that instruction, unless the code runs out first.
    #[inline(always)]
    fn walk(
        &mut self,
        start: VirtAddr,
        is_last: impl Fn(VirtAddr, Instruction) -> bool,
        program: &mut impl Program,
        steps: &mut Vec<Step>,
    ) -> Result<Option<(VirtAddr, Instruction)>, GaveUp> {
        let (mut end, mut last, mut word) = (start, Instruction::Plain, [0; INSTRUCTION_SIZE as usize]);
        let is_whole = loop {
            if program.read(end, &mut word) < word.len() {
                break false;
            }
            last = Instruction::of(u32::from_le_bytes(word), self.dialect);
            if last == Instruction::Unknown {
                return Err(GaveUp);
            }
            end.0 = end.0.wrapping_add(INSTRUCTION_SIZE.into());
            if is_last(end, last) {
                break true;
            }
        };
        self.next = Some(end);
        if end != start {
            let (length, last) = (end.0.wrapping_sub(start.0) as u32, last.ending());
            steps.push(Step::Ran(Range {
                start,
                length,
                count: length / u32::from(INSTRUCTION_SIZE),
                set: InstructionSet::A64,
                last,
                last_size: INSTRUCTION_SIZE,
                is_taken: last != Ending::Other,
            }));
        }
        if !is_whole {
            self.has_address = false;
            steps.push(Step::Gap(Gap::NoCode(end)));
        }
        Ok(is_whole.then_some((end, last)))
    }
}
