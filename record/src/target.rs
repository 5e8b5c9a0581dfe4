//! What is sampled, and what `/proc` says about it.

use std::{fs, io};

use perfpipe_common::{Cpu, Pid, Tid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A child that is held back from its exec, and all that it will start.
    Launched(Pid),
    /// Every thread of these processes, and all that they will start.
    Processes(Vec<Pid>),
    /// These threads alone, as with perf's `-t`.
    Threads(Vec<Tid>),
    /// All that runs on these CPUs, or on all of them.
    Cpus(Option<Vec<Cpu>>),
}

impl Target {
    /// Whether the running processes or threads that were attached to are all gone.
    pub fn has_ended(&self) -> bool {
        match self {
            Target::Launched(_) | Target::Cpus(_) => false,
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

/// The process that holds a thread, while the thread exists.
pub fn process_of(tid: Tid) -> Option<Pid> {
    status_field(tid, "Tgid:")?.parse().ok().map(Pid)
}

fn is_running(tid: Tid) -> bool {
    status_field(tid, "State:").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

fn status_field(tid: Tid, label: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(label)?.trim().to_owned()))
}
