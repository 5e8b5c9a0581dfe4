//! Gets hold of the file behind each new map, wherever its process sees it, and finds out which build it is.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{Comm, FileIdentity, Identification, Mmap, Owner, Task};
use perfpipe_common::{
    BuildId, BuildIdEntry, ByteOrder, Cursor, Encoder, EventTable, FileOffset, Pid, Record, Records,
    Timestamp, Uid,
};
use perfpipe_runtimes::Runtimes;
use perfpipe_system::inode::{Inode, is_on_overlay};
use perfpipe_system::{cache, open_regular_at, trust};
use rustix::fs::CWD;

use super::copier::{Copier, Job};
use super::wall_clock::{self, WallClock};
use crate::build_ids::user_entry;
use crate::executions::Executions;
use crate::notice::Notice;

/// A process that has ended mostly saw the same files as an ancestor that still runs.
const ANCESTORS_TRIED: usize = 8;

/// What the finder is sent.
#[derive(Debug)]
pub enum Request {
    /// Records of tasks and maps. None was made before the time, or else all are of maps that exist now.
    Records(Vec<u8>, Option<SystemTime>),
    /// To be answered once all before it is done.
    Ping,
    End,
}

/// What it sends back.
#[derive(Debug)]
pub enum Answer {
    /// A record for the output.
    Record(Vec<u8>),
    /// A row for the table of build ids.
    Row(BuildIdEntry),
    Pong,
}

/// Any change to a file's content changes this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State {
    size: u64,
    changed_at: SystemTime,
}

/// What the output last said of a file that came without a build id.
#[derive(Clone, Copy, Debug)]
struct Said {
    from: Timestamp,
    build: Option<(BuildId, State)>,
}

/// What is to learn of the runtimes in the maps, and how to tell the main thread of the first that needs haste.
pub type Scout = (Arc<Runtimes>, Sender<Notice>);

pub struct Finder {
    scout: Option<Scout>,
    executions: Executions,
    events: EventTable,
    answers: Sender<Answer>,
    /// `None` if no binaries are kept.
    copier: Option<Copier>,
    kept: HashSet<BuildId>,
    said: HashMap<(Vec<u8>, Inode), Said>,
    parents: HashMap<Pid, Pid>,
    /// Those of the processes that generate code.
    users: HashMap<Pid, Uid>,
    clock: WallClock,
}

impl Finder {
    pub fn new(
        events: EventTable,
        answers: Sender<Answer>,
        copier: Option<Copier>,
        executions: Executions,
        scout: Option<Scout>,
    ) -> Finder {
        let (kept, said, parents, users, clock) = Default::default();
        Finder { scout, executions, events, answers, copier, kept, said, parents, users, clock }
    }

    pub fn run(mut self, requests: &Receiver<Request>) {
        for request in requests {
            match request {
                Request::Records(records, since) => self.look_through(&records, since),
                Request::Ping => _ = self.answers.send(Answer::Pong),
                Request::End => break,
            }
        }
    }

    fn look_through(&mut self, records: &[u8], since: Option<SystemTime>) {
        let mut generators = HashSet::default();
        for record in Records::new(records, FileOffset(0), ByteOrder::NATIVE).flatten() {
            let Ok((fields, origin)) = self.events.split(&record) else { continue };
            let earliest =
                since.map(|since| origin.time.map_or(since, |time| self.clock.earliest(time, since)));
            self.scout(&record, fields, origin.time.unwrap_or_default());
            if record.kind == RecordType::FORK {
                let task = Task::decode(&record, fields).filter(|task| task.pid != task.parent_pid);
                self.parents.extend(task.map(|task| (task.pid, task.parent_pid)));
            } else if record.kind == RecordType::COMM {
                Comm::decode(&record, fields)
                    .inspect(|comm| self.executions.notice(comm, origin.time.unwrap_or_default()));
            } else if record.kind == RecordType::MMAP2
                && let Some(map) = Mmap::decode(&record, fields).filter(Mmap::is_executable)
            {
                self.look_at(&map, origin.time.unwrap_or_default(), earliest);
                // Memory with no file, a memfd or a jitdump.
                let may_be_generated = [&b"//"[..], b"[anon", b"/dev/zero", b"/memfd:"]
                    .iter()
                    .any(|it| map.path.starts_with(it));
                generators.extend((may_be_generated || map.path.ends_with(b".dump")).then_some(map.pid));
            }
        }
        generators.into_iter().for_each(|pid| self.tell_owner(pid));
        let lines = self.executions.read();
        _ = (!lines.is_empty()).then(|| self.answers.send(Answer::Record(lines)));
    }

