//! Generated code: whose perf map names it, and what a jitdump says lay where and when.
//!
//! Workers remember addresses by the version of the address space, never by time. So each change in a
//! dump makes a new version, which has an overlay on top of the maps that the kernel reported. Those can
//! then change, as when a JIT flips its pages between writable and executable, and hide nothing.

mod code;
mod feed;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use code::{Code, CodeVersion};
use feed::Feed;
pub use feed::SharedDump;
use foldhash::HashMap;
use perfpipe_common::abi::{AttrFlags, CpuMode};
use perfpipe_common::records::{Mmap, Owner};
use perfpipe_common::{EventTable, Pid, Timestamp, Uid, VirtAddr};
use perfpipe_symbols::{JitDump, JitProcess, JitSearch};
use smallvec::SmallVec;

use super::binary::MEMFD;
use super::{Binary, BinaryId, BinaryKind, Clock, Mapping, Model, Moment, ProcessId, ProcessSpace, SpaceId};

const CLOCK_MONOTONIC: i32 = 1;

/// What the reader of a live pipe holds samples back for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Patience {
    /// Not at all.
    #[default]
    None,
    /// What a JIT has not flushed to its jitdump yet.
    ForDumps,
    /// The same for its perf map.
    ForBuffers,
    /// Also what is known only when it exits.
    ForExits,
}

/// What a version of an address space has besides its maps.
#[derive(Clone, Debug, Default)]
struct Overlay {
    /// The perf map of a forked child, which also names the memory that it inherited.
    own_map: Option<BinaryId>,
    /// Positions in the list of feeds. A later one wins.
    dumps: SmallVec<[(u32, CodeVersion); 1]>,
}

#[derive(Debug, Default)]
pub struct Jit {
    /// `None` if nobody will ask for names.
    search: Option<JitSearch>,
    overlays: Vec<Overlay>,
    feeds: Vec<Feed>,
    feeds_of: HashMap<ProcessId, Vec<u32>>,
    /// The next time of each feed that has one.
    due: BinaryHeap<Reverse<(Timestamp, u32)>>,
    /// The perf map that each process with generated code goes by.
    maps: HashMap<ProcessId, BinaryId>,
    writers: HashMap<BinaryId, JitProcess>,
    /// The parents of processes that ran before the recording.
    parents: HashMap<ProcessId, (ProcessId, Pid)>,
    users: HashMap<Pid, Uid>,
    patience: Patience,
    /// Running processes that generate code, with the time that they began to.
    generators: Vec<(JitProcess, Timestamp)>,
    /// Running processes that had no perf map when they first generated code, with that time.
    awaited: Vec<(Pid, Timestamp)>,
    horizon: Option<Timestamp>,
}

impl Jit {
    fn wait_from(&mut self, time: Option<Timestamp>) {
        self.horizon = self.horizon.into_iter().chain(time).min();
    }

    fn refresh(&mut self, number: u32) {
        let (Some(search), feed) = (&self.search, &mut self.feeds[number as usize]) else { return };
        feed.refresh(search);
        self.due.extend(feed.next_time().map(|time| Reverse((time, number))));
        let horizon = feed.horizon(self.patience);
        self.wait_from(horizon);
    }

    fn process(&self, map: &Mmap<'_>) -> JitProcess {
        JitProcess { pid: map.pid, landmarks: [map.start; 2], user: self.users.get(&map.pid).copied() }
    }

    /// Holds samples back if the names of the process's code are still in its buffer.
    fn wait_for_buffer(&mut self, (process, time): (JitProcess, Timestamp)) {
        let is_buffered =
            |search: &JitSearch| search.perf_map(process).is_some_and(|map| map.ends_within_line());
        if matches!(self.patience, Patience::ForBuffers | Patience::ForExits)
            && self.search.as_ref().is_some_and(is_buffered)
        {
            self.wait_from(Some(time));
        }
    }

    fn has_map(&self, process: JitProcess) -> bool {
        self.search.as_ref().is_some_and(|search| search.perf_map(process).is_some())
    }
}

