//! `perfpipe report`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_common::profile::Shard;
use perfpipe_profile::Source;
use perfpipe_views::folded::FoldedWeight;
use perfpipe_views::table_flags::TableArgs;

use super::browse::BrowseArgs;
use super::flame::FlameArgs;
use super::formats::{Flags, Format};
use super::inspect::InspectArgs;
use super::labels::{self, Label};
use super::load::{Job, LoadArgs};
use super::portable;
use super::shared::{InputArgs, RunArgs};

const INPUT_HELP: &str = "Recordings, profiles or folded stacks, or - for standard input. Several are added up [default: perf.data, or a pipe on standard input]";

#[derive(Args, Debug)]
#[command(mut_arg("input", |flag| flag.action(ArgAction::Append).num_args(1..).help(INPUT_HELP)))]
pub struct ReportArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    /// What to write [default: by the ending of the output's name, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// A label for the profile that is written; host is one anyway. For any other format, the same as --where
    #[arg(long, value_name = "KEY=VALUE", value_parser = labels::parse)]
    label: Vec<Label>,
    /// Resolve only the Kth of N slices of the recording, counted from 1. Their profiles add up to the whole
    #[arg(long, value_name = "K/N", conflicts_with = "wall_clock")]
    shard: Option<Shard>,
    /// Write the table as text, also on a terminal
    #[arg(long)]
    stdio: bool,
    #[command(flatten)]
    browse: BrowseArgs,
    /// The number on each line of folded stacks
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    weight: FoldedWeight,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    flame: FlameArgs,
    #[command(flatten)]
    inspect: InspectArgs,
}

impl ReportArgs {
    pub fn run(&self) -> Result<()> {
        let format = self.format.map_or_else(|| Format::of_path(&self.run.output), Ok)?;
        let source = match self.input.several() {
            Some(inputs) => portable::add_up(&inputs, &self.load, &self.run, self.table.needs_lines())?,
            None => self.load.open(&self.input, &self.run)?,
        };
        let asks_for_text = self.stdio || self.inspect.wants_header() || self.inspect.replaces_the_report();
        let writes = asks_for_text || self.format.is_some() || self.run.output != Path::new("-");
        if self.browse.is_wanted(writes)? {
            return self.browse.run(self.job(source, format)?, &self.table);
        }
        let destination = self.run.destination(&self.input)?;
        let out = &mut &destination;
        let flags =
            Flags { table: &self.table, flame: &self.flame, weight: self.weight, labels: &self.label };
        let warnings = if self.inspect.replaces_the_report() {
            self.inspect.write(source.into_engine("--header-only, --stats, --tasks or -D")?, out)?
        } else if self.inspect.wants_header() {
            ensure!(
                format.name == "text",
                "--header goes with text only: leave it out, or pass --format text"
            );
            let engine = source.into_engine("--header")?;
            self.inspect.write_header(&engine, out)?;
            (format.write)(self.job(Source::Recording(engine), format)?, &flags, out)?
        } else {
            (format.write)(self.job(source, format)?, &flags, out)?
        };
        self.run.warn(&warnings);
        destination.publish().map(drop).context(CANNOT_WRITE)
    }

    fn job(&self, source: Source, format: Format) -> Result<Job<'_>> {
        ensure!(
            self.shard.is_none() || matches!(source, Source::Recording(_)),
            "--shard slices one recording: name a perf.data"
        );
        let mut job = self.load.job(source, &self.input, &self.run)?;
        job.filter.slice = self.shard.unwrap_or_default();
        job.filter.require_labels(if format.name == "profile" { &[] } else { &self.label })?;
        Ok(job)
    }
}
