//! `sched timehist`: a line for each time that a thread left a CPU.
//!
//! This thread only chooses the lines and works out their figures. Workers turn them into text.

mod flags;
mod lines;
mod summary;

use anyhow::Result;
use flags::Filters;
pub use flags::TimehistFlags;
use lines::{Content, Line, Page, Run};
use perfpipe_common::{Metadata, Tid, Timestamp};
use summary::Summary;

use super::events::{Event, MOST_CPUS, Needs, SchedDecoder, State, Switch};
use super::tasks::{Each, TaskId};
use super::tracker::Tracker;
use crate::callchains::{self, Callchains, ChainId};
use crate::{Analysis, Events, Listing, Names, Occurrence, Output, Warnings, What};

const SCHEDULER_FRAMES: [&str; 3] = ["schedule", "__schedule", "preempt_schedule"];

/// `sched timehist`: a line for each time that a thread left a CPU.
pub struct Timehist<'a> {
    flags: &'a TimehistFlags,
    filters: Filters,
    needs: Needs,
    tracker: Tracker,
    callchains: Callchains,
    summary: Summary,
    /// For each CPU, the thread that last left it, and where.
    last_left: Each<Option<(TaskId, ChainId)>>,
    /// Each task's priority as it last arrived.
    priorities: Each<Option<i16>>,
    /// How many CPUs the machine has.
    cpus: u32,
    lines: Listing<Line>,
    gaps: Vec<String>,
}

impl<'a> Timehist<'a> {
    /// It fails for a flag that is not valid.
    pub fn new(flags: &'a TimehistFlags, max_stack: usize) -> Result<Self> {
        let shows_stacks = if flags.idle_hist { flags.has_summary() } else { flags.has_lines() };
        let needs = Needs {
            runtimes: false,
            migrations: flags.migrations || flags.pre_migrations || flags.has_summary(),
            depth: if shows_stacks && !flags.no_call_graph { callchains::depth_for(max_stack) } else { 0 },
        };
        Ok(Timehist {
            flags,
            filters: Filters::new(flags)?,
            needs,
            tracker: Tracker::default(),
            callchains: Callchains::without(&SCHEDULER_FRAMES),
            summary: Summary::default(),
            last_left: Each::default(),
            priorities: Each::default(),
            cpus: 0,
            lines: Listing::new(),
            gaps: Vec::new(),
        })
    }

    #[inline]
    fn admits(&self, task: TaskId, priority: Option<i16>) -> bool {
        !self.filters.names_tasks() || self.filters.admits(self.tracker.tasks.label_of(task), priority)
    }

    fn is_in_window(&self, at: &Occurrence<Event>) -> bool {
        self.filters.time.contains(at.time()) && self.filters.cpus.admits(at.cpu)
    }

