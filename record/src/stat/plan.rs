//! What `stat` is to do, once its flags have been checked.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

use perfpipe_events::Target;

use super::places::Aggregation;
use super::rows::Rows;
use crate::control::Channel;
use crate::schedule::Schedule;

#[derive(Debug)]
pub struct Plan {
    pub command: Vec<OsString>,
    /// `None` if it is the command.
    pub target: Option<Target>,
    /// What the heading calls the target.
    pub subject: String,
    pub rows: Rows,
    pub no_inherit: bool,
    pub no_descendants: bool,
    pub scales: bool,
    pub aggregation: Aggregation,
    /// `None` goes on until a signal comes.
    pub runs: Option<usize>,
    pub interval: Option<Duration>,
    pub most_intervals: Option<u32>,
    pub timeout: Option<Duration>,
    pub schedule: Schedule,
    pub control: Option<Channel>,
    /// Shell commands for before and after each run.
    pub hooks: [Option<OsString>; 2],
    pub syncs: bool,
    pub style: Style,
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Text,
    /// With the separator.
    Fields(String),
    Json,
}

#[derive(Debug)]
pub enum Output {
    StandardError,
    Descriptor(RawFd),
    File { path: PathBuf, appends: bool },
}

#[derive(Debug)]
pub struct Style {
    pub form: Form,
    pub output: Output,
    pub is_quiet: bool,
    pub groups_digits: bool,
    pub metrics_only: bool,
    /// Whether intervals are followed by their sum.
    pub summary: bool,
    pub marks_summary: bool,
    pub clears_screen: bool,
    pub lists_runs: bool,
}

#[derive(Debug)]
pub struct Comparison {
    /// Each as it was written, and as it is run. The first is the baseline.
    pub commands: Vec<(String, Vec<OsString>)>,
    pub warm_ups: usize,
    /// In percent.
    pub limit: Option<f64>,
    /// The rows that the limit is for.
    pub gated: Vec<String>,
}

/// One write, because the command shares the stream.
pub fn say(text: impl Display) {
    _ = io::stderr().write_all(format!("perfpipe stat: {text}\n").as_bytes());
}
