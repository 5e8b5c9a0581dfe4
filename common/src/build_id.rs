//! Build ids, and where ELF files have them.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::{ELF_NOTE_GNU, FileHeader32, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};
use twox_hash::XxHash3_128;

pub(crate) const MAX_LENGTH: usize = 20;
/// Ends the id that stands in for one that the linker did not make. A hash of the whole file comes before it.
const CONTENT_MARK: [u8; 4] = [0xf1, 0x1e, 0x1d, 0x01];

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

    /// Whether a file starts as a program or a library does.
    pub fn is_elf(file: &File) -> bool {
        let mut magic = [0; 4];
        file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG
    }

    /// The linker's id, or else one that is made of the file's content.
    pub fn of_file(file: &File) -> Option<BuildId> {
        BuildId::of_elf(file).filter(|id| !id.is_blank()).or_else(|| BuildId::of_content_in(file))
    }

    /// What stands in for the id of a binary that has none.
    pub fn of_content(bytes: &[u8]) -> BuildId {
        BuildId::of_hash(XxHash3_128::oneshot(bytes))
    }

    fn of_content_in(file: &File) -> Option<BuildId> {
        let (mut hasher, mut piece, mut offset) = (XxHash3_128::new(), vec![0; 256 << 10], 0);
        while let length @ 1.. = file.read_at(&mut piece, offset).ok()? {
            hasher.write(&piece[..length]);
            offset += length as u64;
        }
        Some(BuildId::of_hash(hasher.finish_128()))
    }

    fn of_hash(hash: u128) -> BuildId {
        BuildId::new(&[&hash.to_be_bytes()[..], &CONTENT_MARK].concat())
    }

    /// Whether it was made of a file's content. Only perfpipe knows such ids.
    pub fn is_of_content(&self) -> bool {
        self.bytes.ends_with(&CONTENT_MARK)
    }

    /// Whether the file is this build.
    pub fn is_of(&self, file: &File) -> bool {
        let found = if self.is_of_content() { BuildId::of_content_in(file) } else { BuildId::of_elf(file) };
        found.is_some_and(|found| found.matches(self))
    }

    /// From its digits, as it is shown.
    pub fn from_hex(digits: &str) -> Option<BuildId> {
        let byte =
            |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok().filter(|_| pair.len() == 2);
        Some(BuildId::new(&digits.as_bytes().chunks(2).map(byte).collect::<Option<Vec<u8>>>()?))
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
