//! Finds processes and threads in `/proc`, and reads their small files.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail};
use perfpipe_common::text::printable_path;
use perfpipe_common::{Pid, Tid};
use rustix::fs::{CWD, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::Target;

/// `PF_KTHREAD`, among the flags in `stat`.
const KERNEL_THREAD: u64 = 0x0020_0000;

/// The root of a proc file system.
#[derive(Debug)]
pub struct Procfs(OwnedFd);

impl Procfs {
    pub fn open(root: &Path) -> Result<Procfs> {
        let folder = open_folder(CWD, root);
        folder.map(Procfs).with_context(|| format!("cannot open {}; is it mounted?", printable_path(root)))
    }

    /// The processes that `target` stands for, each once, and a warning for each that cannot be found.
    /// One that has just ended must not cost the others, so it is an error only if none is left.
    pub fn select(&self, target: &Target) -> Result<(Vec<Pid>, Vec<String>)> {
        let found: Vec<Result<Pid>> = match target {
            Target::All => {
                let numbers = numbered_entries(self.0.as_fd(), ".").context("cannot list the processes")?;
                if numbers.is_empty() {
                    bail!("/proc lists no process: mount it with `mount -t proc proc /proc`");
                }
                numbers.into_iter().map(Pid).map(Ok).collect()
            }
            Target::User(uid) => {
                let is_owned = |pid: &Pid| {
                    let folder = rustix::fs::statat(&self.0, pid.to_string(), rustix::fs::AtFlags::empty());
                    folder.is_ok_and(|folder| folder.st_uid == *uid)
                };
                self.select(&Target::All)?.0.into_iter().filter(is_owned).map(Ok).collect()
            }
            Target::Processes(pids) => {
                pids.iter().map(|pid| self.process_of(pid.main_thread(), "process")).collect()
            }
            Target::Threads(tids) => tids.iter().map(|&tid| self.process_of(tid, "thread")).collect(),
        };
        let mut pids: Vec<Pid> = found.iter().flatten().copied().collect();
        let mut errors = found.into_iter().filter_map(Result::err);
        if pids.is_empty()
            && let Some(error) = errors.next()
        {
            return Err(error);
        }
        pids.sort_unstable();
        pids.dedup();
        Ok((pids, errors.map(|error| format!("{error:#}")).collect()))
    }

    fn process_of(&self, tid: Tid, noun: &str) -> Result<Pid> {
        let mut status = Vec::new();
        let read = |mut file: File| file.read_to_end(&mut status);
        match open_file(self.0.as_fd(), &format!("{tid}/status")).and_then(read) {
            Err(error) if has_vanished(&error) => {
                bail!("there is no {noun} {tid}: it may have ended; `ps -eL` lists those that run")
            }
            result => result.with_context(|| format!("cannot read the status of {noun} {tid}"))?,
        };
        let group = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Tgid:"));
        let pid = group.and_then(|digits| decimal(digits.trim_ascii()));
        pid.map(Pid).with_context(|| format!("the status of {noun} {tid} does not name its process"))
    }

    /// A task's folder. Once open, it cannot come to mean a later task with the same number.
    /// Every thread has one, although only those of main threads are listed.
    pub fn task(&self, tid: Tid) -> io::Result<OwnedFd> {
        open_folder(self.0.as_fd(), Path::new(&tid.to_string()))
    }
}

/// What is needed of a process's `stat` file.
#[derive(Debug, PartialEq, Eq)]
pub struct Stat<'a> {
    pub name: &'a [u8],
    pub parent: Pid,
    pub is_kernel_thread: bool,
    /// The main thread has exited. Other threads may still run.
    pub is_zombie: bool,
    pub threads: u64,
}

impl Stat<'_> {
    pub fn parse(text: &[u8]) -> Option<Stat<'_>> {
        // The name may hold any byte, parentheses included, but no later field does.
        let (open, close) = (memchr::memchr(b'(', text)?, memchr::memrchr(b')', text)?);
        let mut fields = text[close + 1..].trim_ascii().split(|&byte| byte == b' ');
        Some(Stat {
            name: text.get(open + 1..close)?,
            is_zombie: matches!(fields.next()?, b"Z" | b"X"),
            parent: Pid(decimal(fields.next()?)?),
            is_kernel_thread: decimal::<u64>(fields.nth(4)?)? & KERNEL_THREAD != 0,
            threads: decimal(fields.nth(10)?)?,
        })
    }
}

/// Whether the error only means that the task has ended.
pub fn has_vanished(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH))
}

fn open_folder(parent: BorrowedFd<'_>, path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(parent, path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

pub fn open_file(folder: BorrowedFd<'_>, path: &str) -> io::Result<File> {
    Ok(rustix::fs::openat(folder, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Reads a one-line file, which the kernel hands over whole in the first call.
pub fn read_line<'a>(folder: BorrowedFd<'_>, path: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let length = open_file(folder, path)?.read(buffer)?;
    let text = &buffer[..length];
    Ok(text.strip_suffix(b"\n").unwrap_or(text))
}

/// The entries of a folder whose names are numbers.
pub fn numbered_entries(parent: BorrowedFd<'_>, path: &str) -> io::Result<Vec<i32>> {
    let mut numbers = Vec::new();
    for entry in Dir::new(open_folder(parent, Path::new(path))?)? {
        numbers.extend(decimal::<i32>(entry?.file_name().to_bytes()));
    }
    Ok(numbers)
}

pub fn decimal<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

pub fn hexadecimal(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
