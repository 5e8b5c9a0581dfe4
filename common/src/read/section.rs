//! A run of records in a mapped file.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Advice, Mmap, UncheckedAdvice};

use crate::abi::RecordType;
use crate::{ByteOrder, FileOffset, Records};

/// Records that lie side by side in one file.
#[derive(Debug)]
pub struct Section {
    file: File,
    map: Mmap,
    range: Range<usize>,
}

impl Section {
    /// All of a file.
    pub fn map(file: File) -> io::Result<Section> {
        // SAFETY: the mapping is read-only and every access is bounds-checked, so a change by another
        // process gives wrong bytes at worst. If it shortens the file, `exit::on_shortened_file` steps in.
        let map = unsafe { Mmap::map(&file) }?;
        // What is not in memory yet is then read in pieces of megabytes, and well ahead.
        _ = map.advise(Advice::HugePage);
        Ok(Section { range: 0..map.len(), file, map })
    }

    pub(super) fn narrow(self, range: Range<usize>) -> Section {
        Section { range, ..self }
    }

    /// Maps the same records once more.
    pub fn try_clone(&self) -> io::Result<Section> {
        let whole = Section::map(self.file.try_clone()?)?;
        let end = self.range.end.min(whole.range.end);
        Ok(whole.narrow(self.range.start.min(end)..end))
    }

    /// The records, as they are mapped.
    pub fn bytes(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }

    /// Where [`bytes`](Self::bytes) start in [`file`](Self::file).
    pub fn offset(&self) -> FileOffset {
        FileOffset(self.range.start as u64)
    }

    /// Unmaps the pages of these bytes, which come back when they are next read.
    pub fn release(&self, start: FileOffset, length: usize) {
        if usize::try_from(start.0).is_ok_and(|start| start.saturating_add(length) <= self.map.len()) {
            // SAFETY: the range lies in a shared, read-only mapping of a file, so its content stays the same.
            _ = unsafe {
                self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start.0 as usize, length)
            };
        }
    }

    /// The whole file that they lie in, for copying without reading.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Walks the records, with their offsets in that file.
    pub fn records(&self, order: ByteOrder) -> Records<'_> {
        Records::new(self.bytes(), self.offset(), order)
    }

    /// Looks at the records, because a killed recording has no feature section to say so. A recorder
    /// that compresses writes no plain samples.
    pub(super) fn is_compressed(&self, order: ByteOrder) -> bool {
        let mut kinds = self.records(order).flatten().map(|record| record.kind);
        kinds
            .find(|kind| kind.is_compressed() || *kind == RecordType::SAMPLE)
            .is_some_and(RecordType::is_compressed)
    }
}
