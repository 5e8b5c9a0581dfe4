//! Finds how long a cycle took, by setting the sampled cycles against the time between switches.

use foldhash::HashMap;
use perfpipe_common::{Tid, Timestamp};

use super::turns::{Step, Turn};

#[derive(Debug, Default)]
pub struct Speed {
    /// The threads that are on a CPU, and when each was last seen there.
    running: HashMap<Tid, Timestamp>,
    nanoseconds: u64,
    cycles: u64,
}

impl Speed {
    /// Turns must come in time order.
    pub fn take(&mut self, turn: &Turn) {
        let (tid, time) = (turn.tid, turn.moment.time);
        let last_seen = match turn.step {
            Step::Start | Step::Stop | Step::Loss(_) => return self.running.clear(),
            _ if tid.0 <= 0 => return,
            Step::Return => {
                self.running.insert(tid, time);
                None
            }
            Step::Cycles(cycles) => {
                self.cycles = self.cycles.saturating_add(cycles);
                self.running.insert(tid, time)
            }
            Step::Leave(_) | Step::Exit => self.running.remove(&tid),
            _ => return,
        };
        let ran = last_seen.map_or(0, |seen| time.0.saturating_sub(seen.0));
        self.nanoseconds = self.nanoseconds.saturating_add(ran);
    }

    pub fn nanoseconds_of(&self, cycles: u64) -> u64 {
        let exact = u128::from(cycles) * u128::from(self.nanoseconds) / u128::from(self.cycles.max(1));
        exact.try_into().unwrap_or(u64::MAX)
    }

    pub fn gigahertz(&self) -> f64 {
        self.cycles as f64 / self.nanoseconds.max(1) as f64
    }
}
