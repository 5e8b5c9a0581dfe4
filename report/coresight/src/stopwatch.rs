//! Gives steps a time, from the timestamps that follow them now and then. The estimates are perf's.

use perfpipe_common::Timestamp;

use crate::step::{Owner, Step};

const INSTRUCTIONS_PER_NANOSECOND: u64 = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Stopwatch {
    pub now: Timestamp,
    /// The latest timestamp since the last break, which no estimate may pass.
    limit: Option<Timestamp>,
    /// Those that `now` does not account for yet.
    instructions: u64,
}

impl Stopwatch {
    /// Whether `now` has become the time of this step, and of all before it that have none.
    #[inline]
    pub fn note(&mut self, step: &Step) -> bool {
        match (*step, self.limit) {
            (Step::Ran(range), limit) => {
                self.instructions += u64::from(range.count);
                let Some(limit) = limit else { return false };
                self.now = limit.min(Timestamp(
                    self.now.0.saturating_add(self.instructions / INSTRUCTIONS_PER_NANOSECOND),
                ));
                self.instructions %= INSTRUCTIONS_PER_NANOSECOND;
                true
            }
            (Step::Time(time), Some(earlier)) => {
                (self.now, self.limit) = (earlier, Some(time));
                false
            }
            (Step::Time(time), None) => {
                let start = Timestamp(time.0.saturating_sub(self.instructions / INSTRUCTIONS_PER_NANOSECOND));
                *self = Stopwatch { now: self.now.max(start), limit: Some(time), instructions: 0 };
                true
            }
            (Step::Break | Step::Switch(Owner { tid: Some(_), .. }), _) => {
                (self.limit, self.instructions) = (None, 0);
                false
            }
            _ => false,
        }
    }
}
