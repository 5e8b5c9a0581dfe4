//! One process's jitdump, taken in as the replay reaches each change's time.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use perfpipe_common::{Pid, Timestamp, VirtAddr};
use perfpipe_symbols::{CodeChange, JitDump, JitSearch, JitTrouble};

use super::Patience;
use super::code::Code;
use crate::model::{BinaryId, Mapping, ProcessId};

/// A dump that starts this long before it was mapped counts time in some other way.
const MOST_HEAD_START: u64 = 60_000_000_000;
/// Nanoseconds since 1970 are more than this, and those since boot are fewer.
const WALL_CLOCK: u64 = 1 << 60;

/// The model adds to it between batches, and workers read it during them.
#[derive(Clone, Debug)]
pub struct SharedDump(Arc<RwLock<JitDump>>);

impl SharedDump {
    pub(crate) fn new(dump: JitDump) -> SharedDump {
        SharedDump(Arc::new(RwLock::new(dump)))
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, JitDump> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub struct Feed {
    pub dump: SharedDump,
    pub code: Code,
    pub process: ProcessId,
    pub pid: Pid,
    pub binary: BinaryId,
    /// For the addresses that no single function can be given.
    pub ambiguous: BinaryId,
    pub mapped_at: Timestamp,
    /// Whether the dump's times can be compared with the recording's.
    pub is_timed: bool,
    /// Its process has become another program.
    pub has_ended: bool,
    pub is_running: bool,
    /// The latest time that was read.
    pub latest: Option<Timestamp>,
    pub pending: VecDeque<CodeChange>,
}

impl Feed {
    /// Reads what the file has gained.
    pub fn refresh(&mut self, search: &JitSearch) {
        // Asked first, so that a process that has ended has written all that it will.
        self.is_running = search.is_running(self.pid);
        let mut dump = self.dump.0.write().unwrap_or_else(PoisonError::into_inner);
        let changes = dump.read_on();
        let Some(first) = changes.first().map(|change| change.time.0) else { return };
        if self.latest.is_none() {
            let plausible = self.mapped_at.0.saturating_sub(MOST_HEAD_START).max(1)..WALL_CLOCK;
            self.is_timed &= dump.has_clock_times() && plausible.contains(&first);
        }
        self.latest = self.latest.max(changes.iter().map(|change| change.time).max());
        self.pending.extend(changes);
        if self.is_timed {
            // Threads take the time before they take their turn to write.
            self.pending.make_contiguous().sort_by_key(|change| change.time);
        }
    }

    /// When the next change takes effect.
    pub fn next_time(&self) -> Option<Timestamp> {
        let next = self.pending.front().filter(|_| !self.has_ended)?;
        Some(if self.is_timed { next.time } else { self.mapped_at })
    }

    /// The time after which samples would be named better by waiting. A file that ends inside a record has a
    /// writer that buffers, and what that holds may be about any later time.
    pub fn horizon(&self, patience: Patience) -> Option<Timestamp> {
        let is_buffered = self.dump.read().trouble() == Some(&JitTrouble::CutShort);
        let waits = match patience {
            Patience::None => false,
            Patience::ForDumps | Patience::ForBuffers => is_buffered,
            Patience::ForExits => is_buffered || !self.is_timed,
        };
        let known = self.latest.filter(|_| self.is_timed).unwrap_or_default().max(self.mapped_at);
        (waits && self.is_running && !self.has_ended).then_some(known)
    }

    /// Applies the changes of [`next_time`](Self::next_time).
    pub fn advance(&mut self) {
        let (time, dump) = (self.next_time(), self.dump.read());
        let identity = |mapping: &Mapping| {
            let symbol = dump.function_at(mapping.offset)?;
            Some((dump.name(symbol.index), mapping.offset.0 - symbol.start.0))
        };
        if !self.is_timed {
            self.code.freeze();
        }
        while self.next_time() == time
            && let Some(change) = self.pending.pop_front()
        {
            let at = |start: VirtAddr| Mapping {
                start,
                end: VirtAddr(start.0.saturating_add(change.size)),
                offset: change.code,
                binary: self.binary,
                is_data: false,
            };
            if self.is_timed {
                change.moved_from.into_iter().for_each(|old| self.code.remove(at(old)));
                self.code.put(at(change.start));
            } else {
                self.code.put_untimed(at(change.start), self.ambiguous, |a, b| identity(a) == identity(b));
            }
        }
    }
}
