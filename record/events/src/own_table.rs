//! Gives a thread a table of descriptors of its own.

use std::os::fd::RawFd;
use std::{io, mem, ptr};

use libc::c_uint;
use rustix::process::{Resource, getrlimit};

/// Leaves the calling thread with a copy of the table in which only `kept` are open. Any other copy would
/// do harm: the reader of a pipe, for one, would never see its end.
///
/// # Safety
/// From now on, the thread must neither use nor drop a descriptor that was opened before, except `kept`.
pub unsafe fn keep_only(kept: &[RawFd]) -> io::Result<()> {
    let mut kept = kept.to_vec();
    kept.sort_unstable();
    // SAFETY: the caller answers for it.
    unsafe { keep_only_sorted(&kept) }
}

/// It makes only system calls, so the child of a fork may call it.
///
/// # Safety
/// As for [`keep_only`].
pub unsafe fn keep_only_sorted(kept: &[RawFd]) -> io::Result<()> {
    block_signals();
    let end = kept.last().map_or(0, |&last| last as c_uint + 1);
    // SAFETY: nothing is closed before the table is this thread's own, and the caller answers for the rest.
    unsafe {
        // From Linux 5.9 on, one call unshares and closes. Containers allow it more often than `unshare`.
        let has_close_range = close_range(end, c_uint::MAX, libc::CLOSE_RANGE_UNSHARE);
        if !has_close_range && libc::unshare(libc::CLONE_FILES) != 0 {
            return Err(io::Error::last_os_error());
        }
        let close = |from: c_uint, to: c_uint| {
            if from < to && !(has_close_range && close_range(from, to - 1, 0)) {
                (from..to).for_each(|fd| _ = libc::close(fd as RawFd));
            }
        };
        let mut next = 0;
        for fd in kept.iter().map(|&fd| fd as c_uint) {
            close(next, fd);
            next = fd + 1;
        }
        if !has_close_range {
            close(end, getrlimit(Resource::Nofile).current.unwrap_or(0) as c_uint);
        }
    }
    Ok(())
}

/// # Safety
/// As for closing each descriptor from `first` to `last`.
unsafe fn close_range(first: c_uint, last: c_uint, flags: c_uint) -> bool {
    // SAFETY: the call takes no pointer. Not every C library has a wrapper for it.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) == 0 }
}

/// A handler writes to a descriptor of the main table, so a signal that it took here would be lost.
fn block_signals() {
    // SAFETY: `sigfillset` makes the set valid, and only this thread's mask changes.
    unsafe {
        let mut all: libc::sigset_t = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn only_the_kept_descriptors_are_open_there_and_all_stay_open_here() {
        let mut pipes = [(); 3].map(|()| io::pipe().unwrap());
        let kept = [pipes[1].1.as_raw_fd(), pipes[0].1.as_raw_fd()];
        let beyond = pipes.iter().map(|pipe| pipe.1.as_raw_fd()).max().unwrap() + 10;
        let open_there = std::thread::spawn(move || {
            // SAFETY: the thread only asks which numbers are open.
            unsafe {
                keep_only(&kept).unwrap();
                (0..beyond).filter(|&fd| libc::fcntl(fd, libc::F_GETFD) >= 0).collect::<Vec<_>>()
            }
        });
        assert_eq!(open_there.join().unwrap(), [kept[0].min(kept[1]), kept[0].max(kept[1])]);
        for (reader, writer) in &mut pipes {
            writer.write_all(b"x").unwrap();
            reader.read_exact(&mut [0]).unwrap();
        }
    }
}
