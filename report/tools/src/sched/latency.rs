//! `sched latency`: how long each thread waited for a CPU while it was ready to run.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use perfpipe_common::{Cpu, Metadata, Tid};
use serde_json::json;

use super::CANNOT_WRITE;
use super::events::{Event, Needs, SchedDecoder};
use super::tasks::{Each, Label, TaskId};
use super::tracker::Tracker;
use crate::{Analysis, Events, Names, What};

const NEEDS: Needs = Needs { runtimes: true, migrations: false, depth: 0 };

/// What orders the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[expect(missing_docs, reason = "clap would show the comments in the help")]
pub enum SortKey {
    Avg,
    Max,
    Switch,
    Runtime,
    Pid,
}

/// What `sched latency` is asked for.
#[derive(Debug)]
pub struct LatencyOptions {
    /// JSON in place of perf's columns.
    pub is_json: bool,
    /// The first decides, and the others break ties.
    pub sort: Vec<SortKey>,
    /// Sorted. Empty for all.
    pub cpus: Vec<Cpu>,
    /// Whether threads of one name stay apart.
    pub per_thread: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Figures {
    /// Whether the thread was seen on the chosen CPUs.
    is_seen: bool,
    runtime: u64,
    count: u64,
    total_delay: u64,
    max_delay: u64,
    max_end: u64,
}

struct Row<'a> {
    label: &'a Label,
    threads: usize,
    figures: Figures,
}

/// `sched latency`: how long each thread waited for a CPU.
pub struct Latency<'a> {
    options: &'a LatencyOptions,
    out: &'a mut (dyn Write + Send),
    tracker: Tracker,
    figures: Each<Figures>,
    gaps: Vec<String>,
}

impl<'a> Latency<'a> {
    /// It writes to `out` at the end.
    pub fn new(options: &'a LatencyOptions, out: &'a mut (dyn Write + Send)) -> Self {
        Latency { options, out, tracker: Tracker::default(), figures: Each::default(), gaps: Vec::new() }
    }

    #[inline]
    fn on(&mut self, cpu: Option<Cpu>, task: TaskId) -> Option<&mut Figures> {
        let cpus = &self.options.cpus;
        (cpus.is_empty() || cpus.binary_search(&cpu?).is_ok()).then(|| {
            let figures = self.figures.at(task.0);
            figures.is_seen = true;
            figures
        })
    }
}

impl Analysis for Latency<'_> {
    type Decoder = SchedDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<SchedDecoder> {
        self.tracker.tasks.model_has_grown();
        SchedDecoder::new(metadata, NEEDS).inspect(|decoder| self.gaps = decoder.gaps(NEEDS))
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>) -> Result<()> {
        for at in run {
            match &at.what {
                What::Event(Event::Switch(switch)) => {
                    let switched = self.tracker.switch(at, switch, names.model);
                    self.on(at.cpu, switched.prev);
                    // As in perf, a thread that is first seen as it arrives counts as not delayed.
                    let delay = switched.begun.delay.or(switched.begun.is_first.then_some(0));
                    if let Some((figures, delay)) = self.on(at.cpu, switched.begun.task).zip(delay) {
                        let (total_delay, max_delay, max_end) = (delay, delay, at.time().0);
                        figures.add(&Figures {
                            count: 1,
                            total_delay,
                            max_delay,
                            max_end,
                            ..Figures::default()
                        });
                    }
                }
                What::Event(Event::Wakeup { subject, by, is_new }) => {
                    let task = self.tracker.wake(at, subject, *by, *is_new, names.model);
                    self.figures.at(task.0).is_seen |= self.options.cpus.is_empty();
                }
                What::Event(Event::Runtime { tid, nanoseconds }) => {
                    let (task, cpu) = self.tracker.runner(at, *tid, names.model);
                    if let Some(figures) = self.on(cpu, task) {
                        figures.runtime = figures.runtime.saturating_add(*nanoseconds);
                    }
                }
                What::Event(Event::Migration { .. }) => {}
                What::Lost(_) => self.tracker.lose(at.cpu),
            }
        }
        Ok(())
    }

    fn finish(self, warnings: &[String], _: &Names<'_>) -> Result<Vec<String>> {
        let rows = rows(&self.tracker, &self.figures, self.options);
        let mut own = [self.gaps, self.tracker.warnings()].concat();
        own.extend(
            rows.is_empty().then(|| "no thread arrived on the chosen CPUs during the recording".to_owned()),
        );
        let mut total = Figures::default();
        rows.iter().for_each(|row| total.add(&row.figures));
        let mut out = BufWriter::new(self.out);
        let written = if self.options.is_json {
            write_json(&rows, &total, &[warnings, &own].concat(), &mut out)
        } else {
            write_text(&rows, &total, &mut out)
        };
        written.and_then(|()| out.flush()).context(CANNOT_WRITE)?;
        Ok(own)
    }
}

