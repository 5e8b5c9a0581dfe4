//! Which samples the user asked for.

use std::fs;

use anyhow::{Context, Result, bail};
use foldhash::HashSet;
use perfpipe_common::profile::{Shard, Text};
use perfpipe_common::{Cpu, EventIndex, Pid, Tid, Timestamp};

use crate::core_kinds::JoinedEvents;
use crate::frames::{Frame, Module};
use crate::index::{Batch, TimeSpan};
use crate::model::KERNEL_NAMES;
use crate::reshape::Reshape;
use crate::time_ranges::TimeRanges;

/// Names to keep. An empty list keeps all.
#[derive(Clone, Debug, Default)]
pub struct Names(HashSet<String>);

impl Names {
    /// Each item is a name, or `file://PATH` for a file with a name on each line.
    pub fn gather(items: &[String]) -> Result<Names> {
        let mut names = HashSet::default();
        for item in items {
            let text = match item.strip_prefix("file://") {
                Some(path) => {
                    fs::read_to_string(path).with_context(|| format!("cannot read the list {path}"))?
                }
                None => item.clone(),
            };
            let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            names.extend(lines.filter(|line| !line.is_empty()).map(str::to_owned));
        }
        if names.is_empty() && !items.is_empty() {
            bail!("the list `{}` holds no names", items.join(","));
        }
        Ok(Names(names))
    }

    /// Whether no name was given.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn admits(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(name)
    }

    /// The name, if there is just one.
    pub fn only(&self) -> Option<&str> {
        self.0.iter().next().filter(|_| self.0.len() == 1).map(String::as_str)
    }
}

/// Which samples count. In a profile, the filters on time and CPU drop samples altogether, and the others leave
/// the totals alone.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `--time`.
    pub times: TimeRanges,
    /// `--cpu`, sorted.
    pub cpus: Vec<Cpu>,
    /// `--event`.
    pub event: Option<EventIndex>,
    /// The events that count as one.
    pub joined: JoinedEvents,
    /// `--comms`.
    pub comms: Names,
    /// `--pid`.
    pub pids: Vec<Pid>,
    /// `--tid`.
    pub tids: Vec<Tid>,
    /// `--dsos`.
    pub dsos: Names,
    /// `--symbols`.
    pub symbols: Names,
    /// `--hide-unresolved`.
    pub hides_unresolved: bool,
    /// A sample must have one of the values given for each of these keys. Only a profile has labels.
    pub labels: Vec<(Text, Text)>,
    /// The keys that the input has.
    pub label_keys: Vec<String>,
    /// How stacks are changed, before the filters on code look at them.
    pub reshape: Reshape,
    /// `--shard`. Only a profile is sliced.
    pub slice: Shard,
}

impl Filter {
    /// Whether there is a filter on time or CPU.
    pub fn narrows_window(&self) -> bool {
        !self.times.is_empty() || !self.cpus.is_empty()
    }

    /// Whether there is a filter on threads, events or code.
    #[inline]
    pub(crate) fn names_something(&self) -> bool {
        self.names_code()
            || !self.comms.is_empty()
            || self.names_threads()
            || self.event.is_some()
            || !self.reshape.is_idle()
    }

    /// Whether there is a filter on the code that a sample counts for.
    #[inline]
    pub fn names_code(&self) -> bool {
        !(self.dsos.is_empty() && self.symbols.is_empty()) || self.hides_unresolved
    }

