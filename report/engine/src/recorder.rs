//! A recorder that runs as a child and writes into a pipe, for `top` and a live `trace`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam::channel::{self, Receiver, Sender};
use perfpipe_common::Recording;
use perfpipe_common::text::{printable, printable_path};
use perfpipe_system::siblings;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use crate::workers::lock;

/// So much is kept of what the recorder and its command print.
const LINES_KEPT: usize = 200;
const LONGEST_LINE: u64 = 1024;
/// How long a command gets to end by itself, after it was asked to.
const GRACE: Duration = Duration::from_secs(2);

/// What the recorder and its command get of the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terminal {
    /// Nothing. What they print is kept.
    Withheld,
    /// Standard error, for all that they print.
    Messages,
    /// All three streams, and our process group, as if the shell had started the command.
    Shared,
}

/// A running `perfpipe-record`. It ends when this is dropped, and so does its process group if it has its own.
#[derive(Debug)]
pub struct Recorder {
    child: Child,
    terminal: Terminal,
    status: Option<ExitStatus>,
    said: Arc<Mutex<VecDeque<String>>>,
    /// Closes when all that it said has been read.
    silence: Receiver<()>,
}

impl Recorder {
    /// Starts a recorder with these arguments, and reads the header of its output.
    pub fn start(arguments: &[OsString], terminal: Terminal) -> Result<(Recorder, Recording)> {
        let (mut recorder, output) = Recorder::spawn(arguments, terminal)?;
        match Recording::from_child(output) {
            Ok(recording) => Ok((recorder, recording)),
            Err(error) => Err(recorder
                .failure()
                .unwrap_or_else(|| anyhow!(error).context("cannot read the recorder's output"))),
        }
    }

    /// Also gives the pipe, of which nothing has been read.
    pub fn spawn(arguments: &[OsString], terminal: Terminal) -> Result<(Recorder, File)> {
        let program = siblings::find("record")?;
        let (output, input) = io::pipe().context("cannot make a pipe")?;
        let mut command = Command::new(&program);
        if terminal == Terminal::Shared {
            command.arg("-o").arg(format!("/proc/self/fd/{}", input.as_raw_fd()));
            // SAFETY: the closure makes one system call, which is safe between fork and exec.
            unsafe { command.pre_exec(move || Ok(fcntl_setfd(&input, FdFlags::empty())?)) };
        } else {
            command.args(["-o", "-"]).process_group(0).stdin(Stdio::null()).stdout(input);
        }
        command.arg("--no-buildid-cache").args(arguments);
        command.stderr(if terminal == Terminal::Withheld { Stdio::piped() } else { Stdio::inherit() });
        // SAFETY: as above.
        unsafe { command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let child = command.spawn().with_context(|| format!("cannot start {}", printable_path(&program)))?;
        let (listening, silence) = channel::bounded(0);
        let mut recorder = Recorder { child, terminal, status: None, said: Arc::default(), silence };
        let (stderr, said) = (recorder.child.stderr.take(), recorder.said.clone());
        thread::Builder::new().spawn(move || stderr.map(|stderr| listen(stderr, &said, listening)))?;
        Ok((recorder, OwnedFd::from(output).into()))
    }

    /// The recorder's process.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// How it ended, if that has been seen.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// The last lines that it and its command printed, if the terminal is withheld.
    pub fn said(&self) -> Vec<String> {
        lock(&self.said).iter().cloned().collect()
    }

    /// Waits for it to end by itself, however long that takes.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(*self.status.insert(self.child.wait().context("cannot wait for the recorder")?))
    }

    /// Waits for the end that has been announced, and gives the error if it is one.
    pub fn failure(&mut self) -> Option<anyhow::Error> {
        self.await_exit();
        let status = self.finish().filter(|status| !status.success())?;
        let said: String = lock(&self.said).iter().flat_map(|line| ["\n", line]).collect();
        Some(anyhow!("the recorder ended with {status}{said}"))
    }

    /// It stays a zombie, so that its id cannot pass to another group.
    fn await_exit(&self) {
        let (recorder, start) = (self.pid(), Instant::now());
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let is_running = || matches!(process::waitid(WaitId::Pid(recorder), options), Ok(None));
        while self.status.is_none() && is_running() && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn signal(&self, signal: Signal) {
        match self.terminal {
            _ if self.status.is_some() => {}
            Terminal::Shared => _ = process::kill_process(self.pid(), signal),
            _ => _ = process::kill_process_group(self.pid(), signal),
        }
    }

    fn finish(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() {
            self.signal(Signal::TERM);
            self.await_exit();
            self.signal(Signal::KILL);
            self.status = self.child.wait().ok();
            _ = self.silence.recv_timeout(GRACE);
        }
        self.status
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.finish();
    }
}

fn listen(stderr: impl Read, said: &Mutex<VecDeque<String>>, _listening: Sender<()>) {
    let (mut reader, mut line) = (BufReader::new(stderr), Vec::new());
    while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let mut said = lock(said);
        if said.len() == LINES_KEPT {
            said.pop_front();
        }
        said.push_back(printable(line.trim_ascii_end()).into_owned());
        line.clear();
    }
}
