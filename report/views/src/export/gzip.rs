//! Compresses on every core into one gzip member, because browsers read no more than one.

use std::io::{self, Write};

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use perfpipe_engine::workers::Workers;

const PIECE_SIZE: usize = 256 << 10;
/// Higher levels take several times as long, to save a tenth.
const LEVEL: Compression = Compression::new(2);
/// Deflate, with no name, no time and no particular system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

/// Writes the `parts` as one stream.
pub fn write(parts: &[Vec<u8>], workers: Workers, out: &mut dyn Write) -> io::Result<()> {
    let (mut pieces, mut size) = (Vec::<Vec<&[u8]>>::new(), 0);
    for mut rest in parts.iter().map(Vec::as_slice) {
        while let Some(run) =
            rest.split_off(..rest.len().min(PIECE_SIZE - size % PIECE_SIZE)).filter(|run| !run.is_empty())
        {
            pieces.resize_with(size / PIECE_SIZE + 1, Vec::new);
            pieces[size / PIECE_SIZE].push(run);
            size += run.len();
        }
    }
    let pieces = workers.map(pieces, |runs| -> io::Result<_> {
        let piece = &runs.concat();
        let (mut encoder, mut checksum) = (DeflateEncoder::new(Vec::new(), LEVEL), Crc::new());
        checksum.update(piece);
        encoder.write_all(piece)?;
        // A flush ends on a whole byte and leaves the stream open, so any other piece can follow.
        encoder.flush()?;
        Ok((std::mem::take(encoder.get_mut()), checksum))
    });
    let mut total = Crc::new();
    out.write_all(&HEADER)?;
    for piece in pieces {
        let (blocks, checksum) = piece?;
        total.combine(&checksum);
        out.write_all(&blocks)?;
    }
    out.write_all(&[&EMPTY_LAST_BLOCK[..], &total.sum().to_le_bytes(), &(size as u32).to_le_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn pieces_make_one_member() -> io::Result<()> {
        for length in [0, 1, PIECE_SIZE, 2 * PIECE_SIZE + 1] {
            let noise =
                (0..length as u64).map(|at| (at.wrapping_mul(at).wrapping_mul(0x9e37_79b9) >> 20) as u8);
            let (whole, mut packed, mut unpacked) = (Vec::from_iter(noise), Vec::new(), Vec::new());
            let (head, tail) = whole.split_at(length / 3);
            let parts = [head, &[], tail].map(<[u8]>::to_vec);
            write(&parts, Workers::new(None), &mut packed)?;
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut unpacked)?;
            assert!(unpacked == whole, "{length} bytes");
        }
        Ok(())
    }
}
