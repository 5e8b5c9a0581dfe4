//! The value of `--time`.

use std::fmt;
use std::str::FromStr;

use perfpipe_common::Timestamp;

use crate::index::TimeSpan;

/// With how many digits of a fraction make a nanosecond.
const UNITS: [(&str, usize); 5] = [("ns", 0), ("us", 3), ("µs", 3), ("ms", 6), ("s", 9)];

/// The times that count. By default all do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeRanges {
    ranges: Vec<TimeRange>,
    text: String,
}

impl TimeRanges {
    pub(crate) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Whether it is one range at most, and not in percent.
    pub fn is_one_span(&self) -> bool {
        matches!(self.ranges[..], [] | [TimeRange::Absolute(_) | TimeRange::FromStart(_)])
    }

    /// That range, in a recording whose first sample has this time.
    pub fn only_span(&self, start: Timestamp) -> TimeSpan {
        self.ranges.first().and_then(|range| range.within(None, start)).unwrap_or(TimeSpan::ALL)
    }

    /// `None` if the `whole` recording's times are needed, and not known.
    pub(crate) fn within(&self, whole: Option<TimeSpan>, start: Timestamp) -> Option<Vec<TimeSpan>> {
        self.ranges.iter().map(|range| range.within(whole, start)).collect()
    }
}

/// As the user wrote it.
impl fmt::Display for TimeRanges {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TimeRange {
    Absolute(TimeSpan),
    /// Counted from the first sample. Its end is not part of it, so that ranges which meet share no sample.
    FromStart(TimeSpan),
    /// Percentages of the time from the first sample to the last.
    Relative(f64, f64),
}

impl TimeRange {
    fn within(self, whole: Option<TimeSpan>, start: Timestamp) -> Option<TimeSpan> {
        match self {
            TimeRange::Absolute(span) => Some(span),
            TimeRange::FromStart(TimeSpan { first, last }) => {
                let at = |time: Timestamp| start.0.saturating_add(time.0);
                Some(TimeSpan { first: Timestamp(at(first)), last: Timestamp(at(last).saturating_sub(1)) })
            }
            TimeRange::Relative(from, to) => {
                let TimeSpan { first, last } = whole?;
                let at = |percent: f64| {
                    first.0.saturating_add(
                        (last.0.saturating_sub(first.0) as f64 * percent / 100.0).round() as u64
                    )
                };
                // Slices that meet must not share a sample.
                let end = if to < 100.0 { at(to).saturating_sub(1) } else { last.0 };
                Some(TimeSpan { first: Timestamp(at(from)), last: Timestamp(end) })
            }
        }
    }
}

impl FromStr for TimeRanges {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<TimeRanges, Self::Err> {
        let ranges: Option<Vec<TimeRange>> = if text.contains('%') {
            text.split(',').map(|range| relative_range(range.trim())).collect()
        } else {
            let packed = text.split(',').map(str::trim).collect::<Vec<_>>();
            // A space parts ranges, unless there is only one.
            let text = if packed.len() == 2 { packed.join(",") } else { text.to_owned() };
            text.split_whitespace().map(absolute_range).collect()
        };
        ranges
            .map(|ranges| TimeRanges { ranges, text: text.to_owned() })
            .ok_or("write START,STOP with START first: from the start as in 2s,2.5s, or in the seconds that script shows; or percentages such as 10%/2 or 0%-10%")
    }
}

fn absolute_range(text: &str) -> Option<TimeRange> {
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let has_unit = |text: &str| text.ends_with(['s', 'S']);
    let is_from_start = has_unit(start) || has_unit(stop);
    let bound = |text: &str, open: u64| match text.to_ascii_lowercase().as_str() {
        "" => Some(open),
        "0" => Some(0),
        text if is_from_start => {
            UNITS.iter().find_map(|&(unit, digits)| nanoseconds(text.strip_suffix(unit)?, digits))
        }
        text => nanoseconds(text, 9),
    };
    let span = TimeSpan { first: Timestamp(bound(start, 0)?), last: Timestamp(bound(stop, u64::MAX)?) };
    (span.first <= span.last).then_some(if is_from_start {
        TimeRange::FromStart(span)
    } else {
        TimeRange::Absolute(span)
    })
}

/// A number whose fraction has so many digits down to the nanosecond. A float would lose those of a long uptime.
fn nanoseconds(number: &str, digits: usize) -> Option<u64> {
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    (fraction.len() <= digits && !number.is_empty())
        .then(|| format!("{whole}{fraction:0<digits$}").parse().ok())
        .flatten()
}

fn relative_range(text: &str) -> Option<TimeRange> {
    let percent = |text: &str| text.trim().strip_suffix('%')?.parse::<f64>().ok();
    let (from, to) = if let Some((size, number)) = text.split_once('/') {
        let (size, number) = (percent(size)?, f64::from(number.trim().parse::<u32>().ok()?));
        (size * (number - 1.0), size * number)
    } else if let Some((from, to)) = text.split_once('-') {
        (percent(from)?, percent(to)?)
    } else {
        (0.0, percent(text)?)
    };
    (0.0 <= from && from <= to && to <= 100.0).then_some(TimeRange::Relative(from, to))
}

#[test]
fn a_unit_counts_from_the_first_sample() {
    let span = |text: &str| {
        let span = text.parse::<TimeRanges>().ok()?.only_span(Timestamp(7));
        Some((span.first.0, span.last.0))
    };
    assert_eq!(span("2s,2.5s"), Some((2_000_000_007, 2_500_000_006)));
    assert_eq!(span("0, 1.5MS"), Some((7, 1_500_006)));
    assert_eq!(span("250us,"), Some((250_007, u64::MAX - 1)));
    assert_eq!(span("2,2.5"), Some((2_000_000_000, 2_500_000_000)));
    assert_eq!(["2,3s", "3s,2s", "s,2s", "1.5ns,"].map(span), [None; 4]);
}
