//! Sorts items by a number that leads their order, so that the items themselves are seldom looked at.

use perfpipe_engine::workers::Workers;

/// For each item, the leading bits of its number, and then its position. They are sorted.
pub struct Leads {
    sorted: Vec<u128>,
    position_bits: u32,
}

impl Leads {
    /// An item's `lead` is never above that of one which is to come later. Its lowest 32 bits may be overlooked.
    pub fn new(count: usize, lead: impl Fn(usize) -> u128 + Sync, workers: Workers) -> Leads {
        const SMALLEST_PART: usize = 4096;
        let position_bits = usize::BITS - count.leading_zeros();
        let (mut sorted, part) = (vec![0; count], count.div_ceil(workers.count()).max(SMALLEST_PART));
        workers.map(sorted.chunks_mut(part).zip((0..count).step_by(part)), |(part, first)| {
            for (slot, position) in part.iter_mut().zip(first..) {
                *slot = lead(position) >> position_bits << position_bits | position as u128;
            }
            part.sort_unstable();
        });
        if count > part {
            // This sort only merges the parts.
            sorted.sort();
        }
        Leads { sorted, position_bits }
    }

    /// In order, the positions of the items that have one lead, from the lowest up.
    pub fn ties(&self) -> impl Iterator<Item = impl ExactSizeIterator<Item = usize>> {
        let bits = self.position_bits;
        let ties = self.sorted.chunk_by(move |a, b| (a ^ b) >> bits == 0);
        ties.map(move |tie| tie.iter().map(move |&packed| packed as usize & ((1 << bits) - 1)))
    }
}
