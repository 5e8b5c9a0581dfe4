//! The sentence that ends top-down: what bounds the program, and how to find the place.

use std::os::unix::ffi::OsStrExt;

use perfpipe_common::text::{format_cpu_list, printable};
use perfpipe_events::Target;
use perfpipe_events::catalog::Catalog;
use perfpipe_events::parse::{self, Choice};

use super::lines::value_of;
use super::plan::Plan;
use super::rows::Derived;
use super::sheet::{Cell, Sheet};
use crate::messages::id_list;

/// A processor that counts only stalls tells nothing of the other cycles. Fewer percent of those are usual.
const NOTABLE: f64 = 20.0;

pub fn of(plan: &Plan, sheet: &Sheet, catalog: &Catalog) -> Option<String> {
    let shares = || plan.rows.metrics.iter().filter(|derived| derived.metric.bound.is_some());
    shares().nth(1)?;
    let add_up = |row: usize| {
        let cells = sheet.places.values().map(|cells| cells[row]);
        let value = cells.clone().filter_map(|cell| cell.value).reduce(|sum, value| sum + value);
        Cell { value, enabled: cells.map(|cell| cell.enabled).sum(), ..Cell::default() }
    };
    let cells = Vec::from_iter((0..plan.rows.all.len()).map(add_up));
    // Of several kinds of core or cgroups, it is about the one that ran longest.
    let scope = |derived: &Derived| (derived.metric.pmu.clone(), plan.rows.all[derived.row].cgroup.clone());
    let busiest = scope(shares().max_by_key(|derived| cells[derived.row].enabled)?);
    let valued = shares()
        .filter(|derived| scope(derived) == busiest)
        .map(|it| Some((value_of(it, &plan.rows, sheet, &cells)?, &it.metric)));
    let Some((share, metric)) =
        valued.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)))
    else {
        return Some("Top-down has no result, because some of its events were not counted: run for longer, and with fewer other events.".to_owned());
    };
    let is_known = |event: &&String| parse::events(catalog, &[Choice::Events((*event).clone())]).is_ok();
    let (finding, event) = match share < NOTABLE {
        true => ("No kind of stall is large".to_owned(), "cycles"),
        false => (
            format!(
                "The program's largest share is {} ({share:.0}%): {}",
                metric.name.trim_start_matches("tma_"),
                metric.description
            ),
            metric.finders.iter().find(is_known).map_or("cycles", |event| event),
        ),
    };
    Some(format!(
        "{finding}.\n To find the place: perfpipe record -g -e {}{}",
        for_shell(event),
        target(plan)
    ))
}

fn target(plan: &Plan) -> String {
    let flag = match &plan.target {
        Some(Target::Processes(pids)) => format!(" -p {}", id_list(pids)),
        Some(Target::Threads(tids)) => format!(" -t {}", id_list(tids)),
        Some(Target::User(uid)) => format!(" -u {uid}"),
        Some(Target::Cpus(Some(cpus))) => format!(" -C {}", format_cpu_list(cpus)),
        Some(Target::Cpus(None)) => " -a".to_owned(),
        _ => String::new(),
    };
    let words: String =
        plan.command.iter().map(|word| format!(" {}", for_shell(&printable(word.as_bytes())))).collect();
    if words.is_empty() { flag } else { format!("{flag} --{words}") }
}

fn for_shell(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.chars().all(|letter| letter.is_alphanumeric() || "_-./=,:+@%".contains(letter));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
