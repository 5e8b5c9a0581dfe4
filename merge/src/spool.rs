//! Holds the records that cannot be copied from where they are: piped ones, compressed ones, and those
//! of files that there are no descriptors left for.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use perfpipe_common::Section;
use perfpipe_common::text::printable_path;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::part::PartFile;

/// One file without a name, made when it is first needed.
#[derive(Debug)]
pub struct Spool {
    folder: PathBuf,
    file: Option<File>,
    length: u64,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Spool {
        Spool { folder, file: None, length: 0 }
    }

    /// Where the next records will lie.
    pub fn end(&self) -> u64 {
        self.length
    }

    pub fn append(&mut self, records: &[u8]) -> Result<()> {
        self.try_append(records).with_context(|| {
            format!("cannot keep a temporary copy in {}; is there room?", printable_path(&self.folder))
        })
    }

    fn try_append(&mut self, records: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(
                // Memory serves where no folder can be written, as in a read-only container.
                tempfile::tempfile_in(&self.folder).or_else(|error| {
                    memfd_create("perfpipe-merge", MemfdFlags::CLOEXEC).map(File::from).map_err(|_| error)
                })?,
            ),
        };
        file.write_all(records)?;
        self.length += records.len() as u64;
        Ok(())
    }

    /// The file that holds the records of `file`: its own, or this one.
    pub fn file_of<'a>(&'a self, file: &'a PartFile) -> io::Result<&'a File> {
        let holder = file.section.as_ref().map(Section::file).or(self.file.as_ref());
        holder.ok_or_else(|| io::Error::other("no records were set aside"))
    }
}
