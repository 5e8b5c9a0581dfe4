//! What `top` shows: a recorder of its own, and the profiles that are made of its output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result};
use crossbeam::channel::{self, Receiver};
use perfpipe_engine::Recorder;
use perfpipe_engine::workers::STACK_SIZE;
use perfpipe_profile::Profile;

/// Fields are dropped in order: once nobody takes profiles, the recorder cannot be held up by them.
#[derive(Debug)]
pub struct Feed {
    profiles: Receiver<Result<Arc<Profile>>>,
    recorder: Recorder,
    zeroes: Arc<AtomicBool>,
    latest: Option<Arc<Profile>>,
    has_had_samples: bool,
    pub(crate) is_frozen: bool,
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

    /// Takes the next profile. `None` is the end of the recording.
    pub fn receive(&mut self, profile: Option<Result<Arc<Profile>>>) -> Result<()> {
        if let Some(profile) = profile.transpose()? {
            self.has_had_samples |= profile.had_samples();
            self.latest = Some(profile);
            return Ok(());
        }
        self.ending = Some(match self.recorder.failure() {
            None => "ended".to_owned(),
            Some(error) if !self.has_had_samples => return Err(error),
            // The status is that of the command, if there is one, and its profile is still worth a look.
            Some(_) => format!("ended with {}: see w", self.recorder.status().unwrap_or_default()),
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

    pub(crate) fn toggle_zeroing(&self) {
        self.zeroes.fetch_xor(true, Ordering::Relaxed);
    }

    pub(crate) fn status(&self) -> &str {
        match &self.ending {
            _ if self.is_frozen => "frozen: f",
            Some(ending) => ending,
            None if self.zeroes.load(Ordering::Relaxed) => "live, from zero: z",
            None => "live",
        }
    }

    /// The last lines of the recorder and its command.
    pub(crate) fn said(&self) -> Vec<String> {
        self.recorder.said()
    }
}
