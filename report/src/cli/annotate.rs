//! `perfpipe annotate`.

use std::io::{BufWriter, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Args, ColorChoice, ValueEnum};
use perfpipe_browser as browser;
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::Filter;
use perfpipe_profile::{Dimensions, Profile, Source};
use perfpipe_views::annotate::document::{Document, Events};
use perfpipe_views::annotate::text::{Column, PercentType, Style};
use perfpipe_views::annotate::{self, Annotator, Syntax};
use perfpipe_views::table_flags::{TableArgs, parse_percent};

use super::browse::{BrowseArgs, load_for_browser};
use super::load::{Job, LoadArgs};
use super::shared::{InputArgs, RunArgs, SourceArgs};

/// So many functions of one name are opened in the browser. Its table leads to the rest.
const LISTINGS_OPENED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum DisassemblerStyle {
    Att,
    Intel,
}

#[derive(Args, Debug)]
pub struct AnnotateArgs {
    /// A function's name, or the end of its path. It may be an inlined one [default: every sampled function, hottest first]
    #[arg(value_name = "SYMBOL")]
    name: Option<String>,
    /// The same as SYMBOL
    #[arg(short, long, value_name = "SYMBOL", conflicts_with = "name")]
    symbol: Option<String>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    /// What to write [default: json if the output's name ends so, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write text, also on a terminal
    #[arg(long)]
    stdio: bool,
    /// Write text with the browser's short jumps and labels
    #[arg(long)]
    stdio2: bool,
    #[command(flatten)]
    browse: BrowseArgs,
    /// Whether hot lines are coloured
    #[arg(long, value_name = "WHEN", default_value = "auto", num_args = 0..=1, default_missing_value = "always")]
    stdio_color: ColorChoice,
    /// Name the source line of each hot instruction, and list the hottest lines even with --no-source
    #[arg(short = 'l', long)]
    print_line: bool,
    /// Show whole paths of binaries and source files
    #[arg(short = 'P', long)]
    full_paths: bool,
    /// Show only instructions
    #[arg(long, overrides_with = "source")]
    no_source: bool,
    #[arg(long, hide = true)]
    source: bool,
    /// perfpipe has its own disassembler.
    #[arg(long, hide = true)]
    objdump: Option<String>,
    /// Show the bytes of each instruction
    #[arg(long, overrides_with = "no_asm_raw")]
    asm_raw: bool,
    #[arg(long, hide = true)]
    no_asm_raw: bool,
    /// How to write x86
    #[arg(short = 'M', long, value_name = "STYLE", default_value = "att", ignore_case = true)]
    disassembler_style: DisassemblerStyle,
    /// Show counts of samples in place of shares
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show sums of periods in place of shares
    #[arg(long)]
    show_total_period: bool,
    /// What the shares are of
    #[arg(long, value_name = "TYPE", value_enum, default_value_t, ignore_case = true)]
    percent_type: PercentType,
    /// Leave out functions with a smaller share of their event
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = parse_percent)]
    percent_limit: f64,
    #[command(flatten)]
    sources: SourceArgs,
    /// Say nothing of functions whose code cannot be had
    #[arg(long)]
    skip_missing: bool,
    #[command(flatten)]
    load: LoadArgs,
}

impl AnnotateArgs {
    pub fn run(&self) -> Result<()> {
        let source = Source::Recording(self.load.open(&self.input, &self.run)?.into_engine("annotate")?);
        let job = self.load.job(source, &self.input, &self.run)?;
        if self.browse.is_wanted(self.asks_for_text())? { self.open_browser(job) } else { self.write(job) }
    }

    /// Also by a flag that the browser has no counterpart for.
    fn asks_for_text(&self) -> bool {
        let by_hits = matches!(self.percent_type, PercentType::LocalHits | PercentType::GlobalHits);
        let flags = [self.stdio, self.stdio2, self.print_line, self.asm_raw, by_hits, self.format.is_some()];
        flags.contains(&true) || self.run.output != Path::new("-")
    }

