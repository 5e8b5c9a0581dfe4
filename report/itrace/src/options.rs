//! `--itrace`: which samples to make of a trace.

use std::num::NonZeroU64;
use std::str::FromStr;

const USUAL_PERIOD: NonZeroU64 = NonZeroU64::new(100_000).expect("it is not zero");
const USUAL_HISTORY: u64 = 64;
const USUAL_CALLERS: u64 = 16;
/// Of branches and of callers. Both still fit in a record.
const MOST_ENTRIES: u64 = 1024;

/// The value of `--itrace`: which samples to make of hardware trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Itrace {
    pub(crate) period: Option<NonZeroU64>,
    /// The period was given as a time, which trace does not have.
    period_has_unit: bool,
    pub(crate) branches: bool,
    pub(crate) only_calls: bool,
    pub(crate) only_returns: bool,
    pub(crate) history: usize,
    pub(crate) callers: usize,
    pub(crate) errors: bool,
    pub(crate) ignores_timestamps: bool,
    pub(crate) trusts_timestamps: bool,
}

impl FromStr for Itrace {
    type Err = String;

    fn from_str(text: &str) -> Result<Itrace, String> {
        let (mut options, mut rest) = (Itrace::default(), text.chars());
        while let Some(letter) = rest.next() {
            let after = rest.as_str().trim_start_matches([' ', ',']);
            let (digits, mut after) =
                after.split_at(after.find(|next: char| !next.is_ascii_digit()).unwrap_or(after.len()));
            let number = |usual: u64, most: u64| match digits.parse() {
                _ if digits.is_empty() => Ok(usual),
                Ok(number) if number <= most => Ok(number),
                _ => Err(format!("the number after {letter} can be {most} at most")),
            };
            match letter {
                'i' => {
                    options.period = NonZeroU64::new(number(USUAL_PERIOD.get(), u32::MAX.into())?.max(1));
                    let units = [("i", 1), ("t", 1), ("ns", 1), ("us", 1000), ("ms", 1_000_000)];
                    if let Some((unit, factor)) =
                        units.into_iter().find(|(unit, _)| !digits.is_empty() && after.starts_with(unit))
                    {
                        options.period =
                            options.period.and_then(|period| NonZeroU64::new(period.get() * factor));
                        (options.period_has_unit, after) = (unit != "i", &after[unit.len()..]);
                    }
                }
                'l' => options.history = number(USUAL_HISTORY, MOST_ENTRIES)?.max(1) as usize,
                'g' => options.callers = number(USUAL_CALLERS, MOST_ENTRIES)?.max(1) as usize,
                _ if !digits.is_empty() => return Err(format!("{} takes no number", letter.escape_debug())),
                'b' => options.branches = true,
                'c' => (options.branches, options.only_calls) = (true, true),
                'r' => (options.branches, options.only_returns) = (true, true),
                'e' => options.errors = true,
                'Z' => options.ignores_timestamps = true,
                'T' => options.trusts_timestamps = true,
                // Transactions, ptwrite and power: perf's default names them, and CoreSight has none.
                'x' | 'w' | 'p' | ' ' | ',' => {}
                _ => {
                    return Err(format!(
                        "{} is not supported; choose from i, b, c, r, l, g, e, Z and T",
                        letter.escape_debug()
                    ));
                }
            }
            rest = after.chars();
        }
        Ok(options)
    }
}

impl Itrace {
    /// Where no kind of sample is named, a view of single samples gets calls, and any other instructions.
    pub fn or_usual(mut self, shows_each_sample: bool) -> Itrace {
        if self.period.is_none() && !self.branches {
            self.branches = shows_each_sample && self.history == 0 && self.callers == 0;
            self.only_calls = self.branches;
            self.period = (!self.branches).then_some(USUAL_PERIOD);
        }
        self
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let period = self.period.filter(|_| self.period_has_unit);
        let as_count = |period| {
            format!(
                "trace has no clock to sample by, so there is a sample every {period} instructions: write --itrace=i{period}i"
            )
        };
        period.map(as_count).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_take_perfs_numbers_and_units() {
        let parse = |text: &str| {
            text.parse::<Itrace>().map(|it| (it.period.map_or(0, NonZeroU64::get), it.history, it.branches))
        };
        assert_eq!(parse("i100il16"), Ok((100, 16, false)));
        assert_eq!(parse("il"), Ok((100_000, 64, false)));
        assert_eq!(parse("i10usle"), Ok((10_000, 64, false)));
        assert_eq!(parse("Z, b i0ns"), Ok((1, 0, true)));
        for (text, advice) in [
            ("l1025", "1024 at most"),
            ("b3", "no number"),
            ("é", "not supported"),
            ("i99999999999999999999", "at most"),
        ] {
            assert!(parse(text).unwrap_err().contains(advice), "{text}");
        }
    }
}
