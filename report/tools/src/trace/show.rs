//! The flags that choose and shape what `trace` shows.

use std::num::{NonZeroU64, NonZeroUsize};

use clap::{Args, ValueEnum};

/// What the totals are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SummaryMode {
    /// A table for each thread
    Thread,
    /// One table for all
    Total,
}

/// Which lines and tables are shown.
#[derive(Args, Clone, Copy, Debug)]
#[command(next_help_heading = "What to show")]
pub struct ShowArgs {
    /// Only a table of counts and times for each thread
    #[arg(short, long)]
    summary: bool,
    /// The events, and then those tables
    #[arg(short = 'S', long)]
    with_summary: bool,
    /// Count each kind of error in the tables. Alone, it implies -s
    #[arg(long)]
    pub(super) errno_summary: bool,
    /// The summary is the same however perf would make it.
    #[arg(long, alias = "no-bpf-summary", hide = true)]
    bpf_summary: bool,
    /// What a table is of
    #[arg(long, value_name = "MODE", default_value = "thread")]
    pub(super) summary_mode: SummaryMode,
    /// At most so many rows in a table
    #[arg(long, value_name = "N")]
    pub(super) max_summary: Option<NonZeroUsize>,
    /// Only calls that took at least so many milliseconds
    #[arg(long, value_name = "MS", value_parser = parse_milliseconds)]
    duration: Option<u64>,
    /// Only calls that failed
    #[arg(long)]
    pub(super) failure: bool,
    /// Stop after so many events
    #[arg(long, value_name = "N")]
    pub(super) max_events: Option<NonZeroU64>,
    /// The clock's own times, not those since the first event
    #[arg(short = 'T', long)]
    pub(super) time: bool,
    /// The CPU of each event
    #[arg(long)]
    pub(super) show_cpu: bool,
    /// These ask perf for what is always done here.
    #[arg(long, hide = true, aliases = ["sort-events", "libtraceevent_print"])]
    comm: bool,
}

fn parse_milliseconds(text: &str) -> Result<u64, &'static str> {
    let milliseconds = text.trim().parse::<f64>().ok().filter(|count| count.is_finite() && *count >= 0.0);
    milliseconds.map(|count| (count * 1e6).round() as u64).ok_or("give milliseconds, such as 0.2")
}

impl ShowArgs {
    /// Whether there are any lines before the summary.
    pub fn has_lines(&self) -> bool {
        !self.summary && (self.with_summary || !self.errno_summary)
    }

    pub(super) fn has_summary(&self) -> bool {
        self.summary || self.with_summary || self.errno_summary
    }

    /// In nanoseconds.
    pub(super) fn least_duration(&self) -> Option<u64> {
        self.duration.filter(|&least| least > 0)
    }
}
