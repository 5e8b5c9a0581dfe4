//! `sched latency`: how long each thread waited for a CPU while it was ready to run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Args, ValueEnum};
use perfpipe_common::{Cpu, Metadata, Tid, Timestamp};
use perfpipe_engine::padding::{Append, left_aligned};
use serde_json::json;

use super::events::{Event, Needs, SchedDecoder};
use super::tasks::{Each, Label, TaskId};
use super::tracker::Tracker;
use crate::{Analysis, Cpus, Durations, Events, Figures, Names, Output, Warnings, What};

const NEEDS: Needs = Needs { runtimes: true, migrations: false, depth: 0 };

/// What orders the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum SortKey {
    Avg,
    Max,
    Switch,
    Runtime,
    Pid,
}

/// What `sched latency` is asked for.
#[derive(Args, Debug)]
#[group(skip)]
pub struct LatencyFlags {
    /// What to sort by, largest first
    #[arg(short, long, value_name = "KEY,…", value_delimiter = ',', value_parser = sort_key, default_value = "avg,max,switch,runtime")]
    sort: Vec<SortKey>,
    /// Only what ran on these CPUs, such as 0,2-5
    #[arg(short = 'C', long = "CPU", alias = "cpu", value_name = "LIST")]
    cpu: Option<String>,
    /// Show a row for each thread, and not for each name
    #[arg(short, long)]
    pids: bool,
}

/// perf allows spaces after the commas.
fn sort_key(text: &str) -> Result<SortKey, &'static str> {
    SortKey::from_str(text.trim(), true).map_err(|_| "the keys are avg, max, switch, runtime and pid")
}

#[derive(Clone, Copy, Debug, Default)]
struct Times {
    /// Whether the thread was seen on the chosen CPUs.
    is_seen: bool,
    runtime: u64,
    delays: Durations,
}

struct Row<'a> {
    label: &'a Label,
    threads: usize,
    times: Times,
}

/// `sched latency`: how long each thread waited for a CPU.
pub struct Latency<'a> {
    flags: &'a LatencyFlags,
    cpus: Cpus,
    tracker: Tracker,
    times: Each<Times>,
    gaps: Vec<String>,
}

impl<'a> Latency<'a> {
    /// It fails for a flag that is not valid.
    pub fn new(flags: &'a LatencyFlags) -> Result<Self> {
        let cpus = Cpus::parse(flags.cpu.as_deref())?;
        Ok(Latency { flags, cpus, tracker: Tracker::default(), times: Each::default(), gaps: Vec::new() })
    }

    #[inline]
    fn on(&mut self, cpu: Option<Cpu>, task: TaskId) -> Option<&mut Times> {
        self.cpus.admits(cpu).then(|| {
            let times = self.times.at(task.0);
            times.is_seen = true;
            times
        })
    }
}

impl Analysis for Latency<'_> {
    type Decoder = SchedDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<SchedDecoder> {
        self.tracker.tasks.model_has_grown();
        SchedDecoder::new(metadata, NEEDS).inspect(|decoder| self.gaps = decoder.gaps(NEEDS))
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>, _: &mut Output<'_>) -> Result<()> {
        for at in run {
            match &at.what {
                What::Event(Event::Switch(switch)) => {
                    let switched = self.tracker.switch(at, switch, names.model);
                    self.on(at.cpu, switched.prev);
                    // As in perf, a thread that is first seen as it arrives counts as not delayed.
                    let delay = switched.begun.delay.or(switched.begun.is_first.then_some(0));
                    if let Some((times, delay)) = self.on(at.cpu, switched.begun.task).zip(delay) {
                        times.delays.add_until(delay, at.time());
                    }
                }
                What::Event(Event::Wakeup { subject, by, is_new }) => {
                    let task = self.tracker.wake(at, subject, *by, *is_new, names.model);
                    self.on(None, task);
                }
                What::Event(Event::Runtime { tid, nanoseconds }) => {
                    let (task, cpu) = self.tracker.runner(at, *tid, names.model);
                    if let Some(times) = self.on(cpu, task) {
                        times.runtime = times.runtime.saturating_add(*nanoseconds);
                    }
                }
                What::Event(Event::Migration { .. }) => {}
                What::Lost(_) => self.tracker.lose(at.cpu),
            }
        }
        Ok(())
    }

    fn finish(self, warnings: &mut Warnings, _: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        let rows = rows(&self.tracker, &self.times, self.flags);
        warnings.extend(self.gaps);
        self.tracker.warn(warnings);
        warnings.add_if(rows.is_empty(), "no thread arrived on the chosen CPUs during the recording");
        let mut total = Times::default();
        rows.iter().for_each(|row| total.add(&row.times));
        if out.is_json { out.write(json(&rows, &total, warnings)) } else { out.write(text(&rows, &total)) }
    }
}

