//! Compressed sections.

use std::io::Read;

use crate::bytes::Bytes;

/// zlib cannot do better than this, and no real debug information comes near it with zstd.
const HIGHEST_RATIO: u64 = 1032;

/// How a section is compressed.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub is_zstd: bool,
    pub header_size: usize,
    /// Of the content, as the header claims.
    pub size: u64,
}

impl Packing {
    /// For a `.zdebug` section, which has a header of its own.
    pub fn of_old_section(bytes: &[u8]) -> Option<Packing> {
        let size = u64::from_be_bytes(*bytes.strip_prefix(b"ZLIB")?.first_chunk()?);
        Some(Packing { is_zstd: false, header_size: 12, size })
    }

    pub fn unpack(self, section: &[u8]) -> Option<Bytes> {
        let packed = section
            .get(self.header_size..)
            .filter(|packed| self.size / HIGHEST_RATIO <= packed.len() as u64)?;
        let mut content = Vec::new();
        content.try_reserve_exact(self.size.try_into().ok()?).ok()?;
        if self.is_zstd {
            zstd::bulk::Decompressor::new().ok()?.decompress_to_buffer(packed, &mut content).ok()?;
        } else {
            flate2::bufread::ZlibDecoder::new(packed).take(self.size).read_to_end(&mut content).ok()?;
        }
        (content.len() as u64 == self.size).then(|| content.into())
    }
}
