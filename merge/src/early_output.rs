//! Starts the output while the parts are still being surveyed.
//!
//! Most merges join descriptions to one sound recording, and then the parts can lie end to end. That is
//! guessed and acted on at once. If the survey proves it wrong, the output is written over.

use std::fs::File;

use perfpipe_common::{EventTable, Metadata, Writer};
use perfpipe_system::Destination;
use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};

use crate::part::Part;
use crate::spool::Spool;

const EXT4_MAGIC: FsWord = 0xef53;

/// An output that holds all the records of the parts, end to end.
pub struct EarlyOutput<'a>(Writer<'a>);

impl<'a> EarlyOutput<'a> {
    /// Gives `None` where the guess is hopeless. An error is left for the ordinary path to meet again.
    pub fn guess(
        parts: &[Part],
        events: &EventTable,
        spool: &Spool,
        destination: &'a Destination,
    ) -> Option<EarlyOutput<'a>> {
        if destination.is_stream() {
            return None;
        }
        let files = || parts.iter().flat_map(|part| &part.files).filter(|file| !file.bytes().is_empty());
        reserve(destination.file(), files().map(|file| file.bytes().end - file.bytes().start).sum());

        let recordings = parts.iter().filter(|part| !part.metadata.is_description());
        if recordings.flat_map(|part| &part.files).filter(|file| !file.bytes().is_empty()).count() > 1 {
            return None;
        }
        let metadata = Metadata { events: events.clone(), ..Metadata::new(parts.first()?.metadata.order()) };
        let mut writer = Writer::file(destination.file(), &metadata).ok()?;
        for file in files() {
            writer.copy_from(spool.file_of(file).ok()?, file.bytes()).ok()?;
        }
        Some(EarlyOutput(writer))
    }

    /// Gives the writer, ready to be finished, if the surveyed `parts` bear the guess out.
    pub fn confirm(self, parts: &[Part]) -> Option<Writer<'a>> {
        let files = || parts.iter().flat_map(|part| &part.files).filter(|file| !file.bytes().is_empty());
        // A hardware trace needs an index, which only a plan gives.
        let is_plain = files().all(|file| file.survey.end == file.bytes().end && !file.survey.has_aux());
        let only_last_has_times = files().rev().skip(1).all(|file| !file.survey.has_times());
        (is_plain && only_last_has_times).then_some(self.0)
    }
}

/// ext4 fills reserved space faster. Elsewhere it would only hinder compression and the sharing of blocks.
fn reserve(file: &File, length: u64) {
    if fstatfs(file).is_ok_and(|system| system.f_type == EXT4_MAGIC) {
        _ = fallocate(file, FallocateFlags::empty(), 0, length);
    }
}
