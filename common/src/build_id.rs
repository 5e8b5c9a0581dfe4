//! Build ids, and the table of them in a recording.

use std::fmt;
use std::fs::File;

use object::elf::{ELF_NOTE_GNU, FileHeader32, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};

use crate::abi::{CpuMode, Misc, RecordType};
use crate::records::{RecordTooLong, encode_record};
use crate::{Encoder, Pid, Record};

const MAX_LENGTH: usize = 20;

/// The hash that a linker gives to one build of a binary. perf.data keeps its first 20 bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId {
    bytes: [u8; MAX_LENGTH],
    length: u8,
}

impl BuildId {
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

/// A row of the build-id table: in a pipe, a BUILD_ID record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildIdEntry {
    pub mode: CpuMode,
    /// [`Pid::NONE`] for the host, else the guest's process.
    pub machine: Pid,
    pub path: Vec<u8>,
    pub id: BuildId,
}

impl BuildIdEntry {
    pub fn decode(record: &Record<'_>) -> Option<BuildIdEntry> {
        let mut fields = record.body();
        let (machine, bytes) = (Pid(fields.i32()?), fields.bytes(24)?);
        let length = if record.misc.has(Misc::BUILD_ID_SIZE) { bytes[MAX_LENGTH].into() } else { MAX_LENGTH };
        let id = BuildId::new(bytes.get(..length)?);
        Some(BuildIdEntry { mode: record.misc.cpu_mode(), machine, path: fields.c_string().to_vec(), id })
    }

    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode_record(
            out,
            RecordType::BUILD_ID,
            Misc::new(self.mode).with(Misc::BUILD_ID_SIZE, true),
            |out| {
                out.i32(self.machine.0).bytes(&self.id.bytes).u8(self.id.length).zeros(3);
                // The fields before the path leave the record four bytes short of a whole word.
                out.c_string(&self.path).zeros(4);
            },
        )
    }
}
