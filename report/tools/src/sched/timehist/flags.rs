//! What `sched timehist` is asked for.

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_common::text::parse_cpu_list;
use perfpipe_engine::{TimeRanges, TimeSpan};

use crate::sched::tasks::Label;
use crate::{Cpus, only_span};

/// The flags of `sched timehist`.
#[derive(Args, Debug)]
#[group(skip)]
pub struct TimehistFlags {
    /// Show only the summary
    #[arg(short, long, conflicts_with_all = ["wakeups", "next"])]
    pub(super) summary: bool,
    /// Add the summary to the lines
    #[arg(short = 'S', long)]
    pub(super) with_summary: bool,
    /// Also show wake-ups
    #[arg(short, long)]
    pub(super) wakeups: bool,
    /// Also show migrations
    #[arg(short = 'M', long)]
    pub(super) migrations: bool,
    /// Show only idle time; the summary credits it to the thread that ran before
    #[arg(short = 'I', long)]
    pub(super) idle_hist: bool,
    /// Mark each line's CPU in a column of its own
    #[arg(short = 'V', long)]
    pub(super) cpu_visual: bool,
    /// Show the thread that ran next
    #[arg(short, long)]
    pub(super) next: bool,
    /// Show the state that the thread left in, and in the summary the kinds of wait
    #[arg(long)]
    pub(super) state: bool,
    /// Show the thread's priority
    #[arg(long)]
    pub(super) show_prio: bool,
    /// Show the part of each delay that passed before a migration
    #[arg(short = 'P', long)]
    pub(super) pre_migrations: bool,
    /// Show callchains, if the recording has them (the default)
    #[arg(short = 'g', long, overrides_with = "no_call_graph")]
    call_graph: bool,
    /// Leave out callchains
    #[arg(long)]
    pub(super) no_call_graph: bool,
    /// Only these processes
    #[arg(short, long, value_name = "PID,…", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(short, long, value_name = "TID,…", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// Only these priorities, such as 0,100-119
    #[arg(long, value_name = "LIST")]
    prio: Option<String>,
    /// Only this time, in seconds; either end may be left out
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRanges>,
}

impl TimehistFlags {
    pub(super) fn has_lines(&self) -> bool {
        !self.summary
    }

    pub(super) fn has_summary(&self) -> bool {
        self.summary || self.with_summary
    }
}

/// An empty list admits all.
pub struct Filters {
    pids: Vec<i32>,
    tids: Vec<i32>,
    priorities: Vec<i16>,
    pub cpus: Cpus,
    pub wanted_time: TimeRanges,
    /// What that is in the recording.
    pub time: TimeSpan,
}

impl Filters {
    pub fn new(flags: &TimehistFlags) -> Result<Filters> {
        // Priorities are listed as CPUs are.
        let priorities = parse_cpu_list(flags.prio.as_deref().unwrap_or_default())
            .ok()
            .filter(|list| list.iter().all(|number| number.0 < 140))
            .context("--prio takes priorities from 0 to 139, such as 0,100-119")?;
        Ok(Filters {
            pids: flags.pid.clone(),
            tids: flags.tid.clone(),
            priorities: priorities.iter().map(|number| number.0 as i16).collect(),
            cpus: Cpus::parse(flags.cpu.as_deref())?,
            wanted_time: only_span(flags.time.as_ref())?,
            time: TimeSpan::ALL,
        })
    }

    pub fn names_tasks(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.priorities.is_empty())
    }

    /// Where the priority is unknown, it passes.
    pub fn admits(&self, label: &Label, priority: Option<i16>) -> bool {
        (self.pids.is_empty() || self.pids.contains(&label.pid.map_or(label.tid.0, |pid| pid.0)))
            && (self.tids.is_empty() || self.tids.contains(&label.tid.0))
            && (self.priorities.is_empty() || priority.is_none_or(|own| self.priorities.contains(&own)))
    }
}
