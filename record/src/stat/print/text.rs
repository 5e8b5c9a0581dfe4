//! The form for people.

use std::fmt::Write;

use super::super::cpu_times;
use super::super::lines::{Figure, Line};
use super::super::places::Aggregation;
use super::super::plan::Plan;
use super::super::sheet::Series;
use super::super::statistics::Sample;
use super::Setting;

/// From the start of the count to the `#`.
const COUNT_WIDTH: usize = 57;
/// That of what follows a figure.
const UNIT_WIDTH: usize = 24;

fn label_width(aggregation: Aggregation) -> usize {
    match aggregation {
        Aggregation::Socket | Aggregation::Node => 6,
        Aggregation::Cpu | Aggregation::Whole => 10,
        Aggregation::Die => 12,
        Aggregation::Thread => 24,
        _ => 15,
    }
}

/// Adds `text` with spaces before it or after it, several times as fast as `write!` pads.
fn put(line: &mut String, text: &str, width: usize, is_right_aligned: bool) {
    const SPACES: &str = "                                        ";
    let spaces = &SPACES[..width.saturating_sub(text.chars().count()).min(SPACES.len())];
    line.extend(if is_right_aligned { [spaces, text, " "] } else { [text, spaces, " "] });
}

fn prefix(setting: &Setting<'_>, line: &Line<'_>, text: &mut String) {
    let (aggregation, label) = (setting.plan.aggregation, &line.place.label);
    setting.time.iter().for_each(|time| put(text, time, 16, true));
    if !label.is_empty() {
        put(text, label, label_width(aggregation), aggregation == Aggregation::Thread);
        if aggregation.shows_counters() {
            put(text, &line.cell.counters.to_string(), 4, true);
        }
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

fn figure(setting: &Setting<'_>, Figure { value, decimals, is_share, unit }: &Figure<'_>, text: &mut String) {
    let number = value.map_or_else(|| "nan".to_owned(), |value| setting.numbers.write(value, *decimals));
    *text += "# ";
    put(text, &(number + if *is_share { "%" } else { "" }), 8, true);
    put(text, unit, UNIT_WIDTH, false);
}

fn end_line(text: &mut String) {
    text.truncate(text.trim_ascii_end().len());
    text.push('\n');
}

pub fn line(setting: &Setting<'_>, line: &Line<'_>, text: &mut String) {
    let heading = line.heading;
    prefix(setting, line, text);
    put(text, &setting.count(line, line.decimals()), 18, true);
    put(text, &heading.unit, 4, false);
    put(text, &heading.name, if line.cgroup.is_some() { 25 } else { 32 }, false);
    line.cgroup.inspect(|cgroup| put(text, cgroup, 6, false));
    match line.figures.first() {
        Some(first) => figure(setting, first, text),
        None => put(text, "", UNIT_WIDTH + 11, false),
    }
    if let Some(spread) = setting.spread(line).filter(|&spread| spread > 0.0) {
        _ = write!(text, " ( +-{spread:>6.2}% ) ");
    }
    if line.cell.running != line.cell.enabled {
        _ = write!(text, " ({:.2}%)", line.percent_running());
    }
    end_line(text);
    for other in line.figures.iter().skip(1) {
        prefix(setting, line, text);
        _ = write!(text, "{:COUNT_WIDTH$}", "");
        figure(setting, other, text);
        end_line(text);
    }
}

/// Those of one place, side by side.
pub fn figures(setting: &Setting<'_>, lines: &[Line<'_>], has_heading: bool, text: &mut String) {
    let (mut start, all) = (String::new(), || lines.iter().flat_map(|line| &line.figures));
    prefix(setting, &lines[0], &mut start);
    let width = |figure: &Figure<'_>| figure.unit.chars().count().max(12);
    if has_heading {
        let units: String = all().map(|figure| format!(" {:>1$} ", figure.unit, width(figure))).collect();
        _ = writeln!(
            text,
            "{:<2$}{}",
            if setting.time.is_some() { "#           time" } else { "" },
            units.trim_end(),
            start.len()
        );
    }
    let number = |figure: &Figure<'_>| {
        figure.value.map_or_else(|| "nan".to_owned(), |value| setting.numbers.write(value, figure.decimals))
    };
    let values: String = all().map(|figure| format!(" {:>1$} ", number(figure), width(figure))).collect();
    _ = writeln!(text, "{start}{}", values.trim_end());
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