    fn scout(&self, record: &Record<'_>, fields: Cursor<'_>, time: Timestamp) -> Option<()> {
        let (runtimes, notices) = self.scout.as_ref()?;
        match record.kind {
            RecordType::FORK | RecordType::EXIT => {
                let task = Task::decode(record, fields)
                    .filter(|task| task.tid == task.pid.main_thread() && !task.synthesized)?;
                if record.kind == RecordType::FORK {
                    runtimes.notice_fork(task.parent_pid, task.pid)
                } else {
                    runtimes.notice_end(task.pid, time)
                }
            }
            RecordType::COMM => {
                runtimes.notice_end(Comm::decode(record, fields).filter(|comm| comm.exec)?.pid, time)
            }
            RecordType::MMAP2 => {
                let map = Mmap::decode(record, fields)
                    .filter(|map| map.is_executable() && !map.path.starts_with(b"//"))?;
                let is_it = |file: &File, is_exact| match map.identity {
                    FileIdentity::BuildId(id) => id.is_of(file),
                    other => {
                        is_exact
                            || is_on_overlay(file)
                            || Inode::of(other).is_some_and(|inode| inode.is(file))
                    }
                };
                let had_haste = runtimes.needs_haste();
                runtimes.notice_map(&map, time, || self.reach(&map, is_it).map(|(file, _)| file));
                _ = (runtimes.needs_haste() && !had_haste).then(|| notices.send(Notice::TickNow));
            }
            _ => {}
        }
        Some(())
    }

    fn tell_owner(&mut self, pid: Pid) {
        let mut record = Vec::new();
        if let Some(user) = trust::user_of(pid).filter(|&user| self.users.insert(pid, user) != Some(user)) {
            _ = Owner { pid, user }.encode(&mut Encoder::native(&mut record));
            _ = self.answers.send(Answer::Record(record));
        }
    }

    fn look_at(&mut self, map: &Mmap<'_>, time: Timestamp, since: Option<SystemTime>) {
        if let Some(inode) = Inode::of(map.identity) {
            self.identify(map, inode, time, since);
        } else if let FileIdentity::BuildId(id) = map.identity
            && self.copier.is_some()
            && !self.kept.contains(&id)
            && let Some((file, _)) = self.reach(map, |file, _| id.is_of(file))
        {
            self.keep(map.path, id, file);
        }
    }

    /// A file can be rewritten in place, so each map of it needs a look.
    fn identify(&mut self, map: &Mmap<'_>, inode: Inode, time: Timestamp, since: Option<SystemTime>) {
        let key = (map.path.to_vec(), inode);
        let said = self.said.get(&key).copied();
        let known = said.and_then(|said| said.build);
        if known.is_some() && since.is_none() {
            return;
        }
        // Within a tick, nothing tells whether a change came before the map. A file that is new was just written to
        // be run, and one that was mapped before may well be rewritten for its next run.
        let doubt = if said.is_some() { wall_clock::tick() } else { Duration::ZERO };
        let is_older = |file: &File| {
            State::of(file).is_some_and(|state| since.is_none_or(|since| state.changed_at + doubt < since))
        };
        let reached = self
            .reach(map, |file, _| inode.is(file))
            .or_else(|| self.reach(map, |file, is_exact| is_exact || is_on_overlay(file) && is_older(file)));
        let build = match reached {
            None if said.is_some() => return,
            None => None,
            Some((file, _)) if known.is_some_and(|(_, state)| State::of(&file) == Some(state)) => return,
            // Shared memory that a JIT writes to, or a jitdump.
            Some((file, _)) if !BuildId::is_elf(&file) => return,
            Some((file, is_in_place)) => {
                let is_as_mapped = is_older(&file) || is_still_mapped(map, &file);
                is_as_mapped.then(|| self.read(map, file, is_in_place)).flatten()
            }
        };
        if said.is_none_or(|said| said.from <= time) {
            self.said.insert(key, Said { from: time, build });
        }
        let (id, mut record) = (build.map(|(id, _)| id), Vec::new());
        if said.is_none_or(|said| said.build.map(|(id, _)| id) != id) {
            let Inode { number: inode, generation, .. } = inode;
            let identification = Identification { path: map.path, inode, generation, from: time, id };
            _ = identification.encode(&mut Encoder::native(&mut record));
            _ = self.answers.send(Answer::Record(record));
        }
    }

