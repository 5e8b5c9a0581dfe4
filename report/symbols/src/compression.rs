//! Compressed sections and files.

use std::io::Read;

use crate::bytes::Bytes;

/// zlib cannot do better than this, and no real debug information comes near it with zstd.
const HIGHEST_RATIO: u64 = 1032;

/// For xz, whose header could ask for 4 GB. The strongest preset needs 65 MB.
const MOST_WORKING_KB: u32 = 128 << 10;

/// The content of an xz, gzip or zstd file. `None` if it is none of these, or is damaged.
pub fn unpack_file(file: &[u8]) -> Option<Bytes> {
    let reader: Box<dyn Read> = match file {
        [0xfd, b'7', b'z', ..] => Box::new(lzma_rust2::XzReader::new_mem_limit(file, false, MOST_WORKING_KB)),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(file).ok()?),
        _ => return None,
    };
    let (mut content, limit) = (Vec::new(), HIGHEST_RATIO.saturating_mul(file.len() as u64));
    reader.take(limit).read_to_end(&mut content).ok()?;
    ((content.len() as u64) < limit).then(|| content.into())
}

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
