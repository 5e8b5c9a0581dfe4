//! What has passed through rings, counted without decoding it.

use perfpipe_common::Timestamp;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{Aux, HEADER_SIZE};

use crate::ring::{Role, Unread};
use crate::sampling::SAMPLE_TIME_OFFSET;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    /// Samples that found their ring full.
    pub lost_samples: u64,
    /// Maps, names, forks and exits that found their ring full.
    pub lost_tracking: u64,
    /// Samples that the hardware took but could not deliver.
    pub dropped_samples: u64,
    /// Samples that kept the kernel's chain, because their stacks could not be unwound in time.
    pub not_unwound: u64,
    /// How often the kernel paused an event that sampled too fast.
    pub throttles: u64,
    pub aux_bytes: u64,
    /// How often hardware trace found its ring or its sink full.
    pub aux_truncations: u64,
    /// How often the hardware left some out for reasons of its own.
    pub aux_gaps: u64,
    /// The times of the first and the last sample.
    pub span: Option<(Timestamp, Timestamp)>,
}

impl Tally {
    pub fn count(&mut self, role: Role, batch: Unread<'_>) {
        let word = |offset| batch.word(offset).map_or(0, u64::from_ne_bytes);
        for (kind, offset) in batch.headers() {
            match kind {
                RecordType::SAMPLE => {
                    let time = Timestamp(word(offset + SAMPLE_TIME_OFFSET));
                    self.samples += 1;
                    self.cover(time, time);
                }
                // The count follows an id.
                RecordType::LOST => *self.lost(role) += word(offset + HEADER_SIZE + 8),
                RecordType::LOST_SAMPLES => self.dropped_samples += word(offset + HEADER_SIZE),
                RecordType::THROTTLE => self.throttles += 1,
                RecordType::AUX => {
                    // The flags follow an offset and a size.
                    let flags = word(offset + HEADER_SIZE + 16);
                    self.aux_truncations += u64::from(flags & Aux::TRUNCATED != 0);
                    self.aux_gaps += u64::from(flags & (Aux::PARTIAL | Aux::COLLISION) != 0);
                }
                _ => {}
            }
        }
    }

    pub fn lost(&mut self, role: Role) -> &mut u64 {
        match role {
            Role::Samples => &mut self.lost_samples,
            Role::Tracking => &mut self.lost_tracking,
        }
    }

    pub fn add(&mut self, other: &Tally) {
        self.samples += other.samples;
        self.lost_samples += other.lost_samples;
        self.lost_tracking += other.lost_tracking;
        self.dropped_samples += other.dropped_samples;
        self.not_unwound += other.not_unwound;
        self.throttles += other.throttles;
        self.aux_bytes += other.aux_bytes;
        self.aux_truncations += other.aux_truncations;
        self.aux_gaps += other.aux_gaps;
        if let Some((first, last)) = other.span {
            self.cover(first, last);
        }
    }

    fn cover(&mut self, first: Timestamp, last: Timestamp) {
        self.span = Some(self.span.map_or((first, last), |span| (span.0.min(first), span.1.max(last))));
    }
}
