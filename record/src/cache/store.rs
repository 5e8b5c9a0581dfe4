//! Writes to the build-id cache. A name appears only when its file is whole, no link is followed, and what perf has
//! put there stays as it is.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use perfpipe_common::BuildId;
use perfpipe_system::cache;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, linkat, mkdirat, openat, renameat,
    symlinkat, unlinkat, utimensat,
};
use rustix::io::Errno;

const DRAFT: &str = ".draft-";
const FOLDER_FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub struct Store {
    pub folder: PathBuf,
    root: OwnedFd,
    drafts: AtomicU64,
}

/// One build in the cache.
#[derive(Debug)]
pub struct Build {
    pub id: BuildId,
    /// The path that it had.
    pub original: Vec<u8>,
    /// What removing it would free.
    pub size: u64,
    pub used_at: SystemTime,
    /// Its folder, from the cache.
    entry: PathBuf,
}

impl Store {
    /// Another user's folder is refused, as under `sudo -E`: they could read and redirect what root writes.
    pub fn open(folder: &Path) -> io::Result<Store> {
        let me = rustix::process::geteuid().as_raw();
        let check =
            |is_safe| if is_safe { Ok(()) } else { Err(io::Error::other("it belongs to another user")) };
        let nearest = folder.ancestors().find_map(|folder| fs::symlink_metadata(folder).ok());
        check(nearest.is_none_or(|nearest| [0, me].contains(&nearest.uid())))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let root = openat(CWD, folder, FOLDER_FLAGS, Mode::empty())?;
        check(rustix::fs::fstat(&root)?.st_uid == me)?;
        Ok(Store { folder: folder.to_owned(), root, drafts: AtomicU64::new(0) })
    }

