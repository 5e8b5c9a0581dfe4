//! The form for people.

use std::fmt::Write;

use super::super::cpu_times;
use super::super::lines::{Figure, Line};
use super::super::places::Aggregation;
use super::super::plan::Plan;
use super::super::sheet::Series;
use super::super::statistics::Sample;
use super::Setting;

/// From the start of the count to the `#`, and from there to what follows a figure.
const COUNT_WIDTH: usize = 57;
const FIGURE_WIDTH: usize = 35;

fn label_width(aggregation: Aggregation) -> usize {
    match aggregation {
        Aggregation::Socket | Aggregation::Node => 6,
        Aggregation::Cpu | Aggregation::Whole => 10,
        Aggregation::Die => 12,
        Aggregation::Thread => 24,
        _ => 15,
    }
}

fn prefix(setting: &Setting<'_>, line: &Line<'_>) -> String {
    let (aggregation, label) = (setting.plan.aggregation, &line.place.label);
    let (time, width) =
        (setting.time().map(|time| format!("{time:>16} ")).unwrap_or_default(), label_width(aggregation));
    match aggregation {
        _ if label.is_empty() => time,
        Aggregation::Thread => format!("{time}{label:>width$} "),
        Aggregation::Cpu => format!("{time}{label:<width$} "),
        _ => format!("{time}{label:<width$} {:>4} ", line.cell.counters),
    }
}

pub fn heading(setting: &Setting<'_>, text: &mut String) {
    let (aggregation, width) = (setting.plan.aggregation, label_width(setting.plan.aggregation));
    let place = match aggregation {
        Aggregation::Whole => String::new(),
        Aggregation::Cpu => format!("{:<width$} ", "CPU"),
        Aggregation::Thread => format!("{:>width$} ", "comm-pid"),
        _ => format!("{:<width$} cpus ", aggregation.key()),
    };
    _ = writeln!(text, "#           time {place}{:>18} unit events", "counts");
}

fn figure(setting: &Setting<'_>, Figure { value, decimals, is_share, unit }: &Figure<'_>) -> String {
    let number = value.map_or_else(|| "nan".to_owned(), |value| setting.numbers.write(value, *decimals));
    format!(
        "# {number:>width$}{} {unit}",
        if *is_share { "%" } else { "" },
        width = if *is_share { 7 } else { 8 }
    )
}

pub fn line(setting: &Setting<'_>, line: &Line<'_>, text: &mut String) {
    let (prefix, heading, count) =
        (prefix(setting, line), line.heading, setting.count(line, line.decimals()));
    let name =
        line.cgroup.map_or_else(|| heading.name.clone(), |cgroup| format!("{:<25} {cgroup}", heading.name));
    let first = line.figures.first().map(|first| figure(setting, first)).unwrap_or_default();
    _ = write!(text, "{prefix}{count:>18} {:<4} {name:<32} {first:<FIGURE_WIDTH$}", heading.unit);
    if let Some(spread) = setting.spread(line).filter(|&spread| spread > 0.0) {
        _ = write!(text, "  ( +-{spread:>6.2}% )");
    }
    if line.cell.running != line.cell.enabled {
        _ = write!(text, "  ({:.2}%)", line.percent_running());
    }
    text.truncate(text.trim_end_matches(' ').len());
    text.push('\n');
    for other in line.figures.iter().skip(1) {
        _ = writeln!(text, "{prefix}{:COUNT_WIDTH$}{}", "", figure(setting, other));
    }
}

/// Those of one place, side by side.
pub fn figures(setting: &Setting<'_>, lines: &[Line<'_>], has_heading: bool, text: &mut String) {
    let (prefix, all) = (prefix(setting, &lines[0]), || lines.iter().flat_map(|line| &line.figures));
    let width = |figure: &Figure<'_>| figure.unit.chars().count().max(12);
    if has_heading {
        let units: String = all().map(|figure| format!(" {:>1$} ", figure.unit, width(figure))).collect();
        _ = writeln!(
            text,
            "{:<2$}{}",
            if setting.time().is_some() { "#           time" } else { "" },
            units.trim_end(),
            prefix.len()
        );
    }
    let number = |figure: &Figure<'_>| {
        figure.value.map_or_else(|| "nan".to_owned(), |value| setting.numbers.write(value, figure.decimals))
    };
    let values: String = all().map(|figure| format!(" {:>1$} ", number(figure), width(figure))).collect();
    _ = writeln!(text, "{prefix}{}", values.trim_end());
}

/// The counts between their heading and the times.
pub fn framed(counts: &str, plan: &Plan, series: &Series) -> String {
    let (runs, elapsed) = (series.elapsed.len(), Sample::from_iter(series.elapsed.iter().copied()));
    let repeated = if runs > 1 { format!(" ({runs} runs)") } else { String::new() };
    let mut text = format!("\n Performance counter stats for {}{repeated}:\n\n{counts}", plan.subject);
    text += if counts.is_empty() { "" } else { "\n" };
    if runs == 1 {
        _ = writeln!(text, "{:>18.9} seconds time elapsed", elapsed.mean());
        if let Some(usage) = &series.usage {
            let [user, system] = cpu_times::of_usage(usage).map(|time| time as f64 / 1e9);
            _ = writeln!(text, "\n{user:>18.9} seconds user\n{system:>18.9} seconds sys\n");
        }
        return text + "\n";
    }
    if plan.style.lists_runs {
        text += "       # Table of individual measurements:\n";
        for time in &series.elapsed {
            let bar = "#"
                .repeat(1 + (elapsed.percent_of_mean(time - elapsed.mean()).abs() / 5.0).min(40.0) as usize);
            _ = writeln!(text, "{time:>18.9} ({:+.9}) {bar}", time - elapsed.mean());
        }
        text += "\n       # Final result:\n";
    }
    let (mean, error) = (elapsed.mean(), elapsed.error());
    _ = writeln!(
        text,
        "{mean:>18.9} +- {error:.9} seconds time elapsed  ( +-{:>6.2}% )\n",
        elapsed.percent_of_mean(error)
    );
    text
}
