//! `-z`: packs records into COMPRESSED records.
//!
//! The format has one zstd stream for a whole file. Each thread writes whole frames, and frames in a row
//! are such a stream, so threads need not share a compressor.

use std::{fmt, io};

use perfpipe_common::abi::{Misc, RecordType};
use perfpipe_common::records::{HEADER_SIZE, encode_record};
use perfpipe_common::{Encoder, FeatureId, Features};
use zstd::bulk::Compressor;

/// The input of one frame.
const FRAME_SIZE: usize = 512 << 10;
/// What readers are told to have room for, when they unpack one record.
const UNPACKED_ROOM: u32 = FRAME_SIZE as u32 + (64 << 10);
const PAYLOAD_SIZE: usize = (u16::MAX as usize - HEADER_SIZE) / 8 * 8;
const ZSTD: u32 = 1;

pub struct Packer {
    compressor: Compressor<'static>,
    frame: Vec<u8>,
    records: Vec<u8>,
}

impl Packer {
    pub fn new(level: u8) -> io::Result<Packer> {
        let frame = Vec::with_capacity(zstd::zstd_safe::compress_bound(FRAME_SIZE));
        Ok(Packer { compressor: Compressor::new(level.into())?, frame, records: Vec::new() })
    }

    /// The result must be written in one piece, because a record may span its frames.
    pub fn pack(&mut self, parts: &[&[u8]]) -> io::Result<&[u8]> {
        self.records.clear();
        for piece in parts.iter().flat_map(|part| part.chunks(FRAME_SIZE)) {
            self.frame.clear();
            self.compressor.compress_to_buffer(piece, &mut self.frame)?;
            for payload in self.frame.chunks(PAYLOAD_SIZE) {
                let out = &mut Encoder::native(&mut self.records);
                encode_record(out, RecordType::COMPRESSED, Misc::default(), |out| _ = out.bytes(payload))
                    .map_err(io::Error::other)?;
            }
        }
        Ok(&self.records)
    }
}

impl fmt::Debug for Packer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packer").finish_non_exhaustive()
    }
}

/// `ratio` is of the unpacked size to the packed one.
pub fn describe(level: u8, ratio: u32, features: &mut Features) {
    features.set(FeatureId::COMPRESSED, |out| {
        out.u32(0).u32(ZSTD).u32(level.into()).u32(ratio).u32(UNPACKED_ROOM);
    });
}
