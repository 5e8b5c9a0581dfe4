//! `sched timehist`: a line for each time that a thread left a CPU.
//!
//! This thread only chooses the lines and works out their figures. Workers turn them into text.

mod lines;
mod summary;

use std::io::Write;

use anyhow::{Context, Result};
pub use lines::Columns;
use lines::{Content, Line, Page, Run};
use perfpipe_common::{Cpu, Metadata, Pid, Tid, Timestamp};
use perfpipe_engine::TimeSpan;
use perfpipe_engine::workers::{Workers, write_in_order};
use summary::Summary;

use super::CANNOT_WRITE;
use super::events::{Event, MOST_CPUS, Needs, SchedDecoder, State, Switch};
use super::tasks::{Each, TaskId};
use super::tracker::Tracker;
use crate::callchains::{self, Callchains, ChainId};
use crate::{Analysis, Events, Names, Occurrence, What};

const LINES_PER_JOB: usize = 1024;
const MOST_HELD_LINES: usize = 16 * LINES_PER_JOB;
const SCHEDULER_FRAMES: [&str; 3] = ["schedule", "__schedule", "preempt_schedule"];

/// An empty list admits all.
#[derive(Debug)]
pub struct Filters {
    /// Only these processes. Empty for all.
    pub pids: Vec<Pid>,
    /// Only these threads. Empty for all.
    pub tids: Vec<Tid>,
    /// Sorted.
    pub cpus: Vec<Cpu>,
    /// Only threads of these priorities. Empty for all.
    pub priorities: Vec<i16>,
    /// Only the events in this span.
    pub time: TimeSpan,
}

/// What `sched timehist` is asked for.
#[derive(Debug)]
pub struct TimehistOptions {
    /// JSON in place of perf's columns.
    pub is_json: bool,
    /// What a line has besides its times.
    pub columns: Columns,
    /// Which events get a line.
    pub filters: Filters,
    /// Whether events get lines at all.
    pub lines: bool,
    /// Totals follow the lines.
    pub summary: bool,
    /// Wake-ups get lines too.
    pub wakeups: bool,
    /// So do moves between CPUs.
    pub migrations: bool,
    /// Shows only idle time, and credits it to the thread that ran before.
    pub idle: bool,
    /// `None` for no callchains.
    pub max_stack: Option<usize>,
}

/// `sched timehist`: a line for each time that a thread left a CPU.
pub struct Timehist<'a> {
    options: &'a TimehistOptions,
    workers: Workers,
    out: &'a mut (dyn Write + Send),
    tracker: Tracker,
    callchains: Callchains,
    summary: Summary,
    /// For each CPU, the thread that last left it, and where.
    last_left: Each<Option<(TaskId, ChainId)>>,
    /// Each task's priority as it last arrived.
    priorities: Each<Option<i16>>,
    /// How many CPUs the machine has.
    cpus: u32,
    lines: Vec<Line>,
    /// `None` until the heading is written.
    lines_written: Option<usize>,
    gaps: Vec<String>,
}

impl Filters {
    fn names_tasks(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.priorities.is_empty())
    }

    fn admits_cpu(&self, cpu: Cpu) -> bool {
        self.cpus.is_empty() || self.cpus.binary_search(&cpu).is_ok()
    }
}

impl<'a> Timehist<'a> {
    /// It writes to `out` as it goes.
    pub fn new(options: &'a TimehistOptions, workers: Workers, out: &'a mut (dyn Write + Send)) -> Self {
        Timehist {
            options,
            workers,
            out,
            tracker: Tracker::default(),
            callchains: Callchains::without(&SCHEDULER_FRAMES),
            summary: Summary::default(),
            last_left: Each::default(),
            priorities: Each::default(),
            cpus: 0,
            lines: Vec::new(),
            lines_written: None,
            gaps: Vec::new(),
        }
    }