impl Model {
    /// Lets the replay look for perf maps and read jitdumps.
    pub(crate) fn name_jit_code(&mut self, search: JitSearch) {
        self.jit.search = Some(search);
    }

    /// Root's files are trusted anyway, so a process that gives up root is known by its later user.
    pub(super) fn add_owner(&mut self, Owner { pid, user }: Owner) {
        self.jit.users.extend((user != Uid(0)).then_some((pid, user)));
    }

    /// As [`mapping`](Self::mapping), but generated code is attributed to the file that names it.
    pub fn code_at(&self, space: SpaceId, address: VirtAddr, is_return: bool) -> Option<Mapping> {
        let mapped = self.mapping(space, address).copied();
        let Some(overlay) = self.spaces.overlay(space) else { return mapped };
        let binary = mapped.map(|mapping| self.binary(mapping.binary));
        if !binary.is_none_or(Binary::may_hold_generated_code) {
            return mapped;
        }
        let overlay = &self.jit.overlays[overlay as usize];
        // Functions lie back to back, so a call at the end of one returns into the next.
        let within = VirtAddr(address.0.saturating_sub(is_return.into()));
        let dumped =
            overlay.dumps.iter().rev().find_map(|&(feed, version)| {
                self.jit.feeds[feed as usize].code.find(version, within).copied()
            });
        let is_anonymous = binary.is_some_and(|binary| matches!(binary.kind, BinaryKind::Jit { .. }));
        let own_map = overlay.own_map.filter(|_| is_anonymous);
        dumped.or(mapped.map(|mapping| Mapping { binary: own_map.unwrap_or(mapping.binary), ..mapping }))
    }

    /// The process that writes the perf map of a [`BinaryKind::Jit`].
    pub(crate) fn jit_writer(&self, binary: BinaryId) -> Option<JitProcess> {
        let writer = *self.jit.writers.get(&binary)?;
        Some(JitProcess { user: self.jit.users.get(&writer.pid).copied().or(writer.user), ..writer })
    }

    /// What the `number` of a [`BinaryKind::JitDump`] stands for.
    pub(crate) fn jit_dump(&self, number: u32) -> &SharedDump {
        &self.jit.feeds[number as usize].dump
    }

    /// The last jitdump that a process mapped.
    pub(crate) fn jit_dump_of(&self, pid: Pid) -> Option<(&Binary, &SharedDump)> {
        let feed = self.jit.feeds.iter().rfind(|feed| feed.pid == pid)?;
        Some((self.binary(feed.binary), &feed.dump))
    }

    /// Reads what the jitdumps have gained, and works out [`jit_horizon`](Self::jit_horizon) anew.
    pub(crate) fn follow_jits(&mut self, patience: Patience) {
        let jit = &mut self.jit;
        let Some(search) = &jit.search else { return };
        jit.awaited.retain(|&(pid, _)| search.is_running(pid));
        jit.generators.retain(|(process, _)| search.is_running(process.pid));
        jit.patience = patience;
        jit.horizon =
            jit.awaited.iter().map(|&(_, time)| time).min().filter(|_| patience == Patience::ForExits);
        jit.generators.clone().into_iter().for_each(|generator| jit.wait_for_buffer(generator));
        jit.due.clear();
        (0..jit.feeds.len() as u32).for_each(|number| jit.refresh(number));
    }

    /// The time after which a running JIT has not yet named its code.
    pub(crate) fn jit_horizon(&self) -> Option<Timestamp> {
        self.jit.horizon
    }

    /// Applies what the jitdumps say up to `until`.
    #[inline]
    pub(crate) fn replay_jits(&mut self, until: Timestamp) {
        while let Some(&Reverse((time, number))) = self.jit.due.peek().filter(|next| next.0.0 <= until) {
            self.jit.due.pop();
            let feed = &mut self.jit.feeds[number as usize];
            if feed.has_ended {
                continue;
            }
            feed.advance();
            self.jit.due.extend(feed.next_time().map(|time| Reverse((time, number))));
            let (process, version) = (feed.process, feed.code.version());
            self.change_overlay(process, Moment::start_of(time), |overlay| {
                overlay.dumps.retain(|(other, _)| *other != number);
                overlay.dumps.push((number, version));
            });
        }
    }

