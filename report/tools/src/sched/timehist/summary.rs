//! The summary of `sched timehist`: each thread's runs, and each CPU's idle time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perfpipe_common::{Cpu, Tid};
use perfpipe_engine::TimeSpan;
use perfpipe_engine::model::Model;
use perfpipe_engine::padding::Append;
use serde_json::{Value, json};

use super::flags::{Filters, TimehistFlags};
use super::lines::{NAME_WIDTH, Page, Run, milliseconds};
use crate::Durations;
use crate::callchains::{Chain, ChainId};
use crate::sched::events::State;
use crate::sched::tasks::{Each, Label, TaskId};

#[derive(Debug, Default)]
struct Runs {
    lengths: Durations,
    /// The mean and the sum of squared deviations, as Welford's method keeps them.
    mean: f64,
    squares: f64,
    sleep: u64,
    iowait: u64,
    preempt: u64,
    delay: u64,
    migrations: u64,
}

#[derive(Debug, Default)]
struct Idleness {
    has_switches: bool,
    runs: Runs,
    /// By where the thread before had stopped.
    causes: BTreeMap<ChainId, Runs>,
}

#[derive(Debug, Default)]
pub struct Summary {
    /// From the first switch to the last.
    pub span: TimeSpan,
    tasks: Each<Runs>,
    cpus: Each<Idleness>,
}

struct TaskRow<'a> {
    label: &'a Label,
    parent: Option<Tid>,
    runs: &'a Runs,
}

struct CpuRow<'a> {
    cpu: u32,
    /// `None` if it never switched, so that it was either idle or busy throughout.
    idle: Option<&'a Runs>,
    causes: Vec<(&'a Chain, &'a Runs)>,
}

pub struct Tables<'a> {
    tasks: Vec<TaskRow<'a>>,
    /// Empty where the filters leave out the idle task.
    cpus: Vec<CpuRow<'a>>,
    cpu_count: u32,
    span: u64,
}

impl Runs {
    #[inline]
    fn add(&mut self, run: &Run) {
        let length = run.length.unwrap_or(0);
        self.lengths.add(length);
        let deviation = length as f64 - self.mean;
        self.mean += deviation / self.lengths.count as f64;
        self.squares += deviation * (length as f64 - self.mean);
        self.delay = self.delay.saturating_add(run.delay.unwrap_or(0));
        let Some((wait, state)) = run.wait else { return };
        let kind = match state {
            State::RUNNABLE => &mut self.preempt,
            State::UNINTERRUPTIBLE => &mut self.iowait,
            _ => &mut self.sleep,
        };
        *kind = kind.saturating_add(wait);
    }

    /// perf's `stddev`: the standard error of the mean, in percent of the mean.
    fn spread(&self) -> f64 {
        if self.lengths.count < 2 || self.lengths.total == 0 {
            return 0.0;
        }
        let count = self.lengths.count as f64;
        100.0 * (self.squares.max(0.0) / (count - 1.0) / count).sqrt() / self.mean
    }
}

impl Summary {
    #[inline]
    pub fn note_switch(&mut self, cpu: Cpu) {
        self.cpus.at(cpu.0).has_switches = true;
    }

    #[inline]
    pub fn add(&mut self, task: TaskId, run: &Run) {
        self.tasks.at(task.0).add(run);
    }

    pub fn add_idle(&mut self, cpu: Cpu, run: &Run) {
        self.cpus.at(cpu.0).runs.add(run);
    }

    pub fn add_idle_cause(&mut self, cpu: Cpu, chain: ChainId, run: &Run) {
        self.cpus.at(cpu.0).causes.entry(chain).or_default().add(run);
    }

    pub fn add_migration(&mut self, task: TaskId) {
        self.tasks.at(task.0).migrations += 1;
    }

    pub fn tables<'a>(&'a self, page: &Page<'a>, filters: &Filters, model: &Model) -> Tables<'a> {
        let row = |(task, runs)| TaskRow {
            label: page.tasks.label_of(TaskId(task)),
            parent: page.tasks.parent(TaskId(task), model),
            runs,
        };
        let mut tasks: Vec<_> = self.tasks.iter().map(row).filter(|row| row.runs.lengths.count > 0).collect();
        tasks.sort_by_key(|row| (Reverse(row.runs.lengths.total), row.label.tid));
        let row = |cpu| {
            let known = self.cpus.get(cpu).filter(|known| known.has_switches);
            let causes = known
                .iter()
                .flat_map(|known| &known.causes)
                .map(|(&id, runs)| (page.callchains.get(id), runs));
            let mut causes: Vec<_> = causes.filter(|(chain, _)| !chain.text.is_empty()).collect();
            causes.sort_by_key(|&(chain, runs)| (Reverse(runs.lengths.total), &chain.text));
            CpuRow { cpu, idle: known.map(|known| &known.runs), causes }
        };
        let cpu_count = page.cpus.max(self.cpus.iter().count() as u32);
        let is_shown = |&cpu: &u32| {
            filters.cpus.admits(Some(Cpu(cpu))) && (page.flags.idle_hist || !filters.names_tasks())
        };
        let cpus = (0..cpu_count).filter(is_shown).map(row).collect();
        Tables { tasks, cpus, cpu_count, span: self.span.last.0.saturating_sub(self.span.first.0) }
    }
}

