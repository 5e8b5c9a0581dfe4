//! `perfpipe stacks`: where each thread is, with like threads together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::Result;
use perfpipe_common::{Pid, Tid, Timestamp};
use perfpipe_engine::model::{BlockageId, ThreadName};
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Detail, Engine, Frame, FrameId, FrameKind, Naming, Needs, Visit, Visitor};
use perfpipe_profile::short_names;
use serde::Serialize;

use crate::json::write_line;
use crate::wording::counted;

/// So many threads of a group are named.
const THREADS_NAMED: usize = 8;

/// The threads of a short recording. It is also the JSON, to which keys may be added.
#[derive(Debug, Serialize)]
pub struct Threads {
    groups: Vec<Group>,
    /// What was cut, left unnamed or not seen.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Group {
    /// `None` if they were running.
    waits_in: Option<String>,
    threads: Vec<Thread>,
    /// From the innermost outward.
    frames: Vec<Call>,
}

#[derive(Debug, Serialize)]
struct Thread {
    pid: i32,
    tid: i32,
    name: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Call {
    sym: String,
    dso: Option<String>,
    inlined: bool,
    file: Option<String>,
    line: Option<u32>,
    #[serde(skip)]
    symbol: Option<Box<[u8]>>,
}

/// One sample of a thread.
struct Sighting {
    task: (Pid, Tid),
    name: ThreadName,
    time: Timestamp,
    blockage: Option<BlockageId>,
    stack: Vec<FrameId>,
}

struct Sighter;

impl Visitor for Sighter {
    type State = Vec<Sighting>;

    fn visit(&self, sightings: &mut Vec<Sighting>, mut visit: Visit<'_, '_>) {
        visit.samples(|hit, resolver| {
            let (task, time) = ((hit.thread.pid, hit.thread.tid), hit.moment.time);
            let (blockage, stack) =
                (hit.index.model.blockage_at(task.1, time), resolver.resolve(hit).stack.to_vec());
            sightings.push(Sighting { task, name: hit.thread.name, time, blockage, stack });
        });
    }
}

impl Threads {
    /// A thread that was found waiting is shown so. Any other is shown in its last sample.
    pub fn gather(engine: Engine) -> Result<Threads> {
        let needs = Needs {
            detail: Detail { inlined: true, lines: true, exact: false },
            ..Needs::naming(Naming::Some)
        };
        let outcome = engine.fold(needs, &Sighter)?;
        let (model, catalog) = (&outcome.index.model, &outcome.harvest.catalog);
        let mut sightings = Vec::from_iter(outcome.harvest.states.iter().flatten());
        sightings
            .sort_by_key(|sighting| (sighting.task, Reverse((sighting.blockage.is_some(), sighting.time))));
        sightings.dedup_by_key(|sighting| sighting.task);
        let is_seen =
            |task: &(Pid, Tid)| sightings.binary_search_by_key(task, |sighting| sighting.task).is_ok();
        let unseen = BTreeSet::from_iter(
            model.named_tasks().map(|named| named.0).filter(|task| task.0 > Pid(0) && !is_seen(task)),
        );
        let mut warnings = Vec::from_iter(outcome.diagnostics().iter().map(ToString::to_string));
        if !unseen.is_empty() {
            let tids = listed(unseen.iter().map(|(_, tid)| tid.to_string()));
            warnings.push(format!(
                "no stack of {} ({tids}): such a thread has ended, or was neither asleep nor on a CPU; try again",
                counted(unseen.len() as u64, "thread")
            ));
        }

        if catalog.frames.iter().any(|frame| frame.function.as_deref() == Some("runtime.futex")) {
            warnings.push(
                "a parked goroutine has no thread and is not shown: Go lists them at /debug/pprof/goroutine"
                    .to_owned(),
            );
        }

        let call = |frame: &Frame| Call {
            sym: frame.function.clone().unwrap_or_else(|| format!("{:#x}", frame.address)),
            dso: catalog
                .module(frame)
                .filter(|_| frame.kind != FrameKind::Interpreted)
                .map(|module| module.name.clone()),
            inlined: frame.is_inlined(),
            file: frame.line.as_ref().map(|line| line.path.clone()),
            line: frame.line.as_ref().map(|line| line.number).filter(|&number| number > 0),
            symbol: frame.symbol().map(Into::into),
        };
        let mut groups: BTreeMap<_, Vec<Thread>> = BTreeMap::new();
        for Sighting { task: (pid, tid), name, blockage, stack, .. } in sightings {
            let frames = Vec::from_iter(stack.iter().map(|&frame| call(catalog.frame(frame))));
            let thread = Thread { pid: pid.0, tid: tid.0, name: model.name(*name).into_owned() };
            groups
                .entry((blockage.map(|id| model.blockage(id).to_owned()), frames))
                .or_default()
                .push(thread);
        }
        let mut groups = Vec::from_iter(groups.into_iter().map(|((waits_in, frames), threads)| Group {
            waits_in,
            threads,
            frames,
        }));
        // The odd one out is the likely culprit, and an idle pool is not.
        groups.sort_by_key(|group| (group.threads.len(), group.threads[0].pid, group.threads[0].tid));
        Ok(Threads { groups, warnings })
    }

    /// Replaces long names with their short forms.
    pub fn shorten_names(&mut self) {
        let calls = self.groups.iter().flat_map(|group| &group.frames);
        let labels = short_names::of_functions(
            &Vec::from_iter(calls.map(|call| (&*call.sym, call.symbol.as_deref()))),
            Workers::ONE,
        );
        let calls = self.groups.iter_mut().flat_map(|group| &mut group.frames);
        calls
            .zip(labels)
            .filter_map(|(call, label)| Some((call, label?)))
            .for_each(|(call, label)| call.sym = label);
    }

    /// Writes one line of JSON.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        write_line(self, out)
    }

    /// Writes a paragraph for each group.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for (number, Group { waits_in, threads, frames }) in self.groups.iter().enumerate() {
            let state = waits_in.as_ref().map_or("running".to_owned(), |what| format!("waiting in {what}"));
            let named = listed(threads.iter().map(|thread| format!("{} {}", thread.tid, thread.name)));
            let (gap, count) = (if number > 0 { "\n" } else { "" }, counted(threads.len() as u64, "thread"));
            writeln!(out, "{gap}{count} {state}: {named}")?;
            for Call { sym, dso, inlined, file, line, .. } in frames {
                let file = file.as_deref().and_then(|path| path.rsplit('/').next());
                let place =
                    file.map(|file| line.map_or(format!("  {file}"), |line| format!("  {file}:{line}")));
                let binary =
                    if *inlined { Some("inlined") } else { dso.as_deref() }.map(|name| format!("  ({name})"));
                writeln!(out, "    {sym}{}{}", place.unwrap_or_default(), binary.unwrap_or_default())?;
            }
        }
        Ok(())
    }
}

fn listed(threads: impl Iterator<Item = String>) -> String {
    let names = Vec::from_iter(threads);
    crate::wording::listed(&Vec::from_iter(names.iter().map(String::as_str)), THREADS_NAMED)
}
