//! Opens a recording in any of its forms.

mod blocks;
mod file_header;
mod inflate;
mod section;

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

pub use blocks::{Block, BlockReader};
pub(crate) use file_header::{FILE_HEADER_SIZE, MAGIC};
use file_header::{FileHeader, Opening};
pub use file_header::{PIPE_HEADER_SIZE, is_recording};
pub use section::Section;

use crate::abi::RecordType;
use crate::{EventAttr, FileOffset, FormatError, Metadata, ReadError, Records};

/// How a recording is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A header, the records, then the features.
    File,
    /// Records only, the first of which stand in for the header. It may have been saved to a file.
    Pipe,
    /// A folder: `data` in the file form, and bare records in `data.0`, `data.1` and so on.
    Directory,
}

/// An opened perf.data.
#[derive(Debug)]
pub struct Recording {
    /// How it was laid out.
    pub form: Form,
    /// In the pipe form, more may follow among the records: pass those to [`Metadata::absorb`].
    pub metadata: Metadata,
    /// Its records, not yet read.
    pub body: Body,
    /// Set when the file was cut short or never finished. Its whole records can still be read.
    pub damage: Option<FormatError>,
    /// Where its parts lie.
    pub placement: Placement,
}

/// What the header says of how the recording is stored. Only an inspection needs it.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// It has the magic of perf before 3.4.
    pub is_old: bool,
    /// The size of the first attr.
    pub attr_size: usize,
    /// Where the records of the body start.
    pub data_offset: FileOffset,
    /// Zero in the pipe form.
    pub data_size: u64,
    /// The records that stand in for a pipe's header. They end at `data_offset`.
    pub prologue: Vec<u8>,
}

impl Placement {
    fn of_pipe(prologue: Vec<u8>, metadata: &Metadata) -> Placement {
        let (start, order) = (FileOffset(PIPE_HEADER_SIZE as u64), metadata.order());
        let attr =
            Records::new(&prologue, start, order).flatten().find(|record| record.kind == RecordType::ATTR);
        let attr_size = attr.and_then(|attr| EventAttr::stated_size(attr.body().rest(), order)).unwrap_or(0);
        Placement { attr_size, data_offset: start.plus(prologue.len()), prologue, ..Placement::default() }
    }
}

/// The records of a recording.
#[derive(Debug)]
pub enum Body {
    /// Plain records, mapped into memory. A folder has a section for each file.
    Mapped(Vec<Section>),
    /// Records that come in order only, because they are piped or compressed.
    Streamed(BlockReader),
}

/// What a path has turned out to hold. A pipe can be read only once, so what is no recording is handed on.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Contents {
    /// A perf.data in any form.
    Recording(Recording),
    /// The first bytes, and the file that has the rest.
    Other(Vec<u8>, File),
}

impl Contents {
    /// Opens a file, a folder, a FIFO or, for `-`, standard input.
    pub fn open(path: &Path) -> Result<Contents, ReadError> {
        if path == Path::new("-") {
            return Self::from_file(io::stdin().as_fd().try_clone_to_owned()?.into());
        }
        let file = File::open(path)?;
        if file.metadata()?.is_dir() {
            Recording::from_folder(path).map(Contents::Recording)
        } else {
            Self::from_file(file)
        }
    }

    fn from_file(mut file: File) -> Result<Contents, ReadError> {
        let mut start = Vec::new();
        file.by_ref().take(PIPE_HEADER_SIZE as u64).read_to_end(&mut start)?;
        match Opening::decode(&start) {
            Err(ReadError::Foreign) => Ok(Contents::Other(start, file)),
            opening => Recording::from_opening(opening?, &start, file).map(Contents::Recording),
        }
    }

    /// For a caller that takes nothing else. The error says what it is instead.
    pub fn into_recording(self) -> Result<Recording, ReadError> {
        match self {
            Contents::Recording(recording) => Ok(recording),
            Contents::Other(start, _) if crate::profile::is_profile(&start) => Err(ReadError::Profile),
            Contents::Other(..) => Err(ReadError::Foreign),
        }
    }
}

impl Recording {
    /// Opens a file, a folder, a FIFO or, for `-`, standard input.
    pub fn open(path: &Path) -> Result<Recording, ReadError> {
        Contents::open(path)?.into_recording()
    }

    /// Reads from an open file or pipe, which must be at its start.
    pub fn from_file(file: File) -> Result<Recording, ReadError> {
        Contents::from_file(file)?.into_recording()
    }

    /// For the pipe of a child, whose exit status tells whether it has finished.
    pub fn from_child(pipe: File) -> Result<Recording, ReadError> {
        let mut recording = Recording::from_file(pipe)?;
        if let Body::Streamed(blocks) = &mut recording.body {
            blocks.expects_end = false;
        }
        Ok(recording)
    }

    fn from_opening(opening: Opening, start: &[u8], mut file: File) -> Result<Recording, ReadError> {
        if opening.is_pipe() {
            let mut prologue = Vec::new();
            let (metadata, blocks) = BlockReader::of_pipe(file, opening.order, &mut prologue)?;
            let placement = Placement::of_pipe(prologue, &metadata);
            return Ok(Recording {
                form: Form::Pipe,
                metadata,
                body: Body::Streamed(blocks),
                damage: None,
                placement,
            });
        }
        if !file.metadata()?.is_file() {
            // The file form keeps its names at the end, so it cannot be read as it arrives.
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut start.chain(file), &mut copy)?;
            copy.rewind()?;
            file = copy;
        }
        Self::from_sections(Form::File, Section::map(file)?, Vec::new())
    }

    fn from_folder(folder: &Path) -> Result<Recording, ReadError> {
        let main = folder.join("data");
        if !main.is_file() {
            return Err(ReadError::PlainFolder);
        }
        let mut others = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let number =
                path.file_name().and_then(|name| name.to_str()?.strip_prefix("data.")?.parse::<u32>().ok());
            others.extend(number.filter(|_| path.is_file()).map(|number| (number, path)));
        }
        others.sort();
        let map = |path: &Path| Section::map(File::open(path)?);
        let others = others.iter().map(|(_, path)| map(path)).collect::<io::Result<_>>()?;
        Self::from_sections(Form::Directory, map(&main)?, others)
    }

    fn from_sections(form: Form, main: Section, others: Vec<Section>) -> Result<Recording, ReadError> {
        let FileHeader { metadata, data, damage, placement } = FileHeader::decode(main.bytes())?;
        let order = metadata.order();
        let sections: Vec<Section> = std::iter::once(main.narrow(data)).chain(others).collect();
        let body = if sections.iter().any(|section| section.is_compressed(order)) {
            Body::Streamed(BlockReader::of_sections(sections, order))
        } else {
            Body::Mapped(sections)
        };
        Ok(Recording { form, metadata, body, damage, placement })
    }
}

impl Body {
    /// Reads any body as a stream of blocks, for a caller that wants one way to read them all.
    pub fn into_blocks(self, metadata: &Metadata) -> BlockReader {
        match self {
            Body::Mapped(sections) => BlockReader::of_sections(sections, metadata.order()),
            Body::Streamed(blocks) => blocks,
        }
    }
}
