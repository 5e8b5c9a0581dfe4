//! What perfpipe knows of a recording's files and processes, and perf has no record for.
//!
//! Each is an index of no ids, which other readers pass over, with a tag and its own fields behind.

use super::{Record, RecordTooLong, encode_record};
use crate::abi::{Misc, RecordType};
use crate::{BuildId, Cursor, Encoder, Pid, Timestamp, Uid};

/// Says which build a map's file was, where the kernel gave only its inode.
///
/// The table of build ids has one row for a path, comes at the end of a file, and must hold no id that perf could
/// not find in the binary. This has none of those limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identification<'a> {
    /// As the maps have it.
    pub path: &'a [u8],
    /// As the maps have it.
    pub inode: u64,
    /// As the maps have it.
    pub generation: u64,
    /// It holds for the maps from this time on, until another one does. The first holds for earlier maps too.
    pub from: Timestamp,
    /// `None` if the file was gone or rewritten before the recorder could read it.
    pub id: Option<BuildId>,
}

/// Says which user a process that generates code ran as, and so whose perf map is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The process.
    pub pid: Pid,
    /// Who owns the files that it creates.
    pub user: Uid,
}

impl<'a> Identification<'a> {
    const TAG: &'static [u8; 8] = b"PPfileid";

    /// `None` for any other record.
    pub fn of(record: &Record<'a>) -> Option<Identification<'a>> {
        let mut fields = fields(record, Self::TAG)?;
        let (inode, generation, from) = (fields.u64()?, fields.u64()?, Timestamp(fields.u64()?));
        let (length, id) = (fields.u32()?, fields.bytes(20)?);
        let id = Some(BuildId::new(id.get(..length as usize)?)).filter(|id| !id.is_blank());
        Some(Identification { path: fields.c_string(), inode, generation, from, id })
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        let id = self.id.unwrap_or_default();
        encode(out, Self::TAG, |out| {
            out.u64(self.inode).u64(self.generation).u64(self.from.0);
            out.u32(id.as_bytes().len() as u32).bytes(id.padded()).c_string(self.path);
        })
    }
}

impl Owner {
    const TAG: &'static [u8; 8] = b"PPowners";

    /// `None` for any other record.
    pub fn of(record: &Record<'_>) -> Option<Owner> {
        let mut fields = fields(record, Self::TAG)?;
        Some(Owner { pid: Pid(fields.i32()?), user: Uid(fields.u32()?) })
    }

    /// Appends the whole record.
    pub fn encode(&self, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
        encode(out, Self::TAG, |out| _ = out.i32(self.pid.0).u32(self.user.0))
    }
}

/// What follows the tag, if the record has it.
#[inline]
pub(super) fn fields<'a>(record: &Record<'a>, tag: &[u8; 8]) -> Option<Cursor<'a>> {
    let mut fields = (record.kind == RecordType::ID_INDEX).then(|| record.body())?;
    (fields.u64()? == 0 && fields.bytes(tag.len() as u64)? == tag).then_some(fields)
}

pub(super) fn encode(
    out: &mut Encoder<'_>,
    tag: &[u8; 8],
    fields: impl FnOnce(&mut Encoder<'_>),
) -> Result<(), RecordTooLong> {
    encode_record(out, RecordType::ID_INDEX, Misc::default(), |out| {
        let start = out.position();
        fields(out.u64(0).bytes(tag));
        // perf refuses a file in which a record's size is no multiple of 8.
        let length = out.position() - start;
        out.bytes(&[0; 8][..length.next_multiple_of(8) - length]);
    })
}
