//! `perfpipe list`: the events that this machine has.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::{ArgAction, Parser};
use glob::{MatchOptions, Pattern};
use perfpipe_common::event_names::{HARDWARE, SOFTWARE};
use perfpipe_common::text::printable;
use perfpipe_events::catalog::{Catalog, generic, quoted, suggestion};
use perfpipe_events::{Linux, is_offered};
use perfpipe_metrics::{Library, Metric};
use serde_json::Value;

/// List the events and metrics that `record`, `stat` and `top` take on this machine
#[derive(Debug, Parser)]
#[command(name = "perfpipe-record", bin_name = "perfpipe list")]
pub struct Cli {
    /// A kind (hw, sw, cache, pmu, tracepoint, probe, raw, breakpoint, metric, metricgroup), a part of a name, or a pattern such as 'sched:*'
    filter: Vec<String>,
    /// Print the names only
    #[arg(long, alias = "raw")]
    raw_dump: bool,
    /// Leave out the descriptions
    #[arg(long)]
    no_desc: bool,
    /// Also print what each name stands for
    #[arg(long)]
    details: bool,
    /// Print JSON, with perf's keys
    #[arg(short, long)]
    json: bool,
    /// Write here, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// perf's flags for what perfpipe does anyway.
    #[arg(short = 'v', long, short_alias = 'd', aliases = ["desc", "deprecated"], hide = true, action = ArgAction::Count)]
    long_desc: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Kind {
    /// The filters that choose it.
    words: &'static [&'static str],
    label: &'static str,
}

const HW: Kind = Kind { words: &["hw", "hardware"], label: "Hardware event" };
const SW: Kind = Kind { words: &["sw", "software"], label: "Software event" };
const TOOL: Kind = Kind { words: &["tool"], label: "Tool event" };
const CACHE: Kind = Kind { words: &["cache", "hwcache"], label: "Hardware cache event" };
const PMU: Kind = Kind { words: &["pmu"], label: "Kernel PMU event" };
const TRACEPOINT: Kind = Kind { words: &["tracepoint"], label: "Tracepoint event" };
const PROBE: Kind = Kind { words: &["probe"], label: "Probe" };
const RAW: Kind = Kind { words: &["raw"], label: "Raw event descriptor" };
const BREAKPOINT: Kind = Kind { words: &["breakpoint"], label: "Hardware breakpoint" };
const METRIC: Kind = Kind { words: &["metric", "metrics"], label: "Metric" };
const GROUP: Kind = Kind { words: &["metricgroup", "metricgroups"], label: "Metric group" };
const KINDS: [Kind; 11] = [HW, SW, TOOL, CACHE, PMU, TRACEPOINT, PROBE, RAW, BREAKPOINT, METRIC, GROUP];

/// An event or a metric with all its names, or the form in which to write some.
#[derive(Debug)]
struct Entry {
    names: Vec<String>,
    kind: Kind,
    /// By perf's keys in JSON.
    facts: Vec<(&'static str, String)>,
}

/// Prints the events that match.
pub fn run(cli: &Cli) -> Result<()> {
    let catalog = Catalog::of_this_machine();
    let entries = entries(&catalog, |name| is_offered(&Linux, &catalog, name))?;
    let shown = select(&entries, &cli.filter);
    let may_want = |wanted: Kind| {
        cli.filter.is_empty()
            || cli.filter.iter().any(|filter| kind_of(filter).is_none_or(|kind| kind == wanted))
    };
    let render = |shown: &Vec<&Entry>| if cli.json { json(shown) } else { render(shown, cli) };
    let text = shown.as_ref().map(render).unwrap_or_default();
    match cli
        .output
        .as_ref()
        .map_or_else(|| io::stdout().write_all(text.as_bytes()), |path| fs::write(path, &text))
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        result => result.context("cannot write the list")?,
    }
    let lacks = [
        catalog.tracefs().err().map(|lack| lack.to_string()).filter(|_| may_want(TRACEPOINT)),
        catalog.vendor()?.lack.clone().filter(|_| may_want(PMU)),
    ];
    match (shown, Vec::from_iter(lacks.into_iter().flatten())) {
        (Ok(_), lacks) => lacks.iter().for_each(|lack| _ = writeln!(io::stderr(), "perfpipe list: {lack}")),
        (Err(error), lacks) if lacks.is_empty() => return Err(error),
        (Err(_), lacks) => return Err(anyhow!("nothing matches, but {}", lacks.join("; and "))),
    }
    Ok(())
}

