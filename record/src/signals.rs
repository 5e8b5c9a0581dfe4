//! The signals that end a recording, and how this process ends afterwards.

use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR2, c_int};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::notice::Notice;

/// `timeout` and `sudo` deliver one request twice in a row. A signal this much later is a new one.
const REPEAT_DELAY: Duration = Duration::from_secs(1);

/// How the recorder ends once its output is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With this status.
    Exit(u8),
    /// Death by a signal, which is how shells and tools tell Ctrl-C from a failure.
    Signal(c_int),
}

impl Ending {
    /// Gives the code to exit with, unless it kills this process first.
    pub fn carry_out(self) -> ExitCode {
        match self {
            Ending::Exit(code) => code.into(),
            Ending::Signal(signal) => {
                // Dying of the workload's SIGSEGV would look like a crash of the recorder, core and all.
                if matches!(signal, SIGINT | SIGTERM | SIGHUP) {
                    _ = emulate_default_handler(signal);
                }
                (128 + signal as u8).into()
            }
        }
    }
}

/// Opening many events takes a while, and SIGUSR2 must not be fatal meanwhile. At the limit on file size, a write must
/// fail instead of killing.
pub fn ignore_harmless() {
    for signal in [SIGUSR2, libc::SIGXFSZ] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Turns SIGUSR2 and requests to stop into notices. If finishing hangs, as on a pipe that nobody reads, a second
/// request ends the process at once.
pub fn forward(notices: Sender<Notice>) -> io::Result<()> {
    // `nohup` is respected. An ignored SIGINT is not, because scripts stop background recorders with it.
    let mut signals =
        Signals::new([SIGINT, SIGTERM, SIGUSR2].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)))?;
    let listen = move || {
        let mut first = None;
        for signal in signals.forever() {
            if signal == SIGUSR2 {
                _ = notices.send(Notice::Dump);
                continue;
            }
            if first.get_or_insert_with(Instant::now).elapsed() > REPEAT_DELAY {
                _ = emulate_default_handler(signal);
            }
            _ = notices.send(Notice::Signal(signal));
        }
    };
    thread::Builder::new().name("perfpipe-signal".to_owned()).spawn(listen).map(drop)
}

/// Gives a signal that only ends the sleep of the thread that gets it.
pub fn allow_waking() -> io::Result<c_int> {
    // SAFETY: the handler does nothing.
    unsafe { signal_hook::low_level::register(libc::SIGURG, || {}) }.map(|_| libc::SIGURG)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
