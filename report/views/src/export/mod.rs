//! The formats of other tools. pprof is made of a `Profile`; the other two need the single samples.

pub mod firefox;
mod gzip;
pub mod parquet;
pub mod pprof;

use perfpipe_common::text::printable;
use perfpipe_common::{FeatureId, Metadata, Timestamp};
use perfpipe_engine::{Catalog, Detail, Diagnostic, Harvest, Index, Needs, Outcome};

/// For a format that keeps each sample.
fn needs(lines: bool) -> Needs {
    let detail = Detail { inlined: true, lines, exact: false };
    Needs { detail, exact_leaves: true, hindsight: true, ..Needs::default() }
}

/// What such a format needs of a finished pass: the index, the workers' states, the catalog and the warnings.
fn conclude<S>(outcome: Outcome<S>) -> (Index, Vec<S>, Catalog, Vec<Diagnostic>) {
    let warnings =
        outcome.diagnostics().into_iter().chain(outcome.harvest.findings.why_empty(&outcome.index)).collect();
    let Outcome { index, library, harvest: Harvest { states, catalog, .. } } = outcome;
    // The process is about to end, which unmaps the binaries at once.
    std::mem::forget(library);
    (index, states, catalog, warnings)
}

/// Nanoseconds since 1970. Only a recording that was made with `-k` ties its clock to the calendar.
fn wall_clock(metadata: &Metadata, time: Timestamp) -> Option<i64> {
    let reference = metadata.features.clock_reference()?;
    (i128::from(reference.unix_nanoseconds) + i128::from(time.0) - i128::from(reference.time.0))
        .try_into()
        .ok()
}

/// A text of the recording's header.
fn header_text(metadata: &Metadata, id: FeatureId) -> Option<String> {
    metadata.features.string(id).map(|text| printable(text).into_owned())
}

/// The command that made the recording.
fn command_line(metadata: &Metadata) -> Option<String> {
    Some(printable(&metadata.features.command_line()?.join(&b' ')).into_owned())
}
