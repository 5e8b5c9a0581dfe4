//! Gets a thread its turn on a busy machine. A ring of copied stacks lasts only milliseconds.

use perfpipe_common::Tid;

/// With this much less niceness, a thread weighs as much as nine others.
const HEAD_START: i32 = 10;
const LEAST_NICE: i32 = -20;
/// From Linux 6.12 on, a thread that asks for short turns gets them sooner. Anyone may ask.
const TURN_NANOSECONDS: u64 = 500_000;
const SHORTEST_TURN_NANOSECONDS: u64 = 100_000;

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

/// Has the calling thread run as soon as it is woken, before any ordinary one. A user who may not ask for that
/// gets the shortest turns, which comes close.
pub fn go_first() {
    let first = Scheduling { policy: libc::SCHED_FIFO as u32, priority: 1, ..Scheduling::default() };
    if let Some(now) = scheduling_of(0).filter(|now| now.policy == libc::SCHED_OTHER as u32) {
        _ = schedule(0, first) || schedule(0, Scheduling { runtime: SHORTEST_TURN_NANOSECONDS, ..now });
    }
}

/// As far as this user may. `None` is the calling thread. A thread with a policy of the user's choice keeps it.
/// Says whether it now weighs more than others.
pub fn raise(thread: Option<Tid>) -> bool {
    let tid = thread.map_or(0, |tid| tid.0);
    let Some(now) = scheduling_of(tid) else { return false };
    if now.policy != libc::SCHED_OTHER as u32 {
        return true;
    }
    let ask_for = |nice| {
        schedule(
            tid,
            Scheduling { nice, runtime: TURN_NANOSECONDS, flags: now.flags, ..Scheduling::default() },
        )
    };
    let weighs_more = ask_for((now.nice - HEAD_START).max(LEAST_NICE));
    _ = weighs_more || ask_for(now.nice);
    weighs_more
}

fn scheduling_of(tid: i32) -> Option<Scheduling> {
    let mut now = Scheduling::default();
    // SAFETY: the kernel writes no more than the given size, and any bits are valid for the structure.
    let result =
        unsafe { libc::syscall(libc::SYS_sched_getattr, tid, &raw mut now, size_of::<Scheduling>(), 0) };
    (result == 0).then_some(now)
}

fn schedule(tid: i32, wanted: Scheduling) -> bool {
    let wanted = Scheduling { size: size_of::<Scheduling>() as u32, ..wanted };
    // SAFETY: the kernel reads no more than the size that the structure states.
    unsafe { libc::syscall(libc::SYS_sched_setattr, tid, &raw const wanted, 0) == 0 }
}
