//! Takes one CPU's steps in order, and picks the instructions and branches that become samples.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use perfpipe_common::coresight::Registers;
use perfpipe_common::{Timestamp, VirtAddr};

use crate::flags::BranchFlags;
use crate::step::{Gap, Owner, Program, Range, Step};
use crate::stopwatch::Stopwatch;

/// So many steps wait for a timestamp. Then they get the last time that is known.
const MOST_UNTIMED: usize = 1 << 16;

/// What a [`Follower`] is to tell its [`Observer`] of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    /// How many instructions make a sample.
    pub period: Option<NonZeroU64>,
    /// Whether each taken branch makes a sample.
    pub branches: bool,
    /// How many of the latest branches each instruction comes with.
    pub history: usize,
    /// Whether to call [`Observer::range`].
    pub ranges: bool,
    /// Whether the trace has times, which steps must then wait for.
    pub has_timestamps: bool,
}

/// A taken branch. An end that lies outside the trace is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    /// The branch instruction.
    pub from: VirtAddr,
    /// Its target.
    pub to: VirtAddr,
}

/// Whoever makes the samples. As a [`Program`], it is told the owner and the time first.
pub trait Observer: Program {
    /// `history` has the newest branch first.
    fn instruction(&mut self, address: VirtAddr, period: u64, history: &VecDeque<Hop>);
    /// A branch from one machine to the other starts on that of `from_guest`.
    fn branch(&mut self, hop: Hop, flags: BranchFlags, from_guest: bool);
    /// Comes after the branch that leads to the range, and before its instructions.
    fn range(&mut self, range: &Range, is_unbroken: bool);
    /// Instructions are missing after the address `last`.
    fn gap(&mut self, gap: Gap, last: VirtAddr);
}

/// What came before. A branch is known only once the range that it leads to is.
#[derive(Clone, Copy, Debug)]
enum Before {
    Nothing,
    Break,
    Range { range: Range, flags: BranchFlags, is_guest: bool },
}

/// Picks the instructions and branches of one CPU that become samples.
#[derive(Debug)]
pub struct Follower {
    wishes: Wishes,
    unit: Registers,
    owner: Owner,
    before: Before,
    /// Nothing has been missed since the last range, and no exception has come in between.
    is_unbroken: bool,
    /// Since the last sample.
    instructions: u64,
    history: VecDeque<Hop>,
    stopwatch: Stopwatch,
    untimed: Vec<Step>,
}

impl Follower {
    /// For the CPU whose unit has these registers.
    pub fn new(unit: Registers, wishes: Wishes) -> Follower {
        Follower {
            wishes,
            unit,
            owner: Owner::default(),
            before: Before::Nothing,
            is_unbroken: false,
            instructions: 0,
            history: VecDeque::new(),
            stopwatch: Stopwatch::default(),
            untimed: Vec::new(),
        }
    }

    /// No later sample is older. It is 0 until there has been a timestamp.
    pub fn now(&self) -> Timestamp {
        self.stopwatch.now
    }

    /// Takes the CPU's next steps. Those that have no time yet may be held back.
    pub fn follow(&mut self, steps: &[Step], observer: &mut impl Observer) {
        observer.switch_to(self.owner);
        if !self.wishes.has_timestamps {
            return steps.iter().for_each(|step| self.take(step, observer));
        }
        for step in steps {
            if self.stopwatch.note(step) || self.untimed.len() == MOST_UNTIMED {
                self.take_untimed(observer);
                self.take(step, observer);
            } else {
                self.untimed.push(*step);
            }
        }
    }

    /// perf stops at each step that gets a time, and does not come back for the rest of a stretch's last packet.
    /// This drops the same steps, so that both count alike, and gives the number of their instructions.
    pub fn cut_last_packet(&self, steps: &mut Vec<Step>) -> u64 {
        let mut stopwatch = self.stopwatch;
        let kept = steps.iter().position(|step| stopwatch.note(step)).map_or(steps.len(), |stop| stop + 1);
        steps.drain(kept..).map(|step| if let Step::Ran(range) = step { range.count.into() } else { 0 }).sum()
    }

    /// Ends an unbroken stretch of trace.
    pub fn end_stretch(&mut self, is_last: bool, observer: &mut impl Observer) {
        self.take_untimed(observer);
        if is_last || !self.wishes.has_timestamps {
            self.sample_the_rest(observer);
        }
    }

