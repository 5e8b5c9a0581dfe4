//! The opened events of one run, and what the difference of two readings comes to.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::event_type;
use perfpipe_common::{Cpu, EventId, EventIndex, Tid};
use perfpipe_events::catalog::generic;
use perfpipe_events::{
    ANY_CPU, Count, Descriptor, EventSet, EventSpec, Linux, Measurement, Origin, Selection, Target, Time,
    open_counters,
};
use perfpipe_system::topology;

use super::places::Places;
use super::plan::Plan;
use super::sheet::{Cell, Heading, Sheet};

/// All that has been counted up to one moment.
#[derive(Debug, Default)]
pub struct Reading {
    counts: Vec<Measurement>,
    /// For each thread and CPU, how long it has run there.
    stays: HashMap<(Option<Tid>, Cpu), u64>,
    pub elapsed: Duration,
    pub cpu_times: Option<[u64; 2]>,
}

#[derive(Debug)]
pub struct Counters<'a> {
    plan: &'a Plan,
    /// As they were opened.
    specs: Vec<EventSpec>,
    own: Option<EventSet<Descriptor>>,
    /// When the target is tasks: the events that only whole CPUs have.
    uncore: Option<EventSet<Descriptor>>,
    /// When those tasks move between kinds of core: an event that does nothing, on each CPU.
    stays: Option<EventSet<Descriptor>>,
    /// Those that would count something twice.
    ignored: HashSet<EventId>,
    headings: Rc<[Heading]>,
    places: Places,
    pub notes: Vec<String>,
}

