//! Build ids, and where ELF files have them.

use std::fmt;
use std::fs::File;

use object::elf::{ELF_NOTE_GNU, FileHeader32, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};

pub(crate) const MAX_LENGTH: usize = 20;

/// The hash that a linker gives to one build of a binary. perf.data keeps its first 20 bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId {
    bytes: [u8; MAX_LENGTH],
    length: u8,
}

impl BuildId {
    /// A longer id is cut to 20 bytes.
    pub fn new(id: &[u8]) -> BuildId {
        let length = id.len().min(MAX_LENGTH);
        let mut bytes = [0; MAX_LENGTH];
        bytes[..length].copy_from_slice(&id[..length]);
        BuildId { bytes, length: length as u8 }
    }

    /// The id of an ELF program or library. Only its headers and notes are read.
    pub fn of_elf(file: &File) -> Option<BuildId> {
        BuildId::of_data(&ReadCache::new(file))
    }

    /// The id of an ELF file that is in memory.
    pub fn of_image(bytes: &[u8]) -> Option<BuildId> {
        BuildId::of_data(bytes)
    }

    fn of_data<'a>(data: impl ReadRef<'a>) -> Option<BuildId> {
        from_segments::<FileHeader64<Endianness>>(data)
            .or_else(|| from_segments::<FileHeader32<Endianness>>(data))
    }

    /// The id among bare notes of this machine, such as `/sys/kernel/notes`.
    pub fn of_notes(notes: &[u8]) -> Option<BuildId> {
        let endian = Endianness::default();
        BuildId::among(NoteIterator::<FileHeader32<Endianness>>::new(endian, 4, notes).ok()?, endian)
    }

    /// The id among the notes of one section or segment.
    pub fn among<Elf: FileHeader>(mut notes: NoteIterator<'_, Elf>, endian: Elf::Endian) -> Option<BuildId> {
        loop {
            let note = notes.next().ok()??;
            if note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID {
                return Some(BuildId::new(note.desc()));
            }
        }
    }

    /// Without padding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub(crate) fn padded(&self) -> &[u8; MAX_LENGTH] {
        &self.bytes
    }

    /// Whether there is no id: writers store either no bytes or zeros for that.
    pub fn is_blank(&self) -> bool {
        self.bytes == [0; MAX_LENGTH]
    }

    /// Whether both name the same build. Old recordings pad shorter ids with zeros.
    pub fn matches(&self, other: &BuildId) -> bool {
        self.bytes == other.bytes
    }
}

fn from_segments<'a, Elf: FileHeader<Endian = Endianness>>(data: impl ReadRef<'a>) -> Option<BuildId> {
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let mut segments = header.program_headers(endian, data).ok()?.iter();
    segments.find_map(|segment| BuildId::among(segment.notes(endian, data).ok()??, endian))
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BuildId({self})")
    }
}
