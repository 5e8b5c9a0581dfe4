//! Finds a JIT's files. They lie in folders that anyone can write to, so each is checked before it is read.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use perfpipe_common::{Pid, Uid, VirtAddr};
use perfpipe_system::trust;
use rustix::fs::{Mode, OFlags};

use super::{JitTrouble, hex};

/// Where perf maps and jitdumps are looked for.
#[derive(Clone, Debug, Default)]
pub struct JitSearch {
    /// A folder that stands for the root of the recorded machine.
    pub symfs: Option<PathBuf>,
    /// The recorded processes may still run here.
    pub same_machine: bool,
    /// Files of other users are read too.
    pub any_owner: bool,
}

/// A recorded process.
#[derive(Clone, Copy, Debug)]
pub struct JitProcess {
    /// As the recording has it.
    pub pid: Pid,
    /// Addresses that it mapped, which tell it from a later owner of its pid.
    pub landmarks: [VirtAddr; 2],
    /// Who it ran as, if the recording says.
    pub user: Option<Uid>,
}

/// A file that was found.
#[derive(Debug)]
pub struct JitFile {
    /// Where it is looked for beneath `--symfs`.
    pub recorded: PathBuf,
    /// Where it is on this machine.
    pub found: PathBuf,
    /// A path through `/proc` ends with its process, which may write until then. Others hold no descriptor.
    kept_open: Option<File>,
    any_owner: bool,
    /// The process's own, who decides what its code is anyway.
    user: Option<Uid>,
}

impl JitSearch {
    /// Whether the process may yet add to its files.
    pub fn is_running(&self, pid: Pid) -> bool {
        let is_awake = || {
            let status = fs::read(format!("/proc/{pid}/stat")).ok()?;
            Some(!matches!(status.get(memchr::memrchr(b')', &status)? + 2)?, b'Z' | b'X'))
        };
        self.sees_processes() && is_awake() == Some(true)
    }

    /// Whether the process runs, and a map that it writes as it exits can still be read afterwards.
    pub fn may_leave_map(&self, pid: Pid) -> bool {
        let folder = |path: &str| fs::metadata(path).ok().map(|folder| (folder.dev(), folder.ino()));
        self.is_running(pid)
            && folder(&format!("/proc/{pid}/root/tmp")) == folder("/tmp")
            && innermost_pid(pid).is_none_or(|inner| inner == pid)
    }

    /// The process's `/tmp/perf-PID.map`, which may be in its container.
    pub fn perf_map(&self, process: JitProcess) -> Option<JitFile> {
        let path = |pid: Pid| PathBuf::from(format!("/tmp/perf-{pid}.map"));
        let inner_pid = self.sees_processes().then(|| innermost_pid(process.pid)).flatten();
        self.find(process, path(process.pid), &path(inner_pid.unwrap_or(process.pid)))
    }

    pub(super) fn dump(&self, process: JitProcess, path: &Path) -> Option<JitFile> {
        self.find(process, path.to_owned(), path)
    }

    fn sees_processes(&self) -> bool {
        self.same_machine && self.symfs.is_none()
    }

    /// `inner` is the path as the process itself knows it.
    fn find(&self, process: JitProcess, recorded: PathBuf, inner: &Path) -> Option<JitFile> {
        let under = |root: &Path, path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let identity = |path: &Path| path.symlink_metadata().ok().map(|file| (file.dev(), file.ino()));
        let through_proc = under(Path::new(&format!("/proc/{}/root", process.pid)), inner);
        let own = self.sees_processes().then(|| identity(&through_proc)).flatten();
        let is_elsewhere = own.is_some() && own != identity(&recorded) && has_mapped(process);
        let found = match &self.symfs {
            Some(root) => under(root, &recorded),
            None if is_elsewhere && own == identity(inner) => inner.to_owned(),
            None if is_elsewhere => through_proc,
            None => recorded.clone(),
        };
        if found.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            return None;
        }
        let is_foreign = found.symlink_metadata().is_ok_and(|file| trust::is_foreign(&file));
        let runs_as = || {
            (is_foreign && self.sees_processes() && has_mapped(process)).then(|| trust::user_of(process.pid))
        };
        let user = process.user.or_else(|| runs_as()?);
        let mut file = JitFile { recorded, found, kept_open: None, any_owner: self.any_owner, user };
        if file.found.starts_with("/proc") {
            file.kept_open = file.open().ok();
        }
        Some(file)
    }
}

impl JitFile {
    /// Whether it is empty or lacks its last newline, as while its writer holds the rest in a buffer.
    pub fn ends_within_line(&self) -> bool {
        let last_byte = |file: File| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, file.metadata().ok()?.len().checked_sub(1)?).ok().map(|()| byte[0])
        };
        self.open().is_ok_and(|file| last_byte(file) != Some(b'\n'))
    }

    /// What is not a plain file is not even opened, because opening can block or have effects.
    pub(super) fn open(&self) -> Result<File, JitTrouble> {
        if let Some(file) = &self.kept_open {
            return Ok(file.try_clone()?);
        }
        self.check(&self.found.symlink_metadata()?)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(&self.found, flags, Mode::empty()).map_err(io::Error::from)?);
        self.check(&file.metadata()?)?;
        Ok(file)
    }

    fn check(&self, file: &Metadata) -> Result<(), JitTrouble> {
        if !file.is_file() {
            Err(JitTrouble::NotRegular)
        } else if self.any_owner || !trust::is_foreign(file) || self.user == Some(Uid(file.uid())) {
            Ok(())
        } else {
            Err(JitTrouble::OtherOwner)
        }
    }
}

/// The pid that a process knows itself by.
fn innermost_pid(pid: Pid) -> Option<Pid> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let pids = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"NSpid:"))?;
    str::from_utf8(pids).ok()?.split_whitespace().next_back()?.parse().ok().map(Pid)
}

fn has_mapped(process: JitProcess) -> bool {
    let range = |line: &[u8]| {
        let mut bounds = line.split(|byte| b"- ".contains(byte)).map(hex);
        Some(bounds.next()??..bounds.next()??)
    };
    let maps = fs::read(format!("/proc/{}/maps", process.pid)).unwrap_or_default();
    let mut ranges = maps.split(|&byte| byte == b'\n').filter_map(range);
    ranges.any(|range| process.landmarks.iter().any(|address| range.contains(&address.0)))
}
