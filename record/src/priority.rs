//! Gets a thread its turn on a busy machine. A ring of copied stacks lasts only milliseconds.

use perfpipe_common::Tid;

/// With this much less niceness, a thread weighs as much as nine others.
const HEAD_START: i32 = 10;
const LEAST_NICE: i32 = -20;
/// From Linux 6.12 on, a thread that asks for short turns gets them sooner. Anyone may ask.
const TURN_NANOSECONDS: u64 = 500_000;

/// The first version of the kernel's `sched_attr`.
#[derive(Default)]
#[repr(C)]
struct Scheduling {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

/// As far as this user may. `None` is the calling thread. A thread with a policy of the user's choice keeps it.
/// Says whether it now weighs more than others.
pub fn raise(thread: Option<Tid>) -> bool {
    let (tid, size) = (thread.map_or(0, |tid| tid.0), size_of::<Scheduling>() as u32);
    let mut now = Scheduling::default();
    // SAFETY: the kernel writes no more than `size` bytes, and any bits are valid for the structure.
    let is_known = unsafe { libc::syscall(libc::SYS_sched_getattr, tid, &raw mut now, size, 0) } == 0;
    if !is_known || now.policy != libc::SCHED_OTHER as u32 {
        return is_known;
    }
    let ask_for = |nice| {
        let wanted =
            Scheduling { size, nice, runtime: TURN_NANOSECONDS, flags: now.flags, ..Scheduling::default() };
        // SAFETY: the kernel reads no more than the size that the structure states.
        unsafe { libc::syscall(libc::SYS_sched_setattr, tid, &raw const wanted, 0) == 0 }
    };
    let weighs_more = ask_for((now.nice - HEAD_START).max(LEAST_NICE));
    _ = weighs_more || ask_for(now.nice);
    weighs_more
}
