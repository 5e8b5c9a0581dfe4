//! `stat --compare`: runs commands in turns, and says how their counts differ.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use perfpipe_events::catalog::quoted;
use rustix::fs::{SeekFrom, seek};
use rustix::stdio::dup2_stdin;
use serde_json::Value;

use super::cpu_times;
use super::plan::{Comparison, Form, Plan, say};
use super::print::{self, Printer};
use super::run::{Run, Runner};
use super::statistics::Sample;
use crate::signals::Ending;

/// What the kernel's accounts say of any command: the names, with their units.
const ACCOUNTS: [(&str, &str); 6] = [
    ("duration_time", "msec"),
    ("user_time", "msec"),
    ("system_time", "msec"),
    ("peak_memory", "KiB"),
    ("page-faults", ""),
    ("context-switches", ""),
];

/// One row of one command, with a value for each round.
#[derive(Clone, Debug)]
struct Column {
    name: String,
    unit: String,
    is_supported: bool,
    values: Vec<Option<f64>>,
}

/// In percent of the baseline's mean.
#[derive(Clone, Copy, Debug)]
struct Change {
    percent: f64,
    margin: f64,
}

impl Change {
    fn is_noise(self) -> bool {
        self.percent.abs() <= self.margin
    }
}

impl Column {
    fn sample(&self) -> Option<Sample> {
        self.values.iter().copied().collect()
    }

    /// Each run is paired with the baseline's of the same round, which cancels what the machine does slowly.
    fn change(&self, baseline: &Column) -> Option<Change> {
        let differences: Option<Sample> =
            self.values.iter().zip(&baseline.values).map(|(own, other)| Some((*own)? - (*other)?)).collect();
        let (differences, base) = (differences?, baseline.sample()?.mean());
        let in_percent = |value: f64| if value == 0.0 { 0.0 } else { 100.0 * value / base };
        // From nothing, any growth is endless, so only the margin can tell.
        let is_sure = differences.mean().abs() > differences.margin();
        Some(Change {
            percent: in_percent(differences.mean()),
            margin: if base == 0.0 && is_sure { 0.0 } else { in_percent(differences.margin()) },
        })
    }
}

pub fn run(plan: &Plan, comparison: &Comparison) -> Result<Ending> {
    let (mut runner, mut printer) = (Runner::new(plan)?, Printer::new(plan)?);
    runner.listen()?;
    let mut all: Vec<Vec<Column>> = vec![Vec::new(); comparison.commands.len()];
    let interruption = take_turns(plan, comparison, &mut runner, &mut all);
    // Whole rounds still tell something after Ctrl-C or trouble.
    let rounds = all.iter().map(|columns| columns.first().map_or(0, |column| column.values.len())).min();
    if let Some(rounds @ 2..) = rounds {
        all.iter_mut().flatten().for_each(|column| column.values.truncate(rounds));
        let text = render(plan, comparison, &all, rounds, &printer);
        printer.write(&text)?;
    }
    Ok(interruption?.unwrap_or_else(|| Ending::Exit(exceeds_limit(comparison, &all).into())))
}

/// Fills `all`, and says how to end if the user has asked for that.
fn take_turns(
    plan: &Plan,
    comparison: &Comparison,
    runner: &mut Runner<'_>,
    all: &mut [Vec<Column>],
) -> Result<Option<Ending>> {
    let nowhere =
        File::options().read(true).write(true).open("/dev/null").context("cannot open /dev/null")?;
    // Every run must get the same input: a file from the same place, or else none.
    let start = seek(io::stdin(), SeekFrom::Current(0)).ok();
    if start.is_none() {
        dup2_stdin(&nowhere).context("cannot close standard input")?;
    }
    let (count, rounds) = (comparison.commands.len(), plan.runs.unwrap_or_default());
    for round in 0..comparison.warm_ups.saturating_add(rounds) {
        // Each comes first as often as the others.
        for number in (0..count).map(|turn| (round + turn) % count) {
            start.map(|start| seek(io::stdin(), SeekFrom::Start(start))).transpose()?;
            let (line, words) = &comparison.commands[number];
            let run = runner.run(words, Some(nowhere.as_fd()), &mut |_, _| Ok(()))?;
            runner.clean_up()?;
            match run.ending {
                _ if run.was_interrupted => return Ok(Some(run.ending)),
                Ending::Exit(0) => {}
                Ending::Exit(status) => {
                    bail!("`{line}` has failed with status {status}: to compare it anyway, add `|| true`")
                }
                Ending::Signal(_) => bail!("`{line}` did not finish"),
            }
            let columns = columns(plan, &run);
            check_gate(comparison, &columns)?;
            match &mut all[number] {
                _ if round < comparison.warm_ups => {}
                earlier if earlier.is_empty() => *earlier = columns,
                earlier => earlier
                    .iter_mut()
                    .zip(columns)
                    .for_each(|(earlier, new)| earlier.values.extend(new.values)),
            }
        }
    }
    Ok(None)
}

