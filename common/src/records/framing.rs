//! Where one record ends and the next begins.

use prefetch_index::prefetch_index_nta;

use crate::abi::{Misc, RecordType};
use crate::{ByteOrder, Cursor, Encoder, Fault, FileOffset, FormatError};

/// The size of the header that every record starts with.
pub const HEADER_SIZE: usize = 8;
pub(super) const AUXTRACE_SIZE: usize = 48;

/// One undecoded record, borrowed from the recording.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The type in the header.
    pub kind: RecordType,
    /// The privilege level, and bits that depend on the type.
    pub misc: Misc,
    /// The whole record: its header, its fields, and any payload that follows it.
    pub bytes: &'a [u8],
    /// The size in the header, which leaves the payload out.
    pub size: u16,
    /// Where it starts in the recording.
    pub offset: FileOffset,
    /// That of its fields.
    pub order: ByteOrder,
}

impl<'a> Record<'a> {
    /// The fields after the header.
    #[inline]
    pub fn body(&self) -> Cursor<'a> {
        Cursor::new(self.bytes.get(HEADER_SIZE..self.size.into()).unwrap_or_default(), self.order)
    }

    /// The data that follows an AUXTRACE or TRACING_DATA record.
    pub fn payload(&self) -> &'a [u8] {
        self.bytes.get(self.size.into()..).unwrap_or_default()
    }

    /// Asks for the bytes some way after it. A walk cannot know where a record is before it has read the one
    /// before, and the processor's own guesses stop at the end of each page. They are read once, so they should not
    /// push tables out of its caches.
    #[inline(always)]
    pub fn read_ahead(&self) {
        const DISTANCE: usize = 2048;
        const CACHE_LINE: usize = 64;
        let ask = |line: usize| prefetch_index_nta(self.bytes, DISTANCE + line * CACHE_LINE);
        // Fixed counts keep the branches predictable while sizes vary.
        (0..2).for_each(ask);
        if self.bytes.len() > 2 * CACHE_LINE {
            (2..5).for_each(ask);
        }
    }

    /// The error for a record that is too short for its fields.
    #[inline]
    pub fn too_short(&self) -> FormatError {
        Fault::Truncated("record's content").at(self.offset)
    }
}

/// Walks the records in a slice. After an error it ends, because there is no telling where the next
/// record starts.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    offset: FileOffset,
    order: ByteOrder,
}

impl<'a> Records<'a> {
    /// `offset` is where `bytes` lie in the recording.
    #[inline]
    pub fn new(bytes: &'a [u8], offset: FileOffset, order: ByteOrder) -> Self {
        Records { rest: bytes, offset, order }
    }

    /// Where the next record starts, or where the damage does.
    #[inline]
    pub fn offset(&self) -> FileOffset {
        self.offset
    }

    #[inline(always)]
    fn peek(&self) -> Result<Record<'a>, Fault> {
        const CUT: Fault = Fault::Truncated("last record");
        let mut header = Cursor::new(self.rest.first_chunk::<HEADER_SIZE>().ok_or(CUT)?, self.order);
        let (kind, misc, size) = (|| Some((header.u32()?, header.u16()?, header.u16()?)))().ok_or(CUT)?;
        if usize::from(size) < HEADER_SIZE {
            return Err(Fault::Invalid("size of a record"));
        }
        let mut record = Record {
            kind: RecordType(kind),
            misc: Misc(misc),
            bytes: self.rest.get(..size.into()).ok_or(CUT)?,
            size,
            offset: self.offset,
            order: self.order,
        };
        if !record.kind.is_from_kernel() {
            let length = payload_length(record.kind, record.body())
                .and_then(|payload| payload.checked_add(size.into()));
            record.bytes = length.and_then(|length| self.rest.get(..length)).ok_or(CUT)?;
        }
        Ok(record)
    }
}

#[inline]
fn payload_length(kind: RecordType, mut fields: Cursor<'_>) -> Option<usize> {
    match kind {
        // An old ChromiumOS perf used this number for another record, which has another size.
        RecordType::AUXTRACE if HEADER_SIZE + fields.rest().len() == AUXTRACE_SIZE => {
            fields.u64()?.try_into().ok()
        }
        RecordType::TRACING_DATA => (fields.u32().unwrap_or(0) as usize).checked_next_multiple_of(8),
        _ => Some(0),
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, FormatError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        Some(match self.peek() {
            Ok(record) => {
                self.rest = &self.rest[record.bytes.len()..];
                self.offset = self.offset.plus(record.bytes.len());
                Ok(record)
            }
            Err(fault) => {
                self.rest = &[];
                Err(fault.at(self.offset))
            }
        })
    }
}

/// A record's size must fit in 16 bits. Nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record would be longer than the format's limit of 65,535 bytes")]
pub struct RecordTooLong;

/// Appends a record whose fields are written by `body`.
pub fn encode_record(
    out: &mut Encoder<'_>,
    kind: RecordType,
    misc: Misc,
    body: impl FnOnce(&mut Encoder<'_>),
) -> Result<(), RecordTooLong> {
    let start = out.position();
    out.u32(kind.0).u16(misc.0).u16(0);
    body(out);
    match u16::try_from(out.position() - start) {
        Ok(size) => {
            out.patch_u16(start + 6, size);
            Ok(())
        }
        Err(_) => {
            out.truncate(start);
            Err(RecordTooLong)
        }
    }
}

/// The marker which promises that no later record is older than any before the previous marker.
pub fn finished_round(order: ByteOrder) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(HEADER_SIZE);
    Encoder::new(&mut bytes, order).u32(RecordType::FINISHED_ROUND.0).u16(0).u16(HEADER_SIZE as u16);
    bytes
}
