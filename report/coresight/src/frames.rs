//! Takes apart the frames in which several units share a buffer.
//!
//! A frame has 16 bytes. An even one with its lowest bit set names the unit whose bytes follow. Any other even
//! one is data, and its lowest bit is in the frame's last byte.

use perfpipe_common::coresight::TraceId;

/// The bytes in each frame of a shared sink.
pub const FRAME_SIZE: usize = 16;
/// The driver puts this where it has lost trace.
const BARRIER: [u8; FRAME_SIZE] = *b"\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f";
/// Id 0 is padding, and those from 0x70 are the sink's own.
const UNIT_IDS: std::ops::Range<usize> = 1..0x70;

/// The unbroken stretches of each unit's trace. Those of one unit are in order.
pub fn split(frames: &[u8]) -> Vec<(TraceId, Vec<u8>)> {
    let mut stretches = Vec::new();
    for frames in frames.as_chunks::<FRAME_SIZE>().0.split(|frame| *frame == BARRIER) {
        let (mut units, mut id) = (vec![Vec::new(); 0x80], 0);
        for frame in frames {
            for (position, pair) in frame.as_chunks::<2>().0.iter().enumerate() {
                let (spare_bit, mut next_id) = (frame[FRAME_SIZE - 1] >> position & 1, id);
                if pair[0] & 1 == 0 {
                    units[id].push(pair[0] | spare_bit);
                } else {
                    next_id = usize::from(pair[0] >> 1);
                }
                // After a new id, the spare bit says that one more byte is the old unit's.
                if position < FRAME_SIZE / 2 - 1 {
                    units[if spare_bit == 1 { id } else { next_id }].push(pair[1]);
                }
                id = next_id;
            }
        }
        let filled =
            units.into_iter().enumerate().filter(|(id, bytes)| UNIT_IDS.contains(id) && !bytes.is_empty());
        stretches.extend(filled.map(|(id, bytes)| (TraceId(id as u8), bytes)));
    }
    stretches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_change_at_once_or_a_byte_late_and_a_barrier_forgets_them() {
        let frame = [0xaa, 0xbb, 0x21, 1, 2, 3, 0x23, 4, 6, 7, 0x01, 8, 8, 8, 0x21, 0b0000_1100];
        let more = [10, 11, 0x01, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let (first, second) = (TraceId(0x10), TraceId(0x11));
        assert_eq!(split(&[frame, more].concat()), [(first, vec![1, 3, 3, 4, 10, 11]), (second, vec![6, 7])]);
        assert_eq!(
            split(&[frame, BARRIER, more].concat()),
            [(first, vec![1, 3, 3, 4]), (second, vec![6, 7])]
        );
    }
}
