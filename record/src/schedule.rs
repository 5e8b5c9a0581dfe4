//! `-D`: when sampling starts and stops by itself.

use std::collections::VecDeque;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    pub starts_off: bool,
    /// From the start of the recording: when sampling is turned on or off.
    changes: VecDeque<(Duration, bool)>,
}

impl Schedule {
    pub fn never_starts(&self) -> bool {
        self.starts_off && self.changes.is_empty()
    }

    pub fn next_change(&self) -> Option<Duration> {
        self.changes.front().map(|&(time, _)| time)
    }

    /// Takes the next change, if its time has come.
    pub fn take_due(&mut self, elapsed: Duration) -> Option<bool> {
        self.changes.pop_front_if(|(time, _)| *time <= elapsed).map(|(_, on)| on)
    }
}

impl FromStr for Schedule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Schedule, Self::Err> {
        let time =
            |text: &str| text.trim().parse::<u32>().ok().map(|count| Duration::from_millis(count.into()));
        let range = |text: &str| {
            let (start, end) = text.split_once('-')?;
            Some([(time(start)?, true), (time(end)?, false)])
        };
        let changes = match time(text) {
            _ if text.trim() == "-1" => Some(Vec::new()),
            Some(delay) => Some(vec![(delay, true)]),
            None => text.split(',').map(range).collect::<Option<Vec<_>>>().map(|ranges| ranges.concat()),
        };
        let changes = changes.filter(|changes| changes.is_sorted_by(|a, b| a.0 < b.0));
        let changes = changes.ok_or("write milliseconds, -1, or ranges in order such as 10-20,30-40")?;
        let mut schedule = Schedule { starts_off: true, changes: changes.into() };
        schedule.starts_off = schedule.take_due(Duration::ZERO).is_none();
        Ok(schedule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_and_ranges() {
        assert_eq!("0".parse(), Ok(Schedule::default()));
        assert!("-1".parse::<Schedule>().unwrap().never_starts());
        let mut ranges: Schedule = "0-20,30-40".parse().unwrap();
        assert!(!ranges.starts_off);
        let due = [19, 35, 35, 35].map(|elapsed| ranges.take_due(Duration::from_millis(elapsed)));
        assert_eq!(due, [None, Some(false), Some(true), None]);
        assert!(["", "-2", "5-5", "10-20,15-30", "1s"].iter().all(|bad| bad.parse::<Schedule>().is_err()));
    }
}
