//! Cuts a recording's time into the ticks that a page can tell apart.

use perfpipe_common::Timestamp;
use perfpipe_profile::{Profile, Spell, sum};
use serde::Serialize;

const MILLISECOND: u64 = 1_000_000;
/// Ten minutes have ticks of 10 ms. Each doubling costs a bit for every sample, so a page with many has fewer.
const MOST_TICKS: u64 = 1 << 16;
const MOST_TICKS_OF_MANY_SAMPLES: u64 = 1 << 14;
const MANY_SAMPLES: u64 = 1 << 24;

/// `Clock` in `data.js`. Its times count from the first sample, as those of `--time` can.
#[derive(Debug, Serialize)]
pub struct Timeline {
    #[serde(skip)]
    origin: Timestamp,
    /// In nanoseconds.
    tick: u64,
}

impl Timeline {
    pub fn of(profile: &Profile) -> Option<Timeline> {
        let times = Some(profile.sample_times).filter(|_| profile.has_timeline)?;
        let is_large = sum(profile.events.iter().map(|event| event.total)).samples > MANY_SAMPLES;
        let least =
            (times.last.0 - times.first.0) / if is_large { MOST_TICKS_OF_MANY_SAMPLES } else { MOST_TICKS };
        let mut round =
            (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power) * MILLISECOND));
        Some(Timeline { origin: times.first, tick: round.find(|&tick| tick >= least)? })
    }

    pub fn tick_of(&self, time: Timestamp) -> u64 {
        time.0.saturating_sub(self.origin.0) / self.tick
    }

    pub fn since_tick(&self, time: Timestamp) -> u64 {
        time.0.saturating_sub(self.origin.0) % self.tick
    }

    /// Whether a range of ticks can cut it in two.
    pub fn spans_ticks(&self, spell: &Spell) -> bool {
        spell.is_wait && self.since_tick(spell.start).saturating_add(spell.period) > self.tick
    }
}
