//! Whose work is counted, and what `/proc` says about it.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::{fs, io, mem, ptr};

use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::{Cpu, Pid, Tid, Uid};

/// The tasks or the CPUs that events are opened on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A child that is held back from its exec, and all that it will start.
    Launched(Pid),
    /// Every thread of these processes, with all that they have started and will start.
    Processes(Vec<Pid>),
    /// These threads alone, as with perf's `-t`.
    Threads(Vec<Tid>),
    /// Every process of this user but the recorder, and all that they will start.
    User(Uid),
    /// All that runs on these CPUs, or on all of them.
    Cpus(Option<Vec<Cpu>>),
}

/// The user with this name, or else with this number, which needs no account.
pub fn find_user(text: &str) -> Option<Uid> {
    let (name, mut strings, mut found) = (CString::new(text).ok()?, vec![0; 64 << 10], ptr::null_mut());
    // SAFETY: all zeros are a valid `passwd`, and each pointer is to a live value of the stated size.
    let entry = unsafe {
        let mut entry: libc::passwd = mem::zeroed();
        libc::getpwnam_r(name.as_ptr(), &mut entry, strings.as_mut_ptr(), strings.len(), &mut found);
        entry
    };
    if found.is_null() { text.parse().ok().map(Uid) } else { Some(Uid(entry.pw_uid)) }
}

impl Target {
    /// Whether the running processes or threads that were attached to are all gone.
    pub fn has_ended(&self) -> bool {
        match self {
            Target::Launched(_) | Target::User(_) | Target::Cpus(_) => false,
            Target::Threads(tids) => !tids.iter().copied().any(is_running),
            // The first thread can end before the others.
            Target::Processes(pids) => !pids.iter().any(|&pid| {
                is_running(pid.main_thread())
                    || threads_of(pid).is_ok_and(|all| all.into_iter().any(is_running))
            }),
        }
    }
}

/// The threads that a process has now: none if it is gone.
pub fn threads_of(pid: Pid) -> io::Result<Vec<Tid>> {
    let entries = match fs::read_dir(format!("/proc/{pid}/task")) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return Ok(Vec::new());
        }
        entries => entries?,
    };
    Ok(entries
        .map_while(Result::ok)
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Tid)
        .collect())
}

/// The processes that run as this user now, other than the recorder.
pub(crate) fn processes_of(uid: Uid) -> io::Result<Vec<Pid>> {
    let owned = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse::<u32>().ok().filter(|&pid| pid != std::process::id())?;
        (entry.metadata().ok()?.uid() == uid.0).then_some(Pid(pid as i32))
    };
    Ok(fs::read_dir("/proc")?.map_while(Result::ok).filter_map(owned).collect())
}

/// The process that holds a thread, while the thread exists.
pub fn process_of(tid: Tid) -> Option<Pid> {
    status_field(tid, "Tgid:")?.parse().ok().map(Pid)
}

pub(crate) fn allowed_cpus(tid: Tid) -> Vec<Cpu> {
    status_field(tid, "Cpus_allowed_list:").and_then(|list| parse_cpu_list(&list).ok()).unwrap_or_default()
}

/// Whether it waits for something other than a CPU.
pub fn is_asleep(tid: Tid) -> bool {
    status_field(tid, "State:").is_some_and(|state| !state.starts_with(['R', 'Z', 'X']))
}

/// Whether it exists, and has not exited.
pub fn is_running(tid: Tid) -> bool {
    status_field(tid, "State:").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

fn status_field(tid: Tid, label: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(label)?.trim().to_owned()))
}
