//! The system calls behind events, as traits that tests replace.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::path::Path;

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP};
use perf_event_open_sys::{ioctls, perf_event_open};
use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::{Cpu, Encoder, EventAttr, EventId, Pid, Tid, Uid};
use perfpipe_system::family;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::defined_probes::DefinedProbes;
use crate::own_table;
use crate::reading::{Count, Reading};
use crate::spec::Counter;
use crate::target;

/// In place of a CPU, for events that follow their thread. The kernel reads it as -1.
pub const ANY_CPU: Cpu = Cpu(u32::MAX);

/// Whose work an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    /// All that runs on the CPU.
    Everything,
    /// One thread, where 0 is the caller.
    Thread(Tid),
    /// The tasks in the cgroup with this folder, and in those below it.
    Cgroup(&'a Path),
}

/// Where to open an event.
#[derive(Debug)]
pub struct Site<'a, H> {
    /// Whose work it counts there.
    pub scope: Scope<'a>,
    /// [`ANY_CPU`] to follow a thread.
    pub cpu: Cpu,
    /// For a member of a group: its leader, on the same CPU and thread.
    pub leader: Option<&'a H>,
    /// Its address goes into `config1`, for this call alone.
    pub probe: Option<&'a CStr>,
}

/// All that opening events asks of the system.
pub trait Kernel {
    /// What opening an event gives.
    type Handle: Handle;

    /// `perf_event_open`.
    fn open(&self, attr: &EventAttr, site: &Site<'_, Self::Handle>) -> io::Result<Self::Handle>;
    /// Adds a probe to `defined`, and gives the id of the tracepoint that it then is.
    fn define_probe(&self, probe: &Counter, defined: &mut DefinedProbes) -> io::Result<u64>;
    /// Those that a thread may run on now, sorted. None if it is gone.
    fn allowed_cpus(&self, thread: Tid) -> Vec<Cpu>;
    /// The processes that these have started, and so on, but not this one.
    fn descendants_of(&self, pids: &[Pid]) -> Vec<Pid>;
    /// Sorted.
    fn online_cpus(&self) -> io::Result<Vec<Cpu>>;
    /// None if the process is gone.
    fn threads_of(&self, pid: Pid) -> io::Result<Vec<Tid>>;
    /// Those of all the user's processes but this one.
    fn threads_of_user(&self, uid: Uid) -> io::Result<Vec<Tid>>;
    /// The value of the sysctl `kernel.NAME`.
    fn setting(&self, name: &str) -> Option<i64>;
    /// Raises the limit on descriptors as far as is allowed, and gives it.
    fn raise_descriptor_limit(&self) -> u64;
    /// How many are open in the main table.
    fn descriptors_in_use(&self) -> usize;
}

/// One opened event.
pub trait Handle: AsFd + Sized + Send + Sync + 'static {
    /// The id by which its records and counts name it.
    fn id(&self) -> io::Result<EventId>;
    /// Narrows a tracepoint by its fields, or hardware trace by addresses.
    fn set_filter(&self, filter: &CStr) -> io::Result<()>;
    /// Starts it, and the copies that were inherited from it.
    fn enable(&self) -> io::Result<()>;
    /// Stops it, and the copies that were inherited from it.
    fn disable(&self) -> io::Result<()>;
    /// Has each of its samples, and those of its copies, send a signal to a thread.
    fn signal_samples(&self, signal: i32, thread: Tid) -> io::Result<()>;
    /// What it has counted so far.
    fn count(&self, reading: &Reading) -> io::Result<Count>;

    /// Gives the calling thread a table of descriptors that holds only copies of `events`, and gives those.
    ///
    /// # Safety
    /// From now on, the thread must use and drop no descriptor but the copies, and no other thread those.
    unsafe fn copy_to_own_table(events: &[&Self]) -> io::Result<Vec<Self>>;
}

/// The running kernel.
#[derive(Debug)]
pub struct Linux;

/// An event of the running kernel.
#[derive(Debug)]
pub struct Descriptor(pub(crate) File);

/// The kernel reads an attr as a C structure, so the bytes are aligned like one.
#[repr(align(8))]
struct AttrBytes([u8; EventAttr::MAX_SIZE]);

impl Kernel for Linux {
    type Handle = Descriptor;

