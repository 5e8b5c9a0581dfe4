//! `perfpipe stat`: counts events, and prints them as perf does.
//!
//! A `Plan` has the `rows` to show. Each `run` opens `counters`, whose readings are added up by `places` into a `sheet`.
//! `lines` adds the derived figures, and `print` writes them. `compare` does the same for several commands in turn.

mod cli;
mod compare;
mod counters;
mod cpu_times;
mod lines;
mod numbers;
mod places;
mod plan;
mod print;
mod rows;
mod run;
mod sheet;
mod statistics;
mod verdict;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
pub use cli::Cli;
use perfpipe_events::catalog::Catalog;
use plan::{Plan, say};
use print::{Moment, Printer};
use run::Runner;
use sheet::Series;

use crate::cli::unsupported;
use crate::signals::Ending;

/// Does what the arguments ask for. The first of them is not read.
pub fn main(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let arguments = Vec::from_iter(arguments);
    let parse = |command: clap::Command| Cli::from_arg_matches(&command.try_get_matches_from(&arguments)?);
    let cli = parse(Cli::command()).and_then(|cli| match cli.comparing.compare {
        // Each of its commands is one argument, so flags may follow them.
        true => parse(Cli::command().mut_arg("command", |words| words.trailing_var_arg(false))),
        false => Ok(cli),
    });
    let cli = cli.unwrap_or_else(|usage| unsupported::explain(usage, &unsupported::OF_STAT).exit());
    // As in `diff`, 1 is for the gate.
    let failure = if cli.comparing.compare { 2 } else { 1 };
    let catalog = Catalog::of_this_machine();
    let ending = cli.into_plan(&catalog).and_then(|plan| match &plan.comparison {
        Some(comparison) => compare::run(&plan, comparison),
        None => count(&plan, &catalog),
    });
    match ending {
        Ok(ending) => ending.carry_out(),
        Err(error) if perfpipe_system::exit::is_closed_pipe(error.as_ref()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("{error:#}"));
            failure.into()
        }
    }
}

fn count(plan: &Plan, catalog: &Catalog) -> Result<Ending> {
    let (mut runner, mut printer) = (Runner::new(plan)?, Printer::new(plan)?);
    runner.listen()?;
    let mut series = Series::default();
    let ending = repeat(plan, &mut runner, &mut printer, &mut series);
    // Trouble in a later run must not cost the counts of the earlier ones.
    if !series.elapsed.is_empty() {
        let (mean, spreads) = series.mean();
        if plan.interval.is_none() || plan.style.summary {
            printer.summary(&series, &mean, &spreads)?;
        }
        verdict::of(plan, &mean, catalog).map_or(Ok(()), |sentence| printer.remark(&sentence))?;
    }
    ending
}

fn repeat(
    plan: &Plan,
    runner: &mut Runner<'_>,
    printer: &mut Printer<'_>,
    series: &mut Series,
) -> Result<Ending> {
    loop {
        let run = runner.run(&plan.command, None, &mut |time, sheet| {
            printer.counts(Moment::Interval(time), sheet, None)
        })?;
        // A run that was cut short would pull the means down.
        if !run.was_interrupted || series.elapsed.is_empty() {
            series.add(run.sheet, run.usage);
        }
        runner.clean_up()?;
        if run.was_interrupted || plan.runs == Some(series.elapsed.len()) {
            return Ok(run.ending);
        }
    }
}