impl Times {
    fn add(&mut self, other: &Times) {
        self.runtime = self.runtime.saturating_add(other.runtime);
        self.delays.merge(other.delays);
    }

    /// When the longest delay began and ended, if there was any.
    fn longest(&self) -> Option<(Timestamp, Timestamp)> {
        (self.delays.max > 0).then(|| (self.delays.max_start(), self.delays.max_end))
    }
}

/// Rows that tie keep perf's order: by name or by tid, from the last.
fn rows<'a>(tracker: &'a Tracker, times: &Each<Times>, flags: &LatencyFlags) -> Vec<Row<'a>> {
    let row = |(task, &times)| Row { label: tracker.tasks.label_of(TaskId(task)), threads: 1, times };
    let mut rows: Vec<_> =
        times.iter().map(row).filter(|row| row.times.is_seen && row.label.tid != Tid(0)).collect();
    rows.sort_by_key(|row| Reverse(row.label.tid));
    if !flags.pids {
        let mut by_name = BTreeMap::<&str, Row<'_>>::new();
        for row in rows {
            let merged =
                by_name.entry(&row.label.comm).or_insert(Row { threads: 0, times: Times::default(), ..row });
            merged.threads += 1;
            merged.times.add(&row.times);
        }
        rows = by_name.into_values().rev().collect();
    }
    rows.retain(|row| row.times.delays.count > 0);
    let value = |row: &Row<'_>, key: &SortKey| match key {
        SortKey::Avg => row.times.delays.mean(),
        SortKey::Max => row.times.delays.max,
        SortKey::Switch => row.times.delays.count,
        SortKey::Runtime => row.times.runtime,
        SortKey::Pid => row.label.tid.0 as u64,
    };
    rows.sort_by_cached_key(|row| Reverse(flags.sort.iter().map(|key| value(row, key)).collect::<Vec<_>>()));
    rows
}

fn text(rows: &[Row<'_>], total: &Times) -> Vec<u8> {
    let (mut out, rule) = (Vec::new(), |width| format!(" {}\n", "-".repeat(width)));
    out.put("\n").put(rule(139)).put(format!(
        "  {:22}|{:>13}  |{:>7}   | {:16}| {:16}| {:26}| {:23}|\n",
        "Task", "Runtime ms", "Count", "Avg delay ms", "Max delay ms", "Max delay start", "Max delay end"
    ));
    out.put(rule(139));
    let lead = |name: &str, times: &Times| {
        let name = left_aligned(name, 21);
        format!("  {name} |{:11.3} ms |{:9} |", times.runtime as f64 / 1e6, times.delays.count)
    };
    for Row { label, threads, times } in rows {
        let which = if *threads > 1 { format!("({threads})") } else { label.tid.to_string() };
        let (start, end) = times.longest().unwrap_or_default();
        out.put(lead(&format!("{}:{which}", label.comm), times));
        out.put(" avg:")
            .milliseconds(times.delays.mean(), 8)
            .put(" ms | max:")
            .milliseconds(times.delays.max, 8);
        out.put(" ms | max start: ").seconds(start, 12).put(" s | max end: ").seconds(end, 12).put(" s\n");
    }
    out.put(rule(113)).put(lead("TOTAL:", total)).put("\n").put(rule(51)).put("\n");
    out
}

fn json(rows: &[Row<'_>], total: &Times, warnings: &Warnings) -> String {
    let row = |Row { label, threads, times }: &Row<'_>| {
        let is_one = *threads == 1;
        json!({
            "comm": label.comm,
            "tid": is_one.then_some(label.tid.0),
            "pid": label.pid.filter(|_| is_one).map(|pid| pid.0),
            "threads": threads,
            "runtime": times.runtime,
            "count": times.delays.count,
            "total_delay": times.delays.total,
            "avg_delay": times.delays.mean(),
            "max_delay": times.delays.max,
            "max_delay_start": times.longest().map(|(start, _)| start.0),
            "max_delay_end": times.longest().map(|(_, end)| end.0),
        })
    };
    let rows: Vec<_> = rows.iter().map(row).collect();
    let whole =
        json!({"rows": rows, "runtime": total.runtime, "count": total.delays.count, "warnings": warnings});
    format!("{whole}\n")
}