    /// A memfd may hold a program as well as generated code, so only a perf map makes it the latter.
    pub(super) fn is_jit_memfd(&mut self, map: &Mmap<'_>, moment: Moment) -> bool {
        if !map.path.starts_with(MEMFD) || !map.is_executable() || map.mode.is_kernel() {
            return false;
        }
        let process = self.thread(map.pid, map.tid, moment).process;
        self.jit.maps.contains_key(&process) || self.jit.has_map(self.jit.process(map))
    }

    /// The binary for executable memory that has no file.
    pub(super) fn jit_memory(&mut self, map: &Mmap<'_>, process: ProcessId, moment: Moment) -> BinaryId {
        let writer = self.jit.process(map);
        let current = self.jit.maps.get(&process).copied();
        let is_own = |id: &BinaryId| self.jit_writer(*id).is_some_and(|writer| writer.pid == map.pid);
        if let Some(own) = current.filter(is_own) {
            self.jit.writers.entry(own).and_modify(|writer| writer.landmarks[1] = map.start);
            // A child that has no map of its own still runs its parent's code after it changes protections.
            let inherited = self.generated_at(process, map).filter(|old| old.binary != own);
            return inherited.map_or(own, |old| old.binary);
        }
        let has_map = self.jit.has_map(writer);
        // The recording does not show the fork of a process that ran before it, only the equal maps.
        let from_parent = self.jit.parents.get(&process).and_then(|&(parent, _)| {
            let end = map.start.0.checked_add(map.length)?;
            self.generated_at(parent, map).filter(|old| (old.start, old.end.0) == (map.start, end))
        });
        if let Some(old) = self.generated_at(process, map).or(from_parent).filter(|_| !has_map) {
            return old.binary;
        }
        let may_come = |search: &JitSearch| search.may_leave_map(map.pid);
        if !has_map
            && self.jit.patience == Patience::ForExits
            && !self.jit.feeds_of.contains_key(&process)
            && self.jit.search.as_ref().is_some_and(may_come)
        {
            self.jit.awaited.push((map.pid, moment.time));
            self.jit.wait_from(Some(moment.time));
        }
        if self.jit.patience != Patience::None
            && self.jit.search.as_ref().is_some_and(|it| it.is_running(map.pid))
        {
            self.jit.generators.push((writer, moment.time));
            self.jit.wait_for_buffer((writer, moment.time));
        }
        let parent = current.or(from_parent.map(|old| old.binary)).filter(|_| has_map);
        self.start_perf_map(process, writer, parent, moment)
    }

    /// Starts to read the jitdump that `map` shows, if it is one. A JIT maps it just to make it known.
    pub(super) fn notice_jit_dump(
        &mut self,
        map: &Mmap<'_>,
        process: ProcessId,
        time: Timestamp,
        events: &EventTable,
    ) {
        let (Some(search), Some(writer)) = (&self.jit.search, writer_of_dump(map.path)) else { return };
        let path_of =
            |&number: &u32| &self.binaries()[self.jit.feeds[number as usize].binary.0 as usize].path;
        if self.jit.feeds_of.get(&process).into_iter().flatten().any(|number| path_of(number) == map.path) {
            return;
        }
        let reader = self.jit.process(map);
        let dump = JitDump::find(search, reader, Path::new(OsStr::from_bytes(map.path)));
        let is_monotonic = events.iter().all(|(_, event)| {
            event.attr.flags.contains(AttrFlags::USE_CLOCKID) && event.attr.clockid == CLOCK_MONOTONIC
        });
        // What a parent loaded after the fork is not in its child, and the time of the fork is unknown.
        let is_parents = self.jit.parents.get(&process).is_some_and(|&(_, parent)| parent == writer);
        let number = self.jit.feeds.len() as u32;
        let [binary, ambiguous] = [BinaryKind::JitDump { number }, BinaryKind::JitAmbiguous]
            .map(|kind| BinaryId(self.binaries.intern(Binary::new(kind, CpuMode::User, map.path.to_vec()))));
        self.jit.feeds.push(Feed {
            dump: SharedDump::new(dump),
            code: Code::default(),
            process,
            pid: map.pid,
            binary,
            ambiguous,
            mapped_at: time,
            is_timed: is_monotonic && self.clock == Clock::Timed && !is_parents,
            has_ended: false,
            is_running: false,
            latest: None,
            pending: VecDeque::new(),
        });
        self.jit.feeds_of.entry(process).or_default().push(number);
        self.jit.refresh(number);
    }

