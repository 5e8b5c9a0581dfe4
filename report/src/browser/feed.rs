//! What `top` shows: a recorder of its own, and the profiles that are made of its output.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam::channel::{self, Receiver, Sender};
use perfpipe_common::text::{printable, printable_path};
use perfpipe_common::{Recording, siblings};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use crate::profile::Profile;
use crate::workers::{STACK_SIZE, lock};

/// So much is kept of what the recorder and its command print.
const LINES_KEPT: usize = 200;
const LONGEST_LINE: u64 = 1024;
/// How long a command gets to end by itself, after it was asked to.
const GRACE: Duration = Duration::from_secs(2);

/// A running `perfpipe-record`. It leads a process group, all of which ends when this is dropped.
#[derive(Debug)]
pub struct Recorder {
    child: Child,
    status: Option<ExitStatus>,
    said: Arc<Mutex<VecDeque<String>>>,
    /// Closes when all that it said has been read.
    silence: Receiver<()>,
}

impl Recorder {
    /// With `keeps_screen`, the recorder and its command neither read the terminal nor write on it.
    pub fn start(arguments: &[OsString], keeps_screen: bool) -> Result<(Recorder, Recording)> {
        let program = siblings::find("record")?;
        let mut command = Command::new(&program);
        command.args(["-o", "-", "--no-buildid-cache"]).args(arguments).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        command.stderr(if keeps_screen { Stdio::piped() } else { Stdio::inherit() });
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let child = command.spawn().with_context(|| format!("cannot start {}", printable_path(&program)))?;
        let (listening, silence) = channel::bounded(0);
        let mut recorder = Recorder { child, status: None, said: Arc::default(), silence };
        let (stderr, said) = (recorder.child.stderr.take(), recorder.said.clone());
        thread::Builder::new().spawn(move || stderr.map(|stderr| listen(stderr, &said, listening)))?;

        let output = recorder.child.stdout.take().context("the recorder has no output")?;
        match Recording::from_file(File::from(OwnedFd::from(output))) {
            Ok(recording) => Ok((recorder, recording)),
            Err(error) => Err(recorder
                .failure()
                .unwrap_or_else(|| anyhow!(error).context("cannot read the recorder's output"))),
        }
    }

    /// Waits for the end that has been announced, and gives the error if it is one.
    fn failure(&mut self) -> Option<anyhow::Error> {
        self.await_exit();
        let status = self.finish().filter(|status| !status.success())?;
        let said: String = lock(&self.said).iter().flat_map(|line| ["\n", line]).collect();
        Some(anyhow!("the recorder ended with {status}{said}"))
    }

    /// It stays a zombie, so that its id cannot pass to another group.
    fn await_exit(&self) {
        let (recorder, start) = (Pid::from_child(&self.child), Instant::now());
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let is_running = || matches!(process::waitid(WaitId::Pid(recorder), options), Ok(None));
        while self.status.is_none() && is_running() && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            _ = process::kill_process_group(Pid::from_child(&self.child), signal);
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

/// Fields are dropped in order: once nobody takes profiles, the recorder cannot be held up by them.
#[derive(Debug)]
pub struct Feed {
    profiles: Receiver<Result<Arc<Profile>>>,
    recorder: Recorder,
    zeroes: Arc<AtomicBool>,
    latest: Option<Arc<Profile>>,
    has_had_samples: bool,
    pub is_frozen: bool,
    /// How the recording ended, once it has.
    pub ending: Option<String>,
}

impl Feed {
    /// `follow` runs on a thread of its own. It is given whether to start from zero, and where profiles go.
    pub fn start(
        recorder: Recorder,
        zeroes: bool,
        follow: impl FnOnce(&AtomicBool, &mut dyn FnMut(Arc<Profile>)) -> Result<()> + Send + 'static,
    ) -> Result<Feed> {
        let ((sender, profiles), zeroes) = (channel::bounded(1), Arc::new(AtomicBool::new(zeroes)));
        let own_zeroes = zeroes.clone();
        let run = move || {
            let followed = follow(&own_zeroes, &mut |profile| _ = sender.send(Ok(profile)));
            _ = followed.map_err(|error| sender.send(Err(error)).is_ok());
        };
        thread::Builder::new().stack_size(STACK_SIZE).spawn(run).context("cannot start a thread")?;
        Ok(Feed {
            profiles,
            recorder,
            zeroes,
            latest: None,
            has_had_samples: false,
            is_frozen: false,
            ending: None,
        })
    }

    /// What comes from it, and its end, go to [`receive`](Self::receive).
    pub fn profiles(&self) -> Receiver<Result<Arc<Profile>>> {
        if self.ending.is_some() { channel::never() } else { self.profiles.clone() }
    }

    pub fn receive(&mut self, profile: Option<Result<Arc<Profile>>>) -> Result<()> {
        if let Some(profile) = profile.transpose()? {
            self.has_had_samples |= profile.events.iter().any(|event| event.total.samples > 0);
            self.latest = Some(profile);
            return Ok(());
        }
        self.ending = Some(match self.recorder.failure() {
            None => "ended".to_owned(),
            Some(error) if !self.has_had_samples => return Err(error),
            // The status is that of the command, if there is one, and its profile is still worth a look.
            Some(_) => format!("ended with {}: see w", self.recorder.status.unwrap_or_default()),
        });
        Ok(())
    }

    /// The error, if the recording has ended in one.
    pub fn failure(&mut self) -> Option<anyhow::Error> {
        self.ending.as_ref().and_then(|_| self.recorder.failure())
    }

    /// A profile that has not been shown yet, unless the picture is frozen.
    pub fn take_due(&mut self) -> Option<Arc<Profile>> {
        self.latest.take_if(|_| !self.is_frozen)
    }

    pub fn toggle_zeroing(&self) {
        self.zeroes.fetch_xor(true, Ordering::Relaxed);
    }

    pub fn status(&self) -> &str {
        match &self.ending {
            _ if self.is_frozen => "frozen: f",
            Some(ending) => ending,
            None if self.zeroes.load(Ordering::Relaxed) => "live, from zero: z",
            None => "live",
        }
    }

    /// The last lines of the recorder and its command.
    pub fn said(&self) -> Vec<String> {
        lock(&self.recorder.said).iter().cloned().collect()
    }
}
