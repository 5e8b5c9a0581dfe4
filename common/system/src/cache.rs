//! The layout of perf's build-id cache.
//!
//! A build's files are in `CACHE/ORIGINAL/PATH/ID/`, and readers find that through the link
//! `CACHE/.build-id/XX/REST`. Those that perfpipe has put there have a second link, `CACHE/.perfpipe/builds/ID`.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfpipe_common::BuildId;

/// The cache's name in a home folder, and beneath `--symfs`.
pub const FOLDER_NAME: &str = ".debug";
/// The path under which the kernel is kept.
pub const KERNEL: &[u8] = b"[kernel.kallsyms]";
/// The path under which the kernel's library for user space is kept.
pub const VDSO: &[u8] = b"[vdso]";
/// The same for 32-bit programs on a 64-bit kernel.
pub const VDSO_32: &[u8] = b"[vdso32]";
/// The part of the cache that perf does not know.
pub const OWN_FOLDER: &str = ".perfpipe";

/// Where this user's cache is.
pub fn folder() -> Option<PathBuf> {
    let chosen = env::var_os("PERF_BUILDID_DIR").filter(|folder| !folder.is_empty());
    chosen.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(FOLDER_NAME)))
}

/// The link to a build's folder, from the cache or from another root of this kind.
pub fn link(id: BuildId) -> PathBuf {
    let hex = id.to_string();
    let (folder, rest) = hex.split_at(hex.len().min(2));
    [".build-id", folder, rest].iter().collect()
}

/// The link that marks a build as perfpipe's. It also leads to one that perf's link has no sound copy of.
pub fn own_link(id: BuildId) -> PathBuf {
    [OWN_FOLDER, "builds", &id.to_string()].iter().collect()
}

/// Where a build's file of this name may be, from the cache, in the order to try.
pub fn places(id: BuildId, name: &str) -> [PathBuf; 2] {
    [own_link(id).join(name), link(id).join(name)]
}

/// The folder of a build, from the cache. Whatever `path` says, it lies within the cache.
pub fn entry(path: &[u8], id: BuildId) -> PathBuf {
    let parts = Path::new(OsStr::from_bytes(without_deleted(path))).components();
    parts.filter(|part| matches!(part, Component::Normal(_))).collect::<PathBuf>().join(id.to_string())
}

/// What the [`link`] to `entry` holds.
pub fn link_target(entry: &Path) -> PathBuf {
    Path::new("../..").join(entry)
}

/// The name of the file in the [`entry`] for `path`.
pub fn file_name(path: &[u8]) -> &'static str {
    match path {
        KERNEL => "kallsyms",
        VDSO | VDSO_32 => "vdso",
        _ => "elf",
    }
}

/// The time of writing that a copy gets once it is known to have this id. Any later write gives it other nanoseconds.
pub fn sealed(id: BuildId, written_at: SystemTime) -> SystemTime {
    let seconds = written_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let mark =
        id.as_bytes().iter().fold(0_u32, |mark, &byte| mark.wrapping_mul(31).wrapping_add(byte.into()));
    SystemTime::UNIX_EPOCH + Duration::new(seconds, 1 + mark % 999_999_999)
}

/// Package managers replace their files by renaming, so a second name keeps the old content.
pub fn is_of_package_manager(path: &[u8]) -> bool {
    const FOLDERS: [&str; 7] =
        ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib", "/bin/", "/sbin/", "/nix/store/"];
    FOLDERS.iter().any(|folder| path.starts_with(folder.as_bytes()))
}

/// The path that a mapped file had, without the kernel's mark that it is gone.
pub fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_stays_within_the_cache() {
        let id = BuildId::new(&[0xab, 0xcd, 0xef]);
        assert_eq!(entry(b"/../bin/./app (deleted)", id), Path::new("bin/app/abcdef"));
        assert_eq!(link(id), Path::new(".build-id/ab/cdef"));
    }
}