    fn open_browser(&self, job: Job<'_>) -> Result<()> {
        let (mut profile, setup) = load_for_browser(job, &TableArgs::default())?;
        let (events, _) = self.choose(&profile)?;
        let (annotator, mut listings) = (self.annotator(), Vec::new());
        let busiest = events.iter().rev().max_by_key(|(_, functions)| functions[0].total.samples);
        if let Some((event, functions)) = busiest {
            let count = if self.name.is_some() || self.symbol.is_some() { LISTINGS_OPENED } else { 1 };
            let listed =
                functions.iter().filter_map(|function| annotator.listing_of(&profile, function).ok());
            listings.extend(listed.take(count));
            if listings.is_empty() && !self.skip_missing {
                annotator.listing_of(&profile, &functions[0])?;
            }
            if profile.events.iter().filter(|event| event.total.samples > 0).count() > 1 {
                let name = &profile.events[event.0 as usize].name;
                profile.warnings.push(format!("this shows only {name}; --event picks another").into());
            }
            profile.filter(&Filter { event: Some(*event), ..Filter::default() }, self.run.workers());
        }
        perfpipe_engine::forget_interrupt();
        browser::run_listings(&setup, Arc::new(profile), annotator, listings, self.style(true))?.carry_out()
    }

    fn write(&self, job: Job<'_>) -> Result<()> {
        let destination = self.run.destination(&self.input)?;
        let job = if self.is_json() { job } else { job.for_people() };
        let profile = job.profile(Dimensions { addresses: true, ..Dimensions::default() })?;
        let (events, too_light) = self.choose(&profile)?;

        let document = Document {
            annotator: &self.annotator(),
            profile: &profile,
            style: self.style(destination.file().is_terminal()),
            is_json: self.is_json(),
            skips_missing: self.skip_missing,
            workers: self.run.workers(),
        };
        let warnings = document.write(&events, &mut BufWriter::new(&destination))?;
        self.run.warn(&profile.warnings);
        self.run.warn(&warnings);
        if too_light > 0 && events.is_empty() {
            self.run.warn(&["no function reaches --percent-limit"]);
        }
        destination.publish().map(drop).context(CANNOT_WRITE)
    }

    /// Also counts the functions that `--percent-limit` left out.
    fn choose(&self, profile: &Profile) -> Result<(Events, usize)> {
        let mut events = annotate::choose(profile, self.name.as_deref().or(self.symbol.as_deref()))?;
        let mut too_light = 0;
        for (event, functions) in &mut events {
            let (all, total) = (functions.len(), profile.events[event.0 as usize].total);
            functions.retain(|function| {
                PercentType::GlobalPeriod.share(function.total, function.total, total) >= self.percent_limit
            });
            too_light += all - functions.len();
        }
        events.retain(|(_, functions)| !functions.is_empty());
        Ok((events, too_light))
    }

    fn annotator(&self) -> Annotator {
        let syntax = match self.disassembler_style {
            DisassemblerStyle::Att => Syntax::Att,
            DisassemblerStyle::Intel => Syntax::Intel,
        };
        self.sources.annotator(syntax)
    }

    fn is_json(&self) -> bool {
        let by_name =
            || self.run.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        self.format.map_or_else(by_name, |format| format == Format::Json)
    }

    fn style(&self, is_terminal: bool) -> Style {
        let wants_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Style {
            column: match (self.show_total_period, self.show_nr_samples) {
                (true, _) => Column::Period,
                (_, true) => Column::Samples,
                _ => Column::Percent,
            },
            percent_type: self.percent_type,
            compact: self.stdio2,
            source: !self.no_source,
            print_line: self.print_line,
            full_paths: self.full_paths,
            encodings: self.asm_raw,
            colors: self.stdio_color == ColorChoice::Always
                || self.stdio_color == ColorChoice::Auto && is_terminal && !wants_plain,
        }
    }
}
