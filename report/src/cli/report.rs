//! `perfpipe report`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, Args, ValueEnum};
use perfpipe_common::profile::Slice;

use super::browse::BrowseArgs;
use super::flame::FlameArgs;
use super::inspect::InspectArgs;
use super::labels::{self, Label};
use super::load::{Job, LoadArgs, busiest_event};
use super::shared::{InputArgs, RunArgs};
use super::source::Source;
use super::table::TableArgs;
use super::{export, portable};
use crate::profile::Dimensions;
use crate::views::folded::FoldedWeight;
use crate::views::{folded, json, text};

const INPUT_HELP: &str = "Recordings, profiles or folded stacks, or - for standard input. Several are added up [default: perf.data, or a pipe on standard input]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// perf's table
    Text,
    /// The table as JSON
    Json,
    /// A line for each stack, for flame graph tools
    Folded,
    /// A flame graph to explore, as one page that needs no network
    Html,
    /// A flame graph as a still picture
    Svg,
    /// For `go tool pprof`
    Pprof,
    /// For the Firefox Profiler
    Firefox,
    /// A row for each sample, for SQL
    Parquet,
    /// A result that needs no binaries, and that `perfpipe merge` adds up
    Profile,
}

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
    shard: Option<Slice>,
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
            None => Source::open(&self.input)?,
        };
        let asks_for_text = self.stdio || self.inspect.wants_header() || self.inspect.replaces_the_report();
        let writes = asks_for_text || self.format.is_some() || self.run.output != Path::new("-");
        if self.browse.is_wanted(writes)? {
            return self.browse.run(self.job(source, format)?, &self.table);
        }
        let destination = self.run.destination(&self.input)?;
        let (path, out) = (self.input.path(), &mut destination.file());
        let warnings = if self.inspect.replaces_the_report() {
            let recording = source.into_recording("--header-only, --stats or -D")?;
            self.inspect.write(recording, path, self.run.workers(), out)?
        } else if self.inspect.wants_header() {
            ensure!(
                format == Format::Text,
                "--header goes with text only: leave it out, or pass --format text"
            );
            let recording = source.into_recording("--header")?;
            self.inspect.write_header(&recording, path, out)?;
            self.write(format, Source::Recording(recording), out)?
        } else {
            self.write(format, source, out)?
        };
        self.run.warn(&warnings);
        destination.publish().map(drop).context("cannot write the output")
    }

    fn job(&self, source: Source, format: Format) -> Result<Job<'_>> {
        ensure!(
            self.shard.is_none() || matches!(source, Source::Recording(_)),
            "--shard slices one recording: name a perf.data"
        );
        let mut job = self.load.job(source, &self.input, &self.run)?;
        job.selection.slice = self.shard.unwrap_or_default();
        job.selection.require_labels(if format == Format::Profile { &[] } else { &self.label })?;
        Ok(job)
    }

    /// Gives the warnings.
    fn write(&self, format: Format, source: Source, out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
        let job = self.job(source, format)?;
        match format {
            Format::Text | Format::Json | Format::Folded => self.write_text(format, job, out),
            Format::Html => self.flame.hanging_if(self.table.inverted).write_page(job, out),
            Format::Svg => self.flame.hanging_if(self.table.inverted).write_picture(job, out),
            Format::Profile => portable::write(job, &self.label, self.table.needs_lines(), out),
            Format::Pprof => export::pprof(job, out),
            Format::Firefox | Format::Parquet if self.load.wall_clock => {
                bail!(
                    "--wall-clock adds samples up, and this format keeps each one: use html, pprof or folded"
                )
            }
            Format::Firefox => export::firefox(job, out),
            Format::Parquet => export::parquet(job, out),
        }
    }

    fn write_text(&self, format: Format, job: Job<'_>, out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
        let (workers, is_text) = (self.run.workers(), format == Format::Text);
        let table = self.table.table(job.source.metadata(), &job.selection, is_text, self.run.quiet)?;
        job.require(table.dimensions)?;
        let stacks =
            Dimensions { callchain: true, branches: table.dimensions.branches, ..Dimensions::default() };
        let event = job.event;
        let rows = Dimensions { skid: true, ..table.dimensions };
        let mut profile = job.profile(if format == Format::Folded { stacks } else { rows })?;
        match format {
            Format::Json => json::write(&profile, &table.grouping, table.style.percent_limit, workers, out),
            Format::Folded => {
                let event = event.unwrap_or_else(|| busiest_event(&mut profile));
                folded::write(&profile, event, self.weight, workers, out)
            }
            _ => text::write(&profile, &table.grouping, &table.style, workers, out),
        }
        .context("cannot write the output")?;
        Ok(profile.into_warnings())
    }
}

impl Format {
    pub fn of_path(path: &Path) -> Result<Format> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let endings: Vec<&str> = name.split('.').skip(1).collect();
        Ok(match endings[..] {
            [.., "json", "gz"] | [.., "firefox", "json"] | [.., "firefox"] => Format::Firefox,
            [.., "pb" | "pprof", "gz"] | [.., "pprof"] => Format::Pprof,
            [.., "json"] => Format::Json,
            [.., "folded" | "collapsed"] => Format::Folded,
            [.., "html" | "htm"] => Format::Html,
            [.., "svg"] => Format::Svg,
            [.., "parquet"] => Format::Parquet,
            [.., "profile"] => Format::Profile,
            [.., "gz"] => {
                bail!("the ending .gz names no format that can be written: choose one with --format")
            }
            _ => Format::Text,
        })
    }
}