/// sysfs does not say which of the generic events a processor has, so `is_offered` asks the kernel.
fn entries(catalog: &Catalog, is_offered: impl Fn(&str) -> bool) -> Result<Vec<Entry>> {
    let entry = |kind, names: &[&str]| Entry {
        names: names.iter().map(|&name| name.to_owned()).collect(),
        kind,
        facts: Vec::new(),
    };
    let mut all = Vec::new();
    all.extend(HARDWARE.iter().filter(|names| is_offered(names[0])).map(|names| entry(HW, names)));
    all.extend(SOFTWARE.iter().filter(|names| is_offered(names[0])).map(|names| entry(SW, names)));
    all.extend(generic::TIMES.map(|(name, _)| entry(TOOL, &[name])));
    all.extend(generic::cache_names().filter(|name| is_offered(name)).map(|name| entry(CACHE, &[&name])));
    let of_pmu = |name: &str, pmu: &str, description: &str, terms: &str| {
        let facts = [
            ("Unit", pmu.to_owned()),
            ("BriefDescription", description.to_owned()),
            ("Encoding", format!("{pmu}/{terms}/")),
        ];
        Entry { facts: facts.into(), ..entry(PMU, &[name]) }
    };
    for pmu in &catalog.pmus {
        let alias = |name: &String| {
            of_pmu(&format!("{}/{name}/", pmu.name), &pmu.name, "", &pmu.alias(name).unwrap_or_default())
        };
        all.extend(pmu.aliases().iter().map(alias));
    }
    all.extend(
        catalog
            .vendor()?
            .events
            .iter()
            .map(|event| of_pmu(&event.name, &event.pmu, &event.description, &event.terms)),
    );
    for pmu in &catalog.pmus {
        let fields = pmu.fields();
        match pmu.name.as_str() {
            "breakpoint" => all.push(entry(BREAKPOINT, &["mem:ADDRESS[/LENGTH][:rwx]"])),
            "kprobe" => all.push(entry(PROBE, &["kprobe:FUNCTION", "kretprobe:FUNCTION"])),
            "uprobe" => all.push(entry(PROBE, &["uprobe:PATH:FUNCTION", "uretprobe:PATH:FUNCTION"])),
            _ if fields.is_empty() => {}
            name => all.push(entry(RAW, &[&format!("{name}/{}=N/", fields.join("=N,"))])),
        }
    }
    if catalog.pmus.iter().any(|pmu| pmu.is_core) {
        all.push(entry(RAW, &["rNNN"]));
    }
    let tracepoints = catalog.tracefs().map(|tracefs| tracefs.names()).unwrap_or_default();
    all.extend(tracepoints.iter().map(|name| entry(TRACEPOINT, &[name])));

    let library = Library::new(catalog)?;
    let is_usable = |metric: &&Metric| {
        let is_there = |event: &String| !generic::names().any(|name| name == *event) || is_offered(event);
        library.bind(metric, true).is_ok_and(|formula| formula.events.iter().all(is_there))
    };
    let metrics = Vec::from_iter(library.metrics.iter().filter(is_usable));
    all.extend(metrics.iter().map(|metric| {
        let facts = [
            ("MetricGroup", metric.groups.join(";")),
            ("Unit", metric.pmu.clone().unwrap_or_default()),
            ("BriefDescription", metric.description.clone()),
            ("MetricExpr", metric.formula.clone()),
        ];
        Entry { facts: facts.into(), ..entry(METRIC, &[&metric.name]) }
    }));
    all.extend(
        BTreeSet::from_iter(metrics.iter().flat_map(|metric| &metric.groups))
            .into_iter()
            .map(|group| entry(GROUP, &[group])),
    );
    Ok(all)
}

fn kind_of(filter: &str) -> Option<Kind> {
    KINDS.into_iter().find(|kind| kind.words.contains(&filter))
}

