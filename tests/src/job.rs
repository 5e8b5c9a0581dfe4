//! Runs a command so that it can neither hang a test nor outlive it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::Outcome;

/// Only there to turn a hang into a failure, so it is far beyond what a loaded machine needs.
const PATIENCE: Duration = Duration::from_secs(120);

/// A command that has yet to start, with a scratch folder as its home.
#[must_use]
pub struct Job {
    command: Command,
    stdout: Option<Stdio>,
    upstream: Option<Box<Job>>,
    patience: Duration,
}

impl Job {
    pub(crate) fn new(folder: &Path, program: &OsStr) -> Job {
        let mut command = Command::new(program);
        // Keeps the user's perf settings and symbol servers out, and stray files where a test sees them.
        command.current_dir(folder).env("HOME", folder).env("TMPDIR", folder).env("LC_ALL", "C");
        command.env_remove("DEBUGINFOD_URLS").env_remove("LD_LIBRARY_PATH").env_remove("PERF_BUILDID_DIR");
        command.stdin(Stdio::null()).process_group(0);
        // A shell starts background commands with SIGINT ignored, which their children inherit.
        // SAFETY: `signal` is safe to call between fork and exec, and SIG_DFL runs no code of ours.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            });
        }
        Job { command, stdout: None, upstream: None, patience: PATIENCE }
    }

    /// Adds arguments that are separated by spaces.
    pub fn args(self, arguments: &str) -> Job {
        arguments.split_whitespace().fold(self, Job::arg)
    }

    /// Adds one argument, which may hold spaces.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Job {
        self.command.arg(argument);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Job {
        self.command.env(name, value);
        self
    }

    /// Sends the output elsewhere than to the [`Outcome`].
    pub fn stdout(self, stdout: impl Into<Stdio>) -> Job {
        Job { stdout: Some(stdout.into()), ..self }
    }

    /// For a command that takes long even on an idle machine: how long until it counts as hanging.
    pub fn patience(self, patience: Duration) -> Job {
        Job { patience, ..self }
    }

    /// `self | next`. The outcome is that of `next`, and `self` must succeed.
    pub fn pipe(self, next: Job) -> Job {
        Job { upstream: Some(Box::new(self)), ..next }
    }

    /// Starts the command, and does not wait for it.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let upstream = self.upstream.map(|upstream| {
            let (reader, writer) = io::pipe().expect("a pipe can be made");
            self.command.stdin(reader);
            Box::new(upstream.stdout(writer).spawn())
        });
        // Files, unlike pipes, never fill up and need no thread to drain them.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file can be made"));
        let share = |file: &File| Stdio::from(file.try_clone().expect("a descriptor is free"));
        self.command.stdout(self.stdout.unwrap_or_else(|| share(&stdout))).stderr(share(&stderr));
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        match self.command.spawn() {
            Ok(child) => Running { line, child, stdout, stderr, upstream, patience: self.patience },
            Err(error) => {
                panic!("cannot start `{line}`: {error}; `cargo xtask test` installs what tests need")
            }
        }
    }

    /// Runs the command to its end, whatever its status.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().finish()
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.run().assert_success()
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn text(self) -> String {
        self.succeeds().text()
    }
}

/// A command in a process group of its own, which is killed if it still runs when this is dropped.
pub struct Running {
    line: String,
    child: Child,
    stdout: File,
    stderr: File,
    upstream: Option<Box<Running>>,
    patience: Duration,
}

impl Running {
    /// The id of the command's process, and of its group.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits until the command, or a child of it, has printed `text` on standard error.
    #[track_caller]
    pub fn await_message(&mut self, text: &str) {
        self.poll(|running| {
            let has_ended = running.has_ended();
            let said = String::from_utf8_lossy(&contents(&running.stderr)).into_owned();
            assert!(said.contains(text) || !has_ended, "`{}` ended without `{text}`:\n{said}", running.line);
            said.contains(text)
        });
    }

    /// Waits until the command has made a file longer than `bytes`.
    #[track_caller]
    pub fn await_growth(&mut self, file: &Path, bytes: u64) {
        self.await_that(|| file.metadata().is_ok_and(|file| file.len() > bytes));
    }

    /// Waits until the command, which must not end meanwhile, has brought something about.
    #[track_caller]
    pub fn await_that(&mut self, is_so: impl Fn() -> bool) {
        self.poll(|running| {
            assert!(!running.has_ended(), "`{}` ended early", running.line);
            is_so()
        });
    }

    /// Does what a terminal does: SIGINT for the command and its children.
    pub fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).expect("the group exists");
    }

    /// Signals the command, and not its children.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process exists");
    }

    /// Waits for the end. A panic fails the test, whatever else was expected.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.poll(Running::has_ended);
        let outcome = Outcome {
            line: self.line.clone(),
            status: self.child.wait().expect("the child has ended"),
            stdout: contents(&self.stdout),
            stderr: String::from_utf8_lossy(&contents(&self.stderr)).into_owned(),
        };
        assert!(!outcome.stderr.contains("panicked at"), "{outcome}");
        if let Some(upstream) = self.upstream.take() {
            let upstream = upstream.finish();
            assert!(upstream.status.success(), "{upstream}\n{outcome}");
        }
        outcome
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    #[track_caller]
    fn poll(&mut self, mut is_done: impl FnMut(&mut Running) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < self.patience, "`{}` hangs", self.line);
            thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once the child is reaped, its id may be another's.
        if !self.has_ended() {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
    }
}

/// Leaves the file's position alone, which the command shares.
fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().expect("the file is open").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("the file only grows");
    bytes
}
