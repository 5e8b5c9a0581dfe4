//! Probes that new threads and children can inherit.
//!
//! A probe that belongs to its event cannot be inherited: to copy it, the kernel would look for its name in the
//! memory of the task that forks. One that is defined in tracefs can, but it outlives its maker. So a small process
//! waits for the recorder's end, however that comes, and removes the definitions.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::catalog::Tracefs;
use crate::own_table;
use crate::spec::{Counter, Origin};

const GROUP_PREFIX: &str = "perfpipe_";
/// How often the cleaner tries, a tenth of a second apart. The kernel refuses until it has closed the events.
const CLEANER_TRIES: usize = 3000;

/// The probes of one recording. Drop it after their events.
#[derive(Debug)]
pub struct DefinedProbes {
    most: usize,
    group: Option<Group>,
}

/// The probes have a system of their own, and are numbered in it.
#[derive(Debug)]
struct Group {
    name: String,
    count: usize,
    tracefs: PathBuf,
    /// Keeps alive a tracefs that is mounted nowhere.
    _mount: Option<OwnedFd>,
    /// Every recorder and cleaner that has probes holds a shared lock on it.
    definitions: File,
    /// The cleaner waits for this to close.
    _lifeline: PipeWriter,
}

impl DefinedProbes {
    /// Nothing happens before the first is added.
    pub(crate) fn for_at_most(most: usize) -> DefinedProbes {
        DefinedProbes { most, group: None }
    }

    /// Defines a probe, and gives its id as a tracepoint. An error with no errno is about tracefs itself.
    pub(crate) fn add(&mut self, counter: &Counter) -> io::Result<u64> {
        let group = match &mut self.group {
            Some(group) => group,
            none => none.insert(
                Group::start(self.most).map_err(|error| io::Error::new(error.kind(), error.to_string()))?,
            ),
        };
        let file;
        let [on_return, _, offset, ..] = counter.configs;
        let place = match &counter.origin {
            Origin::UserProbe(path) => {
                // A definition has no way to quote a space.
                file = File::open(std::ffi::OsStr::from_bytes(path.to_bytes()))?;
                format!("/proc/self/fd/{}:{offset:#x}", file.as_raw_fd())
            }
            Origin::KernelProbe(Some(function)) => {
                let is_plain = |name: &&str| {
                    name.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter))
                };
                let function = function.to_str().ok().filter(is_plain).ok_or(rustix::io::Errno::NOENT)?;
                format!("{function}+{offset}")
            }
            _ => format!("{offset:#x}"),
        };
        let (kind, event) =
            (if on_return == 0 { 'p' } else { 'r' }, format!("{}/p{}", group.name, group.count));
        group.definitions.write_all(format!("{kind}:{event} {place}\n").as_bytes())?;
        group.count += 1;
        let id = fs::read_to_string(group.tracefs.join(format!("events/{event}/id")))?;
        id.trim().parse().map_err(io::Error::other)
    }
}

impl Group {
    fn start(most: usize) -> io::Result<Group> {
        let (tracefs, _mount) = match Tracefs::of_this_machine() {
            Ok(mounted) => (mounted.into_path(), None),
            Err(_) => {
                let mount = mount_nowhere()?;
                (format!("/proc/self/fd/{}", mount.as_raw_fd()).into(), Some(mount))
            }
        };
        // Opening it to write from the start would remove everybody's probes.
        let definitions = File::options().read(true).append(true).open(tracefs.join("dynamic_events"))?;
        if definitions.try_lock().is_ok() {
            remove_abandoned(&definitions)?;
        }
        definitions.lock_shared()?;
        // Recorders in different PID namespaces can have one pid.
        let nanoseconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
        let name = format!("{GROUP_PREFIX}{}_{nanoseconds}", std::process::id());
        let _lifeline = start_cleaner(definitions.as_raw_fd(), &removals(&name, most))?;
        Ok(Group { name, count: 0, tracefs, _mount, definitions, _lifeline })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        removals(&self.name, self.count)
            .iter()
            .for_each(|line| _ = self.definitions.write_all(line.as_bytes()));
    }
}

fn removals(group: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("-:{group}/p{number}\n")).collect()
}

fn mount_nowhere() -> io::Result<OwnedFd> {
    let system = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&system)?;
    Ok(fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

/// Those of a recorder that was killed together with its cleaner.
fn remove_abandoned(mut definitions: &File) -> io::Result<()> {
    let mut text = Vec::new();
    definitions.read_to_end(&mut text)?;
    for line in String::from_utf8_lossy(&text).lines() {
        let event = line.split([':', ' ']).nth(1).filter(|event| event.starts_with(GROUP_PREFIX));
        _ = event.map(|event| definitions.write_all(format!("-:{event}\n").as_bytes()));
    }
    Ok(())
}

fn start_cleaner(definitions: RawFd, removals: &[String]) -> io::Result<PipeWriter> {
    let (end, lifeline) = io::pipe()?;
    let mut kept = [end.as_raw_fd(), definitions];
    kept.sort_unstable();
    // SAFETY: the child of a process with threads may only make system calls, and this one does. It uses no
    // descriptor but the two that it keeps, and each pointer is to live memory of the stated length.
    unsafe {
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            _ => return Ok(lifeline),
        }
        // What ends the recorder by its group or its name must spare this.
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"probe-cleaner".as_ptr());
        libc::chdir(c"/".as_ptr());
        if own_table::keep_only_sorted(&kept).is_err() {
            libc::_exit(1);
        }
        while libc::read(end.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1) < 0 {}
        for line in removals {
            for _ in 0..CLEANER_TRIES {
                let has_failed = libc::write(definitions, line.as_ptr().cast(), line.len()) < 0;
                if !has_failed || *libc::__errno_location() != libc::EBUSY {
                    break;
                }
                libc::usleep(100_000);
            }
        }
        libc::_exit(0)
    }
}
