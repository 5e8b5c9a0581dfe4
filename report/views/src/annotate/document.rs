//! Writes the listings of many functions, and keeps count of what they lack.

use std::cmp::Reverse;
use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use perfpipe_common::{CANNOT_WRITE, EventIndex};
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{EventSummary, Interner, ModuleId};
use perfpipe_profile::Profile;

use super::sources::NOT_FOUND;
use super::text::{Page, Style};
use super::{Annotator, Sampled, json};

/// Only so many listings are in memory at once, for each worker.
const LISTINGS_PER_WORKER: usize = 16;
/// So many notes, and so many failures, get a line each. The rest are counted.
const WARNINGS_LISTED: usize = 5;

/// The functions to list for each event.
pub type Events = Vec<(EventIndex, Vec<Sampled>)>;

/// What `annotate` writes when it opens no browser.
pub struct Document<'a> {
    /// It makes the listings.
    pub annotator: &'a Annotator,
    /// It has their samples.
    pub profile: &'a Profile,
    /// How they are shown as text.
    pub style: Style,
    /// JSON in place of text.
    pub is_json: bool,
    /// It is no failure if nothing can be listed.
    pub skips_missing: bool,
    /// The threads that make the listings.
    pub workers: Workers,
}

/// What went wrong while the listings were made.
#[derive(Debug, Default)]
struct Outcome {
    listed: usize,
    /// Those of hotter functions first.
    notes: Interner<String>,
    /// By binary and cause.
    failures: HashMap<(ModuleId, String), Failure>,
}

#[derive(Debug)]
struct Failure {
    /// That of the hottest function.
    message: String,
    functions: usize,
    samples: u64,
}

impl Document<'_> {
    /// Writes a listing for each function, and gives the warnings. It fails if nothing could be listed.
    pub fn write(&self, events: &Events, out: &mut impl Write) -> Result<Vec<String>> {
        let outcome = self.write_listings(events, out).context(CANNOT_WRITE)?;
        let failures = if self.skips_missing { Vec::new() } else { outcome.failure_lines() };
        if let (0, [first, ..]) = (outcome.listed, &failures[..]) {
            bail!("{first}");
        }
        Ok(outcome.warnings(failures))
    }

    fn write_listings(&self, events: &Events, out: &mut impl Write) -> io::Result<Outcome> {
        let mut outcome = Outcome::default();
        // Nothing is written before the first listing, so that a run that fails has no output.
        for (event, functions) in events {
            let (event, listed_before) = (&self.profile.events[event.0 as usize], outcome.listed);
            for batch in functions.chunks(LISTINGS_PER_WORKER * self.workers.count()) {
                let pages = self.workers.map(batch, |sampled| self.page(event, sampled));
                for (sampled, page) in batch.iter().zip(pages) {
                    match page {
                        Ok((text, notes)) => {
                            if self.is_json {
                                out.write_all(
                                    json::before_function(event, outcome.listed, listed_before).as_bytes(),
                                )?;
                            }
                            out.write_all(&text)?;
                            outcome.listed += 1;
                            notes.into_iter().for_each(|note| _ = outcome.notes.intern(note));
                        }
                        Err(error) => outcome.add_failure(sampled, &error),
                    }
                }
            }
        }
        match (self.is_json, outcome.listed) {
            (true, 1..) => writeln!(out, "]}}]}}")?,
            (true, 0) if outcome.failures.is_empty() || self.skips_missing => {
                writeln!(out, r#"{{"events":[]}}"#)?
            }
            _ => {}
        }
        out.flush().map(|()| outcome)
    }

    fn page(&self, event: &EventSummary, sampled: &Sampled) -> Result<(Vec<u8>, Vec<String>)> {
        let mut listing = self.annotator.listing_of(self.profile, sampled)?;
        let module = &self.profile.modules[listing.function.module.0 as usize];
        if self.style.source {
            listing.notes.append(&mut listing.source_notes);
        }
        let (page, mut text) = (Page { listing: &listing, module, event, style: self.style }, Vec::new());
        if self.is_json {
            serde_json::to_writer(&mut text, &json::function(&page))?;
        } else {
            page.write(&mut text)?;
        }
        Ok((text, listing.notes))
    }
}

impl Outcome {
    fn warnings(&self, failures: Vec<String>) -> Vec<String> {
        let shortened = |mut lines: Vec<String>, what: &str| {
            let rest = lines.split_off(lines.len().min(WARNINGS_LISTED)).len();
            lines.extend((rest > 0).then(|| format!("{rest} more {what}")));
            lines
        };
        // The source of system libraries is seldom at hand, and must not crowd out the rest.
        let (absent, others): (Vec<_>, Vec<_>) =
            self.notes.values().iter().cloned().partition(|note| note.ends_with(NOT_FOUND));
        let mut notes = shortened(others, "files are missing or in doubt; --format json lists them");
        notes.extend(absent.first().map(|first| match absent.len() - 1 {
            0 => first.clone(),
            more => first.replace(NOT_FOUND, &format!("(like {more} more) {NOT_FOUND}")),
        }));
        [shortened(failures, "binaries have functions that cannot be annotated; -d picks one"), notes]
            .concat()
    }

    fn add_failure(&mut self, sampled: &Sampled, error: &anyhow::Error) {
        let failure = (self.failures.entry((sampled.function.module, error.root_cause().to_string())))
            .or_insert_with(|| Failure { message: format!("{error:#}"), functions: 0, samples: 0 });
        failure.functions += 1;
        failure.samples += sampled.total.samples;
    }

    fn failure_lines(&self) -> Vec<String> {
        let mut failures = Vec::from_iter(self.failures.values());
        failures.sort_by_key(|&failure| (Reverse(failure.samples), &failure.message));
        let line = |Failure { message, functions, samples }: &Failure| match functions {
            1 => message.clone(),
            _ => format!("{message} (this holds for {functions} functions, with {samples} samples)"),
        };
        failures.into_iter().map(line).collect()
    }
}
