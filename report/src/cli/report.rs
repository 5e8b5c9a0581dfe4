//! `perfpipe report`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use perfpipe_common::text::printable;
use perfpipe_common::{EventIndex, Metadata, Recording};

use super::inspect::InspectArgs;
use super::shared::{FilterArgs, InputArgs, RunArgs, SymbolArgs};
use super::table::TableArgs;
use crate::filter::Selection;
use crate::profile::{self, Dimensions, Frame, Profile, Recipe};
use crate::progress::Progress;
use crate::views::folded::FoldedWeight;
use crate::views::{folded, json, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    /// perf's table
    Text,
    /// The table as JSON
    Json,
    /// A line for each stack, for flame graph tools
    Folded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Percentage {
    /// Of all samples
    Absolute,
    /// Of the samples that pass the filters
    Relative,
}

#[derive(Args, Debug)]
pub struct ReportArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    /// What to write [default: by the ending of the output's name, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write the table as text, as is the default
    #[arg(long)]
    stdio: bool,
    /// Show only this event [default: all; for folded stacks, the one with the most samples]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// The number on each line of folded stacks
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    weight: FoldedWeight,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    filters: FilterArgs,
    /// Only samples that hit a known function
    #[arg(short = 'U', long)]
    hide_unresolved: bool,
    /// What percentages are shares of, when there are filters
    #[arg(long, default_value = "absolute", ignore_case = true)]
    percentage: Percentage,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    inspect: InspectArgs,
}

impl ReportArgs {
    pub fn run(&self) -> Result<()> {
        let format = self.format.map_or_else(|| Format::of_path(&self.run.output), Ok)?;
        let recording = self.input.open()?;
        let destination = self.run.destination(&self.input)?;
        let (path, out) = (self.input.path(), &mut destination.file());
        if self.inspect.replaces_the_report() {
            self.run.warn(&self.inspect.write(recording, path, self.run.workers(), out)?);
        } else {
            if self.inspect.wants_header() && format != Format::Text {
                bail!("--header goes with text only: leave it out, or pass --format text");
            }
            self.inspect.write_header(&recording, path, out)?;
            self.write(format, recording, out)?;
        }
        destination.publish().map(drop).context("cannot write the output")
    }

    fn write(&self, format: Format, recording: Recording, out: &mut (dyn Write + Send)) -> Result<()> {
        let (workers, selection) = (self.run.workers(), self.filters.selection(&recording.metadata)?);
        let table =
            self.table.table(&recording.metadata, &selection, format == Format::Text, self.run.quiet)?;
        let mut dimensions = match format {
            Format::Text | Format::Json => table.dimensions,
            Format::Folded => {
                Dimensions { callchain: true, branches: table.dimensions.branches, ..Dimensions::default() }
            }
        };
        dimensions.thread |= !selection.pids.is_empty() || !selection.tids.is_empty();
        let event = self.event.as_deref().map(|name| find_event(name, &recording.metadata)).transpose()?;

        let library = self.symbols.library(&self.input, &recording.metadata, workers)?;
        let recipe =
            Recipe { dimensions, max_stack: self.symbols.max_stack(), selection: &selection, workers };
        let mut profile = profile::build(recording, library, &recipe, &Progress::new(!self.run.quiet))?;
        self.filter(&mut profile, &selection, event);

        match format {
            Format::Text => text::write(&profile, &table.grouping, &table.style, workers, out),
            Format::Json => json::write(&profile, &table.grouping, table.style.percent_limit, workers, out),
            Format::Folded => {
                let event = event.unwrap_or_else(|| busiest_event(&mut profile));
                folded::write(&profile, event, self.weight, workers, out)
            }
        }
        .context("cannot write the output")?;
        self.run.warn(&profile.warnings);
        // The process is about to end, which frees it all at once.
        std::mem::forget(profile);
        Ok(())
    }

    fn filter(&self, profile: &mut Profile, selection: &Selection, event: Option<EventIndex>) {
        let had_samples = profile.events.iter().any(|event| event.total.samples > 0);
        let in_context = |context: &profile::Context| {
            selection.comms.admits(&context.comm)
                && context
                    .thread
                    .as_ref()
                    .is_none_or(|thread| selection.admits_thread(thread.pid, thread.tid))
                && event.is_none_or(|event| event == context.event)
        };
        let in_code = |profile: &Profile, frame: &Frame| {
            let path = profile.module(frame).map_or("", |module| &module.path);
            selection.admits_code(profile.module_name(frame), path, frame.function.as_deref())
                && !(self.hide_unresolved && frame.function.is_none())
        };
        profile.retain(in_context, in_code);
        if self.percentage == Percentage::Relative {
            profile.recount();
        }
        if let Some(event) = event {
            (0..).zip(&mut profile.events).for_each(|(index, summary)| summary.is_hidden = index != event.0);
        }
        if profile.shards.iter().all(|shard| shard.stacks.is_empty()) {
            let is_filtered = had_samples || selection.narrows_window();
            let cause = if is_filtered {
                "no sample passes the filters"
            } else {
                "the recording has no samples: record for longer, or with a higher -F"
            };
            profile.warnings.push(cause.to_owned());
        }
    }
}

impl Format {
    fn of_path(path: &Path) -> Result<Format> {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match ending.to_str().unwrap_or_default() {
            "json" => Format::Json,
            "folded" | "collapsed" => Format::Folded,
            ending @ ("html" | "svg" | "pprof" | "gz" | "parquet" | "profile") => {
                bail!("the .{ending} format is not supported: pass --format text, json or folded")
            }
            _ => Format::Text,
        })
    }
}

/// The name may leave out the modifiers, as `cycles` does of `cycles:ppp`.
fn find_event(wanted: &str, metadata: &Metadata) -> Result<EventIndex> {
    let names: Vec<String> =
        metadata.events.iter().map(|(_, event)| printable(&event.name()).into_owned()).collect();
    let matching = |fits: &dyn Fn(&str) -> bool| {
        (0..)
            .zip(&names)
            .filter(|(_, name)| fits(name))
            .map(|(index, _)| EventIndex(index))
            .collect::<Vec<_>>()
    };
    let exact = matching(&|name| name == wanted);
    let close = matching(&|name| name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with([':', '/'])));
    match (exact.as_slice(), close.as_slice()) {
        ([event, ..], _) | ([], [event]) => Ok(*event),
        _ => bail!(
            "--event {} does not name one event; the recording has {}",
            wanted.escape_debug(),
            names.join(", ")
        ),
    }
}

fn busiest_event(profile: &mut Profile) -> EventIndex {
    let sampled: Vec<_> = (0..).zip(&profile.events).filter(|(_, event)| event.total.samples > 0).collect();
    let Some(&(index, busiest)) = sampled.iter().rev().max_by_key(|(_, event)| event.total.samples) else {
        return EventIndex(0);
    };
    if sampled.len() > 1 {
        let note = format!(
            "of {} events, this shows {}, which has the most samples; --event picks another",
            sampled.len(),
            busiest.name
        );
        profile.warnings.push(note);
    }
    EventIndex(index)
}
