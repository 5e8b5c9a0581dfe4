//! Where a tool's lines, tables and warnings go.

use std::io::Write;

use anyhow::{Context, Result};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::padding::Append;
use perfpipe_engine::workers::{Workers, write_in_order};
use serde::Serialize;

const LINES_PER_JOB: usize = 1024;

pub struct Output<'a> {
    pub(crate) sink: &'a mut (dyn Write + Send),
    /// JSON in place of perf's columns.
    pub(crate) is_json: bool,
    pub(crate) workers: Workers,
}

impl Output<'_> {
    pub(crate) fn write(&mut self, text: impl AsRef<[u8]>) -> Result<()> {
        self.sink.write_all(text.as_ref()).context(CANNOT_WRITE)
    }
}

/// Those about the recording, and then the tool's own.
#[derive(Serialize)]
pub struct Warnings(pub(crate) Vec<String>);

impl Warnings {
    pub(crate) fn extend(&mut self, texts: impl IntoIterator<Item = String>) {
        self.0.extend(texts);
    }

    pub(crate) fn add_if(&mut self, applies: bool, text: &str) {
        self.extend(applies.then(|| text.to_owned()));
    }

    /// Says nothing of a count of zero.
    pub(crate) fn count(&mut self, count: u64, what: &str) {
        self.add_if(count > 0, &format!("{count} {what}"));
    }
}

/// A line for each event. The tool only chooses them, and workers turn them into text.
pub struct Listing<L> {
    pub held: Vec<L>,
    /// `None` until the heading is written.
    pub written: Option<usize>,
}

impl<L: Sync> Listing<L> {
    pub fn new() -> Self {
        Listing { held: Vec::new(), written: None }
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= 16 * LINES_PER_JOB
    }

    /// Writes the lines that are held. As JSON they are the array `events`, which the tool closes.
    pub fn write(
        &mut self,
        out: &mut Output<'_>,
        heading: impl FnOnce() -> String,
        as_text: impl Fn(&L, &mut Vec<u8>) + Sync,
        as_json: impl Fn(&L, &mut Vec<u8>) + Sync,
    ) -> Result<()> {
        let (is_json, first) = (out.is_json, self.written.unwrap_or(0));
        if self.written.is_none() {
            out.write(if is_json { "{\"events\":[".to_owned() } else { heading() })?;
        }
        let jobs = self.held.chunks(LINES_PER_JOB).enumerate();
        let written =
            write_in_order(&mut out.workers.states(|| ()), jobs, out.sink, |(), (job, lines), text| {
                for (number, line) in (first + job * LINES_PER_JOB..).zip(lines) {
                    if is_json {
                        as_json(line, text.put(if number == 0 { "\n" } else { ",\n" }));
                    } else {
                        as_text(line, text);
                        text.truncate(text.trim_ascii_end().len());
                        text.push(b'\n');
                    }
                }
            });
        self.written = Some(first + self.held.len());
        self.held.clear();
        written.context(CANNOT_WRITE)
    }
}
