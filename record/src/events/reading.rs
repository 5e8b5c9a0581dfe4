//! Finds an event's count of lost records in what `read` gives.

use perfpipe_common::EventId;
use perfpipe_common::abi::ReadFormat;

/// The kernel refuses a group whose values take more than 16 KiB.
const LARGEST_GROUP: usize = 16 << 10;
const LARGEST_SINGLE: usize = 5 * 8;

/// Where an event's own values are. With `ReadFormat::GROUP`, any member reads as its whole group.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub format: ReadFormat,
    pub id: EventId,
    /// How many of its group were opened before it.
    pub position: usize,
}

impl Reading {
    pub fn counts_losses(&self) -> bool {
        self.format.contains(ReadFormat::LOST)
    }

    pub fn buffer_size(&self) -> usize {
        if self.format.contains(ReadFormat::GROUP) { LARGEST_GROUP } else { LARGEST_SINGLE }
    }

    pub fn lost(&self, bytes: &[u8]) -> Option<u64> {
        use ReadFormat as F;
        let words = bytes.as_chunks::<8>().0;
        let count = |fields: F| (self.format & fields).bits().count_ones() as usize;
        let own = if self.format.contains(F::GROUP) {
            let header = 1 + count(F::TOTAL_TIME_ENABLED | F::TOTAL_TIME_RUNNING);
            let mut members = words.get(header..)?.chunks_exact(1 + count(F::ID | F::LOST));
            if self.format.contains(F::ID) {
                members.find(|member| member[1] == self.id.0.to_ne_bytes())?
            } else {
                members.nth(self.position)?
            }
        } else {
            words
        };
        own.last().filter(|_| self.counts_losses()).map(|&word| u64::from_ne_bytes(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loss_is_found_in_every_format() {
        use ReadFormat as F;
        let lost = |format, words: &[u64]| {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
            Reading { format, id: EventId(71), position: 1 }.lost(&bytes)
        };
        let times = F::TOTAL_TIME_ENABLED | F::TOTAL_TIME_RUNNING;
        assert_eq!(lost(F::LOST, &[100, 5]), Some(5));
        assert_eq!(lost(F::LOST | F::ID | times, &[100, 8, 9, 71, 5]), Some(5));
        assert_eq!(lost(F::LOST | F::ID | F::GROUP, &[3, 71, 70, 4, 100, 71, 5, 100, 72, 6]), Some(5));
        assert_eq!(lost(F::LOST | F::GROUP | times, &[3, 8, 9, 100, 4, 100, 5, 100, 6]), Some(5));
        assert_eq!(lost(F::LOST | F::ID | F::GROUP, &[1, 100, 70, 4]), None);
        assert_eq!(lost(F::ID, &[100, 71]), None);
    }
}
