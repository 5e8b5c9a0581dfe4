//! The build ids of mapped files, each read once however many processes map it.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::records::Identification;
use perfpipe_common::{BuildId, BuildIdEntry, Encoder, Pid, Timestamp};
use perfpipe_system::open_regular_at;
use rustix::fs::{CWD, Stat};

use crate::maps::{FileId, Mapping};

#[derive(Clone, Copy, Debug)]
struct Binary {
    id: Option<BuildId>,
    /// What stands in for it.
    content: Option<BuildId>,
    /// Its path leads to another file from here, or to none: it is in a container, or was deleted.
    is_foreign: bool,
}

/// Binaries by device and inode, and then by path: a file can have several, and the subvolumes of
/// btrfs show different files under the same numbers.
#[derive(Debug, Default)]
struct Index(HashMap<FileId, Vec<(Vec<u8>, Binary)>>);

impl Index {
    fn get(&self, mapping: &Mapping<'_>) -> Option<Binary> {
        let paths = self.0.get(&mapping.file)?;
        paths.iter().find(|(path, _)| path == mapping.name).map(|(_, binary)| *binary)
    }

    fn insert(&mut self, mapping: &Mapping<'_>, binary: Binary) {
        self.0.entry(mapping.file).or_default().push((mapping.name.to_vec(), binary));
    }
}

/// What all workers have found.
#[derive(Debug)]
pub struct Binaries {
    index: Mutex<Index>,
    /// Whether a file without a build id gets one that is made of its content.
    identifies: bool,
}

impl Binaries {
    pub fn new(identifies: bool) -> Binaries {
        Binaries { index: Mutex::default(), identifies }
    }

    /// The records that say which builds the files without an id are.
    pub fn identifications(&self) -> Vec<u8> {
        let (index, mut records) = (self.lock(), Vec::new());
        let files = index
            .0
            .iter()
            .flat_map(|(file, paths)| paths.iter().map(|(path, binary)| (path, file.inode, binary.content)));
        let mut files = Vec::from_iter(files.filter(|(.., id)| id.is_some()));
        files.sort_unstable();
        for (path, inode, id) in files {
            let identification = Identification { path, inode, generation: 0, from: Timestamp(0), id };
            _ = identification.encode(&mut Encoder::native(&mut records));
        }
        records
    }

    pub fn cache(&self) -> BinaryCache<'_> {
        BinaryCache { shared: self, own: Index::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The rows of the build-id table, sorted by path.
    ///
    /// Readers apply a row to every map of that path. So where a path stands for several builds, only
    /// the one that it leads to from here has a row; the maps of the others carry their own ids.
    pub fn into_table(self) -> Vec<BuildIdEntry> {
        let found = std::mem::take(&mut self.lock().0).into_values().flatten();
        let mut rows: Vec<_> =
            found.filter_map(|(path, binary)| Some((path, binary.is_foreign, binary.id?))).collect();
        rows.sort_unstable();
        let row_of_path = |builds: &[(Vec<u8>, bool, BuildId)]| {
            let (path, is_foreign, id) = builds.first()?.clone();
            let is_clear = !is_foreign || builds.iter().all(|build| build.2 == id);
            is_clear.then_some(BuildIdEntry { mode: CpuMode::User, machine: Pid::NONE, path, id })
        };
        rows.chunk_by(|a, b| a.0 == b.0).filter_map(row_of_path).collect()
    }
}

/// One worker's view of [`Binaries`], which takes the lock only for a file that is new to it.
#[derive(Debug)]
pub struct BinaryCache<'a> {
    shared: &'a Binaries,
    own: Index,
}

impl BinaryCache<'_> {
    /// Notes the mapped file for the table, and gives its build id if its path would not find it.
    pub fn foreign_build_id(&mut self, mapping: &Mapping<'_>, task: BorrowedFd<'_>) -> Option<BuildId> {
        if mapping.file.inode == 0 || !mapping.name.starts_with(b"/") {
            return None;
        }
        let binary = self.own.get(mapping).or_else(|| self.learn(mapping, task))?;
        binary.id.filter(|_| binary.is_foreign)
    }

    /// A file that cannot be opened is not remembered, since the next process may give a way to it.
    fn learn(&mut self, mapping: &Mapping<'_>, task: BorrowedFd<'_>) -> Option<Binary> {
        let known = self.shared.lock().get(mapping);
        let binary = known.or_else(|| {
            let binary = examine(mapping, task, self.shared.identifies)?;
            self.shared.lock().insert(mapping, binary);
            Some(binary)
        })?;
        self.own.insert(mapping, binary);
        Some(binary)
    }
}

fn examine(mapping: &Mapping<'_>, task: BorrowedFd<'_>, identifies: bool) -> Option<Binary> {
    let read = |file: File| {
        let id = BuildId::of_elf(&file).filter(|id| !id.is_blank());
        let content = (identifies && id.is_none() && BuildId::is_elf(&file)).then(|| BuildId::of_file(&file));
        Binary { id, content: content.flatten(), is_foreign: false }
    };
    let FileId { major, minor, inode } = mapping.file;
    let has_inode = |stat: &Stat| stat.st_ino == inode;
    let is_mapped = |stat: &Stat| has_inode(stat) && stat.st_dev == rustix::fs::makedev(major, minor);
    if let Ok(file) = open_regular_at(CWD, mapping.name, is_mapped) {
        return Some(read(file));
    }
    // `map_files` is exact but needs privilege. For the rest the device is no guide, because overlayfs
    // and btrfs show another one in `maps` than in `stat`.
    let file = open_regular_at(task, mapping.link().as_bytes(), |_| true)
        .or_else(|_| open_regular_at(task, &[b"root", mapping.name].concat()[..], has_inode))
        .or_else(|_| open_regular_at(task, "exe", has_inode))
        .or_else(|_| open_regular_at(CWD, mapping.name, has_inode))
        .ok()?;
    let binary = read(file);
    let id_from_here =
        open_regular_at(CWD, mapping.name, |_| true).ok().and_then(|file| BuildId::of_elf(&file));
    Some(Binary { is_foreign: binary.id != id_from_here, ..binary })
}
