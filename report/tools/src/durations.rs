//! The statistics that the tools keep of runs and waits.

use perfpipe_common::Timestamp;

/// In nanoseconds. All are zero while there is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Durations {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    /// When the first of the longest ended, if they were added with their ends.
    pub max_end: Timestamp,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, length: u64) {
        self.add_until(length, Timestamp(0));
    }

    #[inline]
    pub fn add_until(&mut self, length: u64, end: Timestamp) {
        self.merge(Durations { count: 1, total: length, min: length, max: length, max_end: end });
    }

    #[inline]
    pub fn merge(&mut self, other: Durations) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            self.count += other.count;
            self.total = self.total.saturating_add(other.total);
            self.min = self.min.min(other.min);
            if other.max > self.max {
                (self.max, self.max_end) = (other.max, other.max_end);
            }
        }
    }

    pub fn mean(&self) -> u64 {
        self.total / self.count.max(1)
    }

    pub fn max_start(&self) -> Timestamp {
        Timestamp(self.max_end.0.saturating_sub(self.max))
    }
}
