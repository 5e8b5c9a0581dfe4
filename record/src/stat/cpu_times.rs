//! How long a target has been in user space and in the kernel, by the kernel's accounts.

use std::fs;

use perfpipe_common::Pid;
use perfpipe_events::{Kernel, Linux, Target};
use perfpipe_system::family;

const USER_TIME_FIELD: usize = 14;

/// Both, in nanoseconds. The accounts have whole ticks.
pub fn of_running(target: &Target, has_descendants: bool) -> Option<[u64; 2]> {
    let of_task = |path: String, fields: usize| {
        let ticks: Vec<u64> = family::statistics(path, USER_TIME_FIELD)?.take(fields).collect();
        Some([0, 1].map(|side| ticks.iter().skip(side).step_by(2).sum()))
    };
    // A child's time passes to its parent when it is waited for.
    let of_process = |pid: &Pid| of_task(format!("/proc/{pid}/stat"), if has_descendants { 4 } else { 2 });
    let of_processes = |pids: &[Pid]| {
        let descendants = if has_descendants { Linux.descendants_of(pids) } else { Vec::new() };
        pids.iter().map(of_process).chain(descendants.iter().filter_map(of_process).map(Some)).collect()
    };
    let parts: Option<Vec<[u64; 2]>> = match target {
        Target::Launched(pid) => of_processes(&[*pid]),
        Target::Processes(pids) => of_processes(pids),
        Target::Threads(tids) => {
            tids.iter().map(|tid| of_task(format!("/proc/{tid}/task/{tid}/stat"), 2)).collect()
        }
        Target::User(_) => None,
        Target::Cpus(chosen) => {
            let of_cpu = |line: &str| {
                let numbers: Vec<u64> =
                    line.strip_prefix("cpu")?.split(' ').map_while(|it| it.parse().ok()).collect();
                let &[cpu, user, nice, system, ..] = &numbers[..] else { return None };
                chosen
                    .as_ref()
                    .is_none_or(|cpus| cpus.iter().any(|it| u64::from(it.0) == cpu))
                    .then_some([user + nice, system])
            };
            Some(fs::read_to_string("/proc/stat").ok()?.lines().filter_map(of_cpu).collect())
        }
    };
    let (parts, tick) = (parts?, 1_000_000_000 / rustix::param::clock_ticks_per_second());
    Some([0, 1].map(|side| parts.iter().map(|part| part[side] * tick).sum()))
}

/// The same of a command that has ended, to the microsecond.
pub fn of_usage(usage: &libc::rusage) -> [u64; 2] {
    [usage.ru_utime, usage.ru_stime]
        .map(|time| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000)
}