fn columns(plan: &Plan, run: &Run) -> Vec<Column> {
    let column = |name: &str, unit: &str, is_supported, value| Column {
        name: name.to_owned(),
        unit: unit.to_owned(),
        is_supported,
        values: vec![value],
    };
    let of_usage = run.usage.iter().flat_map(|usage| {
        let [user, system] = cpu_times::of_usage(usage).map(|time| time as f64 / 1e6);
        let counts = [usage.ru_maxrss, usage.ru_minflt + usage.ru_majflt, usage.ru_nvcsw + usage.ru_nivcsw];
        [user, system].into_iter().chain(counts.map(|count| count as f64))
    });
    let accounts =
        ACCOUNTS.into_iter().zip([run.sheet.elapsed.as_secs_f64() * 1e3].into_iter().chain(of_usage));
    let counted = run.sheet.headings.iter().zip(run.sheet.places.values().flatten()).zip(&plan.rows.all);
    let counted = counted.filter(|(_, row)| plan.rows.specs[row.spec].time().is_none());
    let counted =
        Vec::from_iter(counted.map(|((heading, cell), _)| {
            column(&heading.name, &heading.unit, heading.is_supported, cell.value)
        }));
    let accounts = accounts.filter(|((name, _), _)| counted.iter().all(|column| column.name != *name));
    Vec::from_iter(accounts.map(|((name, unit), value)| column(name, unit, true, Some(value))))
        .into_iter()
        .chain(counted)
        .collect()
}

fn is_named(column: &Column, name: &str) -> bool {
    column.name == name || column.name.strip_suffix(":u") == Some(name)
}

/// A gate that has nothing to judge must not pass.
fn check_gate(comparison: &Comparison, columns: &[Column]) -> Result<()> {
    for name in comparison.gated.iter().filter(|_| comparison.limit.is_some()) {
        let is_counted = columns.iter().any(|column| is_named(column, name) && column.sample().is_some());
        ensure!(
            is_counted,
            "--gate names {}, which was not counted: name a row that has a figure, or add it with -e",
            quoted(name)
        );
    }
    Ok(())
}

fn exceeds_limit(comparison: &Comparison, all: &[Vec<Column>]) -> bool {
    let (Some(limit), mut exceeds) = (comparison.limit, false) else { return false };
    for ((line, _), columns) in comparison.commands.iter().zip(all).skip(1) {
        let gated = columns
            .iter()
            .zip(&all[0])
            .filter(|(column, _)| comparison.gated.iter().any(|name| is_named(column, name)));
        for (name, change) in gated
            .filter_map(|(own, base)| Some((&own.name, own.change(base).filter(|it| it.percent > limit)?)))
        {
            let verdict = if change.is_noise() {
                "within noise: raise -r to tell"
            } else {
                "so --fail-above is exceeded"
            };
            say(format_args!(
                "{name} of `{line}` grew by {:.1}% +- {:.1}%, {verdict}",
                change.percent, change.margin
            ));
            exceeds |= !change.is_noise();
        }
    }
    exceeds
}

fn render(
    plan: &Plan,
    comparison: &Comparison,
    all: &[Vec<Column>],
    runs: usize,
    printer: &Printer<'_>,
) -> String {
    let mut text = String::new();
    for (number, ((line, _), columns)) in comparison.commands.iter().zip(all).enumerate() {
        if plan.style.form == Form::Text {
            let compared = if number == 0 { "" } else { "   change, with its 95% margin" };
            _ = writeln!(
                text,
                "\n Counts for '{line}' ({runs} runs):\n\n{:>18}{:38}deviation{compared}",
                "mean", ""
            );
        }
        for (column, baseline) in columns.iter().zip(&all[0]) {
            let (sample, change, Column { name, unit, .. }) =
                (column.sample(), column.change(baseline).filter(|_| number > 0), column);
            let lack = if column.is_supported { "<not counted>" } else { "<not supported>" };
            let mean = |decimals| {
                sample
                    .map_or_else(|| lack.to_owned(), |sample| printer.numbers.write(sample.mean(), decimals))
            };
            let figures = [
                ("deviation", sample.map(|sample| sample.percent_of_mean(sample.deviation()))),
                ("change", change.map(|change| change.percent)),
                ("margin", change.map(|change| change.margin)),
            ];
            match &plan.style.form {
                Form::Text => {
                    let deviation =
                        figures[0].1.map(|percent| format!("{percent:>8.2}%")).unwrap_or_default();
                    let change = change.map(|it| {
                        format!(
                            "  {:>+8.2}% +- {:>6.2}%{}",
                            it.percent,
                            it.margin,
                            if it.is_noise() { "  ~ noise" } else { "" }
                        )
                    });
                    let mean = mean(if unit == "msec" { 2 } else { 0 });
                    _ = writeln!(
                        text,
                        "{}",
                        format!("{mean:>18} {unit:<4} {name:<31} {deviation}{}", change.unwrap_or_default())
                            .trim_end()
                    );
                }
                Form::Fields(separator) => {
                    let figures = figures
                        .map(|(_, value)| value.map(|value| format!("{value:.2}")).unwrap_or_default());
                    _ = writeln!(
                        text,
                        "{}",
                        [&[(number + 1).to_string(), mean(2), unit.clone(), name.clone()][..], &figures]
                            .concat()
                            .join(separator)
                    );
                }
                Form::Json => {
                    let texts = [
                        ("command", line.as_str()),
                        ("counter-value", &mean(6)),
                        ("unit", unit),
                        ("event", name),
                    ]
                    .map(|(key, text)| (key, Value::from(text)));
                    let figures =
                        figures.into_iter().filter_map(|(key, value)| Some((key, Value::from(value?))));
                    let members = texts
                        .into_iter()
                        .chain([("runs", runs.into())])
                        .chain(figures)
                        .chain(change.map(|it| ("noise", it.is_noise().into())));
                    print::object(members.map(|(key, value)| (key, value.to_string())), &mut text);
                }
            }
        }
    }
    if plan.style.form == Form::Text { text + "\n" } else { text }
}