    pub fn open_cached(&self, path: &[u8], id: BuildId) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let places = cache::places(id, cache::file_name(path));
        places.iter().find_map(|place| openat(&self.root, place, flags, Mode::empty()).ok().map(File::from))
    }

    /// A link that was rewritten in place does not count, nor a stripped copy of a fuller `original`.
    pub fn has_binary(&self, id: BuildId, original: &File) -> bool {
        let size = |file: &File| file.metadata().map_or(0, |file| file.len());
        let cached = self.open_cached(b"/", id);
        cached.is_some_and(|cached| size(&cached) >= size(original) && id.is_of(&cached))
    }

    /// Gives the file a second name in the cache, if nothing is likely to rewrite it and the system allows.
    pub fn link(&self, path: &[u8], id: BuildId, file: &File) -> bool {
        // A second name would keep a set-user-ID program alive after its security update.
        let is_plain = file.metadata().is_ok_and(|file| file.uid() == 0 && file.mode() & 0o6022 == 0);
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link =
            |folder: &OwnedFd, draft: &str| Ok(linkat(CWD, &source, folder, draft, AtFlags::SYMLINK_FOLLOW)?);
        cache::is_of_package_manager(path) && is_plain && self.add(path, id, link).is_ok()
    }

    /// Adds a new file, which `fill` writes. It is private, as the original may have been.
    pub fn write(
        &self,
        path: &[u8],
        id: BuildId,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        self.add(path, id, |folder, draft| {
            fill(&openat(folder, draft, flags, Mode::RUSR | Mode::WUSR)?.into())
        })
    }

    pub fn free_bytes(&self) -> Option<u64> {
        rustix::fs::fstatvfs(&self.root).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn add(
        &self,
        path: &[u8],
        id: BuildId,
        make: impl FnOnce(&OwnedFd, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        let usual = cache::entry(path, id);
        let is_taken = self.folder.join(&usual).join(cache::file_name(path)).exists();
        let aside = || Path::new(cache::OWN_FOLDER).join("aside").join(&usual);
        let own = self.target_of(&cache::own_link(id));
        let entry = own.clone().unwrap_or_else(|| if is_taken { aside() } else { usual.clone() });
        let point = |folder: &OwnedFd, draft: &str| Ok(symlinkat(cache::link_target(&entry), folder, draft)?);
        // The mark comes first, so that another recorder never takes the file for perf's.
        self.replace(&cache::own_link(id), point)?;
        self.replace(&entry.join(cache::file_name(path)), make)?;
        // perf would take a build that only its content names for one that has that id.
        if id.is_of_content() || self.folder.join(cache::link(id)).exists() {
            Ok(())
        } else {
            self.replace(&cache::link(id), point)
        }
    }

    /// Whether anything has been added since it was opened.
    pub fn has_grown(&self) -> bool {
        self.drafts.load(Ordering::Relaxed) > 0
    }

    pub fn mark_as_used(&self, id: BuildId) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        _ = utimensat(&self.root, cache::own_link(id), &times, AtFlags::SYMLINK_NOFOLLOW);
    }

    /// Those that perfpipe has put there.
    pub fn own_builds(&self) -> Vec<Build> {
        let folder = cache::own_link(BuildId::default());
        self.names_in(&folder)
            .filter_map(|name| self.build(BuildId::from_hex(&name)?, cache::own_link))
            .collect()
    }

    pub fn all_builds(&self) -> Vec<Build> {
        let links = Path::new(".build-id");
        let ids = self
            .names_in(links)
            .flat_map(|start| self.names_in(&links.join(&start)).map(move |rest| start.clone() + &rest));
        let ids = ids.filter_map(|digits| BuildId::from_hex(&digits));
        let of_perf = ids.filter(|&id| self.target_of(&cache::own_link(id)).is_none());
        let all = of_perf.filter_map(|id| self.build(id, cache::link)).chain(self.own_builds());
        all.filter(|build| self.folder.join(&build.entry).join(cache::file_name(&build.original)).exists())
            .collect()
    }

    /// For one of [`own_builds`](Self::own_builds). If perf has added to it since, it only becomes perf's.
    pub fn remove(&self, build: &Build) -> io::Result<()> {
        let name = cache::file_name(&build.original);
        if self.names_in(&build.entry).all(|other| other == name || other.starts_with(DRAFT)) {
            if self.target_of(&cache::link(build.id)).as_ref() == Some(&build.entry) {
                fs::remove_file(self.folder.join(cache::link(build.id)))?;
            }
            for file in self.names_in(&build.entry) {
                fs::remove_file(self.folder.join(&build.entry).join(file))?;
            }
            let folders = build.entry.ancestors().filter(|folder| !folder.as_os_str().is_empty());
            _ = folders.map(|folder| self.folder.join(folder)).try_for_each(fs::remove_dir);
        }
        fs::remove_file(self.folder.join(cache::own_link(build.id)))
    }

    fn build(&self, id: BuildId, link: fn(BuildId) -> PathBuf) -> Option<Build> {
        let entry = self.target_of(&link(id))?;
        let path =
            entry.strip_prefix(Path::new(cache::OWN_FOLDER).join("aside")).unwrap_or(&entry).parent()?;
        let path = path.as_os_str().as_bytes();
        let original = if path.starts_with(b"[") { path.to_vec() } else { [b"/", path].concat() };
        let files =
            self.names_in(&entry).flat_map(|name| fs::symlink_metadata(self.folder.join(&entry).join(name)));
        let size = files.filter(|file| file.nlink() == 1).map(|file| file.len()).sum();
        let used_at = fs::symlink_metadata(self.folder.join(link(id))).ok()?.modified().ok()?;
        Some(Build { id, original, size, used_at, entry })
    }

    /// The folder that a link leads to, if that is within the cache.
    fn target_of(&self, link: &Path) -> Option<PathBuf> {
        let target = fs::read_link(self.folder.join(link)).ok()?;
        let entry = target.strip_prefix(cache::link_target(Path::new(""))).ok()?;
        entry.components().all(|part| matches!(part, Component::Normal(_))).then(|| entry.to_owned())
    }

    fn names_in(&self, folder: &Path) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.folder.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    fn replace(&self, place: &Path, make: impl FnOnce(&OwnedFd, &str) -> io::Result<()>) -> io::Result<()> {
        let mut folder = self.root.as_fd().try_clone_to_owned()?;
        for name in place.parent().into_iter().flatten() {
            match mkdirat(&folder, name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            folder = openat(&folder, name, FOLDER_FLAGS | OFlags::NOFOLLOW, Mode::empty())?;
        }
        let draft = format!("{DRAFT}{}-{}", std::process::id(), self.drafts.fetch_add(1, Ordering::Relaxed));
        let name = place.file_name().unwrap_or_default();
        let result = make(&folder, &draft).and_then(|()| Ok(renameat(&folder, &draft, &folder, name)?));
        // A rename between two names of one file leaves both.
        _ = unlinkat(&folder, &draft, AtFlags::empty());
        result
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn shell() -> (File, BuildId) {
        let file = File::open("/bin/sh").unwrap();
        let id = BuildId::of_elf(&file).unwrap();
        (file, id)
    }

    #[test]
    fn a_copy_counts_only_while_it_is_the_build() {
        let (folder, (file, id)) = (tempfile::tempdir().unwrap(), shell());
        let (store, bytes) = (Store::open(folder.path()).unwrap(), fs::read("/bin/sh").unwrap());
        assert!(!store.has_binary(id, &file));
        store.write(b"/opt/sh (deleted)", id, |mut copy| copy.write_all(&bytes)).unwrap();
        assert!(store.has_binary(id, &file));
        fs::write(folder.path().join(format!("opt/sh/{id}/elf")), vec![0; bytes.len()]).unwrap();
        assert!(!store.has_binary(id, &file));
    }

    #[test]
    fn a_failed_copy_leaves_no_file() {
        let (folder, (_, id)) = (tempfile::tempdir().unwrap(), shell());
        let store = Store::open(folder.path()).unwrap();
        assert!(store.write(b"/sh", id, |_| Err(io::Error::other("full"))).is_err());
        assert_eq!(fs::read_dir(folder.path().join(format!("sh/{id}"))).unwrap().count(), 0);
        assert!(!folder.path().join(".build-id").exists());
    }

    #[test]
    fn a_link_in_the_cache_is_not_followed() {
        let [folder, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(elsewhere.path(), folder.path().join("opt")).unwrap();
        assert!(Store::open(folder.path()).unwrap().write(b"/opt/sh", shell().1, |_| Ok(())).is_err());
        assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_file_that_a_build_may_rewrite_is_not_linked() {
        let (folder, (file, id)) = (tempfile::tempdir().unwrap(), shell());
        assert!(!Store::open(folder.path()).unwrap().link(b"/home/me/sh", id, &file));
    }
}
