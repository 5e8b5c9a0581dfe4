//! Compares the times of records with those of files, which are on another clock.

use std::time::{Duration, SystemTime};

use perfpipe_common::Timestamp;
use rustix::time::{ClockId, clock_getres};

/// NTP may slow the wall clock down by one part in this many.
const LARGEST_DRIFT: u32 = 2000;

/// Learns how the two clocks differ from records that were made just after a known moment.
#[derive(Debug, Default)]
pub struct WallClock {
    /// The record that was closest, and a moment before it.
    closest: Option<(Timestamp, SystemTime)>,
}

impl WallClock {
    /// The earliest moment at which a record can have been made, given that this was after `since`.
    pub fn earliest(&mut self, time: Timestamp, since: SystemTime) -> SystemTime {
        let by_closest = self.closest.and_then(|(then, moment)| {
            let passed = Duration::from_nanos(time.0.checked_sub(then.0)?);
            moment.checked_add(passed - passed / LARGEST_DRIFT)
        });
        // A moment in the future shows that the wall clock was set back.
        by_closest.filter(|&moment| moment > since && moment <= SystemTime::now()).unwrap_or_else(|| {
            self.closest = Some((time, since));
            since
        })
    }
}

/// How far a file's times can lag behind the clock.
pub fn tick() -> Duration {
    Duration::try_from(clock_getres(ClockId::RealtimeCoarse)).unwrap_or_default()
}

#[test]
fn a_record_that_came_just_after_a_drain_dates_the_later_ones() {
    let (mut clock, start) = (WallClock::default(), SystemTime::now() - Duration::from_secs(9));
    let mut earliest = |time: u64, since| {
        let moment = clock.earliest(Timestamp(time * 1000), start + Duration::from_micros(since));
        moment.duration_since(start).map(|passed| passed.as_micros()).ok()
    };
    assert_eq!(
        [earliest(509_000, 0), earliest(510_100, 10_000), earliest(518_100, 10_000)],
        [0, 10_000, 17_996].map(Some)
    );
}
