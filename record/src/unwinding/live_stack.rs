//! Reads the stack of a running thread, without stopping it.

use std::fs;

use perfpipe_common::{Tid, VirtAddr};
use perfpipe_runtimes::{Memory, ProcessMemory};
use perfpipe_system::family;

/// The usual limit on a stack is 8 MiB.
const LARGEST: u64 = 16 << 20;
/// So much is read of a stack whose root is not known, such as a coroutine's.
const OF_OTHER_STACKS: usize = 56 << 10;
const START_OF_STACK_FIELD: usize = 28;

/// How far it is from `address` to the root of the thread's own stack. `None` for an address elsewhere, as on
/// the stack of a coroutine, which other threads may run and change.
pub fn size_above(tid: Tid, address: VirtAddr) -> Option<usize> {
    let distance = |root: u64| root.checked_sub(address.0).filter(|size| (1..=LARGEST).contains(size));
    let is_first = perfpipe_events::target::process_of(tid)?.main_thread() == tid;
    // The only thread of a forked child stays on the stack of the thread that forked.
    let of_process = is_first.then(|| root_of_process(tid)).flatten().and_then(distance);
    of_process.or_else(|| distance(root_of_thread(tid)?)).map(|size| size as usize)
}

pub fn exists(tid: Tid) -> bool {
    fs::exists(format!("/proc/{tid}")).is_ok_and(|exists| exists)
}

fn root_of_process(tid: Tid) -> Option<u64> {
    family::statistics(format!("/proc/{tid}/stat"), START_OF_STACK_FIELD)?.next()
}

/// The C library keeps a thread's own data just above its stack, and tells the kernel of a list there.
fn root_of_thread(tid: Tid) -> Option<u64> {
    let (mut head, mut length) = (0_usize, 0_usize);
    // SAFETY: the kernel writes one word through each pointer.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, tid.0, &raw mut head, &raw mut length) };
    (result == 0).then_some(head as u64)
}

/// `None` unless all of it can be read. Stacks are kept apart by pages that cannot.
pub fn read(tid: Tid, start: VirtAddr, size: usize) -> Option<Vec<u8>> {
    read_some(tid, start, size).filter(|bytes| bytes.len() == size)
}

/// The stack of a thread that stands still. Also says whether that is its own stack, up to the root.
pub fn read_all(tid: Tid, top: VirtAddr) -> Option<(Vec<u8>, bool)> {
    let whole = size_above(tid, top).and_then(|size| read(tid, top, size));
    whole.map(|bytes| (bytes, true)).or_else(|| Some((read_some(tid, top, OF_OTHER_STACKS)?, false)))
}

/// It ends before the first page that cannot be read.
fn read_some(tid: Tid, start: VirtAddr, size: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0_u8; size];
    let count = ProcessMemory::of_thread(tid).read(&[(start, size)], &mut bytes);
    bytes.truncate(count);
    (count > 0 || size == 0).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_own_stack_is_read_and_the_heap_is_not() {
        let (tid, on_stack) = (Tid(rustix::thread::gettid().as_raw_pid()), std::hint::black_box([7_u8; 16]));
        let address = VirtAddr(on_stack.as_ptr().addr() as u64);
        let bytes = read(tid, address, size_above(tid, address).unwrap()).unwrap();
        assert_eq!(bytes[..16], on_stack);

        let on_heap = Box::new(7_u64);
        let address = VirtAddr((&raw const *on_heap).addr() as u64);
        assert_eq!(size_above(tid, address).and_then(|size| read(tid, address, size)), None);
    }
}