    /// `None` if the file changed meanwhile.
    fn read(&mut self, map: &Mmap<'_>, file: File, is_in_place: bool) -> Option<(BuildId, State)> {
        let (state, id) = (State::of(&file)?, BuildId::of_file(&file)?);
        State::of(&file).filter(|now| *now == state)?;
        // A row holds for every map of its path, so a container's file gets one only if the host has none.
        if !id.is_of_content() && (is_in_place || open_regular_at(CWD, map.path, |_| true).is_err()) {
            _ = self.answers.send(Answer::Row(user_entry(map.path.to_vec(), id)));
        }
        self.keep(map.path, id, file);
        Some((id, state))
    }

    fn keep(&mut self, path: &[u8], id: BuildId, file: File) {
        if let Some(copier) = self.copier.as_ref().filter(|_| self.kept.insert(id)) {
            copier.keep(Job { path: path.to_vec(), id, file });
        }
    }

    /// Also says whether the map's path leads to the file from here. `is_it` is told if the way to a file is one
    /// that cannot lead to another.
    fn reach(&self, map: &Mmap<'_>, is_it: impl Fn(&File, bool) -> bool) -> Option<(File, bool)> {
        let open = |place: &[u8], is_exact| {
            open_regular_at(CWD, place, |_| true).ok().filter(|file| is_it(file, is_exact))
        };
        let path = cache::without_deleted(map.path);
        let family = std::iter::successors(Some(map.pid), |pid| self.parents.get(pid).copied());
        let mut roots = family
            .take(1 + ANCESTORS_TRIED)
            .map(|pid| [format!("/proc/{pid}/root").as_bytes(), path].concat());
        // The first needs privilege, and the second finds only the program, but both reach a deleted file.
        let is_of_path =
            |link: &str| fs::read_link(link).is_ok_and(|target| target.as_os_str().as_bytes() == map.path);
        let mut links = [link_of(map), format!("/proc/{}/exe", map.pid)].into_iter();
        open(path, false)
            .filter(|file| !is_on_overlay(file) || !is_in_container(map.pid))
            .map(|file| (file, true))
            .or_else(|| {
                let linked = links.find_map(|link| open(link.as_bytes(), is_of_path(&link)));
                linked.or_else(|| roots.find_map(|place| open(&place, false))).map(|file| (file, false))
            })
    }
}

impl State {
    fn of(file: &File) -> Option<State> {
        let file = file.metadata().ok()?;
        // A second name, such as the cache gives to a file, changes its ctime and nothing else.
        let (seconds, nanoseconds) = if file.nlink() == 1 {
            (file.ctime(), file.ctime_nsec())
        } else {
            (file.mtime(), file.mtime_nsec())
        };
        let since_epoch = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds.try_into().ok()?);
        Some(State { size: file.len(), changed_at: SystemTime::UNIX_EPOCH.checked_add(since_epoch)? })
    }
}

fn link_of(map: &Mmap<'_>) -> String {
    format!("/proc/{}/map_files/{:x}-{:x}", map.pid, map.start.0, map.start.0.saturating_add(map.length))
}

/// Nobody rewrites the code of a process that runs.
fn is_still_mapped(map: &Mmap<'_>, file: &File) -> bool {
    let number = |file: fs::Metadata| (file.dev(), file.ino());
    let program = fs::metadata(format!("/proc/{}/exe", map.pid)).ok().map(number);
    fs::symlink_metadata(link_of(map)).is_ok()
        || program.is_some() && program == file.metadata().ok().map(number)
}

/// Whether a process that still runs sees other files than this one does.
fn is_in_container(pid: Pid) -> bool {
    let root = |path: &str| fs::metadata(path).ok().map(|folder| (folder.dev(), folder.ino()));
    root(&format!("/proc/{pid}/root")).is_some_and(|theirs| Some(theirs) != root("/"))
}