    /// As in perf, only a stretch that is followed by more ends in a branch. With timestamps, that waits for its time.
    pub fn leave_stretch(&mut self, observer: &mut impl Observer) {
        if !self.wishes.has_timestamps {
            self.take(&Step::Break, observer);
        }
    }

    #[inline]
    fn take_untimed(&mut self, observer: &mut impl Observer) {
        if self.stopwatch.now != Timestamp(0) {
            observer.advance_to(self.stopwatch.now);
        }
        for position in 0..self.untimed.len() {
            self.take(&{ self.untimed[position] }, observer);
        }
        self.untimed.clear();
    }

    #[inline]
    fn take(&mut self, step: &Step, observer: &mut impl Observer) {
        match *step {
            Step::Ran(ref range) => self.run(range, observer),
            Step::Time(_) => {}
            ref rare => self.take_rare(rare, observer),
        }
    }

    #[inline(never)]
    fn take_rare(&mut self, step: &Step, observer: &mut impl Observer) {
        self.is_unbroken &= matches!(step, Step::Switch(owner) if *owner == self.owner);
        match (*step, &mut self.before) {
            (Step::Switch(owner), _) => {
                self.owner = owner;
                observer.switch_to(owner);
            }
            (Step::Exception(number), Before::Range { range, flags, .. }) => {
                *flags = BranchFlags::of_exception(number, self.unit, || {
                    range.follows_system_call(range.end(), observer)
                });
                range.is_taken = true;
            }
            (Step::ExceptionReturn, Before::Range { range, flags, .. }) => {
                (*flags, range.is_taken) = (BranchFlags::EXCEPTION_RETURN, true);
            }
            (Step::Break, &mut before) => {
                self.sample_the_rest(observer);
                if let Before::Range { range, flags, is_guest } = before
                    && self.wishes.branches
                {
                    let hop = Hop { from: range.last_address(), to: VirtAddr(0) };
                    observer.branch(hop, flags | BranchFlags::BRANCH | BranchFlags::TRACE_END, is_guest);
                }
                self.before = Before::Break;
                self.history.clear();
            }
            (Step::Gap(gap), Before::Range { range, .. }) => observer.gap(gap, range.last_address()),
            (Step::Gap(gap), _) => observer.gap(gap, VirtAddr(0)),
            _ => {}
        }
    }

    #[inline]
    fn run(&mut self, range: &Range, observer: &mut impl Observer) {
        if self.wishes.branches || self.wishes.history > 0 {
            self.arrive(range, observer);
        }
        if self.wishes.ranges {
            observer.range(range, std::mem::replace(&mut self.is_unbroken, true));
        }
        self.instructions += u64::from(range.count);
        if let Some(period) =
            self.wishes.period.map(NonZeroU64::get).filter(|&period| self.instructions >= period)
        {
            let (mut address, mut distance) =
                (range.start, period + u64::from(range.count) - self.instructions - 1);
            while self.instructions >= period {
                address = range.skip(address, distance, observer);
                observer.instruction(address, period, &self.history);
                (distance, self.instructions) = (period, self.instructions - period);
            }
        }
        let flags = BranchFlags::of_ending(range.last);
        self.before = Before::Range { range: *range, flags, is_guest: self.owner.is_guest };
    }

    #[inline]
    fn arrive(&mut self, next: &Range, observer: &mut impl Observer) {
        let (from, mut flags, is_guest) = match self.before {
            Before::Break => {
                (VirtAddr(0), BranchFlags::BRANCH | BranchFlags::TRACE_BEGIN, self.owner.is_guest)
            }
            Before::Range { range, flags, is_guest } if range.is_taken => {
                if self.wishes.history > 0 {
                    self.history.truncate(self.wishes.history - 1);
                    self.history.push_front(Hop { from: range.last_address(), to: next.start });
                }
                (range.last_address(), flags, is_guest)
            }
            _ => return,
        };
        if self.wishes.branches {
            if flags == BranchFlags::EXCEPTION_RETURN && next.follows_system_call(next.start, observer) {
                flags = BranchFlags::SYSTEM_RETURN;
            }
            observer.branch(Hop { from, to: next.start }, flags, is_guest);
        }
    }

    /// The branches since the last sample would otherwise be in none.
    fn sample_the_rest(&mut self, observer: &mut impl Observer) {
        if let Before::Range { range, .. } = self.before
            && self.wishes.period.is_some()
            && self.wishes.history > 0
        {
            observer.instruction(range.last_address(), std::mem::take(&mut self.instructions), &self.history);
        }
    }
}
