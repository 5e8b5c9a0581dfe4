//! Writes perf.data in its file and pipe forms.

mod file_layout;
mod pipe;
mod standby;

use std::fs::File;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::ops::Range;

pub use file_layout::FileLayout;
pub use pipe::pipe_prologue;
pub use standby::Standby;

use crate::Metadata;
use crate::records::StreamMark;

/// How the error of a failed write starts.
pub const CANNOT_WRITE: &str = "cannot write the output";

/// Writes a recording from start to end. It does not buffer, so hand it many records at a time.
#[derive(Debug)]
pub struct Writer<'a> {
    file: &'a File,
    /// Absent in the pipe form.
    layout: Option<FileLayout>,
    data_size: u64,
}

impl<'a> Writer<'a> {
    /// Starts the file form in an empty file.
    pub fn file(mut file: &'a File, metadata: &Metadata) -> io::Result<Self> {
        let layout = FileLayout::begin(file, metadata)?;
        file.seek(SeekFrom::Start(layout.data_offset()))?;
        Ok(Writer { file, layout: Some(layout), data_size: 0 })
    }

    /// Starts the pipe form.
    pub fn pipe(mut file: &'a File, metadata: &Metadata) -> io::Result<Self> {
        file.write_all(&[pipe_prologue(metadata)?, StreamMark::Promise.record(metadata.order())].concat())?;
        Ok(Writer { file, layout: None, data_size: 0 })
    }

    /// Where the next record goes, from the start of a file; `None` in the pipe form.
    pub fn position(&self) -> Option<u64> {
        self.layout.as_ref().map(|layout| layout.data_offset() + self.data_size)
    }

    /// Appends encoded records.
    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        self.file.write_all(records)?;
        self.data_size += records.len() as u64;
        Ok(())
    }

    /// Appends encoded records from many places.
    pub fn write_gathered(&mut self, mut runs: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut runs, 0);
        while !runs.is_empty() {
            let written = match self.file.write_vectored(runs) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                result => result?,
            };
            IoSlice::advance_slices(&mut runs, written);
            self.data_size += written as u64;
        }
        Ok(())
    }

    /// Appends records from another file, with `copy_file_range` or `splice` where the kernel allows.
    /// It moves the position of `source`.
    pub fn copy_from(&mut self, mut source: &File, range: Range<u64>) -> io::Result<()> {
        let length = range.end.saturating_sub(range.start);
        source.seek(SeekFrom::Start(range.start))?;
        if io::copy(&mut source.take(length), &mut self.file)? < length {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "an input shrank while it was copied"));
        }
        self.data_size += length;
        Ok(())
    }

    /// Ends the recording. A file takes its features and names from `metadata`; a pipe sent them first.
    pub fn finish(mut self, metadata: &Metadata) -> io::Result<()> {
        match self.layout {
            Some(layout) => layout.finish(self.file, self.data_size, metadata),
            None => self.file.write_all(&StreamMark::End.record(metadata.order())),
        }
    }

    /// As [`finish`](Self::finish), for the records of a stream that broke off: a pipe's reader learns of that too.
    pub fn break_off(self, metadata: &Metadata) -> io::Result<()> {
        if self.layout.is_some() { self.finish(metadata) } else { Ok(()) }
    }
}