    /// Where the priority is unknown, it passes.
    #[inline]
    fn admits(&self, task: TaskId, priority: Option<i16>) -> bool {
        let filters = &self.options.filters;
        !filters.names_tasks() || {
            let label = self.tracker.tasks.label_of(task);
            (filters.pids.is_empty() || filters.pids.contains(&label.pid.unwrap_or(Pid(label.tid.0))))
                && (filters.tids.is_empty() || filters.tids.contains(&label.tid))
                && (filters.priorities.is_empty()
                    || priority.is_none_or(|priority| filters.priorities.contains(&priority)))
        }
    }

    fn is_in_window(&self, at: &Occurrence<Event>) -> bool {
        let filters = &self.options.filters;
        filters.time.contains(at.time()) && filters.admits_cpu(at.cpu.unwrap_or_default())
    }

    #[inline]
    fn switch(&mut self, at: &Occurrence<Event>, switch: &Switch, names: &Names<'_>) {
        let (options, cpu) = (self.options, at.cpu.unwrap_or_default());
        let switched = self.tracker.switch(at, switch, names.model);
        let (task, stay, is_idle) = (switched.prev, switched.ended, switch.prev.tid == Tid(0));
        *self.priorities.at(switched.begun.task.0) = Some(switch.next_prio);
        let chain = self.callchains.of(at.stack, names);
        let before = std::mem::replace(self.last_left.at(cpu.0), (!is_idle).then_some((task, chain)));

        // A run that reaches into the window is cut to it.
        let window = options.filters.time;
        if at.time() < window.first || stay.map_or(at.time(), |stay| stay.since) > window.last {
            return;
        }
        let end = at.time().min(window.last);
        self.summary.span.include(end);
        let first_prio = stay.map_or(switch.prev_prio, |stay| stay.prio);
        if !options.filters.admits_cpu(cpu) {
            return;
        }
        self.summary.note_switch(cpu);
        if (options.idle && !is_idle) || !self.admits(task, Some(first_prio)) {
            return;
        }
        let run = Run {
            state: if is_idle { State::IDLE } else { switch.state },
            priorities: (first_prio, switch.prev_prio),
            wait: stay.and_then(|stay| stay.wait),
            delay: stay.and_then(|stay| stay.delay),
            pre_migration: stay.map_or(0, |stay| stay.pre_migration),
            length: stay.map(|stay| end.0 - stay.since.max(window.first).0),
            next: switch.next,
            chain,
        };
        if options.summary {
            if is_idle { self.summary.add_idle(cpu, &run) } else { self.summary.add(task, &run) }
        }
        if options.idle {
            let Some((sleeper, chain)) = before.filter(|_| stay.is_some()) else { return };
            self.summary.add(sleeper, &Run { wait: None, delay: None, ..run });
            self.summary.add_idle_cause(cpu, chain, &run);
        }
        self.push(end, at, task, Content::Run(run));
    }

    /// A wake-up or a migration shows if either of its two threads passes the filters.
    fn show(
        &mut self,
        at: &Occurrence<Event>,
        by: Tid,
        subject: TaskId,
        content: Content,
        names: &Names<'_>,
    ) {
        let by = self.tracker.tasks.find(by, at.moment, names.model);
        let admits = |task: TaskId| self.admits(task, self.priorities.get(task.0).copied().flatten());
        if !self.options.idle && self.is_in_window(at) && (admits(by) || admits(subject)) {
            self.push(at.time(), at, by, content);
        }
    }

    #[inline]
    fn push(&mut self, time: Timestamp, at: &Occurrence<Event>, task: TaskId, content: Content) {
        if self.options.lines {
            let (cpu, task) = (at.cpu.unwrap_or_default(), self.tracker.tasks.label_id(task));
            self.lines.push(Line { time, cpu, task, content });
        }
    }

