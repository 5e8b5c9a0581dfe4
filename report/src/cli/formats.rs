//! What `report` can write. A new format is an entry in [`FORMATS`].

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::{Diagnostic, Engine, TimeSpan};
use perfpipe_profile::{Dimensions, Source};
use perfpipe_views::export::{firefox, parquet, pprof};
use perfpipe_views::folded::{self, FoldedWeight};
use perfpipe_views::table_flags::{Table, TableArgs};
use perfpipe_views::{json, text};

use super::flame::FlameArgs;
use super::labels::Label;
use super::load::{Job, busiest_event};
use super::portable;

/// The first is the default.
const FORMATS: &[Format] = &[
    Format { name: "text", help: "perf's table", endings: &[], write: write_text },
    Format { name: "json", help: "The table as JSON", endings: &[".json"], write: write_json },
    Format {
        name: "folded",
        help: "A line for each stack, for flame graph tools",
        endings: &[".folded", ".collapsed"],
        write: write_folded,
    },
    Format {
        name: "html",
        help: "A flame graph to explore, as one page that needs no network",
        endings: &[".html", ".htm"],
        write: |job, flags, out| flags.flame.hanging_if(flags.table.inverted).write_page(job, out),
    },
    Format {
        name: "svg",
        help: "A flame graph as a still picture",
        endings: &[".svg"],
        write: |job, flags, out| flags.flame.hanging_if(flags.table.inverted).write_picture(job, out),
    },
    Format {
        name: "pprof",
        help: "For `go tool pprof`",
        endings: &[".pb.gz", ".pprof.gz", ".pprof"],
        write: write_pprof,
    },
    Format {
        name: "firefox",
        help: "For the Firefox Profiler",
        endings: &[".json.gz", ".firefox.json", ".firefox"],
        write: |job, _, out| {
            let is_gzipped =
                job.run.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"));
            firefox::write(each_sample(job, "--format firefox")?, is_gzipped, out)
        },
    },
    Format {
        name: "parquet",
        help: "A row for each sample, for SQL",
        endings: &[".parquet"],
        write: |job, _, out| {
            refuse_terminal(&job, "Parquet", "samples.parquet")?;
            parquet::write(each_sample(job, "--format parquet")?, out)
        },
    },
    Format {
        name: "profile",
        help: "A result that needs no binaries, and that `perfpipe merge` adds up",
        endings: &[".profile"],
        write: |job, flags, out| {
            refuse_terminal(&job, "a profile", "app.profile")?;
            portable::write(job.with_recorded_events(), flags.labels, flags.table.needs_lines(), out)
        },
    },
];

pub type Out<'a> = &'a mut (dyn Write + Send);

#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// For `--format`.
    pub name: &'static str,
    help: &'static str,
    /// An output whose name ends so gets this format.
    endings: &'static [&'static str],
    /// Gives the warnings.
    pub write: fn(Job<'_>, &Flags<'_>, Out<'_>) -> Result<Vec<Diagnostic>>,
}

/// The flags that only some formats heed.
pub struct Flags<'a> {
    pub table: &'a TableArgs,
    pub flame: &'a FlameArgs,
    pub weight: FoldedWeight,
    pub labels: &'a [Label],
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Format] {
        FORMATS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.help))
    }
}

impl Format {
    /// The longest ending that fits decides.
    pub fn of_path(path: &Path) -> Result<Format> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let endings =
            FORMATS.iter().flat_map(|format| format.endings.iter().map(move |ending| (format, ending)));
        match endings.filter(|(_, ending)| name.ends_with(*ending)).max_by_key(|(_, ending)| ending.len()) {
            Some((format, _)) => Ok(*format),
            None if name.ends_with(".gz") => {
                bail!("the ending .gz names no format that can be written: choose one with --format")
            }
            None => Ok(FORMATS[0]),
        }
    }
}

fn table(job: &Job<'_>, flags: &Flags<'_>, is_text: bool) -> Result<Table> {
    let table = flags.table.table(job.source.metadata(), &job.filter, is_text, job.run.quiet)?;
    job.require(table.dimensions)?;
    Ok(table)
}

fn write_text(job: Job<'_>, flags: &Flags<'_>, out: Out<'_>) -> Result<Vec<Diagnostic>> {
    let (table, workers) = (table(&job, flags, true)?, job.run.workers());
    let job = if flags.table.has_separator() { job } else { job.for_people() };
    let profile = job.profile(Dimensions { skid: true, ..table.dimensions })?;
    text::write(&profile, &table.grouping, &table.style, workers, out).context(CANNOT_WRITE)?;
    Ok(profile.into_warnings())
}

fn write_json(job: Job<'_>, flags: &Flags<'_>, out: Out<'_>) -> Result<Vec<Diagnostic>> {
    let (table, workers) = (table(&job, flags, false)?, job.run.workers());
    let profile = job.with_recorded_events().profile(Dimensions { skid: true, ..table.dimensions })?;
    json::write(&profile, &table.grouping, table.style.percent_limit, workers, out).context(CANNOT_WRITE)?;
    Ok(profile.into_warnings())
}

fn write_folded(job: Job<'_>, flags: &Flags<'_>, out: Out<'_>) -> Result<Vec<Diagnostic>> {
    let (branches, workers, event) =
        (table(&job, flags, false)?.dimensions.branches, job.run.workers(), job.filter.event);
    let mut profile = job.profile(Dimensions { callchain: true, branches, ..Dimensions::default() })?;
    let event = event.unwrap_or_else(|| busiest_event(&mut profile));
    folded::write(&profile, event, flags.weight, workers, out).context(CANNOT_WRITE)?;
    Ok(profile.into_warnings())
}

fn write_pprof(job: Job<'_>, _: &Flags<'_>, out: Out<'_>) -> Result<Vec<Diagnostic>> {
    refuse_terminal(&job, "pprof", "profile.pb.gz")?;
    let (metadata, workers) = (job.source.metadata().clone(), job.run.workers());
    let job_has_labels = matches!(job.source, Source::Stored(..));
    let is_excerpt = job.filter.narrows_window();
    let mut profile = job.profile(Dimensions {
        callchain: true,
        lines: true,
        thread: true,
        labels: job_has_labels,
        ..Dimensions::default()
    })?;
    if is_excerpt {
        // pprof would set a part of the samples against all of the time.
        profile.sample_times = TimeSpan::default();
    }
    pprof::write(&profile, &metadata, workers, out).context(CANNOT_WRITE)?;
    Ok(profile.into_warnings())
}

fn refuse_terminal(job: &Job<'_>, format: &str, example: &str) -> Result<()> {
    ensure!(
        job.run.output != Path::new("-") || !io::stdout().is_terminal(),
        "{format} is a binary format, and standard output is a terminal: name a file, as in -o {example}"
    );
    Ok(())
}

/// The recording and its filter, for a format that does not add samples up.
fn each_sample(job: Job<'_>, purpose: &str) -> Result<Engine> {
    ensure!(
        !job.args.wall_clock,
        "--wall-clock adds samples up, and this format keeps each one: use html, pprof or folded"
    );
    ensure!(
        job.filter.labels.is_empty() && job.filter.slice.is_whole(),
        "{purpose} keeps each sample of one recording: leave out --where, --label and --shard"
    );
    Ok(Engine { filter: job.filter, ..job.source.into_engine(purpose)? })
}