    /// Whether there is a filter on the ids of processes or threads.
    #[inline]
    pub fn names_threads(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty())
    }

    /// Whether a thread's samples of an event count. `task` is `None` if threads are not told apart.
    pub fn admits_thread(&self, event: EventIndex, task: Option<(Pid, Tid)>, comm: &str) -> bool {
        let admits_task = |(pid, tid)| {
            (self.pids.is_empty() || self.pids.contains(&pid))
                && (self.tids.is_empty() || self.tids.contains(&tid))
        };
        self.event.is_none_or(|wanted| wanted == self.joined.leader(event))
            && task.is_none_or(admits_task)
            && self.comms.admits(comm)
    }

    /// Whether the samples that hit a frame count. A binary may be named in short or by its path.
    pub fn admits_frame(&self, frame: &Frame, module: Option<&Module>) -> bool {
        let (name, path) = module.map_or((Module::UNKNOWN, ""), |module| (&module.name, &module.path));
        let function = frame.function.as_deref();
        // A stored profile gives that name to all addresses in no map.
        let is_resolved = frame.has_real_name() && function != Some(Module::UNKNOWN);
        let admits_kernel =
            KERNEL_NAMES.contains(&name) && KERNEL_NAMES.iter().any(|name| self.dsos.admits(name));
        (self.dsos.admits(name) || self.dsos.admits(path) || admits_kernel)
            && (self.symbols.is_empty()
                || [function, frame.shown()].into_iter().flatten().any(|name| self.symbols.admits(name)))
            && (is_resolved || !self.hides_unresolved)
    }

    /// Adds to `labels`. It fails for a key that the input lacks.
    pub fn require_labels(&mut self, labels: &[(Text, Text)]) -> Result<()> {
        if let Some((key, _)) =
            labels.iter().find(|(key, _)| !self.label_keys.iter().any(|known| **known == **key))
        {
            let known =
                if self.label_keys.is_empty() { "none".to_owned() } else { self.label_keys.join(", ") };
            bail!("the input has no label `{}`; it has {known}", &**key);
        }
        self.labels.extend_from_slice(labels);
        Ok(())
    }

    /// Whether a sample with these values for its labels counts.
    pub fn admits_labels<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        let is_met = |key: &Text| {
            self.labels.iter().any(|(own, value)| own == key && **value == *value_of(key).unwrap_or_default())
        };
        self.labels.iter().all(|(key, _)| is_met(key))
    }

    /// The filters on time and CPU, for one batch.
    pub(crate) fn window(&self, batch: &Batch<'_>) -> Result<Window> {
        let stored = batch.index.metadata.features.sample_time().filter(|(_, last)| last.0 > 0);
        let stored = stored.map(|(first, last)| TimeSpan { first, last });
        let whole = if batch.is_whole { Some(batch.index.tally.sample_times) } else { stored };
        let times = self.times.within(whole, batch.index.start()).context(
            "--time in percent needs the length of the recording, which a pipe does not give: use seconds",
        )?;
        Ok(Window { times, cpus: self.cpus.clone() })
    }
}

/// The filters on time and CPU, with percentages turned into times.
#[derive(Clone, Debug, Default)]
pub struct Window {
    times: Vec<TimeSpan>,
    /// Sorted.
    cpus: Vec<Cpu>,
}

impl Window {
    /// A record with no CPU passes only if there is no filter on CPUs.
    #[inline]
    pub fn admits_cpu(&self, cpu: Option<Cpu>) -> bool {
        self.cpus.is_empty() || cpu.is_some_and(|cpu| self.cpus.binary_search(&cpu).is_ok())
    }

    /// Of the admitted spans that last beyond `time`, the one that starts first.
    pub fn next_span_after(&self, time: Timestamp) -> Option<TimeSpan> {
        let spans = if self.times.is_empty() { &[TimeSpan::ALL][..] } else { &self.times };
        spans.iter().filter(|span| span.last > time.max(span.first)).min_by_key(|span| span.first).copied()
    }

    /// A record with no time passes the filter on time, as in perf.
    #[inline]
    pub fn admits(&self, time: Option<Timestamp>, cpu: Option<Cpu>) -> bool {
        self.admits_time(time) && self.admits_cpu(cpu)
    }

    /// A record with no time passes.
    #[inline]
    pub fn admits_time(&self, time: Option<Timestamp>) -> bool {
        self.times.is_empty()
            || time.is_none_or(|time| time.0 == 0 || self.times.iter().any(|span| span.contains(time)))
    }
}
