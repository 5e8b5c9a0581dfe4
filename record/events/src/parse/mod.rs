//! Turns `-e`, `--filter` and `--exclude-perf` into the list of events to open.

mod groups;
mod lookup;
mod syntax;
mod terms;

use std::ffi::CString;

use anyhow::{Context, Result, ensure};

use crate::catalog::{Catalog, quoted};
use crate::hardware_trace;
use crate::spec::{EventSpec, Membership, Mention, Origin};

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
    Ok(groups::lead_with_slots(catalog, specs))
}

/// Puts `more` behind `specs`, as if they had been written there. Gives what it adds to the numbers of their mentions.
pub fn append(specs: &mut Vec<EventSpec>, more: Vec<EventSpec>) -> usize {
    let (position, mentions) = (specs.len() as u32, next_mention(specs));
    specs.extend(more.into_iter().map(|mut spec| {
        spec.mention.number += mentions;
        if let Membership::Member(leader) = &mut spec.membership {
            leader.0 += position;
        }
        spec
    }));
    mentions
}

/// Drops the events of the other kinds of core. `kind` is a PMU's name, with or without `cpu_`.
pub fn keep_kind_of_core(catalog: &Catalog, kind: &str, specs: &mut Vec<EventSpec>) -> Result<()> {
    let pmu = catalog
        .pmus
        .iter()
        .find(|pmu| pmu.is_core && [&pmu.name, pmu.name.trim_start_matches("cpu_")].contains(&kind));
    let pmu =
        pmu.with_context(|| format!("no kind of core is named {}: see `perfpipe list pmu`", quoted(kind)))?;
    groups::retain(specs, |spec| {
        spec.counter.origin != Origin::Core
            || spec.counter.cpus.as_ref().is_none_or(|cpus| cpus == pmu.cpus())
    });
    Ok(())
}

fn next_mention(specs: &[EventSpec]) -> usize {
    specs.iter().map(|spec| spec.mention.number + 1).max().unwrap_or(0)
}

fn add_list(catalog: &Catalog, list: &str, specs: &mut Vec<EventSpec>) -> Result<()> {
    for item in syntax::items(list)? {
        let mut events = Vec::new();
        for written in &item.events {
            let number = next_mention(specs).max(next_mention(&events));
            let mention = Mention { number, text: written.text.to_owned() };
            let found = lookup::events(catalog, written)?.into_iter();
            events.extend(found.map(|spec| EventSpec { mention: mention.clone(), ..spec }));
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
            Some(name) => groups::add(name, events, specs),
            None => specs.extend(events),
        }
    }
    Ok(())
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
