//! Features for a file that may never be finished, and that perf cannot read without them.
//!
//! Their contents go before the records. Their table has to follow the last committed record, so the writer
//! appends a filler record to make room for it, and the filler comes back when the table moves on.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::file_layout::{FileLayout, Sections};
use crate::abi::{Misc, RecordType};
use crate::read::FILE_HEADER_SIZE;
use crate::records::encode_record;
use crate::{Encoder, Metadata};

/// Keeps a file's features readable after each commit, while its records still grow.
#[derive(Debug)]
pub struct Standby {
    layout: FileLayout,
    sections: Sections,
    filler: Vec<u8>,
    /// Where among the records the table is.
    position: Option<u64>,
}

impl Standby {
    /// As [`FileLayout::begin`].
    pub fn begin(file: &File, metadata: &Metadata) -> io::Result<(FileLayout, Standby)> {
        let mut sections = Sections::new(metadata, |_| FILE_HEADER_SIZE as u64);
        let layout = FileLayout::begin_after(&std::mem::take(&mut sections.contents), file, metadata)?;
        // An index of no ids, which every reader passes over.
        let mut filler = Vec::new();
        let out = &mut Encoder::new(&mut filler, metadata.order());
        encode_record(out, RecordType::ID_INDEX, Misc::default(), |out| _ = out.zeros(sections.table.len()))
            .map_err(io::Error::other)?;
        Ok((layout.clone(), Standby { layout, sections, filler, position: None }))
    }

    /// The record to append before a commit, whose room the table then takes.
    pub fn filler(&self) -> &[u8] {
        &self.filler
    }

    /// Makes the file valid with its first `data_size` bytes of records, which a filler or nothing follows.
    /// A kill between any two steps leaves a valid file, at worst one without features.
    pub fn commit(&mut self, file: &File, data_size: u64) -> io::Result<()> {
        self.withdraw(file)?;
        file.write_all_at(&self.sections.table, self.layout.data_offset() + data_size)?;
        self.position = Some(data_size);
        file.write_all_at(&self.layout.header(data_size, self.sections.bitmap), 0)
    }

    /// Puts the filler back, and says where.
    pub fn withdraw(&mut self, file: &File) -> io::Result<Option<u64>> {
        if let Some(position) = self.position {
            self.layout.commit(file, position)?;
            file.write_all_at(&self.filler, self.layout.data_offset() + position)?;
        }
        Ok(self.position.take())
    }
}
