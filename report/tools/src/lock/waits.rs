//! Pairs each end with its begin. Only the waits that are open take memory.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use perfpipe_common::{Cpu, Tid, Timestamp, VirtAddr};
use serde::Serialize;

use super::events::LockEvent;
use super::kinds::LockKind;
use crate::Occurrence;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Waiter {
    tid: Tid,
    /// Every CPU has an idle task, and all of them are thread 0.
    idle_on: Option<Cpu>,
    context: u8,
    lock: VirtAddr,
    /// A semaphore or rt-mutex starts with the spinlock that guards it, so two nested waits can share an address.
    is_spinlock: bool,
}

impl Waiter {
    fn new(at: &Occurrence<LockEvent>, event: &LockEvent, is_spinlock: bool) -> Waiter {
        let idle_on = at.cpu.filter(|_| at.tid == Tid(0));
        Waiter { tid: at.tid, idle_on, context: event.context, lock: event.lock, is_spinlock }
    }
}

struct Wait {
    since: Timestamp,
    cpu: Option<Cpu>,
    kind: LockKind,
    /// `None` if the filters reject it.
    row: Option<usize>,
}

/// What could not be timed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Unpaired {
    pub lost_events: u64,
    pub begins_without_end: u64,
    pub ends_without_begin: u64,
}

#[derive(Default)]
pub struct Waits {
    open: HashMap<Waiter, Wait>,
    unpaired: Unpaired,
}

impl Waits {
    /// `row` is called only if this starts a wait.
    pub fn begin(
        &mut self,
        at: &Occurrence<LockEvent>,
        event: &LockEvent,
        kind: LockKind,
        row: impl FnOnce() -> Option<usize>,
    ) {
        let entry = self.open.entry(Waiter::new(at, event, kind.is_spinlock()));
        if let Entry::Occupied(earlier) = &entry {
            // A mutex begins again whenever it changes between spinning and sleeping. No other lock does.
            if kind.is_mutex() && earlier.get().kind.is_mutex() {
                return;
            }
            self.unpaired.begins_without_end += u64::from(earlier.get().row.is_some());
        }
        entry.insert_entry(Wait { since: at.time(), cpu: at.cpu, kind, row: row() });
    }

    /// The row of the wait that this ends, and its length in nanoseconds.
    pub fn end(&mut self, at: &Occurrence<LockEvent>, event: &LockEvent) -> Option<(usize, u64)> {
        let mut close = |is_spinlock| self.open.remove(&Waiter::new(at, event, is_spinlock));
        let wait = close(true).or_else(|| close(false));
        self.unpaired.ends_without_begin += u64::from(wait.is_none());
        let Wait { since, row, .. } = wait?;
        Some((row?, at.time().0.saturating_sub(since.0)))
    }

    /// Forgets every wait whose end may be among the records that `cpu` lost.
    pub fn lose(&mut self, cpu: Option<Cpu>, count: u64) {
        self.unpaired.lost_events = self.unpaired.lost_events.saturating_add(count);
        self.open.retain(|_, wait| {
            let is_elsewhere =
                wait.kind.stays_on_cpu() && wait.cpu.zip(cpu).is_some_and(|(own, lossy)| own != lossy);
            self.unpaired.begins_without_end += u64::from(!is_elsewhere && wait.row.is_some());
            is_elsewhere
        });
    }

    pub fn finish(mut self) -> Unpaired {
        self.unpaired.begins_without_end +=
            self.open.values().filter(|wait| wait.row.is_some()).count() as u64;
        self.unpaired
    }
}
