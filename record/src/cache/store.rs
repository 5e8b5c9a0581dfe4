//! Writes to the build-id cache. A name appears only when its file is whole, and no link is followed.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use perfpipe_common::BuildId;
use perfpipe_system::cache;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, mkdirat, openat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

/// Package managers replace the files here by renaming, so a second name keeps the old content.
const SYSTEM_FOLDERS: [&str; 7] =
    ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib", "/bin/", "/sbin/", "/nix/store/"];
const FOLDER_FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub struct Store {
    root: OwnedFd,
    drafts: AtomicU64,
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
        Ok(Store { root, drafts: AtomicU64::new(0) })
    }

    pub fn open_cached(&self, path: &[u8], id: BuildId) -> Option<File> {
        let place = cache::link(id).join(cache::file_name(path));
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(&self.root, place, flags, Mode::empty()).ok().map(File::from)
    }

    /// A link that was rewritten in place does not count, nor a stripped copy of a fuller `original`.
    pub fn has_binary(&self, id: BuildId, original: &File) -> bool {
        let size = |file: &File| file.metadata().map_or(0, |file| file.len());
        let cached = self.open_cached(b"/", id);
        cached.is_some_and(|cached| size(&cached) >= size(original) && BuildId::of_elf(&cached) == Some(id))
    }

    /// Gives the file a second name in the cache, if nothing is likely to rewrite it and the system allows.
    pub fn link(&self, path: &[u8], id: BuildId, file: &File) -> bool {
        let is_system = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder.as_bytes()));
        // A second name would keep a set-user-ID program alive after its security update.
        let is_plain = file.metadata().is_ok_and(|file| file.uid() == 0 && file.mode() & 0o6022 == 0);
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link =
            |folder: &OwnedFd, draft: &str| Ok(linkat(CWD, &source, folder, draft, AtFlags::SYMLINK_FOLLOW)?);
        is_system && is_plain && self.add(path, id, link).is_ok()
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
        let entry = cache::entry(path, id);
        self.replace(&entry.join(cache::file_name(path)), make)?;
        self.replace(&cache::link(id), |folder, draft| {
            Ok(symlinkat(cache::link_target(&entry), folder, draft)?)
        })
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
        let draft = format!(".draft-{}-{}", std::process::id(), self.drafts.fetch_add(1, Ordering::Relaxed));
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