impl Tables<'_> {
    fn switches(&self) -> u64 {
        let idle = self.cpus.iter().filter_map(|row| row.idle);
        self.tasks.iter().map(|row| row.runs).chain(idle).map(|runs| runs.lengths.count).sum()
    }

    fn run_time(&self) -> u64 {
        self.tasks.iter().fold(0, |sum, row| sum.saturating_add(row.runs.lengths.total))
    }

    pub fn text(&self, flags: &TimehistFlags) -> Vec<u8> {
        let mut text = Vec::new();
        self.write_tasks(flags, &mut text);
        self.write_cpus(&mut text);
        text.put(format!("\n{:>32}: {}\n", "Total number of unique tasks", self.tasks.len()));
        text.put(format!("Total number of context switches: {}\n", self.switches()));
        milliseconds(text.padded("Total run time (msec): ", 34), self.run_time(), 2).pop();
        milliseconds(text.put("\n").padded("Total scheduling time (msec): ", 34), self.span, 2);
        text.put(format!(" (x {})\n", self.cpu_count));
        text
    }

    fn write_tasks(&self, flags: &TimehistFlags, out: &mut Vec<u8>) {
        let shows_waits = flags.state && !flags.idle_hist;
        let (title, columns, last_unit) = match (flags.idle_hist, shows_waits) {
            (true, _) => (
                "Idle-time",
                "sched-out    idle-time   min-idle    avg-idle    max-idle  stddev  migrations",
                "%",
            ),
            (_, true) => (
                "Wait-time",
                " sched-in     run-time      sleep      iowait     preempt       delay",
                "(msec)",
            ),
            _ => (
                "Runtime",
                " sched-in     run-time    min-run     avg-run     max-run  stddev  migrations",
                "%",
            ),
        };
        out.put(format!("\n{title} summary\n{:>NAME_WIDTH$}  parent  {columns}\n", "comm"));
        out.put(format!(
            "{:>49}{:>13}{:>11}{3:>12}{3:>12}       {last_unit}\n",
            "(count)", "(msec)", "(msec)", "(msec)"
        ));
        out.fill(b'-', 117).put("\n");
        for TaskRow { label, parent, runs } in &self.tasks {
            out.padded(&label.text, NAME_WIDTH).put("   ");
            out.decimal(parent.unwrap_or(Tid::NONE).0, 5).put("  ");
            milliseconds(out.decimal(runs.lengths.count, 9).put(" "), runs.lengths.total, 8);
            if shows_waits {
                for duration in [runs.sleep, runs.iowait, runs.preempt, runs.delay] {
                    milliseconds(out, duration, 6).put(" ");
                }
                out.truncate(out.trim_ascii_end().len());
            } else {
                for duration in [runs.lengths.min, runs.lengths.mean(), runs.lengths.max] {
                    milliseconds(out, duration, 6).put(" ");
                }
                out.put(format!(" {:5.2}   {:5}", runs.spread() as f32, runs.migrations));
            }
            out.put("\n");
        }
    }

    fn write_cpus(&self, out: &mut Vec<u8>) {
        if self.cpus.is_empty() {
            return;
        }
        out.put("\nIdle stats:\n");
        for row in &self.cpus {
            out.put("    CPU ").decimal(row.cpu, 2);
            let Some(idle) = row.idle else {
                out.put(" has no switch in the time window\n");
                continue;
            };
            let percent =
                if self.span == 0 { 0.0 } else { 100.0 * idle.lengths.total as f64 / self.span as f64 };
            milliseconds(out.put(" idle for "), idle.lengths.total, 6)
                .put(format!(" msec  ({percent:6.2}%)\n"));
        }
        for (number, row) in self.cpus.iter().filter(|row| !row.causes.is_empty()).enumerate() {
            out.put(if number == 0 { "\nIdle stats by callchain:\n" } else { "\n" });
            let idle = row.idle.map_or(0, |idle| idle.lengths.total);
            milliseconds(out.put("  CPU ").decimal(row.cpu, 2).put(":"), idle, 6);
            out.put(format!(
                " msec\n  Idle time (msec)     Count  Callchains\n  {:-<16}  {0:-<8}  {0:-<50}\n",
                ""
            ));
            for (chain, runs) in &row.causes {
                milliseconds(out.put("  "), runs.lengths.total, 12).decimal(runs.lengths.count, 9);
                out.put("  ").put(&chain.text).put("\n");
            }
        }
    }

    pub fn json(&self) -> Value {
        let task = |TaskRow { label, parent, runs }: &TaskRow<'_>| {
            json!({
                "comm": label.comm, "tid": label.tid.0, "pid": label.pid.map(|pid| pid.0), "parent": parent.map(|tid| tid.0),
                "count": runs.lengths.count, "total": runs.lengths.total, "min": runs.lengths.min, "avg": runs.lengths.mean(), "max": runs.lengths.max,
                "stddev_percent": runs.spread(), "migrations": runs.migrations,
                "sleep": runs.sleep, "iowait": runs.iowait, "preempt": runs.preempt, "delay": runs.delay,
            })
        };
        let cause = |(chain, runs): &(&Chain, &Runs)| json!({"callchain": chain.json, "idle": runs.lengths.total, "count": runs.lengths.count});
        let cpu = |row: &CpuRow<'_>| {
            let causes: Value = row.causes.iter().map(cause).collect();
            json!({"cpu": row.cpu, "idle": row.idle.map(|idle| idle.lengths.total), "callchains": causes})
        };
        json!({
            "tasks": self.tasks.iter().map(task).collect::<Value>(),
            "cpus": self.cpus.iter().map(cpu).collect::<Value>(),
            "switches": self.switches(),
            "total": self.run_time(),
            "span": self.span,
        })
    }
}
