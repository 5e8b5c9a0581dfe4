//! What was running, and what it had mapped, at every moment of a recording.
//!
//! [`Model::replay`] builds it from the records that are not samples. Workers only read it.

mod binary;
mod files;
mod forgetting;
mod jit;
mod notes;
mod replay;
mod sources;
mod spaces;
mod timeline;

use std::borrow::Cow;
use std::ops::Range;

pub(crate) use binary::KERNEL_NAMES;
pub use binary::{Binary, BinaryId, BinaryKind};
use files::Files;
use foldhash::HashMap;
use forgetting::Forgetting;
use jit::Jit;
pub use jit::{Patience, SharedDump};
use notes::Notes;
pub use notes::{BlockageId, ExecutionId};
use perfpipe_common::text::printable;
use perfpipe_common::{ByteOrder, EventId, Pid, Tid, Timestamp, VirtAddr, Words};
use perfpipe_symbols::{Clues, ImageOffset, Mapper};
pub(crate) use sources::SourceFile;
use sources::Sources;
use spaces::Spaces;
pub use spaces::{Mapping, SpaceId};
use timeline::Timeline;
pub use timeline::{Clock, Moment};

use crate::interner::Interner;

/// How far the kernel's image may reach beyond its recorded map. Its symbols tell where it really ends.
const KERNEL_TAIL: u64 = 128 << 20;

/// The host, or a guest, which is known by the pid of its virtual machine on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MachineId {
    /// The machine that recorded.
    Host,
    /// A virtual machine on it.
    Guest(Pid),
}

impl MachineId {
    /// It stands for all guests that a recording does not tell apart.
    pub const DEFAULT_GUEST: MachineId = MachineId::Guest(Pid(0));
}

/// A thread from its birth on. A tid that is used again belongs to another one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ProcessId(u32);

/// What a thread is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadName {
    /// The number of a name in the model.
    Recorded(u32),
    /// The recording never says.
    Unknown(Tid),
    /// Any thread of this guest.
    Guest(Pid),
}

#[derive(Debug, Default)]
struct Machine {
    threads: HashMap<Tid, Timeline<ThreadId>>,
    kernel: Timeline<SpaceId>,
}

#[derive(Debug)]
struct Thread {
    pid: Pid,
    tid: Tid,
    process: ProcessId,
    names: Timeline<ThreadName>,
    /// The first name of a thread that had none before.
    first_name: Option<ThreadName>,
    parent: Option<Tid>,
}

/// A process's maps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessSpace {
    /// Those in force.
    pub current: SpaceId,
    /// While the kernel carries out an exec, the saved user registers still point into these.
    pub before_exec: SpaceId,
    /// The run of a program that they belong to.
    pub execution: ExecutionId,
}

/// A thread as it was at one moment.
#[derive(Clone, Debug)]
pub struct ThreadState {
    /// Where it runs.
    pub machine: MachineId,
    /// Its process.
    pub pid: Pid,
    /// Its own id.
    pub tid: Tid,
    /// `None` if only samples tell of the thread.
    pub id: Option<ThreadId>,
    /// What it is called then.
    pub name: ThreadName,
    /// The maps of its process.
    pub user: ProcessSpace,
    /// The maps of its kernel.
    pub kernel: SpaceId,
    /// The span in which all of this holds.
    pub valid: Range<Moment>,
}

/// One counter of an event that samples read. An inherited counter counts each thread apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CounterKey {
    pub(crate) id: EventId,
    pub(crate) thread: Option<Tid>,
}

/// What ties a sample to the user frames that were deferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cookie {
    pub(crate) tid: Tid,
    pub(crate) value: u64,
}

/// The machines, threads, maps and binaries of a recording, at every moment.
#[derive(Debug, Default)]
pub struct Model {
    clock: Clock,
    machines: HashMap<MachineId, Machine>,
    threads: Vec<Thread>,
    processes: Vec<Timeline<ProcessSpace>>,
    spaces: Spaces,
    names: Interner<Box<[u8]>>,
    binaries: Interner<Binary>,
    files: Files,
    /// The first and the latest map of each file.
    mappers: HashMap<BinaryId, [Mapper; 2]>,
    /// For each file without an id, the longest part that was mapped as code.
    code_of_files: HashMap<BinaryId, Range<ImageOffset>>,
    cgroups: HashMap<u64, Box<[u8]>>,
    counters: HashMap<CounterKey, Timeline<u64>>,
    deferred: HashMap<Cookie, (Timestamp, Box<[u8]>)>,
    /// The latest moment that a change of maps was replayed at.
    mapped_at: Moment,
    jit: Jit,
    sources: Sources,
    notes: Notes,
    is_recording: bool,
    forgetting: Forgetting,
}