    /// The child has its parent's overlay already, if it `inherits` the maps.
    pub(super) fn fork_jit(
        &mut self,
        parent: (ProcessId, Pid),
        child: (ProcessId, Pid),
        inherits: bool,
        moment: Moment,
    ) {
        if !inherits {
            self.jit.parents.insert(child.0, parent);
        } else if let Some(&map) = self.jit.maps.get(&parent.0) {
            self.jit.maps.insert(child.0, map);
            let writer = self.jit_writer(map).map(|writer| JitProcess { pid: child.1, ..writer });
            if let Some(writer) = writer.filter(|&writer| self.jit.has_map(writer)) {
                self.start_perf_map(child.0, writer, Some(map), moment);
            }
        }
    }

    pub(super) fn exec_jit(&mut self, process: ProcessId) {
        self.jit.maps.remove(&process);
        self.jit.parents.remove(&process);
        for number in self.jit.feeds_of.remove(&process).unwrap_or_default() {
            self.jit.feeds[number as usize].has_ended = true;
        }
    }

    fn start_perf_map(
        &mut self,
        process: ProcessId,
        writer: JitProcess,
        parent: Option<BinaryId>,
        moment: Moment,
    ) -> BinaryId {
        let id = BinaryId(self.binaries.intern(Binary::of_perf_map(writer.pid, parent)));
        self.jit.writers.insert(id, writer);
        self.jit.maps.insert(process, id);
        // An ancestor's overlay would hand this process's new memory to the ancestor's map.
        if parent.is_some() || self.spaces.overlay(self.latest_space(process)).is_some() {
            self.change_overlay(process, moment, |overlay| overlay.own_map = parent.map(|_| id));
        }
        id
    }

    /// The executable memory with no file that `process` has where `map` starts.
    fn generated_at(&self, process: ProcessId, map: &Mmap<'_>) -> Option<Mapping> {
        let mapping = self.mapping(self.latest_space(process), map.start)?;
        let own_map = self
            .spaces
            .overlay(self.latest_space(process))
            .and_then(|overlay| self.jit.overlays[overlay as usize].own_map);
        self.jit
            .writers
            .contains_key(&mapping.binary)
            .then(|| Mapping { binary: own_map.unwrap_or(mapping.binary), ..*mapping })
    }

    fn latest_space(&self, process: ProcessId) -> SpaceId {
        self.processes[process.0 as usize].latest().unwrap_or_default().current
    }

    fn change_overlay(&mut self, process: ProcessId, moment: Moment, change: impl FnOnce(&mut Overlay)) {
        let spaces = &mut self.processes[process.0 as usize];
        let old = spaces.latest().unwrap_or_default();
        let number = self.spaces.overlay(old.current);
        let mut overlay = number.map(|number| self.jit.overlays[number as usize].clone()).unwrap_or_default();
        change(&mut overlay);
        self.jit.overlays.push(overlay);
        let current = self.spaces.with_overlay(old.current, Some(self.jit.overlays.len() as u32 - 1));
        spaces.set(moment, ProcessSpace { current, ..old });
    }
}

/// The pid in a path that ends in `jit-PID.dump`.
fn writer_of_dump(path: &[u8]) -> Option<Pid> {
    let name = path.strip_suffix(b".dump")?.rsplit(|&byte| byte == b'/').next()?;
    str::from_utf8(name.strip_prefix(b"jit-")?).ok()?.split('-').next()?.parse().ok().map(Pid)
}
