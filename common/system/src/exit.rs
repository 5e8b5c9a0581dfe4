//! The endings that all stages share.

use std::error::Error;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

/// A pipeline's status is that of its last command, so one whose input broke off must fail once its work is done.
pub const BROKEN_OFF: &str = "the output holds only what came before the input broke off: see why its writer ended, \
    and record again";

/// Whether an error comes of an output whose reader has seen enough, which is a success.
pub fn is_closed_pipe(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| {
        cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    })
}

/// From now on, touching what has been cut off a mapped file ends the process with a message and `status`,
/// and not with SIGBUS. An unfinished output has no name yet, so none is left.
pub fn on_shortened_file(status: u8) {
    const MESSAGE: &str = "perfpipe: a recording or a binary was shortened while it was being read, or its disk \
        failed: run this again once nothing writes to them\n";
    static STATUS: AtomicU8 = AtomicU8::new(0);
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    extern "C" fn end(_: libc::c_int) {
        // SAFETY: these calls are allowed in a signal handler, and the message has that length.
        unsafe {
            // Several workers may get here, and only the first speaks.
            while IS_ENDING.swap(true, Ordering::Relaxed) {
                libc::pause();
            }
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(STATUS.load(Ordering::Relaxed).into());
        }
    }
    STATUS.store(status, Ordering::Relaxed);
    // SAFETY: the handler has the right type, and never returns to the access that failed.
    unsafe { libc::signal(libc::SIGBUS, end as extern "C" fn(libc::c_int) as libc::sighandler_t) };
}
