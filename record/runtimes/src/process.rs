//! What `/proc` says of an observed process, and the files that it sees.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use perfpipe_common::Pid;
use perfpipe_system::family;
use rustix::fs::{Mode, OFlags};

/// The way from here to a path as the process sees it.
pub fn path(pid: Pid, path: &str) -> String {
    format!("/proc/{pid}/{}/{path}", if path.starts_with('/') { "root" } else { "cwd" })
}

/// Opens a regular file. The process chooses the path, and opening a FIFO or a device would have effects.
pub fn open(pid: Pid, name: &str) -> Option<File> {
    let pinned =
        File::from(rustix::fs::open(path(pid, name), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?);
    pinned.metadata().ok().filter(fs::Metadata::is_file)?;
    File::open(format!("/proc/self/fd/{}", pinned.as_raw_fd())).ok()
}

/// A field of its `stat`, as `proc(5)` numbers them, from the third on.
pub fn statistic(pid: Pid, field: usize) -> Option<u64> {
    family::statistics(format!("/proc/{pid}/stat"), field)?.next()
}

/// The path of the program that it runs.
pub fn program(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// The id by which it knows itself, which differs in a container.
pub fn own_id(pid: Pid) -> Option<Pid> {
    let status = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
    let ids = status.lines().find_map(|line| line.strip_prefix("NStgid:"))?;
    ids.split_whitespace().next_back()?.parse().ok().map(Pid)
}

/// The value that a variable had when it started.
pub fn variable(pid: Pid, name: &str) -> Option<String> {
    let all = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/environ")).ok()?).into_owned();
    all.split('\0')
        .find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
        .filter(|value| !value.is_empty())
        .map(str::to_owned)
}
