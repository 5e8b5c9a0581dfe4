//! Gets hold of the file behind each new map, wherever its process sees it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crossbeam::channel::{Receiver, Sender};
use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{FileIdentity, Mmap, Task};
use perfpipe_common::{BuildId, BuildIdEntry, ByteOrder, FileOffset, Pid, Records};
use perfpipe_system::cache;
use rustix::fs::{Mode, OFlags};

use super::copier::Job;
use super::store::Store;
use crate::build_ids::user_entry;

/// A process that has ended mostly saw the same files as an ancestor that still runs.
const ANCESTORS_TRIED: usize = 8;

/// What tells a mapped file from others of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Mark {
    Build(BuildId),
    Inode(u64),
}

pub struct Finder {
    store: Arc<Store>,
    jobs: Sender<Job>,
    /// A file that could not be reached is not among these, since the next process may give a way to it.
    reached: HashSet<(Vec<u8>, Mark)>,
    handled: HashSet<BuildId>,
    parents: HashMap<Pid, Pid>,
    build_ids: Vec<BuildIdEntry>,
}

impl Finder {
    pub fn new(store: Arc<Store>, jobs: Sender<Job>) -> Finder {
        let (reached, handled, parents, build_ids) = Default::default();
        Finder { store, jobs, reached, handled, parents, build_ids }
    }

    /// Gives the ids of the files whose maps had none.
    pub fn run(mut self, batches: &Receiver<Option<Vec<u8>>>) -> Vec<BuildIdEntry> {
        for batch in batches.iter().map_while(|batch| batch) {
            for record in Records::new(&batch, FileOffset(0), ByteOrder::NATIVE).flatten() {
                match record.kind {
                    RecordType::MMAP2 => _ = Mmap::decode(&record, record.body()).map(|map| self.keep(&map)),
                    RecordType::FORK => {
                        let task =
                            Task::decode(&record, record.body()).filter(|task| task.pid != task.parent_pid);
                        self.parents.extend(task.map(|task| (task.pid, task.parent_pid)));
                    }
                    _ => {}
                }
            }
        }
        self.build_ids
    }

    fn keep(&mut self, map: &Mmap<'_>) {
        let mark = match map.identity {
            _ if !map.is_executable() || map.mode.is_kernel() => return,
            FileIdentity::BuildId(id) if !id.is_blank() => Mark::Build(id),
            FileIdentity::Inode { inode, .. } if inode != 0 => Mark::Inode(inode),
            _ => return,
        };
        let key = (map.path.to_vec(), mark);
        if self.reached.contains(&key) {
            return;
        }
        let Some((file, is_in_place)) = self.reach(map, mark) else { return };
        self.reached.insert(key);
        let Some(id) = BuildId::of_elf(&file).filter(|id| !id.is_blank()) else { return };
        // A row holds for every map of its path, so a container's file gets one only if the host has none.
        if matches!(mark, Mark::Inode(_)) && (is_in_place || open_regular(map.path).is_none()) {
            self.build_ids.push(user_entry(map.path.to_vec(), id));
        }
        if self.handled.insert(id)
            && !self.store.has_binary(id, &file)
            && !self.store.link(map.path, id, &file)
        {
            _ = self.jobs.send(Job { path: map.path.to_vec(), id, file, is_in_place });
        }
    }

    /// Also says whether the map's path leads to the file from here.
    fn reach(&self, map: &Mmap<'_>, mark: Mark) -> Option<(File, bool)> {
        let open = |place: &[u8]| {
            open_regular(place).filter(|file| match mark {
                Mark::Build(id) => BuildId::of_elf(file).is_some_and(|found| found.matches(&id)),
                Mark::Inode(inode) => file.metadata().is_ok_and(|file| file.ino() == inode),
            })
        };
        let path = cache::without_deleted(map.path);
        if let Some(file) = open(path) {
            return Some((file, true));
        }
        // The first needs privilege, and the second finds only the program, but both reach a deleted file.
        let (pid, end) = (map.pid, map.start.0.saturating_add(map.length));
        let links = [format!("/proc/{pid}/map_files/{:x}-{end:x}", map.start.0), format!("/proc/{pid}/exe")];
        let family = std::iter::successors(Some(pid), |pid| self.parents.get(pid).copied());
        let roots = family
            .take(1 + ANCESTORS_TRIED)
            .map(|pid| [format!("/proc/{pid}/root").as_bytes(), path].concat());
        links
            .into_iter()
            .map(String::into_bytes)
            .chain(roots)
            .find_map(|place| open(&place))
            .map(|file| (file, false))
    }
}

/// The path is another user's to choose, and opening a FIFO can block and opening a device can set it off.
/// So the file is pinned and examined first.
fn open_regular(path: &[u8]) -> Option<File> {
    let pinned = rustix::fs::open(OsStr::from_bytes(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let pinned = File::from(pinned.ok()?);
    pinned.metadata().ok().filter(|file| file.is_file())?;
    File::open(format!("/proc/self/fd/{}", pinned.as_raw_fd())).ok()
}
