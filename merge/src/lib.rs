//! Joins the parts of one recording into one perf.data, and adds up profiles.
//!
//! [`merge`] surveys every part, refuses those that cannot belong together, unites their events and
//! features, and plans an order for their records. Records are never changed, and the kernel moves them
//! from file to file. The output has no name until all of that has succeeded.

mod cli;
mod early_output;
mod events;
mod features;
mod list;
mod open;
mod origin;
mod output;
mod part;
mod paths;
mod plan;
mod profiles;
mod spool;
mod survey;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use perfpipe_common::Metadata;
use perfpipe_common::text::printable_path;
use perfpipe_system::Destination;

pub use crate::cli::Cli;
use crate::early_output::EarlyOutput;
use crate::part::Part;
use crate::spool::Spool;

/// What a merge wrote, and what the user should know about it.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Of all inputs together.
    pub samples: u64,
    /// `None` when the output is a stream.
    pub file_size: Option<u64>,
    /// Each is a whole sentence for the user, without a prefix.
    pub warnings: Vec<String>,
    /// A pipe ended before its writer had finished, so the output is sound but not complete.
    pub broke_off: bool,
}

/// Joins the parts at `paths` into `output`. Among them, `-` is standard input or output.
pub fn merge(paths: &[PathBuf], output: &Path) -> Result<Summary> {
    ensure!(!paths.is_empty(), "there is nothing to merge: name at least one part");
    let replaced = paths::check(paths, output)?;
    let cannot_write = || format!("cannot write {}", printable_path(output));
    let destination =
        Destination::create(output, Destination::PRIVATE).with_context(cannot_write)?.unless_terminal()?;

    let mut spool = Spool::new(destination.folder().map_or_else(env::temp_dir, PathBuf::from));
    let mut parts = open::all(paths, &mut spool)?;
    let replaced = replaced.map(|position| parts[position].name.clone());
    parts.sort_by_key(|part| !part.metadata.is_description());
    events::share_names(&mut parts);
    let united = events::unite(&parts);
    let early_output = part::survey_in_place(&mut parts, |parts| {
        EarlyOutput::guess(parts, &united.as_ref().ok()?.0, &spool, &destination)
    });
    if let Some(part) = parts.iter().find(|part| Some(&part.name) == replaced.as_ref()) {
        ensure!(
            part.damage().is_none(),
            "{} is damaged, and replacing it would lose what cannot be read: give -o another name",
            part.name
        );
    }
    origin::check_records(&parts)?;
    let (events, groups) = united?;
    let mut warnings: Vec<String> = parts.iter().filter_map(Part::warning).collect();
    let mut metadata = Metadata { events, features: features::unite(&parts, &groups, &mut warnings)? };
    if destination.is_stream() {
        features::fit_for_pipe(&mut metadata.features, &mut warnings);
    }

    let broke_off = parts.iter().any(Part::broke_off);
    let written = match early_output.and_then(|early_output| early_output.confirm(&parts)) {
        Some(writer) => writer.finish(&metadata),
        None => {
            let steps = plan::order(parts.iter().flat_map(|part| &part.files));
            output::write(&steps, &spool, metadata, &destination, broke_off)
        }
    };
    written.with_context(cannot_write)?;
    if replaced.is_some() {
        // This is about to be the only copy of that part's records.
        destination.file().sync_data().with_context(cannot_write)?;
    }
    let is_stream = destination.is_stream();
    let file = destination.publish().with_context(cannot_write)?;
    Ok(Summary {
        samples: parts.iter().flat_map(Part::surveys).map(|survey| survey.samples).sum(),
        file_size: file.metadata().ok().filter(|_| !is_stream).map(|status| status.len()),
        warnings,
        broke_off,
    })
}
