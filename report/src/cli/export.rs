//! The formats of other tools. Each function gives the warnings.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use perfpipe_common::Recording;

use super::load::Job;
use super::source::Source;
use crate::export::{self, Request};
use crate::index::TimeSpan;
use crate::profile::{Dimensions, Recipe};
use crate::progress::Progress;
use crate::resolve::Library;

pub fn pprof(job: Job<'_>, out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
    refuse_terminal(&job, "pprof", "profile.pb.gz")?;
    let (metadata, workers) = (job.source.metadata().clone(), job.run.workers());
    let job_has_labels = matches!(job.source, Source::Stored(..));
    let is_excerpt = job.selection.narrows_window();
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
    export::pprof::write(&profile, &metadata, workers, out).context("cannot write the output")?;
    Ok(profile.into_warnings())
}

pub fn firefox(job: Job<'_>, out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
    let is_gzipped = job.run.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"));
    let dimensions = Dimensions { callchain: true, ..Dimensions::default() };
    with_samples(job, "--format firefox", dimensions, |recording, library, request| {
        export::firefox::write(recording, library, request, is_gzipped, out)
    })
}

pub fn parquet(job: Job<'_>, out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
    refuse_terminal(&job, "Parquet", "samples.parquet")?;
    let dimensions = Dimensions { callchain: true, lines: true, ..Dimensions::default() };
    with_samples(job, "--format parquet", dimensions, |recording, library, request| {
        export::parquet::write(recording, library, request, out)
    })
}

pub fn refuse_terminal(job: &Job<'_>, format: &str, example: &str) -> Result<()> {
    ensure!(
        job.run.output != Path::new("-") || !io::stdout().is_terminal(),
        "{format} is a binary format, and standard output is a terminal: name a file, as in -o {example}"
    );
    Ok(())
}

fn with_samples(
    job: Job<'_>,
    purpose: &str,
    dimensions: Dimensions,
    write: impl FnOnce(Recording, Library, &Request<'_>) -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    ensure!(
        job.selection.labels.is_empty() && job.selection.slice.is_whole(),
        "{purpose} keeps each sample of one recording: leave out --where, --label and --shard"
    );
    let (recording, workers, symbols) =
        (job.source.into_recording(purpose)?, job.run.workers(), &job.args.symbols);
    let library = symbols.library(job.input, &recording.metadata, workers)?;
    let request = Request {
        recipe: Recipe { dimensions, max_stack: symbols.max_stack(), selection: &job.selection, workers },
        event: job.event,
        hide_unresolved: job.args.hide_unresolved,
        progress: &Progress::new(!job.run.quiet),
    };
    write(recording, library, &request)
}
