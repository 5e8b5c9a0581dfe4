//! The formats of other tools. pprof is made of a `Profile`; the other two need the single samples.

pub mod firefox;
mod gzip;
pub mod parquet;
pub mod pprof;
mod samples;

use perfpipe_common::abi::event_type;
use perfpipe_common::text::printable;
use perfpipe_common::{EventAttr, FeatureId, Metadata, Timestamp};
pub use samples::Request;

/// What an event's period counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Cycles,
    Events,
}

impl Unit {
    pub fn of(attr: &EventAttr) -> Unit {
        const CPU_CLOCK: u64 = 0;
        const TASK_CLOCK: u64 = 1;
        const CYCLES: u32 = 0;
        match (attr.kind, attr.config) {
            (event_type::SOFTWARE, CPU_CLOCK | TASK_CLOCK) => Unit::Nanoseconds,
            // The upper half names the kind of core.
            (event_type::HARDWARE, config) if config as u32 == CYCLES => Unit::Cycles,
            _ => Unit::Events,
        }
    }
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
