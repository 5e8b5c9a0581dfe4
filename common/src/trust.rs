//! Keeps other users from choosing what a stage reads or writes, which matters most for root.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use crate::text::printable_path;

/// Whether it belongs neither to this user nor to root.
pub fn is_foreign(file: &Metadata) -> bool {
    ![0, rustix::process::geteuid().as_raw()].contains(&file.uid())
}

/// Whether another user decides what an input holds. One that does not exist is nobody's.
pub fn is_foreign_input(path: &Path) -> bool {
    let is_theirs = |path: &Path| fs::metadata(path).is_ok_and(|file| is_foreign(&file));
    is_theirs(path) || is_theirs(&path.join("data")) || path.ancestors().any(is_planted)
}

/// Refuses a path through which another user would decide where the output goes. A link to a regular file
/// passes, because an output takes its place and does not follow it.
pub fn check_output(path: &Path) -> io::Result<()> {
    let is_foreign_link = fs::symlink_metadata(path).is_ok_and(|link| link.is_symlink() && is_foreign(&link));
    let is_written_in_place = fs::metadata(path).is_ok_and(|target| !target.is_file());
    let own = Some(path).filter(|_| is_written_in_place && (is_foreign_link || is_planted(path)));
    match own.or_else(|| path.ancestors().skip(1).find(|folder| is_planted(folder))) {
        Some(planted) => Err(io::Error::other(format!(
            "{} is another user's link or pipe, which could lead anywhere",
            printable_path(planted)
        ))),
        None => Ok(()),
    }
}

/// Whether it is another user's link or FIFO, in a folder that anyone can write to.
fn is_planted(path: &Path) -> bool {
    const WRITABLE_BY_ALL: u32 = 0o002;
    let is_redirection =
        |file: Metadata| (file.is_symlink() || file.file_type().is_fifo()) && is_foreign(&file);
    // Without the trailing slash, which would have a link followed.
    fs::symlink_metadata(path.components()).is_ok_and(is_redirection)
        && fs::metadata(folder_of(path)).is_ok_and(|folder| folder.mode() & WRITABLE_BY_ALL != 0)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