fn select<'a>(entries: &'a [Entry], filters: &[String]) -> Result<Vec<&'a Entry>> {
    let mut is_chosen = vec![filters.is_empty(); entries.len()];
    for filter in filters {
        let glob = if filter.contains(['*', '?', '[']) { filter.clone() } else { format!("*{filter}*") };
        let pattern = Pattern::new(&glob).ok();
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let fits =
            |name: &String| pattern.as_ref().is_some_and(|pattern| pattern.matches_with(name, options));
        for (entry, is_chosen) in entries.iter().zip(&mut is_chosen) {
            *is_chosen |=
                kind_of(filter).map_or_else(|| entry.names.iter().any(fits), |kind| kind == entry.kind);
        }
    }
    let chosen: Vec<_> =
        entries.iter().zip(is_chosen).filter_map(|(entry, is)| is.then_some(entry)).collect();
    match filters.first() {
        // A script asks for these without knowing whether the machine has any.
        Some(filter)
            if chosen.is_empty() && !matches!(kind_of(filter), Some(METRIC | GROUP | HW | CACHE)) =>
        {
            let fix = suggestion(filter, entries.iter().flat_map(|entry| &entry.names));
            let fix = fix.as_deref().unwrap_or("`perfpipe list` shows all that it has");
            Err(anyhow!("no event of this machine matches {}: {fix}", quoted(filter)))
        }
        _ => Ok(chosen),
    }
}

fn render(entries: &[&Entry], cli: &Cli) -> String {
    let mut text = String::new();
    for Entry { names, kind, facts } in entries {
        if cli.raw_dump {
            let names = names.iter().filter(|_| ![RAW, BREAKPOINT, PROBE].contains(kind));
            names.for_each(|name| _ = writeln!(text, "{}", printable(name.as_bytes())));
            continue;
        }
        let fact = |key: &str| {
            facts
                .iter()
                .find(|fact| fact.0 == key && !fact.1.is_empty())
                .map(|fact| printable(fact.1.as_bytes()))
        };
        let unit = fact("Unit")
            .filter(|unit| unit != "cpu" && !names[0].contains('/'))
            .map(|unit| format!(" of {unit}"));
        _ = writeln!(
            text,
            "  {:<50} [{}{}]",
            printable(names.join(" OR ").as_bytes()),
            kind.label,
            unit.unwrap_or_default()
        );
        fact("BriefDescription")
            .filter(|_| !cli.no_desc)
            .inspect(|description| _ = writeln!(text, "       [{description}]"));
        fact("Encoding")
            .or(fact("MetricExpr"))
            .filter(|_| cli.details)
            .inspect(|meaning| _ = writeln!(text, "        {meaning}"));
    }
    text
}

fn json(entries: &[&Entry]) -> String {
    let object = |Entry { names, kind, facts }: &&Entry| {
        let keys: &[&str] = match *kind {
            METRIC => &["MetricName"],
            GROUP => &["MetricGroup"],
            _ => &["EventName", "EventAlias"],
        };
        let named = keys.iter().copied().zip(names.iter().map(String::as_str));
        let facts = facts.iter().map(|(key, value)| (*key, value.as_str())).filter(|fact| !fact.1.is_empty());
        Value::from_iter(named.chain((keys.len() > 1).then_some(("EventType", kind.label))).chain(facts))
    };
    format!("{:#}\n", Value::from_iter(entries.iter().map(object)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::Machine;

    fn listed(filter: &str) -> Result<String> {
        let machine = Machine::with_one_kind_of_core();
        let entries = entries(&machine.catalog(), |name| name != "bus-cycles")?;
        Ok(render(&select(&entries, &[filter.to_owned()])?, &Cli::parse_from(["", "--raw-dump"]))
            .replace('\n', " "))
    }

    #[test]
    fn a_filter_is_a_kind_a_part_or_a_pattern() {
        assert_eq!(listed("pmu").unwrap(), "cpu/loads/ cpu/mem-loads/ cpu/needy/ power/energy-pkg/ ");
        assert_eq!(listed("sched:*").unwrap(), "sched:sched_switch sched:sched_wakeup ");
        assert_eq!(listed("WAKE").unwrap(), "sched:sched_wakeup ");
        assert!(
            listed("hw").unwrap().contains("ref-cycles") && !listed("hw").unwrap().contains("bus-cycles")
        );
        assert!(listed("cylces").unwrap_err().to_string().ends_with("did you mean `cycles`?"));
    }
}
