//! Tells a stream that is complete from one whose writer was killed.
//!
//! The pipe form has no end of its own. So ours promise one after their header, and keep the promise with their
//! last record. Both are indexes of no ids, which every reader passes over, with a tag behind.

use super::{Record, encode_record};
use crate::abi::{Misc, RecordType};
use crate::{ByteOrder, Encoder};

/// Tells a pipe that was finished from one whose writer died.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamMark {
    /// At the start: this writer will mark the end.
    Promise,
    /// The writer has finished.
    End,
}

impl StreamMark {
    /// The mark that this record is, if any.
    #[inline]
    pub fn of(record: &Record<'_>) -> Option<StreamMark> {
        if record.kind != RecordType::ID_INDEX {
            return None;
        }
        let tag = record.body().rest().strip_prefix(&[0; 8])?;
        [StreamMark::Promise, StreamMark::End].into_iter().find(|mark| mark.tag() == tag)
    }

    /// Encoded as a record that other readers pass over.
    pub fn record(self, order: ByteOrder) -> Vec<u8> {
        let mut bytes = Vec::new();
        let out = &mut Encoder::new(&mut bytes, order);
        _ = encode_record(out, RecordType::ID_INDEX, Misc::default(), |out| _ = out.u64(0).bytes(self.tag()));
        bytes
    }

    fn tag(self) -> &'static [u8; 8] {
        match self {
            StreamMark::Promise => b"PPopened",
            StreamMark::End => b"PPclosed",
        }
    }
}
