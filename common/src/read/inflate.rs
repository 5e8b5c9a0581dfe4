//! Undoes `perf record -z`.

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::abi::RecordType;
use crate::{Fault, FormatError, Record};

/// The least room for one step of decompression. A block grows by no more, whatever a record claims.
const STEP: usize = 1 << 18;

/// The one zstd stream that all compressed records of a file are pieces of.
pub struct Inflater {
    decoder: Decoder<'static>,
    /// How much of the current record has been taken in.
    consumed: usize,
    /// zstd leaves a decoder that has failed in an undefined state, so it must not run again.
    failed: bool,
}

impl Inflater {
    pub fn new() -> std::io::Result<Inflater> {
        Ok(Inflater { decoder: Decoder::new()?, consumed: 0, failed: false })
    }

    /// Appends some of the record's content to `out`. Gives `true` once there is no more of it; until
    /// then it must be called again with the same record.
    pub fn step(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<bool, FormatError> {
        let mut fields = record.body();
        let piece = match record.kind {
            RecordType::COMPRESSED2 => fields.u64().and_then(|size| fields.bytes(size)),
            _ => Some(fields.rest()),
        };
        let mut input = InBuffer::around(&piece.ok_or_else(|| record.too_short())?[self.consumed..]);
        out.reserve(STEP);
        let (filled, capacity) = (out.len(), out.capacity());
        if self.failed || self.decoder.run(&mut input, &mut OutBuffer::around_pos(out, filled)).is_err() {
            self.failed = true;
            return Err(Fault::Invalid("compressed data").at(record.offset));
        }
        let done = input.pos == input.src.len() && out.len() < capacity;
        self.consumed = if done { 0 } else { self.consumed + input.pos };
        Ok(done)
    }
}

impl std::fmt::Debug for Inflater {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inflater").finish_non_exhaustive()
    }
}
