//! Pairs each begin with the raise before it, and each end with its begin.

use std::collections::hash_map::Entry;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use perfpipe_common::{Cpu, Metadata, Tid, Timestamp};
use perfpipe_engine::{StackId, TimeSpan};
use serde::Serialize;
use serde_json::{Value, json};

use super::Options;
use super::events::{Class, Event, KworkDecoder, Needs, Source, Step};
use super::works::{WorkId, Works};
use crate::{Names, Occurrence, Warnings, What};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    class: Class,
    source: Source,
    /// `None` for a work item, which one CPU may queue, another begin and a third end.
    cpu: Option<Cpu>,
}

#[derive(Clone, Copy, Debug)]
pub struct Begin {
    pub work: WorkId,
    pub raised: Option<Timestamp>,
    pub time: Timestamp,
    pub stack: StackId,
}

/// What an event has completed, for a work that passes the filters.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Begun(Begin),
    Ended(Begin, Timestamp),
}

/// What could not be timed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
struct Unpaired {
    lost_events: u64,
    begins_without_end: u64,
    ends_without_begin: u64,
    begins_without_raise: u64,
    raises_without_begin: u64,
    repeated_raises: u64,
}

pub struct Tracker<'a> {
    options: &'a Options,
    needs: Needs,
    pub works: Works,
    /// From the first to the last begin or end that passes the filters.
    pub span: TimeSpan,
    waiting: HashMap<Key, Timestamp>,
    running: HashMap<(Key, Tid), Begin>,
    /// Tracepoints are switched on one by one. Until a CPU shows a begin, a raise may have been served unseen.
    cpus_with_softirqs: HashSet<Cpu>,
    unpaired: Unpaired,
    gaps: Vec<String>,
}

impl<'a> Tracker<'a> {
    pub fn new(options: &'a Options, needs: Needs) -> Self {
        Tracker {
            options,
            needs,
            works: Works::default(),
            span: TimeSpan::default(),
            waiting: HashMap::default(),
            running: HashMap::default(),
            cpus_with_softirqs: HashSet::default(),
            unpaired: Unpaired::default(),
            gaps: Vec::new(),
        }
    }

    pub fn decoder(&mut self, metadata: &Metadata) -> Result<KworkDecoder> {
        let mut decoder = KworkDecoder::new(metadata, self.options, self.needs)?;
        self.gaps = std::mem::take(&mut decoder.gaps);
        self.works.softirq_names = std::mem::take(&mut decoder.softirq_names);
        Ok(decoder)
    }

    #[inline]
    pub fn follow(&mut self, at: &Occurrence<Event>, names: &Names<'_>) -> Option<Progress> {
        let event = match &at.what {
            What::Event(event) => event,
            What::Lost(count) => {
                self.lose(at.cpu, *count);
                return None;
            }
        };
        let key = Key {
            class: event.class,
            source: event.source,
            cpu: at.cpu.filter(|_| event.class != Class::Workqueue),
        };
        let (progress, work) = match event.step {
            Step::Raise => {
                self.raise(key, at.time());
                return None;
            }
            Step::Begin => {
                let begin = self.begin(key, at, event, names);
                (Progress::Begun(begin), begin.work)
            }
            Step::End => {
                let Some(begin) = self.running.remove(&(key, event.thread)) else {
                    self.unpaired.ends_without_begin += 1;
                    if self.options.name.is_none()
                        && self.options.cpus.admits(Some(at.cpu.unwrap_or_default()))
                    {
                        self.span.include(at.time());
                    }
                    return None;
                };
                (Progress::Ended(begin, at.time()), begin.work)
            }
        };
        self.works.all[work.0].is_shown.then(|| {
            self.span.include(at.time());
            progress
        })
    }

    #[inline]
    fn raise(&mut self, key: Key, time: Timestamp) {
        match (self.waiting.entry(key), key.cpu) {
            (Entry::Vacant(entry), _) => _ = entry.insert(time),
            (Entry::Occupied(mut earlier), Some(cpu)) => {
                self.unpaired.repeated_raises += 1;
                if !(self.options.from_first_raise && self.cpus_with_softirqs.contains(&cpu)) {
                    earlier.insert(time);
                }
            }
            // A work item is never queued twice, so it was cancelled in between.
            (Entry::Occupied(mut earlier), None) => {
                self.unpaired.raises_without_begin += 1;
                earlier.insert(time);
            }
        }
    }

    #[inline]
    fn begin(&mut self, key: Key, at: &Occurrence<Event>, event: &Event, names: &Names<'_>) -> Begin {
        let (work, raised) = (self.works.find(at, event, self.options, names), self.waiting.remove(&key));
        let begin = Begin { work, raised, time: at.time(), stack: at.stack };
        if raised.is_none() && key.class != Class::Irq && self.needs.reads(Step::Raise) {
            self.unpaired.begins_without_raise += 1;
        }
        if self.options.from_first_raise && key.class == Class::Softirq {
            self.cpus_with_softirqs.extend(key.cpu);
        }
        if self.needs.reads(Step::End) && self.running.insert((key, event.thread), begin).is_some() {
            self.unpaired.begins_without_end += 1;
        }
        begin
    }

    /// Forgets all that may have gone on among the records that `cpu` lost.
    fn lose(&mut self, cpu: Option<Cpu>, count: u64) {
        let is_elsewhere = |key: &Key| key.cpu.zip(cpu).is_some_and(|(own, lossy)| own != lossy);
        self.unpaired.lost_events = self.unpaired.lost_events.saturating_add(count);
        self.unpaired.raises_without_begin +=
            self.waiting.extract_if(|key, _| !is_elsewhere(key)).count() as u64;
        self.unpaired.begins_without_end +=
            self.running.extract_if(|(key, _), _| !is_elsewhere(key)).count() as u64;
    }

    /// Adds the tool's warnings, and gives the keys that end each view's JSON. `is_empty` if the view shows nothing.
    pub fn finish(&self, warnings: &mut Warnings, is_empty: bool) -> Value {
        let mut unpaired = self.unpaired;
        unpaired.raises_without_begin += self.waiting.len() as u64;
        unpaired.begins_without_end += self.running.len() as u64;
        let repeated = if self.options.from_first_raise { 0 } else { unpaired.repeated_raises };

        warnings.extend(self.gaps.clone());
        warnings.count(
            self.works.nameless(),
            "functions of work items have no name: give --kallsyms or --vmlinux",
        );
        warnings.add_if(is_empty, "no work that could be timed passes the filters");
        warnings.count(unpaired.begins_without_end, "runs have no end, and are left out");
        warnings.count(unpaired.ends_without_begin, "runs have no begin, and are left out");
        warnings.count(unpaired.begins_without_raise, "runs have no raise, and so no delay");
        warnings.count(unpaired.raises_without_begin, "raises have no run, and are left out");
        warnings.count(
            repeated,
            "softirqs were raised again while they waited, and are timed from the last raise: see --first-raise",
        );
        let mut ending = json!(unpaired);
        ending["warnings"] = json!(warnings);
        ending
    }
}
