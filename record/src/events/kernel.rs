//! The system calls behind events, as traits that tests replace.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::PERF_FLAG_FD_CLOEXEC;
use perf_event_open_sys::{ioctls, perf_event_open};
use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::{Cpu, Encoder, EventAttr, EventId, Pid, Tid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::ring::Ring;
use crate::target;

/// All that opening events asks of the system.
pub trait Kernel {
    type Handle: Handle;

    /// Opens an event on one CPU, for one thread or for all.
    fn open(&self, attr: &EventAttr, thread: Option<Tid>, cpu: Cpu) -> io::Result<Self::Handle>;
    fn online_cpus(&self) -> io::Result<Vec<Cpu>>;
    fn threads_of(&self, pid: Pid) -> io::Result<Vec<Tid>>;
    /// The value of the sysctl `kernel.NAME`.
    fn setting(&self, name: &str) -> Option<i64>;
    /// Raises the limit on descriptors as far as is allowed, and gives it.
    fn raise_descriptor_limit(&self) -> u64;
}

/// One opened event.
pub trait Handle {
    fn id(&self) -> io::Result<EventId>;
    /// Gives the event a ring that holds `size` bytes of records. An event that writes backward `overwrites`.
    fn map_ring(&self, size: usize, overwrites: bool) -> io::Result<Ring>;
    /// Sends the event's records to the ring of `owner`.
    fn share_ring_of(&self, owner: &Self) -> io::Result<()>;
    fn enable(&self) -> io::Result<()>;
    fn disable(&self) -> io::Result<()>;
    /// How many records found the ring full. The event must have `ReadFormat::ID | ReadFormat::LOST`.
    fn lost(&self) -> io::Result<u64>;
}

/// The running kernel.
#[derive(Debug)]
pub struct Linux;

/// An event of the running kernel.
#[derive(Debug)]
pub struct Descriptor(File);

/// The kernel reads an attr as a C structure, so the bytes are aligned like one.
#[repr(align(8))]
struct AttrBytes([u8; EventAttr::MAX_SIZE]);

impl Kernel for Linux {
    type Handle = Descriptor;

    fn open(&self, attr: &EventAttr, thread: Option<Tid>, cpu: Cpu) -> io::Result<Descriptor> {
        let mut encoded = Vec::with_capacity(EventAttr::MAX_SIZE);
        attr.encode(attr.smallest_size(), &mut Encoder::native(&mut encoded));
        let mut bytes = AttrBytes([0; EventAttr::MAX_SIZE]);
        bytes.0[..encoded.len()].copy_from_slice(&encoded);
        let (pointer, thread) = (bytes.0.as_mut_ptr().cast(), thread.unwrap_or(Tid::NONE));
        // SAFETY: the pointer is to writable bytes that hold at least the size that the attr states.
        let fd = check(unsafe {
            perf_event_open(pointer, thread.0, cpu.0 as i32, -1, PERF_FLAG_FD_CLOEXEC.into())
        })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Descriptor(unsafe { File::from_raw_fd(fd) }))
    }

    fn online_cpus(&self) -> io::Result<Vec<Cpu>> {
        parse_cpu_list(&fs::read_to_string("/sys/devices/system/cpu/online")?).map_err(io::Error::other)
    }

    fn threads_of(&self, pid: Pid) -> io::Result<Vec<Tid>> {
        target::threads_of(pid)
    }

    fn setting(&self, name: &str) -> Option<i64> {
        fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
    }

    fn raise_descriptor_limit(&self) -> u64 {
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    }
}

impl Handle for Descriptor {
    fn id(&self) -> io::Result<EventId> {
        let mut id = 0;
        // SAFETY: this request writes one u64 through the pointer.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(EventId(id))
    }

    fn map_ring(&self, size: usize, overwrites: bool) -> io::Result<Ring> {
        if overwrites { Ring::map_overwriting(&self.0, size) } else { Ring::map(&self.0, size) }
    }

    fn share_ring_of(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: this request takes a descriptor, and both are open.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    fn enable(&self) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn disable(&self) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn lost(&self) -> io::Result<u64> {
        let mut words = [[0; 8]; 3];
        (&self.0).read_exact(words.as_flattened_mut())?;
        let [_count, _id, lost] = words;
        Ok(u64::from_ne_bytes(lost))
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