    fn open(&self, attr: &EventAttr, site: &Site<'_, Descriptor>) -> io::Result<Descriptor> {
        let config1 = site.probe.map_or(attr.config1, |probe| probe.as_ptr().expose_provenance() as u64);
        let attr = EventAttr { config1, ..attr.clone() };
        let mut encoded = Vec::with_capacity(EventAttr::MAX_SIZE);
        attr.encode(attr.smallest_size(), &mut Encoder::native(&mut encoded));
        let mut bytes = AttrBytes([0; EventAttr::MAX_SIZE]);
        bytes.0[..encoded.len()].copy_from_slice(&encoded);
        let cgroup;
        let (subject, flags) = match site.scope {
            Scope::Everything => (Tid::NONE.0, PERF_FLAG_FD_CLOEXEC),
            Scope::Thread(tid) => (tid.0, PERF_FLAG_FD_CLOEXEC),
            Scope::Cgroup(folder) => {
                cgroup = File::open(folder)?;
                (cgroup.as_raw_fd(), PERF_FLAG_FD_CLOEXEC | PERF_FLAG_PID_CGROUP)
            }
        };
        let (pointer, leader) = (bytes.0.as_mut_ptr().cast(), site.leader.map_or(-1, |it| it.0.as_raw_fd()));
        // SAFETY: the pointer is to writable bytes that hold at least the size that the attr states, and
        // the probe's string outlives the call.
        let fd =
            check(unsafe { perf_event_open(pointer, subject, site.cpu.0 as i32, leader, flags.into()) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Descriptor(unsafe { File::from_raw_fd(fd) }))
    }

    fn define_probe(&self, probe: &Counter, defined: &mut DefinedProbes) -> io::Result<u64> {
        defined.add(probe)
    }

    fn allowed_cpus(&self, thread: Tid) -> Vec<Cpu> {
        target::allowed_cpus(thread)
    }

    fn descendants_of(&self, pids: &[Pid]) -> Vec<Pid> {
        family::descendants(Path::new("/proc"), pids)
    }

    fn online_cpus(&self) -> io::Result<Vec<Cpu>> {
        parse_cpu_list(&fs::read_to_string("/sys/devices/system/cpu/online")?).map_err(io::Error::other)
    }

    fn threads_of(&self, pid: Pid) -> io::Result<Vec<Tid>> {
        target::threads_of(pid)
    }

    fn threads_of_user(&self, uid: Uid) -> io::Result<Vec<Tid>> {
        let processes = target::processes_of(uid)?.into_iter().map(target::threads_of);
        Ok(processes.collect::<io::Result<Vec<_>>>()?.concat())
    }

    fn setting(&self, name: &str) -> Option<i64> {
        fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
    }

    fn raise_descriptor_limit(&self) -> u64 {
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    }

    fn descriptors_in_use(&self) -> usize {
        // The listing holds its own descriptor too. Without one, the standard streams are a fair guess.
        fs::read_dir("/proc/self/fd").map_or(3, |entries| entries.count().saturating_sub(1))
    }
}

impl Handle for Descriptor {
    fn id(&self) -> io::Result<EventId> {
        let mut id = 0;
        // SAFETY: this request writes one u64 through the pointer.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(EventId(id))
    }

    fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: this request only reads the string, up to its NUL.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) }).map(drop)
    }

    fn enable(&self) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn disable(&self) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn signal_samples(&self, signal: i32, thread: Tid) -> io::Result<()> {
        const F_SETSIG: i32 = 10;
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        let (fd, owner) = (self.0.as_raw_fd(), [F_OWNER_TID, thread.0]);
        // SAFETY: the only pointer is to two integers, which is the structure that its request reads.
        unsafe {
            check(libc::fcntl(fd, F_SETSIG, signal))?;
            check(libc::fcntl(fd, F_SETOWN_EX, owner.as_ptr()))?;
            check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC)).map(drop)
        }
    }

    fn count(&self, reading: &Reading) -> io::Result<Count> {
        let mut bytes = vec![0; reading.buffer_size()];
        let length = (&self.0).read(&mut bytes)?;
        reading.count(&bytes[..length]).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    unsafe fn copy_to_own_table(events: &[&Self]) -> io::Result<Vec<Self>> {
        let numbers: Vec<_> = events.iter().map(|event| event.0.as_raw_fd()).collect();
        // SAFETY: the caller gives up all other descriptors. In the new table, nothing owns these yet.
        unsafe {
            own_table::keep_only(&numbers)?;
            Ok(numbers.into_iter().map(|fd| Descriptor(File::from_raw_fd(fd))).collect())
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