impl Model {
    pub(crate) fn new(clock: Clock) -> Model {
        Model { clock, ..Model::default() }
    }

    /// For a recording that goes on, on this machine, where a file's inode means something.
    pub(crate) fn of_running_processes() -> Model {
        Model { is_recording: true, ..Model::new(Clock::Timed) }
    }

    /// Whether its processes are those of this machine, and may still run.
    pub(crate) fn is_recording(&self) -> bool {
        self.is_recording
    }

    /// Processes through which a file may still be reached.
    pub(crate) fn mappers(&self, binary: BinaryId) -> &[Mapper] {
        self.mappers.get(&binary).map_or(&[], |mappers| mappers)
    }

    pub(crate) fn clues(&self, binary: BinaryId) -> Clues {
        Clues { inode: self.binary(binary).inode, code: self.code_of_files.get(&binary).cloned() }
    }

    /// How the recording's records are ordered.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// A thread that the recording never describes still has its process's maps.
    pub fn thread_at(&self, machine: MachineId, pid: Pid, tid: Tid, moment: Moment) -> ThreadState {
        let mut valid = Moment::FIRST..Moment::LAST;
        let mut find = |tid: Tid| {
            let id = self.machines.get(&machine)?.threads.get(&tid)?.at(moment, &mut valid)?;
            Some((id, &self.threads[id.0 as usize]))
                .filter(|(_, thread)| thread.pid == pid || pid == Pid::NONE)
        };
        let own = find(tid);
        let process = own.or_else(|| find(pid.main_thread())).map(|(_, thread)| thread.process);
        let name = own.and_then(|(_, thread)| thread.names.at(moment, &mut valid));
        let user = process.and_then(|process| self.processes[process.0 as usize].at(moment, &mut valid));
        let (pid, tid) = own.map_or((pid, tid), |(_, thread)| (thread.pid, thread.tid));
        ThreadState {
            machine,
            pid,
            tid,
            id: own.map(|(id, _)| id),
            name: name.unwrap_or(match machine {
                MachineId::Guest(pid) if pid != Pid(0) && !self.is_default_guest(machine) => {
                    ThreadName::Guest(pid)
                }
                _ => ThreadName::Unknown(tid),
            }),
            user: user.unwrap_or_default(),
            kernel: self.kernel_at(machine, moment, &mut valid),
            valid,
        }
    }

    /// A guest with no maps of its own has those of the default guest, if there is one.
    fn is_default_guest(&self, machine: MachineId) -> bool {
        machine != MachineId::Host
            && !self.machines.contains_key(&machine)
            && self.machines.contains_key(&MachineId::DEFAULT_GUEST)
    }

    /// The maps of a machine's kernel. `valid` is narrowed to the span in which they hold.
    pub fn kernel_at(&self, machine: MachineId, moment: Moment, valid: &mut Range<Moment>) -> SpaceId {
        let machine = self.machines.get(if self.is_default_guest(machine) {
            &MachineId::DEFAULT_GUEST
        } else {
            &machine
        });
        machine.and_then(|machine| machine.kernel.at(moment, valid)).unwrap_or_default()
    }

    /// The thread that started this one.
    pub fn parent(&self, thread: ThreadId) -> Option<Tid> {
        self.threads[thread.0 as usize].parent
    }

    /// Every thread that was given a name.
    pub fn named_tasks(&self) -> impl Iterator<Item = ((Pid, Tid), ThreadId)> {
        let named = self.threads.iter().zip(0..).filter(|(thread, _)| thread.names.latest().is_some());
        named.map(|(thread, id)| ((thread.pid, thread.tid), ThreadId(id)))
    }

    /// The name that a thread ended with.
    pub fn last_name(&self, thread: ThreadId) -> Option<ThreadName> {
        self.threads[thread.0 as usize].names.latest()
    }