    fn write_lines(&mut self) -> std::io::Result<()> {
        if !self.options.lines {
            return Ok(());
        }
        let (options, tasks, callchains) = (self.options, &self.tracker.tasks, &self.callchains);
        let page = Page { options, tasks, callchains, cpus: self.cpus };
        if self.lines_written.is_none() {
            self.out.write_all(page.heading().as_bytes())?;
        }
        let first = self.lines_written.unwrap_or(0);
        let jobs = self.lines.chunks(LINES_PER_JOB).enumerate();
        write_in_order(&mut self.workers.states(|| ()), jobs, self.out, |(), (job, lines), text| {
            (first + job * LINES_PER_JOB..)
                .zip(lines)
                .for_each(|(number, line)| page.write(number, line, text));
        })?;
        self.lines_written = Some(first + self.lines.len());
        self.lines.clear();
        Ok(())
    }
}

impl Analysis for Timehist<'_> {
    type Decoder = SchedDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<SchedDecoder> {
        let options = self.options;
        self.tracker.tasks.model_has_grown();
        let online = metadata.features.cpu_counts().map_or(0, |(_, online)| online);
        self.cpus = self.cpus.max(online.min(MOST_CPUS));
        let shows_stacks = if options.idle { options.summary } else { options.lines };
        let needs = Needs {
            runtimes: false,
            migrations: options.migrations || options.columns.pre_migration || options.summary,
            depth: options.max_stack.filter(|_| shows_stacks).map_or(0, callchains::depth_for),
        };
        SchedDecoder::new(metadata, needs).inspect(|decoder| self.gaps = decoder.gaps(needs))
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>) -> Result<()> {
        for at in run {
            match at.what {
                What::Event(Event::Switch(ref switch)) => self.switch(at, switch, names),
                What::Event(Event::Wakeup { ref subject, by, is_new }) => {
                    let task = self.tracker.wake(at, subject, by, is_new, names.model);
                    if self.options.wakeups {
                        self.show(at, by, task, Content::Wakeup(self.tracker.tasks.label_id(task)), names);
                    }
                }
                What::Event(Event::Migration { ref subject, by, from, to }) => {
                    let task = self.tracker.migrate(at, subject, by, names.model);
                    if self.is_in_window(at) {
                        self.summary.add_migration(task);
                    }
                    if self.options.migrations {
                        let subject = self.tracker.tasks.label_id(task);
                        self.show(at, by, task, Content::Migration { subject, from, to }, names);
                    }
                }
                What::Event(Event::Runtime { .. }) => {}
                What::Lost(count) => {
                    self.tracker.lose(at.cpu);
                    if count > 0 && self.options.filters.time.contains(at.time()) {
                        let nobody = self.tracker.tasks.find(Tid(0), at.moment, names.model);
                        self.push(at.time(), at, nobody, Content::Lost(count));
                    }
                }
            }
            if self.lines.len() == MOST_HELD_LINES {
                self.pause()?;
            }
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<()> {
        self.write_lines().context(CANNOT_WRITE)
    }

    fn finish(mut self, warnings: &[String], names: &Names<'_>) -> Result<Vec<String>> {
        self.write_lines().context(CANNOT_WRITE)?;
        let options = self.options;
        let mut own = [self.gaps, self.tracker.warnings()].concat();
        own.extend(
            (self.lines_written == Some(0))
                .then(|| "no switch of the recording passes the filters".to_owned()),
        );
        let tasks = &self.tracker.tasks;
        let page = Page { options, tasks, callchains: &self.callchains, cpus: self.cpus };
        let tables = options.summary.then(|| self.summary.tables(&page, names.model));
        let ending = if options.is_json {
            let summary = tables.map(|tables| tables.json());
            let warnings = serde_json::json!([warnings, &own].concat());
            let opening = if options.lines { "\n]," } else { "{" };
            format!("{opening}\"summary\":{},\"warnings\":{warnings}}}\n", summary.unwrap_or_default())
                .into_bytes()
        } else {
            tables.map(|tables| tables.text(options)).unwrap_or_default()
        };
        self.out.write_all(&ending).context(CANNOT_WRITE)?;
        Ok(own)
    }
}