impl Figures {
    #[inline]
    fn add(&mut self, other: &Figures) {
        self.runtime = self.runtime.saturating_add(other.runtime);
        self.count += other.count;
        self.total_delay = self.total_delay.saturating_add(other.total_delay);
        if other.max_delay > self.max_delay {
            (self.max_delay, self.max_end) = (other.max_delay, other.max_end);
        }
    }

    fn mean_delay(&self) -> u64 {
        self.total_delay / self.count.max(1)
    }

    fn max_start(&self) -> u64 {
        self.max_end - self.max_delay
    }
}

/// Rows that tie keep perf's order: by name or by tid, from the last.
fn rows<'a>(tracker: &'a Tracker, figures: &Each<Figures>, options: &LatencyOptions) -> Vec<Row<'a>> {
    let row = |(task, &figures)| Row { label: tracker.tasks.label_of(TaskId(task)), threads: 1, figures };
    let mut rows: Vec<_> =
        figures.iter().map(row).filter(|row| row.figures.is_seen && row.label.tid != Tid(0)).collect();
    rows.sort_by_key(|row| Reverse(row.label.tid));
    if !options.per_thread {
        let mut by_name = BTreeMap::<&str, Row<'_>>::new();
        for row in rows {
            let merged = by_name.entry(&row.label.comm).or_insert(Row {
                threads: 0,
                figures: Figures::default(),
                ..row
            });
            merged.threads += 1;
            merged.figures.add(&row.figures);
        }
        rows = by_name.into_values().rev().collect();
    }
    rows.retain(|row| row.figures.count > 0);
    let value = |row: &Row<'_>, key: &SortKey| match key {
        SortKey::Avg => row.figures.mean_delay(),
        SortKey::Max => row.figures.max_delay,
        SortKey::Switch => row.figures.count,
        SortKey::Runtime => row.figures.runtime,
        SortKey::Pid => row.label.tid.0 as u64,
    };
    rows.sort_by_cached_key(|row| {
        Reverse(options.sort.iter().map(|key| value(row, key)).collect::<Vec<_>>())
    });
    rows
}

fn write_text(rows: &[Row<'_>], total: &Figures, out: &mut impl Write) -> io::Result<()> {
    let rule = |width| format!(" {}", "-".repeat(width));
    let milliseconds = |nanoseconds: u64| nanoseconds as f64 / 1e6;
    let seconds = |time: u64| format!("{}.{:06}", time / 1_000_000_000, time % 1_000_000_000 / 1000);
    writeln!(out, "\n{}", rule(139))?;
    writeln!(
        out,
        "  {:22}|{:>13}  |{:>7}   | {:16}| {:16}| {:26}| {:23}|",
        "Task", "Runtime ms", "Count", "Avg delay ms", "Max delay ms", "Max delay start", "Max delay end"
    )?;
    writeln!(out, "{}", rule(139))?;
    for Row { label, threads, figures } in rows {
        let which = if *threads > 1 { format!("({threads})") } else { label.tid.to_string() };
        writeln!(
            out,
            "  {:21} |{:11.3} ms |{:9} | avg:{:8.3} ms | max:{:8.3} ms | max start: {:>12} s | max end: {:>12} s",
            format!("{}:{which}", label.comm),
            milliseconds(figures.runtime),
            figures.count,
            milliseconds(figures.mean_delay()),
            milliseconds(figures.max_delay),
            seconds(figures.max_start()),
            seconds(figures.max_end)
        )?;
    }
    writeln!(out, "{}", rule(113))?;
    writeln!(out, "  {:21} |{:11.3} ms |{:9} |", "TOTAL:", milliseconds(total.runtime), total.count)?;
    writeln!(out, "{}\n", rule(51))
}

fn write_json(
    rows: &[Row<'_>],
    total: &Figures,
    warnings: &[String],
    out: &mut impl Write,
) -> io::Result<()> {
    let row = |Row { label, threads, figures }: &Row<'_>| {
        let (is_one, was_delayed) = (*threads == 1, figures.max_delay > 0);
        json!({
            "comm": label.comm,
            "tid": is_one.then_some(label.tid.0),
            "pid": label.pid.filter(|_| is_one).map(|pid| pid.0),
            "threads": threads,
            "runtime": figures.runtime,
            "count": figures.count,
            "total_delay": figures.total_delay,
            "avg_delay": figures.mean_delay(),
            "max_delay": figures.max_delay,
            "max_delay_start": was_delayed.then(|| figures.max_start()),
            "max_delay_end": was_delayed.then_some(figures.max_end),
        })
    };
    let rows: Vec<_> = rows.iter().map(row).collect();
    writeln!(
        out,
        "{}",
        json!({"rows": rows, "runtime": total.runtime, "count": total.count, "warnings": warnings})
    )
}
