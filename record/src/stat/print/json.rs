//! The form of `-j`: an object on each line, spaced as perf's are.

use serde_json::Value;

use super::super::lines::{Figure, Line};
use super::super::places::Aggregation;
use super::Setting;

/// Each value is JSON already.
pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, String)>, text: &mut String) {
    let members =
        Vec::from_iter(members.into_iter().map(|(key, value)| format!("{} : {value}", string(key))));
    text.extend(["{", &members.join(", "), "}\n"]);
}

fn string(text: &str) -> String {
    Value::from(text).to_string()
}

fn prefix(setting: &Setting<'_>, line: &Line<'_>) -> impl Iterator<Item = (&'static str, String)> {
    let (aggregation, label) = (setting.plan.aggregation, &line.place.label);
    let label = if aggregation == Aggregation::Cpu { label.trim_start_matches("CPU") } else { label };
    let members = [
        setting.time.clone().map(|time| ("interval", time)),
        (!label.is_empty()).then(|| (aggregation.key(), string(label))),
        aggregation.shows_counters().then(|| ("counters", line.cell.counters.to_string())),
    ];
    members.into_iter().flatten()
}

fn number(figure: &Figure<'_>) -> String {
    string(&figure.value.map_or_else(|| "none".to_owned(), |value| format!("{value:.6}")))
}

pub fn line(setting: &Setting<'_>, line: &Line<'_>, text: &mut String) {
    let of_figure =
        |figure: &Figure<'_>| [("metric-value", number(figure)), ("metric-unit", string(&figure.unit))];
    let members = [
        Some(("counter-value", string(&setting.count(line, 6)))),
        Some(("unit", string(&line.heading.unit))),
        Some(("event", string(&line.heading.name))),
        line.cgroup.map(|cgroup| ("cgroup", string(cgroup))),
        setting.spread(line).map(|spread| ("variance", format!("{spread:.2}"))),
        Some(("event-runtime", line.cell.running.to_string())),
        Some(("pcnt-running", format!("{:.2}", line.percent_running()))),
    ];
    object(
        prefix(setting, line)
            .chain(members.into_iter().flatten())
            .chain(line.figures.first().into_iter().flat_map(of_figure)),
        text,
    );
    line.figures.iter().skip(1).for_each(|other| object(prefix(setting, line).chain(of_figure(other)), text));
}

/// Those of one place, by their units.
pub fn figures(setting: &Setting<'_>, lines: &[Line<'_>], text: &mut String) {
    let all = lines.iter().flat_map(|line| &line.figures).map(|figure| (&*figure.unit, number(figure)));
    object(
        Vec::from_iter(prefix(setting, &lines[0]))
            .into_iter()
            .map(|(key, value)| (key as &str, value))
            .chain(all),
        text,
    );
}
