//! Tells a stream that is complete from one whose writer was killed.
//!
//! The pipe form has no end of its own. So ours promise one after their header, and keep the promise with their
//! last record. Both are indexes of no ids, which every reader passes over, with a tag behind.

use super::{Record, encode_record};
use crate::abi::{Misc, RecordType};
use crate::{ByteOrder, Encoder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamMark {
    Promise,
    End,
}

impl StreamMark {
    #[inline]
    pub fn of(record: &Record<'_>) -> Option<StreamMark> {
        if record.kind != RecordType::ID_INDEX {
            return None;
        }
        let tag = record.body().rest().strip_prefix(&[0; 8])?;
        [StreamMark::Promise, StreamMark::End].into_iter().find(|mark| mark.tag() == tag)
    }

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
