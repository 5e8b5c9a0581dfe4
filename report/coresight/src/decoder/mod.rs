//! Turns one unbroken stretch of one unit's trace into steps.
//!
//! OpenCSD spends most of its time on fetching instructions one by one. So for the usual trace of A64 code it only
//! finds the packets, and `walker` follows them. At the first thing that the walker does not know, OpenCSD does
//! the whole stretch. The steps are the same either way.

mod a64;
#[cfg(test)]
mod tests;
mod walker;

use perfpipe_common::coresight::Registers;
use perfpipe_common::records::TimeConversion;
use walker::Walker;

use crate::DecoderError;
use crate::opencsd::{FullDecoder, Packet, PacketReader};
use crate::step::{Program, Step};

/// The steps of so many bytes are held while OpenCSD catches up.
const REPLAYED_AT_ONCE: usize = 4096;

/// Turns one unbroken stretch of one unit's trace into [`Step`]s, a piece at a time.
#[derive(Debug)]
pub struct Decoder<'a, P> {
    stretch: &'a [u8],
    fed: usize,
    shortcut: Option<Box<Shortcut>>,
    full: FullDecoder<P>,
}

#[derive(Debug)]
struct Shortcut {
    reader: PacketReader,
    packets: Vec<Packet>,
    walker: Walker,
}

impl<'a, P: Program> Decoder<'a, P> {
    /// Nothing is decoded before [`feed`](Self::feed).
    pub fn new(stretch: &'a [u8], unit: Registers, conversion: TimeConversion) -> Result<Self, DecoderError> {
        let shortcut = Walker::new(unit, conversion).and_then(|walker| {
            Some(Box::new(Shortcut { reader: PacketReader::new(unit).ok()?, packets: Vec::new(), walker }))
        });
        Ok(Decoder { stretch, fed: 0, shortcut, full: FullDecoder::new(unit, conversion)? })
    }

    /// Appends the steps that the next `length` bytes complete. After damage, it goes on at the next point of
    /// synchronization.
    pub fn feed(&mut self, length: usize, program: &mut P, steps: &mut Vec<Step>) {
        let (earlier, rest) = self.stretch.split_at(self.fed);
        let (bytes, known) = (&rest[..length.min(rest.len())], steps.len());
        self.fed += bytes.len();
        if let Some(Shortcut { reader, packets, walker }) = self.shortcut.as_deref_mut() {
            packets.clear();
            reader.feed(bytes, packets);
            if walker.follow(packets, program, steps).is_ok() {
                return;
            }
            self.shortcut = None;
            for bytes in earlier.chunks(REPLAYED_AT_ONCE) {
                steps.truncate(known);
                self.full.feed(bytes, program, steps);
            }
            steps.truncate(known);
        }
        self.full.feed(bytes, program, steps);
    }
}
