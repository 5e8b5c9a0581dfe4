//! Keeps other users from choosing what a stage reads or writes, which matters most for root.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use perfpipe_common::text::printable_path;
use perfpipe_common::{Pid, Uid};

const WRITABLE_BY_ALL: u32 = 0o002;
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// Whether it belongs neither to this user nor to root.
pub fn is_foreign(file: &Metadata) -> bool {
    ![0, rustix::process::geteuid().as_raw()].contains(&file.uid())
}

/// Who owns the files that a running process creates.
pub fn user_of(pid: Pid) -> Option<Uid> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let users = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Uid:"))?;
    str::from_utf8(users).ok()?.split_whitespace().next_back()?.parse().ok().map(Uid)
}

/// Whether another user decides what an input holds. One that does not exist is nobody's.
pub fn is_foreign_input(path: &Path) -> bool {
    let is_theirs =
        |path: &Path| fs::metadata(path).is_ok_and(|file| is_foreign(&file)) || planted_on(path).is_some();
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let mut pieces = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"data"));
    is_theirs(path) || pieces.any(|piece| is_theirs(&piece.path()))
}

/// Refuses a path through which another user would decide where the output goes. A link to a regular file
/// passes, because an output takes its place and does not follow it.
pub fn check_output(path: &Path) -> io::Result<()> {
    let is_foreign_link = fs::symlink_metadata(path).is_ok_and(|link| link.is_symlink() && is_foreign(&link));
    let planted = match fs::metadata(path).is_ok_and(|target| !target.is_file()) {
        true if is_foreign_link => Some(path.to_owned()),
        true => planted_on(path),
        false => planted_on(folder_of(path)),
    };
    planted.map_or(Ok(()), |planted| {
        let shown = printable_path(&planted);
        Err(io::Error::other(format!("{shown} is another user's link or pipe, which could lead anywhere")))
    })
}

/// Makes or takes over a folder, so that no other user has put anything there or can do so later.
pub fn claim_folder(path: &Path) -> io::Result<()> {
    check_output(path)?;
    fs::create_dir_all(path)?;
    let folder = fs::metadata(path)?;
    let theirs = || io::Error::other("it, or a file in it, belongs to another user");
    if is_foreign(&folder) {
        return Err(theirs());
    }
    // Not every file system keeps modes.
    _ = fs::set_permissions(path, Permissions::from_mode(folder.mode() & !WRITABLE_BY_OTHERS));
    let mut entries = fs::read_dir(path)?.flatten().flat_map(|entry| entry.metadata());
    if entries.any(|entry| is_foreign(&entry)) { Err(theirs()) } else { Ok(()) }
}

/// The first planted step on the way to `path`, which may lie behind links of one's own.
fn planted_on(path: &Path) -> Option<PathBuf> {
    /// The kernel gives up after as many.
    const MOST_LINKS: usize = 40;
    let mut ways = vec![path.to_owned()];
    for _ in 0..=MOST_LINKS {
        for step in ways.pop()?.ancestors() {
            if is_planted(step) {
                return Some(step.to_owned());
            }
            ways.extend(fs::read_link(step.components()).map(|target| folder_of(step).join(target)));
        }
    }
    None
}

/// Whether it is another user's link or FIFO, in a shared folder. Only root is wary of a group's folders.
fn is_planted(path: &Path) -> bool {
    let shared = if rustix::process::geteuid().is_root() { WRITABLE_BY_OTHERS } else { WRITABLE_BY_ALL };
    let is_redirection =
        |file: Metadata| (file.is_symlink() || file.file_type().is_fifo()) && is_foreign(&file);
    // Without the trailing slash, which would have a link followed.
    fs::symlink_metadata(path.components()).is_ok_and(is_redirection)
        && fs::metadata(folder_of(path)).is_ok_and(|folder| folder.mode() & shared != 0)
}

/// The folder that a path lies in, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
