//! Finds an event's own count in what `read` gives.

use perfpipe_common::abi::ReadFormat;
use perfpipe_common::{ByteOrder, Cursor, EventId, records};

/// The kernel refuses a group whose values take more than 16 KiB.
const LARGEST_GROUP: usize = 16 << 10;
const LARGEST_SINGLE: usize = 5 * 8;

/// What an event has counted. A field that its attr's `read_format` leaves out is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How often it occurred, or for a clock the nanoseconds.
    pub value: u64,
    /// For how many nanoseconds it was turned on.
    pub enabled: u64,
    /// For how many of those it had a counter: fewer if events had to take turns.
    pub running: u64,
    /// How many of its records the kernel had no room for.
    pub lost: u64,
}

/// Where an event's own values are. With `ReadFormat::GROUP`, any member reads as its whole group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub(crate) format: ReadFormat,
    pub(crate) id: EventId,
    /// How many of its group were opened before it.
    pub(crate) position: usize,
}

impl Reading {
    pub(crate) fn buffer_size(&self) -> usize {
        if self.format.contains(ReadFormat::GROUP) { LARGEST_GROUP } else { LARGEST_SINGLE }
    }

    pub(crate) fn count(&self, bytes: &[u8]) -> Option<Count> {
        let group = records::Reading::decode(self.format, &mut Cursor::new(bytes, ByteOrder::NATIVE))?;
        let position = if self.format.contains(ReadFormat::GROUP) { self.position } else { 0 };
        let (own, _) = group
            .counters()
            .zip(0..)
            .find(|(counter, at)| counter.id.map_or(*at == position, |id| id == self.id))?;
        let (enabled, running) = group.times();
        let [enabled, running, lost] = [enabled, running, own.lost].map(Option::unwrap_or_default);
        Some(Count { value: own.value, enabled, running, lost })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_is_found_in_every_format() {
        use ReadFormat as F;
        let count = |format, words: &[u64]| {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
            let count = Reading { format, id: EventId(71), position: 1 }.count(&bytes)?;
            Some([count.value, count.enabled, count.running, count.lost])
        };
        let times = F::TOTAL_TIME_ENABLED | F::TOTAL_TIME_RUNNING;
        assert_eq!(count(F::LOST, &[100, 5]), Some([100, 0, 0, 5]));
        assert_eq!(count(F::LOST | F::ID | times, &[100, 9, 8, 71, 5]), Some([100, 9, 8, 5]));
        assert_eq!(count(F::LOST | F::ID | F::GROUP, &[2, 71, 70, 4, 100, 71, 5]), Some([100, 0, 0, 5]));
        assert_eq!(
            count(F::LOST | F::GROUP | times, &[3, 9, 8, 99, 4, 100, 5, 101, 6]),
            Some([100, 9, 8, 5])
        );
        assert_eq!(count(F::LOST | F::ID | F::GROUP, &[1, 100, 70, 4]), None);
        assert_eq!(count(F::ID | F::TOTAL_TIME_RUNNING, &[100, 8, 71]), Some([100, 0, 8, 0]));
        assert_eq!(count(F::ID, &[]), None);
    }
}
