//! `--fail-above`: whether a comparison should fail a CI job.

use std::fmt;
use std::str::FromStr;

use perfpipe_engine::{Diagnostic, EventSummary};
use perfpipe_profile::diff::{Change, Comparison, Measure};
use perfpipe_profile::{Profile, percent};

use crate::wording;

/// The most that anything may grow by, in points of percent.
#[derive(Clone, Copy, Debug)]
pub struct Gate(f64);

/// What a gate has found. As an error, it names the failures.
#[derive(Debug, Default)]
pub struct Verdict {
    /// A sentence for each row or total that grew too much.
    pub failures: Vec<String>,
    /// How many more did, but within noise.
    doubtful: u64,
}

impl FromStr for Gate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Gate, Self::Err> {
        let points = text.trim().trim_end_matches('%').parse().ok();
        points
            .filter(|points| (0.0..f64::INFINITY).contains(points))
            .map(Gate)
            .ok_or("give a percentage, such as 5")
    }
}

impl Gate {
    /// Why a profile cannot be judged: what it lacks could hide more growth than the gate allows.
    pub fn objection(self, profile: &Profile) -> Option<String> {
        let is_lacking = |event: &&EventSummary| {
            !event.is_hidden
                && percent(event.lost, event.total.samples.saturating_add(event.lost)) > self.0.max(1.0)
        };
        let lost = profile
            .events
            .iter()
            .find(is_lacking)
            .map(|event| format!("lost {} of {}", wording::counted(event.lost, "sample"), event.name));
        lost.or_else(|| {
            profile.warnings.iter().any(Diagnostic::is_damage).then(|| "is cut short or damaged".to_owned())
        })
    }

    /// Judges every row, and each total: many rows that each grew a little make a slower program too.
    pub fn judge(self, comparisons: &[Comparison<'_>], measure: Measure) -> Verdict {
        let mut verdict = Verdict::default();
        for Comparison { events: [_, event], rows, total } in comparisons {
            let of_event = if comparisons.len() > 1 { format!(" of {}", event.name) } else { String::new() };
            // Growth that is exactly at the limit must not pass it by rounding.
            for change in rows.iter().chain([total]).filter(|change| change.growth.points > self.0 + 1e-9) {
                if change.growth.is_noise() {
                    verdict.doubtful += 1;
                } else {
                    verdict.failures.push(sentence(change, measure, &of_event));
                }
            }
        }
        verdict
    }
}

fn sentence(change: &Change, measure: Measure, of_event: &str) -> String {
    let ([before, after], points) = (change.shares, change.growth.points);
    let name = if change.names.is_empty() { "the total".to_owned() } else { change.names.join(" ") };
    match (measure, change.ratio()) {
        (Measure::Share, _) => format!("{name} grew from {before:.2}% to {after:.2}%{of_event}"),
        (Measure::Cost, Some(ratio)) => {
            format!("{name} grew to {ratio:.2}x its cost, which adds {points:.2}% to the baseline{of_event}")
        }
        (Measure::Cost, None) => format!("{name} is new, and adds {points:.2}% to the baseline{of_event}"),
    }
}

impl Verdict {
    /// A warning, if too few samples leave some growth in doubt.
    pub fn doubt(&self) -> Option<String> {
        (self.doubtful > 0 && self.failures.is_empty()).then(|| {
            let rows = wording::counted(self.doubtful, "row");
            format!("{rows} grew beyond --fail-above, but within sampling noise: record more samples to tell")
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "--fail-above is exceeded:\n  {}", self.failures.join("\n  "))
    }
}

impl std::error::Error for Verdict {}
