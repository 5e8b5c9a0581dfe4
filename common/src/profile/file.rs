//! The bytes of a `.profile`: a header, and then bincode under zstd. Profiles may follow one another in a file.
//!
//! | Bytes | Content, little-endian |
//! |---|---|
//! | 8 | The magic number |
//! | 4 | The version |
//! | 8 | The size of the body |
//! | 8 | The low half of the body's XXH3-128 |

use std::io::{self, BufWriter, Read, Write};

use super::{Fingerprint, Profile};
use crate::{ByteOrder, Cursor, Encoder};

/// Its first byte is in no text, and its line ending shows a transfer that took it for text.
const MAGIC: &[u8; 8] = b"\x89PPROF\r\n";
const VERSION: u32 = 1;
const HEADER_SIZE: u64 = 28;
/// Of the body, unpacked. It is about 7 bytes for each stack of each set of labels.
const MOST_BYTES: u64 = 4 << 30;
const LEVEL: i32 = 1;

/// Why a profile could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It lacks the magic number.
    #[error("it is not a profile: make one with `perfpipe report -i RECORDING -o NAME.profile`")]
    Foreign,
    /// It is of this later version.
    #[error("it is a profile of version {0}, and this perfpipe reads version {VERSION}: update perfpipe")]
    Newer(u32),
    /// It ends before its stated length.
    #[error("the profile is cut short: copy or make it again")]
    Truncated,
    /// It does not unpack, or refers to what it does not hold.
    #[error("the profile is damaged: copy or make it again")]
    Damaged,
    /// It is larger than the format allows.
    #[error(
        "the profile is beyond the limits of 4 GiB unpacked and 2^30 frames in its stacks: merge fewer, or use --drop-label"
    )]
    TooLarge,
}

/// Whether a file that starts with these bytes is a profile.
pub fn is_profile(start: &[u8]) -> bool {
    start.starts_with(&MAGIC[..6])
}

/// A profile that has been read and checked. Unpacking it is most of the work, and can be left to another thread.
#[derive(Debug)]
pub struct Packed(Vec<u8>);

impl Packed {
    /// `None` at the end of the input. Memory is taken only for bytes that have arrived.
    pub fn read(input: &mut impl Read) -> Result<Option<Packed>, ProfileError> {
        let mut header = Vec::new();
        if input.take(HEADER_SIZE).read_to_end(&mut header)? == 0 {
            return Ok(None);
        }
        let mut fields = Cursor::new(&header, ByteOrder::Little);
        if !is_profile(&header) {
            return Err(if MAGIC.starts_with(&header) {
                ProfileError::Truncated
            } else {
                ProfileError::Foreign
            });
        }
        let mut take = || Some((fields.bytes(8)?, fields.u32()?, fields.u64()?, fields.u64()?));
        let (magic, version, size, checksum) = take().ok_or(ProfileError::Truncated)?;
        if magic == MAGIC && version > VERSION {
            return Err(ProfileError::Newer(version));
        } else if magic != MAGIC || version == 0 || size > MOST_BYTES {
            return Err(ProfileError::Damaged);
        }
        let mut body = Vec::with_capacity(size.min(1 << 20) as usize);
        if (input.take(size).read_to_end(&mut body)? as u64) < size {
            return Err(ProfileError::Truncated);
        }
        if Fingerprint::of(&body).0 as u64 == checksum {
            Ok(Some(Packed(body)))
        } else {
            Err(ProfileError::Damaged)
        }
    }

    /// Decompresses and decodes it, which is the slow part of reading.
    pub fn unpack(&self) -> Result<Profile, ProfileError> {
        let mut bytes = Vec::with_capacity(4 * self.0.len());
        zstd::Decoder::with_buffer(&self.0[..])?
            .take(MOST_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|_| ProfileError::Damaged)?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(ProfileError::TooLarge);
        }
        let decoded =
            bincode::serde::borrow_decode_from_slice::<Profile, _>(&bytes, bincode::config::standard());
        let (mut profile, _) =
            decoded.ok().filter(|(_, used)| *used == bytes.len()).ok_or(ProfileError::Damaged)?;
        for group in &mut profile.groups {
            let mut chain = 0_u32;
            for row in &mut group.rows {
                chain = chain.wrapping_add(row.chain);
                row.chain = chain;
            }
        }
        if profile.is_sound() { Ok(profile) } else { Err(ProfileError::Damaged) }
    }
}

impl Profile {
    /// In a file, a row's chain counts from that of the row before.
    pub fn write(mut self, out: &mut dyn Write) -> io::Result<()> {
        if !self.is_sound() {
            return Err(io::Error::other(ProfileError::TooLarge));
        }
        for group in &mut self.groups {
            let mut before = 0;
            group.rows.iter_mut().for_each(|row| {
                row.chain = row.chain.wrapping_sub(std::mem::replace(&mut before, row.chain))
            });
        }
        let mut packer = BufWriter::with_capacity(1 << 17, zstd::Encoder::new(Vec::new(), LEVEL)?);
        let size = bincode::serde::encode_into_std_write(&self, &mut packer, bincode::config::standard())
            .map_err(io::Error::other)?;
        if size as u64 > MOST_BYTES {
            return Err(io::Error::other(ProfileError::TooLarge));
        }
        let (body, mut header) = (packer.into_inner().map_err(io::Error::from)?.finish()?, Vec::new());
        let checksum = Fingerprint::of(&body).0 as u64;
        Encoder::new(&mut header, ByteOrder::Little)
            .bytes(MAGIC)
            .u32(VERSION)
            .u64(body.len() as u64)
            .u64(checksum);
        out.write_all(&header)?;
        out.write_all(&body)
    }
}
