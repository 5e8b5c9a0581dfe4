//! The form of `-x`.

use std::fmt::Write;

use super::super::lines::{Figure, Line};
use super::{Moment, Setting};

/// A thread or a cgroup can be named anything, and must stay one field.
fn escaped(name: &str, separator: &str) -> String {
    if separator.is_empty() || separator == "-" {
        return name.to_owned();
    }
    name.replace(separator, &separator.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<String>())
}

/// With a separator after each field.
fn prefix(setting: &Setting<'_>, separator: &str, line: &Line<'_>) -> String {
    let summary =
        (setting.moment == Moment::Summary && setting.plan.style.marks_summary).then(|| "summary".to_owned());
    let label = (!line.place.label.is_empty()).then(|| escaped(&line.place.label, separator));
    let counters = setting.plan.aggregation.shows_counters().then(|| line.cell.counters.to_string());
    [setting.time.clone().or(summary), label, counters]
        .into_iter()
        .flatten()
        .map(|field| field + separator)
        .collect()
}

fn number(figure: &Figure<'_>) -> String {
    figure.value.map(|value| format!("{value:.*}", figure.decimals)).unwrap_or_default()
}

pub fn line(setting: &Setting<'_>, separator: &str, line: &Line<'_>, text: &mut String) {
    let (prefix, heading) = (prefix(setting, separator, line), line.heading);
    let fields = [
        Some(setting.count(line, line.decimals())),
        Some(heading.unit.clone()),
        Some(heading.name.clone()),
        line.cgroup.map(|cgroup| escaped(cgroup, separator)),
        setting.spread(line).map(|spread| format!("{spread:.2}%")),
        Some(line.cell.running.to_string()),
        Some(format!("{:.2}", line.percent_running())),
    ];
    let fields = Vec::from_iter(fields.into_iter().flatten());
    let (value, unit) =
        line.figures.first().map_or((String::new(), ""), |first| (number(first), &first.unit));
    _ = writeln!(text, "{prefix}{}{separator}{value}{separator}{unit}", fields.join(separator));
    for other in line.figures.iter().skip(1) {
        _ = writeln!(
            text,
            "{prefix}{}{}{separator}{}",
            separator.repeat(fields.len()),
            number(other),
            other.unit
        );
    }
}

/// Those of one place, side by side.
pub fn figures(
    setting: &Setting<'_>,
    separator: &str,
    lines: &[Line<'_>],
    has_heading: bool,
    text: &mut String,
) {
    let (all, aggregation) = (|| lines.iter().flat_map(|line| &line.figures), setting.plan.aggregation);
    if has_heading {
        let place = (!lines[0].place.label.is_empty()).then(|| aggregation.key());
        let leading =
            [setting.time.clone().map(|_| "time"), place, aggregation.shows_counters().then_some("ctrs")];
        leading
            .into_iter()
            .flatten()
            .chain(all().map(|figure| &*figure.unit))
            .for_each(|name| _ = write!(text, "{name}{separator}"));
        text.push('\n');
    }
    let values: String = all().map(|figure| number(figure) + separator).collect();
    _ = writeln!(text, "{}{values}", prefix(setting, separator, &lines[0]));
}
