//! `perfpipe diff`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_common::abi::SampleFormat;
use perfpipe_engine::Input;
use perfpipe_profile::diff::{self, Change, Key, Measure, Method, Pairing};
use perfpipe_profile::{Dimensions, Profile, Source};
use perfpipe_views::diff::{Gate, json, text};
use perfpipe_views::flame::Graph;
use perfpipe_views::table_flags::parse_percent;

use super::flame::{FlameArgs, FlameForm};
use super::formats;
use super::load::LoadArgs;
use super::shared::RunArgs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A table
    Text,
    /// The table as JSON
    Json,
    /// A differential flame graph to explore
    Html,
    /// The same as a still picture
    Svg,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Order {
    /// The change in event count, up or down
    Cost,
    /// The change in share, up or down
    DeltaAbs,
    /// The growth in share
    Delta,
    /// The growth in event count
    Ratio,
}

// perf diff has -c for --compute and -C for --comms.
#[derive(Args, Debug)]
#[command(mut_arg("comms", |comms| comms.short('C')), mut_arg("cpu", |cpu| cpu.short(None)))]
pub struct DiffArgs {
    /// The baseline: a recording, a profile or folded stacks, or - for standard input
    #[arg(default_value = "perf.data.old")]
    before: PathBuf,
    /// What to compare with it
    #[arg(default_value = "perf.data")]
    after: PathBuf,
    /// Read files that another user owns
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    run: RunArgs,
    /// What to write [default: by the ending of the output's name, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Exit with 1 if a row or the total grew by more than this percentage of the baseline's total, and beyond noise
    #[arg(long, value_name = "PCT")]
    fail_above: Option<Gate>,
    /// Judge each row by its share and not by its cost, for runs that did unequal work
    #[arg(long)]
    shares: bool,
    /// What makes a row [default: dso,sym; with folded stacks, sym]
    #[arg(short, long, value_name = "KEY,…", value_delimiter = ',', ignore_case = true)]
    sort: Vec<Key>,
    /// Let a function also count what it called
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    #[arg(long, hide = true)]
    no_children: bool,
    /// What orders the rows [default: cost; with --shares, delta-abs]
    #[arg(short, long, value_name = "MEASURE", ignore_case = true)]
    compute: Option<Order>,
    /// With 0, order the rows by their share of the baseline
    #[arg(long, value_name = "0|1", default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=1))]
    order: u8,
    /// Show only the rows that the baseline has
    #[arg(short, long)]
    baseline_only: bool,
    /// Leave out rows whose share is below this on both sides
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// Show the sums of the periods
    #[arg(short, long)]
    period: bool,
    /// Put this between the columns, in place of padding
    #[arg(short = 't', long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    flame: FlameArgs,
}

