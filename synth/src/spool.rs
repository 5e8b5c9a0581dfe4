//! Holds a worker's records until they can be joined to the output.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use perfpipe_common::Writer;

/// Records in a file that has no name, so that nothing is left behind however the program ends.
/// The default has no file, and keeps them in memory.
#[derive(Debug, Default)]
pub struct Spool {
    file: Option<File>,
    stored: u64,
    /// The records after the stored ones: all that came once the file took no more.
    overflow: Vec<u8>,
}

impl Spool {
    pub fn create(folder: &Path) -> io::Result<Spool> {
        Ok(Spool { file: Some(tempfile::tempfile_in(folder)?), ..Spool::default() })
    }

    pub fn append(&mut self, records: &[u8]) {
        let file = self.file.as_mut().filter(|_| self.overflow.is_empty());
        if file.is_some_and(|file| file.write_all(records).is_ok()) {
            self.stored += records.len() as u64;
        } else {
            self.overflow.extend_from_slice(records);
        }
    }

    pub fn copy_to(self, writer: &mut Writer<'_>) -> io::Result<()> {
        if let Some(file) = &self.file {
            writer.copy_from(file, 0..self.stored)?;
        }
        writer.write(&self.overflow)
    }
}
