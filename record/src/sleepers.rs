//! Finds where a thread waits, without waking or stopping it.
//!
//! The kernel tells the system call of a thread that sleeps, with its stack pointer and its program counter. Its
//! other registers are not known, so the unwinder works out any frame pointer from the code.

use std::{fs, io};

use perfpipe_common::{Pid, Tid, VirtAddr};
use perfpipe_events::target::process_of;
use syscalls::Sysno;

use crate::unwinding::live_stack;

/// The calls that wait on the descriptor which is their first argument.
const ON_DESCRIPTORS: &str = "read readv pread64 write writev pwrite64 recvfrom recvmsg recvmmsg sendto sendmsg sendfile \
    splice flock fcntl fsync fdatasync ioctl getdents64";
/// The value of a mutex of the C library that others wait for, and where that has its owner's id.
const CONTENDED: u64 = 2;
const OWNER_AT: usize = 8;

/// A thread that slept all the while that this was read.
pub struct Sleeper {
    pub stack_pointer: VirtAddr,
    pub program_counter: VirtAddr,
    pub stack: Vec<u8>,
    /// Such as `read of a pipe`.
    pub blockage: String,
}

/// `None` if the thread has run meanwhile, has ended, or is of a 32-bit program.
pub fn find(pid: Pid, tid: Tid) -> io::Result<Option<Sleeper>> {
    let Some(before) = state(tid)? else { return Ok(None) };
    let mut words = before.0.split_whitespace();
    let call = words.next().and_then(|number| number.parse().ok()).and_then(Sysno::new);
    let numbers =
        Vec::from_iter(words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()));
    let Some((arguments, &[top, counter])) =
        numbers.split_last_chunk().filter(|(_, [top, _])| *top > u32::MAX.into())
    else {
        return Ok(None);
    };
    let Some((stack, _)) = live_stack::read_all(tid, VirtAddr(top)) else { return Ok(None) };
    let blockage = call.and_then(|call| in_call(call, arguments, pid)).unwrap_or_else(|| outside_calls(tid));
    let sleeper =
        Sleeper { stack_pointer: VirtAddr(top), program_counter: VirtAddr(counter), stack, blockage };
    Ok((state(tid)? == Some(before)).then_some(sleeper))
}

/// Its system call, and how often it has left a CPU.
fn state(tid: Tid) -> io::Result<Option<(String, String)>> {
    let read = |name: &str| {
        fs::read(format!("/proc/{tid}/task/{tid}/{name}"))
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let switches = |status: String| status.lines().filter(|line| line.contains("ctxt_switches")).collect();
    match read("status").map(switches).and_then(|switches| Ok((read("syscall")?, switches))) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        state => Ok(state.ok()),
    }
}

fn in_call(call: Sysno, arguments: &[u64], pid: Pid) -> Option<String> {
    let &[first, _, third, ..] = arguments else { return None };
    let file = || {
        let target = fs::read_link(format!("/proc/{pid}/fd/{first}")).ok()?.to_string_lossy().into_owned();
        let kind = ["pipe", "socket"].into_iter().find(|kind| target.starts_with(kind));
        Some(kind.map_or(format!(" of {}", target.trim_start_matches("anon_inode:")), |kind| {
            format!(" of a {kind}")
        }))
    };
    let owner = || {
        let mutex = live_stack::read(pid.main_thread(), VirtAddr(first), OWNER_AT + 4)?;
        let owner = Tid(i32::from_ne_bytes(*mutex.last_chunk()?));
        (owner.0 > 0 && process_of(owner) == Some(pid))
            .then(|| format!(" for a mutex that thread {owner} holds"))
    };
    let detail = match call.name() {
        "futex" if third == CONTENDED => owner(),
        name if ON_DESCRIPTORS.split_whitespace().any(|known| known == name) => file(),
        _ => None,
    };
    Some(format!("{}{}", call.name(), detail.unwrap_or_default()))
}

/// As in a page fault, or when it was stopped.
fn outside_calls(tid: Tid) -> String {
    let function = fs::read_to_string(format!("/proc/{tid}/task/{tid}/wchan")).ok();
    function.filter(|name| name.len() > 1).unwrap_or_else(|| "the kernel".to_owned())
}
