//! Identifies the recording's binaries as their maps appear, and keeps them in the build-id cache.
//!
//! One thread finds and opens each file, which must be quick because its process may soon be gone. It
//! hands what cannot be linked to a second thread, which copies.

mod claims;
pub mod command;
mod copier;
mod finder;
mod store;
mod wall_clock;

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use claims::Claim;
pub use claims::{ClaimName, limit};
use copier::{Copier, Shortfall};
pub use finder::{Answer, Request};
use finder::{Finder, Scout};
use perfpipe_common::EventTable;
use perfpipe_common::text::{counted, printable_path};
use perfpipe_system::cache;
pub use store::Store;

use crate::executions::Executions;
use crate::messages::Verbosity;
use crate::priority;

/// Only a file system that does not answer makes the finder take this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// A longer wait for the copies gets a note, so that it does not look like a hang.
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// Takes tracking records from any thread.
pub type Inbox = Sender<Request>;

/// The main thread's end of the finder.
#[derive(Debug)]
pub struct Collector {
    inbox: Inbox,
    answers: Receiver<Answer>,
    /// How many pings have no answer yet, and when the finder was last heard of.
    unanswered: usize,
    heard_at: Instant,
    cache: Option<Cache>,
}

/// The main thread's end of the copying.
#[derive(Debug)]
pub struct Cache {
    store: Arc<Store>,
    claim: Arc<Claim>,
    limit: u64,
    /// The finder's end, until it takes it.
    jobs: Option<Sender<copier::Job>>,
    copying: Receiver<Shortfall>,
    keeping_kernel: Option<JoinHandle<std::io::Result<()>>>,
}

impl Cache {
    /// `replaced` is the recording that the new one has pushed out, and the path of the new one.
    pub fn open(
        folder: &Path,
        limit: u64,
        with_kernel: bool,
        replaced: Option<(ClaimName, &Path)>,
    ) -> Result<Cache> {
        let store = Arc::new(Store::open(folder)?);
        replaced.iter().for_each(|(name, successor)| name.end(&store, successor));
        let claim = Arc::new(Claim::start(&store)?);
        let ((jobs, queue), (report, copying)) = (channel(), channel());
        let own_store = Arc::clone(&store);
        named("perfpipe-copier").spawn(move || _ = report.send(copier::run(&own_store, &queue)))?;
        let (own_store, own_claim) = (Arc::clone(&store), Arc::clone(&claim));
        let keep_kernel = move || {
            copier::keep_vdso(&own_store, &own_claim, cache::VDSO)?;
            if with_kernel { copier::keep_kernel_symbols(&own_store, &own_claim) } else { Ok(()) }
        };
        let keeping_kernel = Some(named("perfpipe-kernel").spawn(keep_kernel)?);
        Ok(Cache { store, claim, limit, jobs: Some(jobs), copying, keeping_kernel })
    }

    fn finish(mut self, recording: Option<ClaimName>, has_32_bit: bool, verbosity: Verbosity) {
        let folder = printable_path(&self.store.folder);
        let mut shortfall = self.copying.recv_timeout(SILENT_WAIT).unwrap_or_else(|_| {
            verbosity.note(format_args!("the output is complete: copying its binaries to {folder}"));
            self.copying.recv().unwrap_or_default()
        });
        shortfall.count(self.keeping_kernel.take().and_then(|thread| thread.join().ok()).unwrap_or(Ok(())));
        if has_32_bit {
            shortfall.count(copier::keep_vdso(&self.store, &self.claim, cache::VDSO_32));
        }
        if let Some(cause) = shortfall.first_cause {
            let files = counted(shortfall.files, "file");
            verbosity.note(format_args!(
                "could not keep {files} in {folder}: {cause}: report needs them unchanged in their places"
            ));
        }
        self.claim.finish(recording);
        if claims::is_pruning_due(&self.store) {
            _ = claims::prune(&self.store, self.limit)
                .inspect_err(|error| verbosity.note(format_args!("cannot prune {folder}: {error}")));
        }
    }
}

impl Collector {
    /// The channel is made beforehand, because readers start before the recording is sure to.
    pub fn start(
        events: EventTable,
        mut cache: Option<Cache>,
        (inbox, requests): (Inbox, Receiver<Request>),
        executions: Executions,
        runtimes: Option<Scout>,
    ) -> Result<Collector> {
        let copier = cache.as_mut().and_then(|cache| {
            Some(Copier {
                store: Arc::clone(&cache.store),
                claim: Arc::clone(&cache.claim),
                jobs: cache.jobs.take()?,
            })
        });
        let (answer, answers) = channel();
        let find = move || {
            priority::raise(None);
            Finder::new(events, answer, copier, executions, runtimes).run(&requests);
        };
        named("perfpipe-finder").spawn(find).context("cannot start a thread")?;
        Ok(Collector { inbox, answers, unanswered: 0, heard_at: Instant::now(), cache })
    }

    pub fn inbox(&self) -> Inbox {
        self.inbox.clone()
    }

    /// Hands on what the finder has found. Says whether that covers all that was sent before the last call.
    pub fn poll(&mut self, take: impl FnMut(Answer)) -> bool {
        let is_current = self.receive(Duration::ZERO, take) || self.heard_at.elapsed() > PATIENCE;
        self.ping();
        is_current
    }

    /// Waits for all that was sent so far. Says whether it came.
    pub fn catch_up(&mut self, take: impl FnMut(Answer)) -> bool {
        self.ping();
        self.receive(PATIENCE, take)
    }

    fn ping(&mut self) {
        if self.unanswered == 0 {
            self.heard_at = Instant::now();
        }
        self.unanswered += usize::from(self.inbox.send(Request::Ping).is_ok());
    }

    fn receive(&mut self, patience: Duration, mut take: impl FnMut(Answer)) -> bool {
        while self.unanswered > 0 {
            match self.answers.recv_timeout(patience.saturating_sub(self.heard_at.elapsed())) {
                Ok(Answer::Pong) => self.unanswered -= 1,
                Ok(answer) => take(answer),
                Err(_) => return false,
            }
            self.heard_at = Instant::now();
        }
        true
    }

    /// Call it once the output is complete, and [`catch_up`](Self::catch_up) has been called.
    pub fn finish(self, recording: Option<ClaimName>, has_32_bit: bool, verbosity: Verbosity) {
        _ = self.inbox.send(Request::End);
        if self.unanswered > 0 {
            verbosity
                .note("some binaries were not identified or kept, because a file system does not answer");
        } else if let Some(cache) = self.cache {
            cache.finish(recording, has_32_bit, verbosity);
        }
    }
}

fn named(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned())
}
