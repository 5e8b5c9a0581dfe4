//! A kernel for tests, which refuses what they tell it to.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use perfpipe_common::{Cpu, EventAttr, EventId, Pid, Tid};

use super::{Handle, Kernel};
use crate::ring::Ring;

/// Gives the errno with which to refuse an event.
type Rule = fn(&EventAttr, Option<Tid>) -> Option<i32>;

/// A machine with two CPUs.
pub struct FakeKernel {
    pub refuse: Rule,
    pub paranoid: i64,
    pub max_sample_rate: i64,
    pub descriptor_limit: usize,
    pub lockable_bytes: usize,
    /// What each listing of a process's threads gives. The last one repeats.
    pub listings: RefCell<Vec<Vec<Tid>>>,
    pub state: Rc<State>,
}

#[derive(Debug, Default)]
pub struct State {
    last_id: Cell<u64>,
    pub open_events: Cell<usize>,
    pub locked_bytes: Cell<usize>,
    /// Each event that was enabled, in order.
    pub enabled: RefCell<Vec<EventId>>,
}

#[derive(Debug)]
pub struct FakeHandle {
    id: EventId,
    lockable_bytes: usize,
    ring_size: Cell<usize>,
    state: Rc<State>,
}

impl FakeKernel {
    pub fn refusing(refuse: Rule) -> FakeKernel {
        FakeKernel {
            refuse,
            paranoid: 2,
            max_sample_rate: 100_000,
            descriptor_limit: 1024,
            lockable_bytes: usize::MAX,
            listings: RefCell::new(vec![Vec::new()]),
            state: Rc::default(),
        }
    }

    pub fn willing() -> FakeKernel {
        FakeKernel::refusing(|_, _| None)
    }
}

impl Kernel for FakeKernel {
    type Handle = FakeHandle;

    fn open(&self, attr: &EventAttr, thread: Option<Tid>, _: Cpu) -> io::Result<FakeHandle> {
        let state = Rc::clone(&self.state);
        let table_is_full = state.open_events.get() == self.descriptor_limit;
        if let Some(errno) = (self.refuse)(attr, thread).or(table_is_full.then_some(libc::EMFILE)) {
            return Err(io::Error::from_raw_os_error(errno));
        }
        state.open_events.update(|count| count + 1);
        state.last_id.update(|id| id + 1);
        let id = EventId(state.last_id.get());
        Ok(FakeHandle { id, lockable_bytes: self.lockable_bytes, ring_size: Cell::new(0), state })
    }

    fn online_cpus(&self) -> io::Result<Vec<Cpu>> {
        Ok(vec![Cpu(0), Cpu(1)])
    }

    fn threads_of(&self, _: Pid) -> io::Result<Vec<Tid>> {
        let mut listings = self.listings.borrow_mut();
        Ok(if listings.len() > 1 { listings.remove(0) } else { listings[0].clone() })
    }

    fn setting(&self, name: &str) -> Option<i64> {
        match name {
            "perf_event_paranoid" => Some(self.paranoid),
            "perf_event_max_sample_rate" => Some(self.max_sample_rate),
            _ => None,
        }
    }

    fn raise_descriptor_limit(&self) -> u64 {
        self.descriptor_limit as u64
    }
}

impl Handle for FakeHandle {
    fn id(&self) -> io::Result<EventId> {
        Ok(self.id)
    }

    fn map_ring(&self, size: usize, _overwrites: bool) -> io::Result<Ring> {
        if self.state.locked_bytes.get() + size > self.lockable_bytes {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        self.state.locked_bytes.update(|bytes| bytes + size);
        self.ring_size.set(size);
        Ok(Ring::in_memory(size))
    }

    fn share_ring_of(&self, owner: &Self) -> io::Result<()> {
        assert_ne!(owner.ring_size.get(), 0, "the owner has no ring");
        Ok(())
    }

    fn enable(&self) -> io::Result<()> {
        self.state.enabled.borrow_mut().push(self.id);
        Ok(())
    }

    fn disable(&self) -> io::Result<()> {
        self.state.enabled.borrow_mut().retain(|&id| id != self.id);
        Ok(())
    }

    fn lost(&self) -> io::Result<u64> {
        Ok(0)
    }
}

impl Drop for FakeHandle {
    fn drop(&mut self) {
        self.state.open_events.update(|count| count - 1);
        self.state.locked_bytes.update(|bytes| bytes - self.ring_size.get());
    }
}
