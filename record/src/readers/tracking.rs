//! What readers tell the main thread of the records about tasks and maps, so that it can make up for lost ones.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use perfpipe_common::Timestamp;

use super::Tally;
use crate::ring::{Role, Unread};

/// A map's record with the longest path. The kernel reports a loss only with the next record, which may never come.
const LARGEST_RECORD: usize = 4096 + 128;

#[derive(Debug, Default)]
pub struct TrackingState {
    /// How far before the end of such a record its time starts.
    time_from_end: usize,
    latest: AtomicU64,
    has_lost: AtomicBool,
}

impl TrackingState {
    pub fn new(has_cpu: bool) -> TrackingState {
        TrackingState { time_from_end: if has_cpu { 24 } else { 16 }, ..TrackingState::default() }
    }

    pub(super) fn note(&self, role: Role, batch: Unread<'_>, tally: &Tally) {
        let time = match role {
            Role::Samples => tally.span.map(|(_, last)| last.0),
            Role::Tracking => batch
                .len()
                .checked_sub(self.time_from_end)
                .and_then(|at| batch.word(at))
                .map(u64::from_ne_bytes),
        };
        self.latest.fetch_max(time.unwrap_or(0), Ordering::Relaxed);
        if tally.lost_tracking > 0 {
            self.has_lost.store(true, Ordering::Relaxed);
        }
    }

    /// For a ring of `size` bytes that held `drained`.
    pub(super) fn note_fill(&self, drained: usize, size: usize) {
        if drained > 0 && drained + LARGEST_RECORD > size {
            self.has_lost.store(true, Ordering::Relaxed);
        }
    }

    /// If any may have been lost since the last call: the time of the latest record of any kind.
    pub fn take_loss(&self) -> Option<Timestamp> {
        self.has_lost.swap(false, Ordering::Relaxed).then(|| Timestamp(self.latest.load(Ordering::Relaxed)))
    }
}
