//! Turns `-e`, `--filter` and `--exclude-perf` into the list of events to open.

mod lookup;
mod syntax;
mod terms;

use std::ffi::CString;

use anyhow::{Result, ensure};
use perfpipe_common::{Cpu, EventIndex};

use crate::catalog::{Catalog, quoted};
use crate::hardware_trace;
use crate::spec::{EventSpec, Membership, Origin};

/// One flag. Their order matters, because a filter belongs to the `-e` before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A list such as `cycles:u,{cs,faults}`.
    Events(String),
    /// For the tracepoints, or the hardware trace, of the list before.
    Filter(String),
    /// Leaves perfpipe's own threads out of the tracepoints of the list before.
    ExcludeRecorder,
}

/// Each group's leader is followed by its members.
pub fn events(catalog: &Catalog, choices: &[Choice]) -> Result<Vec<EventSpec>> {
    let (mut specs, mut latest) = (Vec::new(), 0);
    for choice in choices {
        match choice {
            Choice::Events(list) => {
                latest = specs.len();
                add_list(catalog, list, &mut specs)?;
            }
            Choice::Filter(filter) if specs[latest..].iter().any(EventSpec::is_hardware_trace) => {
                add_address_filter(filter, &mut specs[latest..])?;
            }
            Choice::Filter(filter) => add_filter("--filter", filter, &mut specs[latest..])?,
            Choice::ExcludeRecorder => {
                // `common_pid` is a thread's id, so the other threads and stages are told by their names.
                let filter = format!("common_pid != {} && !(COMM ~ \"perfpipe*\")", std::process::id());
                add_filter("--exclude-perf", &filter, &mut specs[latest..])?;
            }
        }
    }
    if specs.is_empty() {
        add_list(catalog, "cycles", &mut specs)?;
        specs.iter_mut().for_each(|spec| spec.is_default = true);
    }
    Ok(specs)
}

fn add_list(catalog: &Catalog, list: &str, specs: &mut Vec<EventSpec>) -> Result<()> {
    for item in syntax::items(list)? {
        let mut events = Vec::new();
        for written in &item.events {
            events.extend(lookup::events(catalog, written)?);
        }
        for spec in &mut events {
            item.group_modifiers.clone_into(&mut spec.group_modifiers);
            ensure!(
                spec.least_precision() <= 3,
                "{} asks for too much precision: the most is ppp",
                quoted(&spec.name())
            );
        }
        match item.group_name {
            Some(name) => by_kind_of_core(events).into_iter().for_each(|group| add_group(name, group, specs)),
            None => specs.extend(events),
        }
    }
    Ok(())
}

/// A group cannot span kinds of core, so each kind gets one. The events that fit any CPU join them all.
fn by_kind_of_core(events: Vec<EventSpec>) -> Vec<Vec<EventSpec>> {
    fn cores(spec: &EventSpec) -> Option<&Vec<Cpu>> {
        spec.counter.cpus.as_ref().filter(|_| spec.counter.origin == Origin::Core)
    }
    let mut kinds = Vec::new();
    for cpus in events.iter().filter_map(cores) {
        if !kinds.contains(&cpus) {
            kinds.push(cpus);
        }
    }
    if kinds.is_empty() {
        return vec![events];
    }
    let group_for =
        |kind| events.iter().filter(|spec| cores(spec).is_none_or(|own| own == kind)).cloned().collect();
    kinds.into_iter().map(group_for).collect()
}

fn add_group(name: &str, mut group: Vec<EventSpec>, specs: &mut Vec<EventSpec>) {
    if group.len() > 1 {
        let leader = EventIndex(specs.len() as u32);
        let cpus = group.iter().find_map(|spec| spec.counter.cpus.clone());
        for spec in &mut group {
            (spec.membership, spec.counter.cpus) = (Membership::Member(leader), cpus.clone());
        }
        group[0].membership = Membership::Leader(name.to_owned());
    }
    specs.extend(group);
}

fn add_address_filter(filter: &str, specs: &mut [EventSpec]) -> Result<()> {
    ensure!(
        !specs.iter().any(EventSpec::is_tracepoint_or_probe),
        "tracepoints and hardware trace have different filters: give each kind an -e of its own"
    );
    for spec in specs.iter_mut().filter(|spec| spec.is_hardware_trace()) {
        let earlier = spec.filter.iter().map(|earlier| earlier.to_string_lossy().into_owned());
        let all: Vec<String> = earlier.chain([hardware_trace::filter::translate(filter)?]).collect();
        spec.filter = Some(CString::new(all.join(","))?);
    }
    Ok(())
}

fn add_filter(flag: &str, filter: &str, specs: &mut [EventSpec]) -> Result<()> {
    ensure!(
        specs.iter().any(EventSpec::is_tracepoint_or_probe),
        "{flag} applies to the tracepoints and probes of the -e before it, and there are none: put it after one"
    );
    for spec in specs.iter_mut().filter(|spec| spec.is_tracepoint_or_probe()) {
        spec.filter = Some(CString::new(match &spec.filter {
            Some(earlier) => format!("({}) && ({filter})", earlier.to_string_lossy()),
            None => filter.to_owned(),
        })?);
    }
    Ok(())
}
