//! Holds the records that cannot be copied from where they are: piped ones, compressed ones, and those
//! of files that there are no descriptors left for.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use perfpipe_common::Section;
use perfpipe_common::text::printable_path;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::part::PartFile;

/// Far more than the description of any machine's processes.
const MOST_IN_MEMORY: u64 = 1 << 30;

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

    /// Memory serves where the folder cannot be written or is full, as in a container, but only for a small part.
    fn try_append(&mut self, records: &[u8]) -> io::Result<()> {
        if let Err(error) = self.write(records) {
            if self.length + records.len() as u64 > MOST_IN_MEMORY {
                return Err(error);
            }
            let mut memory =
                File::from(memfd_create("perfpipe-merge", MemfdFlags::CLOEXEC).map_err(|_| error)?);
            if let Some(mut file) = self.file.as_ref() {
                file.rewind()?;
                io::copy(&mut file.take(self.length), &mut memory)?;
            }
            self.file = Some(memory);
            self.write(records)?;
        }
        self.length += records.len() as u64;
        Ok(())
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        }
        .write_all(records)
    }

    /// All that it holds, if anything.
    pub fn map(&self) -> io::Result<Option<Section>> {
        self.file.as_ref().filter(|_| self.length > 0).map(|file| Section::map(file.try_clone()?)).transpose()
    }

    /// The file that holds the records of `file`: its own, or this one.
    pub fn file_of<'a>(&'a self, file: &'a PartFile) -> io::Result<&'a File> {
        let holder = file.section.as_ref().map(Section::file).or(self.file.as_ref());
        holder.ok_or_else(|| io::Error::other("no records were set aside"))
    }
}