    #[inline]
    fn switch(&mut self, at: &Occurrence<Event>, switch: &Switch, names: &Names<'_>) {
        let (flags, cpu) = (self.flags, at.cpu.unwrap_or_default());
        let switched = self.tracker.switch(at, switch, names.model);
        let (task, stay, is_idle) = (switched.prev, switched.ended, switch.prev.tid == Tid(0));
        *self.priorities.at(switched.begun.task.0) = Some(switch.next_prio);
        let chain = self.callchains.of(at.stack, names);
        let before = std::mem::replace(self.last_left.at(cpu.0), (!is_idle).then_some((task, chain)));

        // A run that reaches into the window is cut to it.
        let window = self.filters.time;
        if at.time() < window.first || stay.map_or(at.time(), |stay| stay.since) > window.last {
            return;
        }
        let end = at.time().min(window.last);
        self.summary.span.include(end);
        let first_prio = stay.map_or(switch.prev_prio, |stay| stay.prio);
        if !self.filters.cpus.admits(at.cpu) {
            return;
        }
        self.summary.note_switch(cpu);
        if (flags.idle_hist && !is_idle) || !self.admits(task, Some(first_prio)) {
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
        if flags.has_summary() {
            if is_idle { self.summary.add_idle(cpu, &run) } else { self.summary.add(task, &run) }
        }
        if flags.idle_hist {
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
        if !self.flags.idle_hist && self.is_in_window(at) && (admits(by) || admits(subject)) {
            self.push(at.time(), at, by, content);
        }
    }

    #[inline]
    fn push(&mut self, time: Timestamp, at: &Occurrence<Event>, task: TaskId, content: Content) {
        if self.flags.has_lines() {
            let (cpu, task) = (at.cpu.unwrap_or_default(), self.tracker.tasks.label_id(task));
            self.lines.held.push(Line { time, cpu, task, content });
        }
    }
}

impl Analysis for Timehist<'_> {
    type Decoder = SchedDecoder;

    fn decoder(&mut self, metadata: &Metadata) -> Result<SchedDecoder> {
        self.tracker.tasks.model_has_grown();
        let online = metadata.features.cpu_counts().map_or(0, |(_, online)| online);
        self.cpus = self.cpus.max(online.min(MOST_CPUS));
        SchedDecoder::new(metadata, self.needs).inspect(|decoder| self.gaps = decoder.gaps(self.needs))
    }

    fn consume(&mut self, run: Events<'_, Event>, names: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        self.filters.time = names.span(&self.filters.wanted_time);
        for at in run {
            match at.what {
                What::Event(Event::Switch(ref switch)) => self.switch(at, switch, names),
                What::Event(Event::Wakeup { ref subject, by, is_new }) => {
                    let task = self.tracker.wake(at, subject, by, is_new, names.model);
                    if self.flags.wakeups {
                        self.show(at, by, task, Content::Wakeup(self.tracker.tasks.label_id(task)), names);
                    }
                }
                What::Event(Event::Migration { ref subject, by, from, to }) => {
                    let task = self.tracker.migrate(at, subject, by, names.model);
                    if self.is_in_window(at) {
                        self.summary.add_migration(task);
                    }
                    if self.flags.migrations {
                        let subject = self.tracker.tasks.label_id(task);
                        self.show(at, by, task, Content::Migration { subject, from, to }, names);
                    }
                }
                What::Event(Event::Runtime { .. }) => {}
                What::Lost(count) => {
                    self.tracker.lose(at.cpu);
                    if count > 0 && self.filters.time.contains(at.time()) {
                        let nobody = self.tracker.tasks.find(Tid(0), at.moment, names.model);
                        self.push(at.time(), at, nobody, Content::Lost(count));
                    }
                }
            }
            if self.lines.is_full() {
                self.pause(out)?;
            }
        }
        Ok(())
    }

    fn pause(&mut self, out: &mut Output<'_>) -> Result<()> {
        if !self.flags.has_lines() {
            return Ok(());
        }
        let (flags, tasks, callchains) = (self.flags, &self.tracker.tasks, &self.callchains);
        let page = Page { flags, tasks, callchains, cpus: self.cpus };
        self.lines.write(
            out,
            || page.heading(),
            |line, to| page.text(line, to),
            |line, to| page.json(line, to),
        )
    }

    fn finish(mut self, warnings: &mut Warnings, names: &Names<'_>, out: &mut Output<'_>) -> Result<()> {
        self.pause(out)?;
        warnings.extend(self.gaps);
        self.tracker.warn(warnings);
        warnings.add_if(self.lines.written == Some(0), "no switch of the recording passes the filters");
        let (flags, tasks, callchains) = (self.flags, &self.tracker.tasks, &self.callchains);
        let page = Page { flags, tasks, callchains, cpus: self.cpus };
        let tables = flags.has_summary().then(|| self.summary.tables(&page, &self.filters, names.model));
        if !out.is_json {
            return out.write(tables.map(|tables| tables.text(flags)).unwrap_or_default());
        }
        let summary = tables.map(|tables| tables.json()).unwrap_or_default();
        let opening = if flags.has_lines() { "\n]," } else { "{" };
        out.write(format!("{opening}\"summary\":{summary},\"warnings\":{}}}\n", serde_json::json!(warnings)))
    }
}
