//! Finds the events that one written name stands for.

use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use perfpipe_common::abi::event_type;
use perfpipe_common::coresight;

use super::syntax::{Head, Written};
use super::terms;
use crate::catalog::{Catalog, Pmu, generic, number, probes, quoted, suggestion};
use crate::hardware_trace;
use crate::spec::{Counter, EventSpec, Origin};

const READ: u32 = 1;
const WRITE: u32 = 2;
const EXECUTE: u32 = 4;

/// An event before its terms are applied.
struct Found<'a> {
    name: String,
    counter: Counter,
    /// The PMU whose fields the terms can set.
    pmu: Option<&'a Pmu>,
    terms: String,
}

/// At least one event. A pattern, an alias of several PMUs or a hybrid processor gives more.
pub fn events(catalog: &Catalog, written: &Written<'_>) -> Result<Vec<EventSpec>> {
    let terms = written.terms.unwrap_or_default();
    let named = |name, counter| Found { name, counter, pmu: None, terms: terms.to_owned() };
    let as_written = |counter| named(written.text.to_owned(), counter);
    let found = match written.head {
        Head::Name(name) => by_name(catalog, name, written)?,
        Head::Tracepoint { system, name } => {
            let found = catalog.tracefs()?.tracepoints(system, name)?.into_iter().map(|tracepoint| {
                let (name, id) = (format!("{}:{}", tracepoint.system, tracepoint.name), tracepoint.id);
                named(
                    name,
                    Counter::new(event_type::TRACEPOINT, id, Origin::Tracepoint(Arc::new(tracepoint))),
                )
            });
            found.collect()
        }
        Head::Breakpoint { address, length, access } => {
            vec![as_written(breakpoint(address, length, access)?)]
        }
        Head::Probe { file: None, place, on_return } => {
            vec![as_written(probes::in_kernel(catalog, place, on_return)?)]
        }
        Head::Probe { file: Some(file), place, on_return } => {
            probes::in_file(catalog, file, place, on_return)?.into_iter().map(as_written).collect()
        }
    };
    let finish = |Found { name, counter, pmu, terms }| {
        let modifiers = written.modifiers.to_owned();
        let mut spec = EventSpec { base_name: name, modifiers, counter, ..EventSpec::default() };
        terms::apply(&terms, pmu, catalog, &mut spec)
            .map_err(|error| anyhow!("in {}: {error}", quoted(written.text)))?;
        Ok(spec)
    };
    found.into_iter().map(finish).collect()
}

fn by_name<'a>(catalog: &'a Catalog, name: &str, written: &Written<'_>) -> Result<Vec<Found<'a>>> {
    let terms = written.terms.unwrap_or_default();
    let found = |name: &str, counter, pmu, terms: &str| Found {
        name: name.to_owned(),
        counter,
        pmu,
        terms: terms.to_owned(),
    };
    if let Some(pmu) = catalog.pmu(name).filter(|_| written.terms.is_some()) {
        ensure!(pmu.kind != event_type::TRACEPOINT, "a tracepoint needs its format: name it as SYSTEM:NAME");
        return Ok(vec![found(written.text, pmu.counter(), Some(pmu), terms)]);
    }
    let alike = catalog.pmus.iter().filter(|pmu| written.terms.is_some() && pmu.is_one_of(name));
    let alike = Vec::from_iter(
        alike.map(|pmu| found(&format!("{}/{terms}/", pmu.name), pmu.counter(), Some(pmu), terms)),
    );
    if !alike.is_empty() {
        return Ok(alike);
    }
    let name_and_terms = if terms.is_empty() { name.to_owned() } else { format!("{name},{terms}") };
    let name_on = |pmu: &Pmu| format!("{}/{name_and_terms}/", pmu.name);
    if let Some(counter) = generic::find(name) {
        let kinds_of_core = catalog.hybrid_pmus();
        return Ok(if counter.origin == Origin::Core && !kinds_of_core.is_empty() {
            kinds_of_core
                .into_iter()
                .map(|pmu| found(&name_on(pmu), pmu.adopt(&counter), None, terms))
                .collect()
        } else {
            vec![found(written.text, counter, None, terms)]
        });
    }
    let mut owners: Vec<_> = catalog.pmus.iter().filter(|pmu| pmu.alias(name).is_some()).collect();
    if owners.is_empty() {
        let vendor = catalog.vendor()?;
        owners.extend(catalog.pmus.iter().filter(|pmu| vendor.terms(pmu, name).is_some()));
    }
    let on = |&pmu: &&'a Pmu| {
        let shown = if owners.len() == 1 { written.text.to_owned() } else { name_on(pmu) };
        found(&shown, pmu.counter(), Some(pmu), &name_and_terms)
    };
    if owners.is_empty() { Err(unknown(catalog, name, written)) } else { Ok(owners.iter().map(on).collect()) }
}

fn unknown(catalog: &Catalog, name: &str, written: &Written<'_>) -> Error {
    if name == coresight::PMU {
        return match catalog.pmu(name) {
            Some(_) => anyhow!("`{name}` is a PMU: write {name}//, or {name}/@SINK/"),
            None => anyhow!(hardware_trace::NO_PMU),
        };
    }
    let mut known: Vec<_> = generic::names().chain(catalog.pmus.iter().flat_map(Pmu::aliases)).collect();
    known.extend(catalog.tracefs().iter().flat_map(|tracefs| tracefs.names()));
    let vendor = catalog.vendor().ok();
    known.extend(vendor.iter().flat_map(|vendor| &vendor.events).map(|event| event.name.clone()));
    let mut what = "event";
    if written.terms.is_some() {
        what = "event or PMU";
        known.extend(catalog.pmus.iter().map(|pmu| pmu.name.clone()));
    }
    let has_no_counters = name.contains('.') && !catalog.pmus.iter().any(|pmu| pmu.is_core);
    let lack = has_no_counters.then(|| {
        "this machine shows no counters of its processor, as is usual in virtual machines".to_owned()
    });
    let fix = suggestion(name, known).or_else(|| vendor?.lack.clone()).or(lack);
    let fix = fix.as_deref().unwrap_or("`perfpipe list` shows what this machine has");
    anyhow!("unknown {what} {}: {fix}", quoted(name))
}

fn breakpoint(address: &str, length: Option<&str>, access: Option<&str>) -> Result<Counter> {
    const FORM: &str = "write mem:ADDRESS[/LENGTH][:rwx], as in mem:0x404028/8:w";
    let address = number(address).with_context(|| format!("{} is no address: {FORM}", quoted(address)))?;
    let mut kinds = 0;
    for letter in access.unwrap_or("rw").chars() {
        kinds |= match letter {
            'r' => READ,
            'w' => WRITE,
            'x' => EXECUTE,
            _ => bail!("{} is no kind of access: {FORM}", quoted(&letter.to_string())),
        };
    }
    let length = match length {
        Some(text) => number(text).filter(|length| (1..=8).contains(length)).with_context(|| {
            format!("a breakpoint cannot watch {} bytes: write a length of 1, 2, 4 or 8", quoted(text))
        })?,
        // x86 wants the size of a word for any instruction.
        None if kinds == EXECUTE && !cfg!(target_arch = "aarch64") => size_of::<libc::c_long>() as u64,
        None => 4,
    };
    let configs = [0, address, length, 0, 0];
    Ok(Counter { kind: event_type::BREAKPOINT, configs, origin: Origin::Breakpoint(kinds), cpus: None })
}
