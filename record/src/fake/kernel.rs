//! A kernel for tests, which refuses what they tell it to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, ThreadId};

use perfpipe_common::{Cpu, EventAttr, EventId, Pid, Tid, Uid};
use perfpipe_events::{ANY_CPU, Count, Counter, DefinedProbes, Handle, Kernel, Reading, Scope, Site};
use rustix::event::{EventfdFlags, eventfd};

use crate::aux_ring::AuxRing;
use crate::ring::Ring;
use crate::sampling::Mappable;

/// The id of the tracepoint that any probe becomes.
pub const DEFINED_PROBE: u64 = 4321;

/// Gives the errno with which to refuse an event.
type Rule = fn(&EventAttr, Option<Tid>) -> Option<i32>;

/// A machine with two CPUs, unless it is given others.
pub struct FakeKernel {
    pub refuse: Rule,
    pub cpus: Vec<Cpu>,
    /// Those that every thread is bound to, if any.
    pub allowed_cpus: Vec<Cpu>,
    pub paranoid: i64,
    pub max_sample_rate: i64,
    pub descriptor_limit: usize,
    pub lockable_bytes: usize,
    /// What each listing of threads gives. The last one repeats.
    pub listings: RefCell<Vec<Vec<Tid>>>,
    pub state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
pub struct State {
    last_id: u64,
    /// The events that some descriptor still refers to.
    pub open: BTreeMap<EventId, FakeEvent>,
    pub in_main_table: usize,
    pub own_tables: usize,
    pub max_own_tables: Option<usize>,
    pub locked_bytes: usize,
    /// Each event that was enabled, in order.
    pub enabled: Vec<EventId>,
    /// Whether to keep the kernel's end of each ring, which takes a real descriptor.
    pub keeps_memory: bool,
}

#[derive(Debug, Default)]
pub struct FakeEvent {
    pub cpu: u32,
    pub thread: Option<Tid>,
    pub cgroup: Option<PathBuf>,
    pub leader: Option<EventId>,
    pub probe: Option<CString>,
    pub filter: Option<CString>,
    pub is_on: bool,
    pub lost: u64,
    pub attr: EventAttr,
    pub memory: Option<(File, Ring)>,
    pub aux_size: usize,
    pub overwrites_aux: bool,
    descriptors: usize,
    ring_size: usize,
}

/// Like a descriptor, it means something only to the thread whose table it is in.
#[derive(Debug)]
pub struct FakeHandle {
    id: EventId,
    table: ThreadId,
    is_copy: bool,
    lockable_bytes: usize,
    state: Arc<Mutex<State>>,
    /// For readers to wait on. It is never ready.
    pollable: OnceLock<OwnedFd>,
}

impl FakeKernel {
    pub fn refusing(refuse: Rule) -> FakeKernel {
        FakeKernel {
            refuse,
            cpus: vec![Cpu(0), Cpu(1)],
            allowed_cpus: Vec::new(),
            paranoid: 2,
            max_sample_rate: 100_000,
            descriptor_limit: 1024,
            lockable_bytes: usize::MAX,
            listings: RefCell::new(vec![Vec::new()]),
            state: Arc::default(),
        }
    }

    pub fn willing() -> FakeKernel {
        FakeKernel::refusing(|_, _| None)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn list(&self) -> io::Result<Vec<Tid>> {
        self.take_descriptor()?;
        let mut listings = self.listings.borrow_mut();
        Ok(if listings.len() > 1 { listings.remove(0) } else { listings[0].clone() })
    }

    fn take_descriptor(&self) -> io::Result<()> {
        let is_full = self.state().in_main_table >= self.descriptor_limit;
        if is_full { Err(io::Error::from_raw_os_error(libc::EMFILE)) } else { Ok(()) }
    }
}

impl Kernel for FakeKernel {
    type Handle = FakeHandle;

    fn open(&self, attr: &EventAttr, site: &Site<'_, FakeHandle>) -> io::Result<FakeHandle> {
        let (thread, cgroup) = match site.scope {
            Scope::Everything => (None, None),
            Scope::Thread(tid) => (Some(tid), None),
            Scope::Cgroup(folder) => (None, Some(folder.to_owned())),
        };
        self.take_descriptor()?;
        if let Some(errno) = (self.refuse)(attr, thread) {
            return Err(io::Error::from_raw_os_error(errno));
        }
        if cgroup.as_ref().is_some_and(|folder| folder.ends_with("uncontrolled")) {
            return Err(io::Error::from_raw_os_error(libc::ENOENT));
        }
        assert!(site.cpu == ANY_CPU || self.cpus.binary_search(&site.cpu).is_ok(), "the CPU is offline");
        if let Some(leader) = site.leader {
            assert_eq!(leader.with(|leader| (leader.cpu, leader.thread)), (site.cpu.0, thread));
        }
        let (leader, probe) = (site.leader.map(|leader| leader.id), site.probe.map(CString::from));
        let event = FakeEvent { cpu: site.cpu.0, thread, cgroup, leader, probe, ..FakeEvent::default() };
        let mut state = self.state();
        state.in_main_table += 1;
        state.last_id += 1;
        let id = EventId(state.last_id);
        state.open.insert(id, FakeEvent { descriptors: 1, attr: attr.clone(), ..event });
        let (table, state) = (thread::current().id(), Arc::clone(&self.state));
        Ok(FakeHandle {
            id,
            table,
            is_copy: false,
            lockable_bytes: self.lockable_bytes,
            state,
            pollable: OnceLock::new(),
        })
    }

