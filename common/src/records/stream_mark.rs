//! Tells a stream that is complete from one whose writer was killed.
//!
//! The pipe form has no end of its own. So ours promise one after their header, and keep the promise with their
//! last record. Both are tagged records, which other readers pass over.

use super::{Record, tagged};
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
        [StreamMark::Promise, StreamMark::End]
            .into_iter()
            .find(|mark| tagged::fields(record, mark.tag()).is_some())
    }

    /// Encoded as a record that other readers pass over.
    pub fn record(self, order: ByteOrder) -> Vec<u8> {
        let mut bytes = Vec::new();
        _ = tagged::encode(&mut Encoder::new(&mut bytes, order), self.tag(), |_| {});
        bytes
    }

    fn tag(self) -> &'static [u8; 8] {
        match self {
            StreamMark::Promise => b"PPopened",
            StreamMark::End => b"PPclosed",
        }
    }
}
