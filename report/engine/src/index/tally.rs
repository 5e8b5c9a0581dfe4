//! Counts of what a recording lost, and of what in it could not be used.

use std::collections::BTreeMap;

use perfpipe_common::abi::ReadFormat;
use perfpipe_common::{EventIndex, EventTable, FormatError, Timestamp};

/// The first and the last of some times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSpan {
    /// It belongs to the span.
    pub first: Timestamp,
    /// So does this.
    pub last: Timestamp,
}

impl Default for TimeSpan {
    /// A span that holds nothing.
    fn default() -> TimeSpan {
        TimeSpan { first: Timestamp(u64::MAX), last: Timestamp(0) }
    }
}

impl TimeSpan {
    /// Every time there is.
    pub const ALL: TimeSpan = TimeSpan { first: Timestamp(0), last: Timestamp(u64::MAX) };

    /// Widens it to hold `time`.
    #[inline]
    pub fn include(&mut self, time: Timestamp) {
        self.add(TimeSpan { first: time, last: time });
    }

    #[inline]
    pub(crate) fn add(&mut self, other: TimeSpan) {
        *self = TimeSpan { first: self.first.min(other.first), last: self.last.max(other.last) };
    }

    /// Both ends count.
    #[inline]
    pub fn contains(&self, time: Timestamp) -> bool {
        (self.first..=self.last).contains(&time)
    }
}

/// One event's losses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// From LOST records, which blame whichever event next wrote to the ring.
    pub(crate) in_ring: u64,
    /// From LOST_SAMPLES records.
    pub samples: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub sample_times: TimeSpan,
    pub losses: BTreeMap<EventIndex, Losses>,
    pub throttles: u64,
    /// Records of types that only their writer knows.
    pub(crate) foreign: u64,
    pub aux_bytes: u64,
    pub(crate) malformed: u64,
    pub(crate) first_malformed: Option<FormatError>,
    /// Where the records end early, at most once for each file.
    pub damage: Vec<FormatError>,
}

impl Tally {
    pub(crate) fn note_malformed(&mut self, error: FormatError) {
        self.malformed += 1;
        self.first_malformed = earlier(self.first_malformed, Some(error));
    }

    pub(crate) fn add(&mut self, other: Tally) {
        self.sample_times.add(other.sample_times);
        for (event, losses) in other.losses {
            let own = self.losses.entry(event).or_default();
            own.in_ring = own.in_ring.saturating_add(losses.in_ring);
            own.samples = own.samples.saturating_add(losses.samples);
        }
        self.throttles += other.throttles;
        self.foreign += other.foreign;
        self.aux_bytes += other.aux_bytes;
        self.malformed += other.malformed;
        self.first_malformed = earlier(self.first_malformed, other.first_malformed);
        self.damage.extend(other.damage);
    }

    /// How many records each event lost.
    pub(crate) fn lost(&self, events: &EventTable) -> BTreeMap<EventIndex, u64> {
        // A recorder that can read the exact counts writes them last. They cover the LOST records too.
        let is_exact = |(&event, losses): (&EventIndex, &Losses)| {
            losses.samples > 0 && events[event].attr.read_format.contains(ReadFormat::LOST)
        };
        let exact = self.losses.iter().any(is_exact);
        let count = |losses: &Losses| losses.samples.saturating_add(if exact { 0 } else { losses.in_ring });
        self.losses.iter().map(|(&event, losses)| (event, count(losses))).collect()
    }
}

fn earlier(one: Option<FormatError>, other: Option<FormatError>) -> Option<FormatError> {
    one.into_iter().chain(other).min_by_key(|error| error.offset)
}
