//! What the terms between an event's slashes do.

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::syntax::{self, Term};
use crate::catalog::{Catalog, Pmu, config_index, generic, number, quoted, suggestion};
use crate::spec::{ChainMethod, EventSpec, Origin, Rate};
use crate::{hardware_trace, values};

/// The terms that every event takes.
const COMMON: [&str; 13] = [
    "period",
    "freq",
    "name",
    "call-graph",
    "stack-size",
    "max-stack",
    "inherit",
    "no-inherit",
    "branch_type",
    "config",
    "config1",
    "config2",
    "config3",
];
/// perf's other ones.
const UNSUPPORTED: [&str; 11] = [
    "time",
    "nr",
    "overwrite",
    "no-overwrite",
    "percore",
    "aux-output",
    "aux-action",
    "aux-sample-size",
    "metric-id",
    "cpu",
    "driver-config",
];

/// With a PMU, terms can also name its fields and its events. An event comes first, and then the rest from left to right.
pub fn apply(text: &str, pmu: Option<&Pmu>, catalog: &Catalog, spec: &mut EventSpec) -> Result<()> {
    let mut others = Vec::new();
    for term in syntax::terms(text) {
        let is_name = term.value.is_none() && !COMMON.contains(&term.name);
        let Some(pmu) = pmu.filter(|pmu| is_name && !pmu.has_field(term.name)) else {
            others.push(term);
            continue;
        };
        if let Some(meaning) = pmu.alias(term.name) {
            spec.unit = pmu.unit(term.name);
            apply_alias(&meaning, text, pmu, spec)?;
        } else if let Some(counter) =
            generic::find(term.name).filter(|it| pmu.is_core && it.origin == Origin::Core)
        {
            let counter = if catalog.hybrid_pmus().is_empty() { counter } else { pmu.adopt(&counter) };
            (spec.counter.kind, spec.counter.configs[0]) = (counter.kind, counter.configs[0]);
        } else if let Some(meaning) = catalog.vendor()?.terms(pmu, term.name) {
            apply_alias(&meaning, text, pmu, spec)?;
        } else {
            let known = catalog.vendor()?.events.iter().filter(|event| event.pmu == pmu.name);
            match suggestion(term.name, known.map(|event| &event.name)) {
                Some(fix) => bail!("unknown event {}: {fix}", quoted(term.name)),
                None => others.push(term),
            }
        }
    }
    others.into_iter().try_for_each(|term| apply_one(term, pmu, spec))
}

/// An alias leaves a field to the user by giving it the value `?`.
fn apply_alias(meaning: &str, users_terms: &str, pmu: &Pmu, spec: &mut EventSpec) -> Result<()> {
    let users_rate = spec.overrides.rate.take();
    for term in syntax::terms(meaning) {
        // What the user says counts, on whichever side of the alias it stands.
        if syntax::terms(users_terms).all(|own| own.name != term.name) {
            ensure!(term.value != Some("?"), "it needs a value for {0}: add the term {0}", quoted(term.name));
            apply_one(term, Some(pmu), spec)?;
        }
    }
    spec.overrides.usual_rate = std::mem::replace(&mut spec.overrides.rate, users_rate);
    Ok(())
}

fn apply_one(Term { name, value }: Term<'_>, pmu: Option<&Pmu>, spec: &mut EventSpec) -> Result<()> {
    let text = value.unwrap_or_default();
    let bad_value = |fix: &str| anyhow!("{} is no value for {}: {fix}", quoted(text), quoted(name));
    let numeric =
        || value.map_or(Some(1), number).ok_or_else(|| bad_value("write a number, such as 60 or 0x3c"));
    let positive = || {
        let count = number(text).filter(|count| (1..=i64::MAX as u64).contains(count));
        count.ok_or_else(|| bad_value("write a number above 0"))
    };
    if let (Some(sink), Some(pmu), true) = (name.strip_prefix('@'), pmu, spec.is_hardware_trace()) {
        return hardware_trace::choose_sink(pmu, sink, &mut spec.counter);
    }
    let overrides = &mut spec.overrides;
    match name {
        "period" => overrides.rate = Some(Rate::Period(positive()?)),
        "freq" => overrides.rate = Some(Rate::Frequency(positive()?)),
        "name" if text.is_empty() => return Err(bad_value("write name=NAME")),
        "name" => overrides.name = Some(text.to_owned()),
        "call-graph" => overrides.call_graph = Some(chain_method(text).map_err(bad_value)?),
        "stack-size" => overrides.stack_size = Some(values::stack_copy(text).map_err(bad_value)?),
        "max-stack" => {
            overrides.max_stack =
                Some(positive()?.try_into().map_err(|_| bad_value("write a depth below 65536"))?);
        }
        "inherit" | "no-inherit" => overrides.inherit = Some((numeric()? != 0) == (name == "inherit")),
        "branch_type" if text == "no" => overrides.branches = Some(Default::default()),
        "branch_type" => overrides.branches = Some(values::branch_filter(text).map_err(bad_value)?),
        _ => match (config_index(name), pmu.filter(|pmu| pmu.has_field(name))) {
            (Some(index), _) => {
                ensure!(!spec.marks_a_place(), "its name sets {} already: leave the term out", quoted(name));
                spec.counter.configs[index] = numeric()?;
                spec.overrides.fields.push(name.to_owned());
            }
            (None, Some(pmu)) => {
                pmu.set_field(name, numeric()?, &mut spec.counter)?;
                spec.overrides.fields.push(name.to_owned());
            }
            (None, None) => return Err(unknown(name, pmu)),
        },
    }
    Ok(())
}

fn unknown(name: &str, pmu: Option<&Pmu>) -> Error {
    if UNSUPPORTED.contains(&name) {
        return anyhow!("perf's term {} is not supported: leave it out", quoted(name));
    }
    let known: Vec<_> = pmu.iter().flat_map(|pmu| pmu.fields()).chain(COMMON.map(String::from)).collect();
    let fix = suggestion(name, known.iter().cloned().chain(pmu.iter().flat_map(|pmu| pmu.aliases())));
    let fix = fix.unwrap_or_else(|| format!("choose from {}", known.join(", ")));
    anyhow!("unknown term {}: {fix}", quoted(name))
}

fn chain_method(text: &str) -> Result<ChainMethod, &'static str> {
    match text {
        "no" => Ok(ChainMethod::None),
        "fp" => Ok(ChainMethod::FramePointers),
        "dwarf" => values::check_stack_copies().map(|()| ChainMethod::CopiedStack),
        "lbr" => Ok(ChainMethod::BranchRecords),
        _ => Err("write fp, dwarf, lbr or no"),
    }
}
