//! Values that change during a recording.

use std::cmp::Ordering;
use std::ops::Range;

use perfpipe_common::abi::{AttrFlags, SampleFormat};
use perfpipe_common::{EventTable, FileOffset, Timestamp};

/// A position has the number of the file above the offset.
const SECTION_SHIFT: u32 = 48;

/// A record's place in the order of events: its time, and among equal times its place in the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// Zero if the recording has no times.
    pub time: Timestamp,
    position: u64,
}

/// As one number, they compare without a branch.
impl Ord for Moment {
    #[inline(always)]
    fn cmp(&self, other: &Moment) -> Ordering {
        let whole = |moment: &Moment| u128::from(moment.time.0) << 64 | u128::from(moment.position);
        whole(self).cmp(&whole(other))
    }
}

impl PartialOrd for Moment {
    #[inline(always)]
    fn partial_cmp(&self, other: &Moment) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Moment {
    /// Before every record.
    pub const FIRST: Moment = Moment { time: Timestamp(0), position: 0 };
    /// After every record.
    pub const LAST: Moment = Moment { time: Timestamp(u64::MAX), position: u64::MAX };

    /// Before every record of that time.
    pub(super) fn start_of(time: Timestamp) -> Moment {
        Moment { time, position: 0 }
    }

    /// After every record of that time.
    #[inline]
    pub fn end_of(time: Timestamp) -> Moment {
        Moment { time, ..Moment::LAST }
    }

    /// Where the record lies in its file.
    #[inline]
    pub fn offset(self) -> FileOffset {
        FileOffset(self.position & ((1 << SECTION_SHIFT) - 1))
    }

    /// Whether both are of synthesized records, which no sample lies between.
    pub(crate) fn is_one_with(self, other: Moment, clock: Clock) -> bool {
        clock == Clock::Timed && self.time == Timestamp(0) && other.time == Timestamp(0)
    }
}

/// Whether a recording's records can be ordered by time. If not, their order in the input is all there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// By their times.
    #[default]
    Timed,
    /// As they are stored, because some have no time.
    Untimed,
}

impl Clock {
    pub(crate) fn of(events: &EventTable) -> Clock {
        let timed = events.iter().all(|(_, event)| {
            event.attr.sample_type.contains(SampleFormat::TIME)
                && event.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL)
        });
        if timed { Clock::Timed } else { Clock::Untimed }
    }

    /// The moment of the record at `offset` of the file numbered `section`.
    #[inline]
    pub fn moment(self, time: Option<Timestamp>, section: usize, offset: FileOffset) -> Moment {
        // Some writers mark synthesized records with all ones instead of zero.
        let time = time.filter(|time| self == Clock::Timed && time.0 != u64::MAX).unwrap_or_default();
        Moment { time, position: (section as u64) << SECTION_SHIFT | offset.0 }
    }
}

/// Each value that something had, with the moment it took it.
#[derive(Clone, Debug)]
pub struct Timeline<T> {
    changes: Vec<(Moment, T)>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Timeline { changes: Vec::new() }
    }
}

impl<T: Copy> Timeline<T> {
    /// A change that a pipe delivered too late takes effect after the ones already known.
    pub fn set(&mut self, moment: Moment, value: T) {
        match self.changes.last_mut() {
            Some(last) if last.0 >= moment => last.1 = value,
            _ => self.changes.push((moment, value)),
        }
    }

    pub fn earliest(&self) -> Option<T> {
        self.changes.first().map(|change| change.1)
    }

    pub fn latest(&self) -> Option<T> {
        self.changes.last().map(|change| change.1)
    }

    /// The value at `moment`. `valid` is narrowed to the span in which that stays the answer.
    pub fn at(&self, moment: Moment, valid: &mut Range<Moment>) -> Option<T> {
        let (before, after) =
            self.changes.split_at(self.changes.partition_point(|change| change.0 <= moment));
        valid.start = before.last().map_or(valid.start, |change| change.0.max(valid.start));
        valid.end = after.first().map_or(valid.end, |change| change.0.min(valid.end));
        before.last().map(|change| change.1)
    }

    /// The last value that was taken before `moment`.
    pub fn before(&self, moment: Moment) -> Option<T> {
        self.changes[..self.changes.partition_point(|change| change.0 < moment)].last().map(|change| change.1)
    }

    pub fn change_each(&mut self, mut change: impl FnMut(T) -> T) {
        self.changes.iter_mut().for_each(|(_, value)| *value = change(*value));
        self.changes.shrink_to_fit();
    }

    /// Drops what no question about `time` or later needs.
    pub fn forget_before(&mut self, time: Timestamp) {
        self.changes.drain(..self.changes.partition_point(|change| change.0.time < time).saturating_sub(1));
    }
}
