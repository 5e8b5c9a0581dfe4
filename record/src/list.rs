//! `perfpipe list`: the events that this machine has.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use glob::{MatchOptions, Pattern};
use perfpipe_common::event_names::{HARDWARE, SOFTWARE};
use perfpipe_common::text::printable;
use perfpipe_events::catalog::{Catalog, generic, quoted, suggestion};
use perfpipe_events::{Linux, is_offered};

/// List the events that `perfpipe record -e` takes on this machine
#[derive(Debug, Parser)]
#[command(name = "perfpipe-record", bin_name = "perfpipe list")]
pub struct Cli {
    /// A kind (hw, sw, cache, pmu, tracepoint, probe), a part of a name, or a pattern such as 'sched:*'
    filter: Vec<String>,
    /// Print the names only
    #[arg(long)]
    raw_dump: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Kind {
    /// The filters that choose it.
    words: &'static [&'static str],
    label: &'static str,
}

const HW: Kind = Kind { words: &["hw", "hardware"], label: "Hardware event" };
const SW: Kind = Kind { words: &["sw", "software"], label: "Software event" };
const CACHE: Kind = Kind { words: &["cache", "hwcache"], label: "Hardware cache event" };
const PMU: Kind = Kind { words: &["pmu"], label: "Kernel PMU event" };
const TRACEPOINT: Kind = Kind { words: &["tracepoint"], label: "Tracepoint event" };
const PROBE: Kind = Kind { words: &["probe"], label: "Probe" };
const RAW: Kind = Kind { words: &["raw"], label: "Raw event descriptor" };
const BREAKPOINT: Kind = Kind { words: &["breakpoint"], label: "Hardware breakpoint" };
const KINDS: [Kind; 8] = [HW, SW, CACHE, PMU, TRACEPOINT, PROBE, RAW, BREAKPOINT];

/// An event with all its names, or the form in which to write some.
#[derive(Debug)]
struct Entry {
    names: Vec<String>,
    kind: Kind,
}

/// Prints the events that match to standard output.
pub fn run(cli: &Cli) -> Result<()> {
    let catalog = Catalog::of_this_machine();
    let entries = entries(&catalog, |name| is_offered(&Linux, &catalog, name));
    let shown = select(&entries, &cli.filter);
    let may_want_tracepoints = cli.filter.is_empty()
        || cli.filter.iter().any(|filter| kind_of(filter).is_none_or(|kind| kind == TRACEPOINT));
    let text = shown.as_ref().map(|shown| render(shown, cli.raw_dump)).unwrap_or_default();
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        result => result.context("cannot write to standard output")?,
    }
    match (shown, catalog.tracefs().err().filter(|_| may_want_tracepoints)) {
        (Ok(_), None) => {}
        (Ok(_), Some(lack)) => _ = writeln!(io::stderr(), "perfpipe list: {lack}"),
        (Err(error), None) => return Err(error),
        (Err(_), Some(lack)) => return Err(anyhow!("nothing matches, but {lack}")),
    }
    Ok(())
}

/// sysfs does not say which of the generic events a processor has, so `is_offered` asks the kernel.
fn entries(catalog: &Catalog, is_offered: impl Fn(&str) -> bool) -> Vec<Entry> {
    let entry =
        |kind, names: &[&str]| Entry { names: names.iter().map(|&name| name.to_owned()).collect(), kind };
    let mut all = Vec::new();
    all.extend(HARDWARE.iter().filter(|names| is_offered(names[0])).map(|names| entry(HW, names)));
    all.extend(SOFTWARE.iter().filter(|names| is_offered(names[0])).map(|names| entry(SW, names)));
    all.extend(generic::cache_names().filter(|name| is_offered(name)).map(|name| entry(CACHE, &[&name])));
    for pmu in &catalog.pmus {
        all.extend(pmu.aliases().iter().map(|alias| entry(PMU, &[&format!("{}/{alias}/", pmu.name)])));
    }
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
    all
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
        Some(filter) if chosen.is_empty() => {
            let fix = suggestion(filter, entries.iter().flat_map(|entry| &entry.names));
            let fix = fix.as_deref().unwrap_or("`perfpipe list` shows all that it has");
            Err(anyhow!("no event of this machine matches {}: {fix}", quoted(filter)))
        }
        _ => Ok(chosen),
    }
}

fn render(entries: &[&Entry], names_only: bool) -> String {
    let mut text = String::new();
    for Entry { names, kind } in entries {
        if !names_only {
            _ = writeln!(text, "  {:<50} [{}]", printable(names.join(" OR ").as_bytes()), kind.label);
        } else if ![RAW, BREAKPOINT, PROBE].contains(kind) {
            names.iter().for_each(|name| _ = writeln!(text, "{}", printable(name.as_bytes())));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::Machine;

    fn listed(filter: &str) -> Result<String> {
        let machine = Machine::with_one_kind_of_core();
        let entries = entries(&machine.catalog(), |name| name != "bus-cycles");
        Ok(render(&select(&entries, &[filter.to_owned()])?, true).replace('\n', " "))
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