    fn define_probe(&self, _: &Counter, _: &mut DefinedProbes) -> io::Result<u64> {
        Ok(DEFINED_PROBE)
    }

    fn allowed_cpus(&self, _: Tid) -> Vec<Cpu> {
        self.allowed_cpus.clone()
    }

    fn descendants_of(&self, _: &[Pid]) -> Vec<Pid> {
        Vec::new()
    }

    fn online_cpus(&self) -> io::Result<Vec<Cpu>> {
        Ok(self.cpus.clone())
    }

    fn threads_of(&self, _: Pid) -> io::Result<Vec<Tid>> {
        self.list()
    }

    fn threads_of_user(&self, _: Uid) -> io::Result<Vec<Tid>> {
        self.list()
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

    fn descriptors_in_use(&self) -> usize {
        self.state().in_main_table
    }
}

impl FakeHandle {
    fn state(&self) -> MutexGuard<'_, State> {
        assert_eq!(self.table, thread::current().id(), "the descriptor is in another table");
        self.state.lock().unwrap()
    }

    fn lock_memory(&self, size: usize) -> io::Result<()> {
        if self.state().locked_bytes + size > self.lockable_bytes {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        self.state().locked_bytes += size;
        Ok(())
    }

    fn with<T>(&self, action: impl FnOnce(&mut FakeEvent) -> T) -> T {
        action(self.state().open.get_mut(&self.id).unwrap())
    }
}

impl AsFd for FakeHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pollable.get_or_init(|| eventfd(0, EventfdFlags::CLOEXEC).unwrap()).as_fd()
    }
}

impl Mappable for FakeHandle {
    fn map_ring(&self, size: usize, _overwrites: bool) -> io::Result<Ring> {
        self.lock_memory(size)?;
        self.with(|event| event.ring_size = size);
        let file = Ring::memory(size);
        let ring = Ring::map(&file, size)?;
        if self.state().keeps_memory {
            let kernels_end = Ring::map(&file, size)?;
            // The capability `cap_user_time_zero`, for a counter of nanoseconds.
            kernels_end.position(40).store(1 << 4, Ordering::Relaxed);
            kernels_end.position(48).store(1 << 32, Ordering::Relaxed);
            self.with(|event| event.memory = Some((file, kernels_end)));
        }
        Ok(ring)
    }

    fn map_aux_ring(&self, records: &Ring, size: usize, snapshot_size: Option<usize>) -> io::Result<AuxRing> {
        self.lock_memory(size)?;
        self.with(|event| {
            (event.aux_size, event.overwrites_aux) = (size, snapshot_size.is_some());
            let unseen = Ring::memory(0);
            let file = event.memory.as_ref().map_or(&unseen, |memory| &memory.0);
            file.set_len((rustix::param::page_size() + records.size() + size) as u64)?;
            AuxRing::map(file, records, size, snapshot_size)
        })
    }

    fn share_ring_of(&self, owner: &Self) -> io::Result<()> {
        assert_ne!(owner.with(|owner| owner.ring_size), 0, "the owner has no ring");
        assert_eq!(owner.with(|owner| owner.cpu), self.with(|event| event.cpu));
        Ok(())
    }
}

impl Handle for FakeHandle {
    fn id(&self) -> io::Result<EventId> {
        Ok(self.id)
    }

    /// A filter is good if it compares something.
    fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        if !filter.to_bytes().contains(&b'=') {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        self.with(|event| event.filter = Some(filter.into()));
        Ok(())
    }

    fn enable(&self) -> io::Result<()> {
        if !self.with(|event| std::mem::replace(&mut event.is_on, true)) {
            self.state().enabled.push(self.id);
        }
        Ok(())
    }

    fn disable(&self) -> io::Result<()> {
        self.with(|event| event.is_on = false);
        Ok(())
    }

    fn signal_samples(&self, _: i32, _: Tid) -> io::Result<()> {
        Ok(())
    }

    fn count(&self, _: &Reading) -> io::Result<Count> {
        Ok(Count { lost: self.with(|event| event.lost), ..Count::default() })
    }

    unsafe fn copy_to_own_table(events: &[&Self]) -> io::Result<Vec<Self>> {
        let mut state = events[0].state.lock().unwrap();
        if Some(state.own_tables) == state.max_own_tables {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        state.own_tables += 1;
        let copy = |original: &&FakeHandle| {
            state.open.get_mut(&original.id).unwrap().descriptors += 1;
            let (table, state) = (thread::current().id(), Arc::clone(&original.state));
            FakeHandle { table, is_copy: true, state, pollable: OnceLock::new(), ..**original }
        };
        Ok(events.iter().map(copy).collect())
    }
}

impl Drop for FakeHandle {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        let state = &mut *self.state();
        state.in_main_table -= usize::from(!self.is_copy);
        let event = state.open.get_mut(&self.id).unwrap();
        event.descriptors -= 1;
        if event.descriptors == 0 {
            state.locked_bytes -= event.ring_size + event.aux_size;
            state.open.remove(&self.id);
        }
    }
}
