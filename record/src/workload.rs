//! The command that is run: forked first, and held back from its exec until the events are ready.

use std::ffi::{CString, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::Sender;
use std::time::Instant;
use std::{mem, ptr, thread};

use anyhow::{Context, Result, anyhow};
use perfpipe_common::Pid;
use perfpipe_common::text::printable;
use rustix::io::retry_on_intr;
use rustix::process::{self, Signal, WaitId, WaitIdOptions};

use crate::notice::Notice;
use crate::signals::Ending;

/// A child process. Dropping it asks the child to end, and waits for that.
#[derive(Debug)]
pub struct Workload {
    pid: process::Pid,
    program: String,
    /// The child runs the command when a byte arrives, and gives up if this is closed instead.
    go: Option<PipeWriter>,
    /// Carries the errno of a failed exec. One that succeeds closes it.
    exec_error: PipeReader,
    reaped: bool,
    /// What it and the children that it waited for have used, once it has been finished.
    pub usage: Option<libc::rusage>,
}

impl Workload {
    /// Forks the child. Call it before any signal handler or limit is changed, which the child would inherit.
    pub fn fork(
        command: &[OsString],
        variables: &[(OsString, OsString)],
        stdout: Option<BorrowedFd<'_>>,
    ) -> Result<Workload> {
        let words =
            command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let program = printable(words.first().context("there is no command to run")?.as_bytes()).into_owned();
        let kept = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(own, _)| own != name));
        let entry = |(name, value): (OsString, OsString)| {
            CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
        };
        let entries = kept.chain(variables.iter().cloned()).map(entry).collect::<Result<Vec<_>, _>>()?;
        let lists = [&words, &entries]
            .map(|list| Vec::from_iter(list.iter().map(|text| text.as_ptr()).chain([ptr::null()])));
        let cannot_fork = || format!("cannot make a process for `{program}`");
        let (wait_for_go, go) = io::pipe().with_context(cannot_fork)?;
        let (exec_error, report_error) = io::pipe().with_context(cannot_fork)?;
        // SAFETY: the child only runs `await_and_exec`, which allocates nothing and takes no lock.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            drop(go);
            // SAFETY: this is the child, and both are null-terminated lists of live C strings, with at least one word.
            unsafe { await_and_exec(&lists, wait_for_go.as_raw_fd(), report_error.as_raw_fd(), stdout) }
        }
        let pid = process::Pid::from_raw(pid.max(0))
            .ok_or_else(io::Error::last_os_error)
            .with_context(cannot_fork)?;
        // SAFETY: no handler is installed. Were the signal left ignored, the exit status would be discarded.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        Ok(Workload { pid, program, go: Some(go), exec_error, reaped: false, usage: None })
    }

    pub fn pid(&self) -> Pid {
        Pid(self.pid.as_raw_pid())
    }

    /// What to say if a signal has ended it.
    pub fn obituary(&self, ending: Ending) -> Option<String> {
        let Ending::Signal(signal) = ending else { return None };
        let name = signal_hook::low_level::signal_name(signal)
            .map_or_else(|| format!("signal {signal}"), String::from);
        Some(format!("`{}` was killed by {name}", self.program))
    }

    /// Lets the command run, and gives the time at which it let go. Its end comes as a notice.
    pub fn release(&mut self, notices: Sender<Notice>) -> Result<Instant> {
        let pid = self.pid;
        let watch = move || {
            // The child stays a zombie, so that its pid cannot pass to another process and be signalled.
            _ = retry_on_intr(|| {
                process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
            });
            _ = notices.send(Notice::WorkloadEnded);
        };
        thread::Builder::new()
            .name("perfpipe-wait".to_owned())
            .spawn(watch)
            .context("cannot start a thread")?;
        let start = Instant::now();
        // If the child was killed meanwhile, the notice says so.
        _ = self.go.take().map(|mut go| go.write_all(&[1]));
        Ok(start)
    }

    /// Waits for the exec of a command that has been released, and says why that has failed.
    pub fn await_exec(&mut self) -> Result<()> {
        let mut errno = [0; 4];
        if self.exec_error.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        let (program, error) = (&self.program, io::Error::from_raw_os_error(i32::from_ne_bytes(errno)));
        Err(match error.kind() {
            io::ErrorKind::NotFound => {
                anyhow!(
                    "command `{program}` was not found: check its name, and write ./NAME for a program in this folder"
                )
            }
            _ => anyhow!("cannot run `{program}`: {error}: check that it is an executable file"),
        })
    }

    /// Ends the child with SIGTERM if it still runs, as perf does, and gives how it ended.
    pub fn finish(&mut self) -> Ending {
        if !std::mem::replace(&mut self.reaped, true) {
            self.go = None;
            _ = process::kill_process(self.pid, Signal::TERM);
            // A stopped child would never act on the request.
            _ = process::kill_process(self.pid, Signal::CONT);
            // SAFETY: all zeros are a valid `rusage`.
            let (mut status, mut usage) = (0, unsafe { mem::zeroed() });
            // SAFETY: both pointers are to live values of the right types.
            while unsafe { libc::wait4(self.pid.as_raw_pid(), &mut status, 0, &mut usage) } < 0 {
                if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                    return Ending::Exit(1);
                }
            }
            let status = ExitStatus::from_raw(status);
            self.usage = Some(usage);
            return status.signal().map_or(Ending::Exit(status.code().unwrap_or(1) as u8), Ending::Signal);
        }
        Ending::Exit(1)
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The child's whole life before the exec.
///
/// # Safety
/// It must run in a new child, and the lists must be fit for `execvpe`.
unsafe fn await_and_exec(
    [argv, environment]: &[Vec<*const c_char>; 2],
    go: RawFd,
    exec_error: RawFd,
    stdout: Option<BorrowedFd<'_>>,
) -> ! {
    // SAFETY: these calls are safe after a fork, and each pointer is to a live buffer of the stated size.
    unsafe {
        // Rust's runtime ignores SIGPIPE, and an exec would pass that on.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        if let Some(stdout) = stdout {
            libc::dup2(stdout.as_raw_fd(), libc::STDOUT_FILENO);
        }
        let mut byte = 0_u8;
        if libc::read(go, (&raw mut byte).cast(), 1) == 1 {
            libc::execvpe(argv[0], argv.as_ptr(), environment.as_ptr());
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0).to_ne_bytes();
            libc::write(exec_error, errno.as_ptr().cast(), errno.len());
        }
        libc::_exit(127)
    }
}
