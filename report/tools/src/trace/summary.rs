//! The counts and times of system calls, for each thread or for all.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use super::abi::Call;
use super::events::FaultKind;
use super::line::{Origin, Outcome};
use super::show::{ShowArgs, SummaryMode};
use crate::{Durations, Names};

/// What one thread, or all, did.
#[derive(Debug, Default)]
pub struct Tally {
    /// Of the latest event.
    pub origin: Option<Origin>,
    pub events: u64,
    major_faults: u64,
    minor_faults: u64,
    calls: HashMap<Cow<'static, str>, CallTally>,
}

#[derive(Debug, Default)]
struct CallTally {
    calls: u64,
    errors: BTreeMap<u16, (Cow<'static, str>, u64)>,
    /// Of the calls whose start was recorded.
    times: Durations,
    squares: f64,
}

#[derive(Debug, Serialize)]
pub struct Table {
    /// These three are missing from the table of all threads.
    pub comm: Option<String>,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub events: u64,
    #[serde(skip)]
    pub percent: f64,
    pub major_faults: u64,
    pub minor_faults: u64,
    pub syscalls: Vec<Row>,
    /// By `--max-summary`.
    pub syscalls_left_out: usize,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: Cow<'static, str>,
    pub calls: u64,
    pub timed_calls: u64,
    pub errors: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub avg_ns: u64,
    pub max_ns: u64,
    /// The standard error of the mean, relative to it.
    pub stddev_percent: f64,
    pub errnos: Vec<ErrorCount>,
}

#[derive(Debug, Serialize)]
pub struct ErrorCount {
    pub name: Cow<'static, str>,
    pub count: u64,
}

impl Tally {
    pub fn add_fault(&mut self, kind: FaultKind) {
        self.major_faults += u64::from(kind == FaultKind::Major);
        self.minor_faults += u64::from(kind == FaultKind::Minor);
    }

    pub fn add_call(&mut self, call: Call, duration: Option<u64>, outcome: Outcome) {
        let tally = self.calls.entry(call.name()).or_default();
        tally.calls += 1;
        if let Outcome::Error(number) = outcome {
            tally.errors.entry(number).or_insert_with(|| (call.abi.error(number).0, 0)).1 += 1;
        }
        if let Some(duration) = duration {
            tally.times.add(duration);
            tally.squares += (duration as f64).powi(2);
        }
    }
}

impl CallTally {
    fn row(self, name: Cow<'static, str>) -> Row {
        let (count, total) = (self.times.count as f64, self.times.total as f64);
        let variance = (self.squares - total * total / count).max(0.0) / (count - 1.0);
        let has_spread = self.times.count > 1 && self.times.total > 0;
        Row {
            name,
            calls: self.calls,
            timed_calls: self.times.count,
            errors: self.errors.values().map(|(_, count)| count).sum(),
            total_ns: self.times.total,
            min_ns: self.times.min,
            avg_ns: self.times.mean(),
            max_ns: self.times.max,
            stddev_percent: if has_spread { 100.0 * (variance / count).sqrt() * count / total } else { 0.0 },
            errnos: self.errors.into_values().map(|(name, count)| ErrorCount { name, count }).collect(),
        }
    }
}

/// The busiest thread comes last, next to the prompt. Within a table, the longest total comes first.
pub fn tables(tallies: Vec<Tally>, all_events: u64, show: &ShowArgs, names: &Names<'_>) -> Vec<Table> {
    let most_rows = show.max_summary.map_or(usize::MAX, usize::from);
    let table = |tally: Tally| {
        let mut syscalls: Vec<Row> = tally.calls.into_iter().map(|(name, calls)| calls.row(name)).collect();
        syscalls.sort_by(|a, b| (Reverse(a.total_ns), &a.name).cmp(&(Reverse(b.total_ns), &b.name)));
        let syscalls_left_out = syscalls.len().saturating_sub(most_rows);
        syscalls.truncate(most_rows);
        let origin = tally.origin.filter(|_| show.summary_mode == SummaryMode::Thread);
        Table {
            comm: origin.map(|origin| names.thread(origin.name).into_owned()),
            pid: origin.map(|origin| origin.pid.0),
            tid: origin.map(|origin| origin.tid.0),
            events: tally.events,
            percent: 100.0 * tally.events as f64 / all_events as f64,
            major_faults: tally.major_faults,
            minor_faults: tally.minor_faults,
            syscalls,
            syscalls_left_out,
        }
    };
    let mut tables: Vec<Table> = tallies.into_iter().filter(|tally| tally.events > 0).map(table).collect();
    tables.sort_by_key(|table| (table.events, table.tid));
    tables
}