    /// For samples that came before the recording first named their thread, that name. perf's tables
    /// use it too.
    pub fn name_in_hindsight(&self, name: ThreadName) -> ThreadName {
        let ThreadName::Unknown(tid) = name else { return name };
        let thread = self.machines.get(&MachineId::Host).and_then(|host| host.threads.get(&tid)?.earliest());
        thread.and_then(|id| self.threads[id.0 as usize].first_name).filter(|_| tid != Tid(0)).unwrap_or(name)
    }

    /// The text of a thread's name, safe to print.
    pub fn name(&self, name: ThreadName) -> Cow<'_, str> {
        match name {
            ThreadName::Recorded(number) => printable(&self.names.values()[number as usize]),
            ThreadName::Unknown(Tid(0)) => "swapper".into(),
            ThreadName::Unknown(tid) => format!(":{tid}").into(),
            ThreadName::Guest(pid) => format!("[guest/{pid}]").into(),
        }
    }

    /// The map that holds an address.
    pub fn mapping(&self, space: SpaceId, address: VirtAddr) -> Option<&Mapping> {
        self.spaces.find(space, address)
    }

    /// The kernel's map, if an address that nothing maps may lie in the rest of its image. The recorded map ends
    /// with the kernel's code or data, and its boot code and more variables follow.
    pub(crate) fn kernel_image_at(&self, space: SpaceId, address: VirtAddr) -> Option<&Mapping> {
        let from = |address| self.spaces.first_from(space, address);
        let nearby =
            std::iter::successors(from(VirtAddr(address.0.saturating_sub(KERNEL_TAIL))), |map| from(map.end));
        nearby.take_while(|map| map.start <= address).last().filter(|map| {
            matches!(self.binaries()[map.binary.0 as usize].kind, BinaryKind::Kernel { .. })
                && map.offset.0 == map.start.0
        })
    }

    /// Whether a process runs a 32-bit program, as the place of its vDSO tells.
    pub fn is_32_bit(&self, space: SpaceId) -> bool {
        let from = |address| self.spaces.first_from(space, address);
        let is_vdso =
            |map: &Mapping| matches!(self.binaries()[map.binary.0 as usize].kind, BinaryKind::Vdso { .. });
        from(VirtAddr(1 << 32)).is_none()
            && std::iter::successors(from(VirtAddr(0)), |map| from(map.end)).any(is_vdso)
    }

    /// Whether a process has loaded the Java virtual machine.
    pub(crate) fn runs_hotspot(&self, space: SpaceId) -> bool {
        let from = |address| self.spaces.first_from(space, address);
        std::iter::successors(from(VirtAddr(0)), |map| from(map.end))
            .any(|map| self.binaries()[map.binary.0 as usize].path.ends_with(b"/libjvm.so"))
    }

    /// Indexed by [`BinaryId`].
    pub fn binaries(&self) -> &[Binary] {
        self.binaries.values()
    }

    /// The binary with this number.
    #[inline]
    pub fn binary(&self, id: BinaryId) -> &Binary {
        &self.binaries()[id.0 as usize]
    }

    /// Every binary, with its number.
    pub fn numbered_binaries(&self) -> impl Iterator<Item = (BinaryId, &Binary)> {
        (0..).map(BinaryId).zip(self.binaries())
    }

    /// The path of a cgroup, safe to print.
    pub fn cgroup(&self, id: u64) -> Option<Cow<'_, str>> {
        self.cgroups.get(&id).map(|path| printable(path))
    }

    /// What a counter read at the sample before the one at `moment`.
    pub(crate) fn previous_count(&self, counter: CounterKey, moment: Moment) -> u64 {
        self.counters.get(&counter).and_then(|values| values.before(moment)).unwrap_or(0)
    }

    pub(crate) fn deferred_callchain(&self, cookie: Cookie, order: ByteOrder) -> Option<Words<'_>> {
        self.deferred.get(&cookie).map(|(_, bytes)| Words::new(bytes, order))
    }

    /// Drops the state that grows with the number of samples, and that none from `time` on needs.
    pub(crate) fn forget_before(&mut self, time: Timestamp) {
        self.counters.values_mut().for_each(|values| values.forget_before(time));
        self.deferred.retain(|_, (written, _)| *written >= time);
    }
}
