//! Opens a path that is someone else's to choose, such as one in a recording or in a process's maps.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::path::Arg;

/// Opens nothing but a regular file, because opening a FIFO can block and opening a device can set it off.
pub fn open_regular(path: &Path) -> io::Result<File> {
    open_regular_at(CWD, path, |_| true)
}

/// The same from a `folder`, and only for a file that `is_wanted`.
pub fn open_regular_at(
    folder: BorrowedFd<'_>,
    path: impl Arg + Copy,
    is_wanted: impl Fn(&Stat) -> bool,
) -> io::Result<File> {
    let checked = |file: OwnedFd| match rustix::fs::fstat(&file)? {
        stat if !FileType::from_raw_mode(stat.st_mode).is_file() => {
            Err(io::Error::other("not a regular file"))
        }
        stat if !is_wanted(&stat) => Err(io::ErrorKind::NotFound.into()),
        _ => Ok(file),
    };
    let pinned = checked(rustix::fs::openat(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match rustix::fs::open(format!("/proc/self/fd/{}", pinned.as_raw_fd()), flags, Mode::empty()) {
        // Without `/proc`, another file may have taken the path meanwhile.
        Err(Errno::NOENT) => checked(rustix::fs::openat(folder, path, flags, Mode::empty())?).map(File::from),
        file => Ok(file?.into()),
    }
}
