//! MMAP and MMAP2 records: a range of addresses, and the file behind it.

use super::{RecordTooLong, Trailer, encode_record};
use crate::abi::{CpuMode, Misc, RecordType};
use crate::{BuildId, Cursor, Encoder, Pid, Record, Tid, VirtAddr};

/// A mapping, in a process or in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mmap<'a> {
    /// Whose address space it is in.
    pub mode: CpuMode,
    /// The process, or [`Pid::NONE`] for the host's kernel.
    pub pid: Pid,
    /// The thread that made it.
    pub tid: Tid,
    /// Its lowest address.
    pub start: VirtAddr,
    /// In bytes.
    pub length: u64,
    /// Bytes into the file. For the kernel's own map, the address of the symbol that ends its name.
    pub file_offset: u64,
    /// Which file `path` named then.
    pub identity: FileIdentity,
    /// `PROT_*` bits. The older record only tells whether the map is executable.
    pub protection: u32,
    /// `MAP_*` bits, in the newer record only.
    pub flags: u32,
    /// The file, or a name in brackets such as `[vdso]`.
    pub path: &'a [u8],
}

/// What tells the mapped file apart from others of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileIdentity {
    /// Nothing does: this is an MMAP record, not an MMAP2.
    #[default]
    None,
    /// Where the file lay, as `stat` tells.
    Inode {
        /// The major number of its device.
        major: u32,
        /// The minor number of its device.
        minor: u32,
        /// Its number on that device.
        inode: u64,
        /// Tells it from earlier files of that number. Zero if unknown.
        generation: u64,
    },
    /// The kernel read the id from the file itself.
    BuildId(BuildId),
}

impl<'a> Mmap<'a> {
    /// In `protection`: it may be read.
    pub const PROT_READ: u32 = 1;
    /// In `protection`: it may be written.
    pub const PROT_WRITE: u32 = 2;
    /// In `protection`: it may be run.
    pub const PROT_EXEC: u32 = 4;
    /// In `flags`: writes reach the file.
    pub const MAP_SHARED: u32 = 1;
    /// In `flags`: writes go to a copy.
    pub const MAP_PRIVATE: u32 = 2;

    /// Decodes either record type from its `fields`, as split off by the event table.
    pub fn decode(record: &Record<'a>, mut fields: Cursor<'a>) -> Option<Mmap<'a>> {
        let mut map = Mmap {
            mode: record.misc.cpu_mode(),
            pid: Pid(fields.i32()?),
            tid: Tid(fields.i32()?),
            start: VirtAddr(fields.u64()?),
            length: fields.u64()?,
            file_offset: fields.u64()?,
            protection: if record.misc.has(Misc::MMAP_DATA) { 0 } else { Self::PROT_EXEC },
            ..Mmap::default()
        };
        if record.kind == RecordType::MMAP2 {
            map.identity = if record.misc.has(Misc::MMAP_BUILD_ID) {
                let (size, _reserved, bytes) = (fields.u8()?, fields.bytes(3)?, fields.bytes(20)?);
                FileIdentity::BuildId(BuildId::new(bytes.get(..size.into())?))
            } else {
                let (major, minor) = (fields.u32()?, fields.u32()?);
                FileIdentity::Inode { major, minor, inode: fields.u64()?, generation: fields.u64()? }
            };
            (map.protection, map.flags) = (fields.u32()?, fields.u32()?);
        }
        map.path = fields.c_string();
        Some(map)
    }

    /// Whether it can hold code.
    pub fn is_executable(&self) -> bool {
        self.protection & Self::PROT_EXEC != 0
    }

    /// Appends an MMAP2 record, or an MMAP record if there is no identity to store.
    pub fn encode(&self, trailer: Trailer<'_>, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        let kind = if self.identity == FileIdentity::None { RecordType::MMAP } else { RecordType::MMAP2 };
        let misc = Misc::new(self.mode)
            .with(Misc::MMAP_DATA, !self.is_executable())
            .with(Misc::MMAP_BUILD_ID, matches!(self.identity, FileIdentity::BuildId(_)));
        encode_record(out, kind, misc, |out| {
            out.i32(self.pid.0).i32(self.tid.0).u64(self.start.0).u64(self.length).u64(self.file_offset);
            match self.identity {
                FileIdentity::None => {}
                FileIdentity::Inode { major, minor, inode, generation } => {
                    out.u32(major).u32(minor).u64(inode).u64(generation);
                }
                FileIdentity::BuildId(id) => {
                    out.u8(id.as_bytes().len() as u8).zeros(3).bytes(id.padded());
                }
            }
            if kind == RecordType::MMAP2 {
                out.u32(self.protection).u32(self.flags);
            }
            out.c_string(self.path);
            trailer.encode(out);
        })
    }
}