impl DiffArgs {
    pub fn run(&self) -> Result<()> {
        let format = self.format()?;
        ensure!(
            [&self.before, &self.after].iter().any(|path| *path != Path::new("-")),
            "only one input can be standard input: name a file for the other"
        );
        let inputs = [&self.before, &self.after].map(|path| Input::new(Some(path), self.force));
        let names = inputs.each_ref().map(Input::name);
        let sources = [self.load.open(&inputs[0], &self.run)?, self.load.open(&inputs[1], &self.run)?];
        self.run.spare(&inputs[1])?;
        let destination = self.run.destination(&inputs[0])?;

        let mut method = self.method(&sources, &names)?;
        let is_picture = matches!(format, Format::Html | Format::Svg);
        let dimensions = if is_picture {
            FlameArgs::dimensions()
        } else {
            Dimensions { callchain: method.children || method.innermost, ..Dimensions::default() }
        };
        let mut warnings = Vec::new();
        let mut load = |source, side: usize| -> Result<Profile> {
            let name = &names[side];
            let job = self.load.job(source, &inputs[side], &self.run).with_context(|| name.clone())?;
            let profile = job.profile(dimensions)?;
            if let Some(reason) = profile.warnings.last().filter(|_| profile.is_empty()) {
                bail!("{name} has no samples to compare: {reason}");
            }
            if let Some(reason) =
                self.fail_above.filter(|_| !self.shares).and_then(|gate| gate.objection(&profile))
            {
                bail!("{name} {reason}, so its cost is not known: record it again, or pass --shares");
            }
            warnings.extend(profile.warnings.iter().map(|warning| format!("{name}: {warning}")));
            Ok(profile)
        };
        let [old, new] = sources;
        let (before, after) = (&mut load(old, 0)?, &mut load(new, 1)?);
        if method.innermost {
            diff::spell_as_folded(before);
            diff::spell_as_folded(after);
        }
        let renamed = diff::align(before, after)?;
        let Pairing { pairs, mut notes, unlike } = diff::pair_events([before, after], &names)?;
        if let Some([was, is]) = unlike {
            ensure!(
                self.shares || self.fail_above.is_none(),
                "{was} and {is} are different events, so their costs cannot be compared: record the same one, or pass --shares"
            );
            notes.push(format!("{was} and {is} are different events, so only their shares are compared"));
            method.measure = Measure::Share;
        }
        for &pair in &pairs {
            notes.extend(diff::units::complete([before, after], pair, &names));
        }
        notes.extend(renamed);
        warnings.extend_from_slice(&notes);

        let workers = self.run.workers();
        let mut comparisons: Vec<_> =
            pairs.iter().map(|&pair| diff::compare([before, after], pair, &method, workers)).collect();
        comparisons.iter_mut().for_each(|comparison| self.sort_rows(&mut comparison.rows));
        let verdict =
            self.fail_above.map(|gate| gate.judge(&comparisons, method.measure)).unwrap_or_default();
        warnings.extend(verdict.doubt());
        comparisons.iter_mut().for_each(|comparison| comparison.rows.retain(|change| self.shows(change)));

        let out: &mut (dyn Write + Send) = &mut &destination;
        let written = match format {
            Format::Text => {
                let separator = self.field_separator.as_deref();
                let style = text::Style {
                    method: &method,
                    inputs: &names,
                    periods: self.period,
                    separator,
                    full_names: self.load.symbols.full_names,
                    bare: self.run.quiet,
                };
                text::write(&comparisons, &style, out)
            }
            Format::Json => json::write(&comparisons, &method, &verdict.failures, &warnings, out),
            Format::Html | Format::Svg => {
                let form = if format == Format::Html { FlameForm::Page } else { FlameForm::Picture };
                let graph = Graph::difference([before, after], &pairs, method.measure, notes, workers);
                self.flame.write(form, graph, (names.join(" → "), &self.load), workers, out)
            }
        };
        self.run.warn(&warnings);
        let written = written.and_then(|()| destination.publish().map(drop));
        // A reader that closed the pipe must not turn a failed gate into a success.
        if !verdict.failures.is_empty()
            && written.as_ref().err().is_none_or(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return Err(verdict.into());
        }
        written.context(CANNOT_WRITE)
    }

    fn format(&self) -> Result<Format> {
        let output = &self.run.output;
        ensure!(
            !matches!(output.to_str(), Some("0" | "1")),
            "-o names the output: for perf's order of rows, write --order {}",
            output.display()
        );
        let by_ending = || {
            Format::from_str(formats::Format::of_path(output)?.name, false)
                .ok()
                .context("that ending is of a format for one profile: name a .txt, .json, .html or .svg file")
        };
        self.format.map_or_else(by_ending, Ok)
    }

    fn method(&self, sources: &[Source; 2], names: &[String; 2]) -> Result<Method> {
        let has_folded = sources.iter().any(Source::is_folded);
        ensure!(
            !(has_folded && self.sort.contains(&Key::Dso)),
            "folded stacks name no binaries: sort by comm or sym"
        );
        for (source, name) in sources.iter().zip(names) {
            let mut events = source.metadata().events.iter();
            let has_callchains =
                events.any(|(_, event)| event.attr.sample_type.contains(SampleFormat::CALLCHAIN));
            ensure!(
                has_callchains || !self.children,
                "--children needs callchains, which {name} lacks: record with -g"
            );
        }
        let usual = if has_folded { vec![Key::Sym] } else { vec![Key::Dso, Key::Sym] };
        let keys = if self.sort.is_empty() { usual } else { self.sort.clone() };
        let measure = if self.shares { Measure::Share } else { Measure::Cost };
        Ok(Method { keys, children: self.children, innermost: has_folded, measure })
    }

    fn sort_rows(&self, rows: &mut [Change]) {
        let measure = |change: &Change| match self.compute {
            _ if self.order == 0 => change.shares[0],
            None => change.growth.points.abs(),
            Some(Order::Cost) => change.weights[0].period.abs_diff(change.weights[1].period) as f64,
            Some(Order::DeltaAbs) => change.delta().abs(),
            Some(Order::Delta) => change.delta(),
            Some(Order::Ratio) => change.ratio().unwrap_or(f64::INFINITY),
        };
        rows.sort_by(|a, b| measure(b).total_cmp(&measure(a)));
    }

    fn shows(&self, change: &Change) -> bool {
        change.shares.iter().any(|&share| share >= self.percent_limit.unwrap_or(0.0))
            && (change.weights[0].samples > 0 || !self.baseline_only)
    }
}