impl<'a> Counters<'a> {
    pub fn open(plan: &'a Plan, target: &Target) -> Result<Counters<'a>> {
        let (mut specs, is_of_tasks) = (plan.rows.specs.clone(), !matches!(target, Target::Cpus(_)));
        let open =
            |specs: &mut Vec<EventSpec>, target, follows: bool, is_wanted: &dyn Fn(&EventSpec) -> bool| {
                if !specs.iter().any(|spec| is_wanted(spec) && spec.time().is_none()) {
                    return Ok(None);
                }
                let mut selection = Selection::new(&Linux, specs.clone(), target)?;
                (selection.no_inherit, selection.no_descendants) = (plan.no_inherit, plan.no_descendants);
                selection.cgroups = &plan.rows.cgroups;
                if follows {
                    selection.follow_threads();
                }
                let set = open_counters(&Linux, &mut selection, is_wanted)?;
                specs
                    .iter_mut()
                    .zip(selection.specs)
                    .filter(|(spec, _)| is_wanted(spec))
                    .for_each(|(spec, opened)| *spec = opened);
                anyhow::Ok(Some(set))
            };
        let (mut notes, is_apart) = (Vec::new(), |spec: &EventSpec| is_of_tasks && spec.is_uncore());
        let own = open(&mut specs, target, is_of_tasks, &|spec| !is_apart(spec)).or_else(|error| {
            // The times still tell something.
            let may_do_without = plan.rows.are_default && plan.target.is_none();
            notes.extend(may_do_without.then(|| format!("no event is counted: {error:#}")));
            if may_do_without { Ok(None) } else { Err(error) }
        })?;
        let uncore = open(&mut specs, &Target::Cpus(None), false, &is_apart)?;
        let online = || topology::online().len();
        let is_hybrid = is_of_tasks
            && own.is_some()
            && specs.iter().any(|spec| kind_of_core(spec).is_some_and(|cpus| cpus.len() < online()));
        let stays =
            if is_hybrid { open(&mut vec![generic::dummy()], target, false, &|_| true)? } else { None };

        let sets = || own.iter().chain(&uncore);
        notes.extend(sets().flat_map(|set| set.notes.iter().cloned()));
        let ignored = HashSet::from_iter(sets().chain(&stays).flat_map(|set| set.late_ids.iter().copied()));
        notes.extend((!ignored.is_empty()).then(|| "threads kept starting while the events were opened, so a few may be missed: -a and -G miss none".to_owned()));
        let mut is_supported = vec![false; plan.rows.all.len()];
        for (event, &row) in (0..).map(EventIndex).zip(&plan.rows.row_of_spec) {
            is_supported[row] |= !sets().any(|set| set.unsupported.contains(&event));
        }
        let headings = plan
            .rows
            .all
            .iter()
            .zip(is_supported)
            .map(|(row, is_supported)| heading(&specs[row.spec], row.is_merged, is_supported))
            .collect();
        let mut counters = Counters {
            plan,
            specs,
            own,
            uncore,
            stays,
            ignored,
            headings,
            places: Places::new(plan.aggregation),
            notes,
        };
        counters.survey();
        Ok(counters)
    }

    /// Finds the places while the threads still have names, and the counters that a package has once.
    fn survey(&mut self) {
        let is_needed = self.plan.aggregation != super::places::Aggregation::Whole
            || self.specs.iter().any(|spec| spec.unit.is_per_package);
        let mut packages = HashSet::default();
        for Measurement { event, id, cpu, thread, .. } in
            if is_needed { self.read().counts } else { Vec::new() }
        {
            self.places.of(cpu, thread);
            if self.specs[event.0 as usize].unit.is_per_package && cpu != ANY_CPU {
                let [socket, die, _] = topology::place(cpu);
                self.ignored.extend((!packages.insert((event, socket, die))).then_some(id));
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.headings.iter().map(|heading| heading.name.as_str())
    }

    /// Turns all events on or off, or those of one name.
    pub fn switch(&self, on: bool, name: Option<&str>) -> io::Result<()> {
        let is_named = |event: EventIndex| {
            name.is_none_or(|name| {
                let spec = event.0 as usize;
                [self.plan.rows.specs[spec].name(), self.specs[spec].name(), self.specs[spec].shared_name()]
                    .iter()
                    .any(|own| own == name)
            })
        };
        self.stays.iter().filter(|_| on || name.is_none()).try_for_each(|set| set.switch(on, |_| true))?;
        self.own.iter().chain(&self.uncore).try_for_each(|set| set.switch(on, is_named))
    }

    /// Turns on those that no exec will.
    pub fn start_uncore(&self) -> io::Result<()> {
        self.uncore.iter().try_for_each(|set| set.switch_once(true, |_| true))
    }

    pub fn read(&self) -> Reading {
        let counts = |set: &EventSet<Descriptor>| {
            set.read(|_| true).into_iter().filter(|it| !self.ignored.contains(&it.id))
        };
        Reading {
            counts: self.own.iter().chain(&self.uncore).flat_map(counts).collect(),
            stays: self
                .stays
                .iter()
                .flat_map(counts)
                .map(|it| ((it.thread, it.cpu), it.count.running))
                .collect(),
            ..Reading::default()
        }
    }

    pub fn sheet(&mut self, from: &Reading, to: &Reading) -> Sheet {
        let rows = &self.plan.rows;
        let earlier: HashMap<EventId, Count> = from.counts.iter().map(|it| (it.id, it.count)).collect();
        let mut cells = vec![vec![Cell::default(); rows.all.len()]; self.places.all.len().max(1)];
        for &Measurement { event, id, cpu, thread, count } in &to.counts {
            let (spec, before) =
                (&self.specs[event.0 as usize], earlier.get(&id).copied().unwrap_or_default());
            let value = count.value.saturating_sub(if spec.unit.is_snapshot { 0 } else { before.value });
            let (mut enabled, running) =
                (count.enabled.saturating_sub(before.enabled), count.running.saturating_sub(before.running));
            // The time on other kinds of core is no time without a counter, and must not be made up for.
            if let Some(cpus) = kind_of_core(spec).filter(|_| !to.stays.is_empty()) {
                let stay = |reading: &Reading| {
                    cpus.iter().filter_map(|&cpu| reading.stays.get(&(thread, cpu))).sum::<u64>()
                };
                enabled = stay(to).saturating_sub(stay(from)).clamp(running, enabled.max(running));
            }
            let place =
                self.places.of(if thread.is_none() && self.uncore.is_some() { ANY_CPU } else { cpu }, thread);
            if place >= cells.len() {
                cells.resize(place + 1, vec![Cell::default(); rows.all.len()]);
            }
            let cell = &mut cells[place][rows.row_of_spec[event.0 as usize]];
            (cell.enabled, cell.running, cell.counters) =
                (cell.enabled + enabled, cell.running + running, cell.counters + 1);
            if running > 0 && !is_blind(spec) {
                let stretch = if self.plan.scales && !spec.unit.is_snapshot {
                    enabled.max(running) as f64 / running as f64
                } else {
                    1.0
                };
                *cell.value.get_or_insert(0.0) += value as f64 * stretch * scale(spec);
            } else if is_blind(spec) {
                cell.running = 0;
            }
        }
        let elapsed = to.elapsed.saturating_sub(from.elapsed);
        let cpu_time = |side: usize| Some(to.cpu_times?[side].saturating_sub(from.cpu_times?[side]));
        let places = self.places.all.iter().cloned().chain([Default::default()]);
        let mut sheet =
            Sheet { headings: self.headings.clone(), places: places.zip(cells).collect(), elapsed };
        let first = sheet.places.values_mut().next().into_iter().flatten();
        for (cell, time) in
            first.zip(&rows.all).filter_map(|(cell, row)| Some((cell, self.specs[row.spec].time()?)))
        {
            let span = elapsed.as_nanos() as u64;
            let value =
                if time == Time::Elapsed { Some(span) } else { cpu_time(usize::from(time == Time::System)) };
            *cell = Cell {
                value: value.map(|it| it as f64),
                enabled: span,
                running: value.map_or(0, |_| span),
                counters: 1,
            };
        }
        sheet
    }
}

fn kind_of_core(spec: &EventSpec) -> Option<&Vec<Cpu>> {
    spec.counter.cpus.as_ref().filter(|_| spec.counter.origin == Origin::Core)
}

/// Switches and migrations happen in the kernel, so whoever may not count there gets a zero that means nothing.
fn is_blind(spec: &EventSpec) -> bool {
    const IN_THE_KERNEL: [u64; 3] = [3, 4, 11];
    spec.is_restricted
        && spec.counter.kind == event_type::SOFTWARE
        && IN_THE_KERNEL.contains(&spec.counter.configs[0])
}

fn scale(spec: &EventSpec) -> f64 {
    spec.unit.scale.unwrap_or(if spec.is_clock() { 1e-6 } else { 1.0 })
}

fn heading(spec: &EventSpec, is_merged: bool, is_supported: bool) -> Heading {
    let unit = if spec.is_clock() {
        "msec"
    } else if spec.time().is_some() {
        "ns"
    } else {
        &spec.unit.name
    };
    let name = if is_merged { spec.shared_name() } else { spec.name() };
    let [name, unit] =
        [&name, unit].map(|text| perfpipe_common::text::printable(text.as_bytes()).into_owned());
    Heading { name, unit, has_fraction: scale(spec).fract() != 0.0, is_clock: spec.is_clock(), is_supported }
}
