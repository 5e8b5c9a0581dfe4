//! What surrounds the records in the file form.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::read::{FILE_HEADER_SIZE, MAGIC};
use crate::records::finished_round;
use crate::{ByteOrder, Encoder, FeatureId, Metadata};

/// The header of a file that is being written. The caller puts the records in place, from
/// [`data_offset`](Self::data_offset) on, by any means and from any number of threads.
#[derive(Clone, Debug)]
pub struct FileLayout {
    order: ByteOrder,
    entry_size: u64,
    attrs_offset: u64,
    data_offset: u64,
}

impl FileLayout {
    /// Writes the header and the event table to an empty file.
    pub fn begin(file: &File, metadata: &Metadata) -> io::Result<FileLayout> {
        Self::begin_after(&[], file, metadata)
    }

    /// The same, with `preamble` between the two.
    pub(super) fn begin_after(preamble: &[u8], file: &File, metadata: &Metadata) -> io::Result<FileLayout> {
        let (order, attr_size) = (metadata.order(), metadata.attr_size());
        let mut bytes = [&[0; FILE_HEADER_SIZE], preamble].concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let mut ids_offset = bytes.len() as u64;
        let mut out = Encoder::new(&mut bytes, order);
        for (_, event) in metadata.events.iter() {
            event.ids.iter().for_each(|id| _ = out.u64(id.0));
        }
        let attrs_offset = out.position() as u64;
        for (_, event) in metadata.events.iter() {
            let ids_size = 8 * event.ids.len() as u64;
            event.attr.encode(attr_size, &mut out);
            out.u64(ids_offset).u64(ids_size);
            ids_offset += ids_size;
        }
        let layout = FileLayout {
            order,
            entry_size: attr_size as u64 + 16,
            attrs_offset,
            data_offset: bytes.len() as u64,
        };
        bytes[..FILE_HEADER_SIZE].copy_from_slice(&layout.header(0, [0; 4]));
        file.write_all_at(&bytes, 0)?;
        Ok(layout)
    }

    /// Where the first record goes, from the start of the file.
    pub fn data_offset(&self) -> u64 {
        self.data_offset
    }

    /// Makes the file valid as it stands, with the first `data_size` bytes of records and no features.
    pub fn commit(&self, file: &File, data_size: u64) -> io::Result<()> {
        file.write_all_at(&self.header(data_size, [0; 4]), 0)
    }

    /// Writes the features after the records. If that fails, the last commit still holds.
    pub fn finish(&self, file: &File, mut data_size: u64, metadata: &Metadata) -> io::Result<()> {
        if data_size == 0 {
            // Readers take a size of zero for a recorder that was killed.
            let marker = finished_round(self.order);
            file.write_all_at(&marker, self.data_offset)?;
            data_size = marker.len() as u64;
        }
        let table_offset = self.data_offset + data_size;
        let sections = Sections::new(metadata, |table_size| table_offset + table_size);
        let bytes = [sections.table, sections.contents].concat();
        file.write_all_at(&bytes, table_offset)?;
        file.set_len(table_offset + bytes.len() as u64)?;
        file.write_all_at(&self.header(data_size, sections.bitmap), 0)
    }

    pub(super) fn header(&self, data_size: u64, feature_bitmap: [u64; 4]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(FILE_HEADER_SIZE);
        let mut out = Encoder::new(&mut bytes, self.order);
        out.u64(MAGIC).u64(FILE_HEADER_SIZE as u64).u64(self.entry_size);
        out.u64(self.attrs_offset).u64(self.data_offset - self.attrs_offset);
        // The second pair is the table of event names that EVENT_DESC replaced.
        out.u64(self.data_offset).u64(data_size).u64(0).u64(0);
        feature_bitmap.into_iter().for_each(|word| _ = out.u64(word));
        bytes
    }
}

/// The features, as a file holds them.
#[derive(Debug)]
pub(super) struct Sections {
    pub bitmap: [u64; 4],
    /// Readers look for it right after the records.
    pub table: Vec<u8>,
    pub contents: Vec<u8>,
}

impl Sections {
    /// `place` gives the offset of the contents, from the size of the table.
    pub fn new(metadata: &Metadata, place: impl FnOnce(u64) -> u64) -> Sections {
        let mut features = metadata.features.clone();
        features.set_bytes(FeatureId::EVENT_DESC, &metadata.event_descriptions(usize::MAX));
        let offset = place(16 * features.iter().count() as u64);
        let (mut bitmap, mut table, mut contents) = ([0; 4], Vec::new(), Vec::new());
        for (id, section) in features.iter() {
            bitmap[usize::from(id.0 / 64)] |= 1 << (id.0 % 64);
            Encoder::new(&mut table, metadata.order())
                .u64(offset + contents.len() as u64)
                .u64(section.len() as u64);
            contents.extend_from_slice(section);
        }
        Sections { bitmap, table, contents }
    }
}
