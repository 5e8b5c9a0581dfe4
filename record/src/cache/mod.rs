//! Keeps the recording's binaries in the build-id cache, as their maps appear.
//!
//! One thread finds and opens each file, which must be quick because its process may soon be gone. It
//! hands what cannot be linked to a second thread, which copies.

mod copier;
mod finder;
mod store;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam::channel::{Receiver, Sender, unbounded};
use finder::Finder;
use perfpipe_common::BuildIdEntry;
use perfpipe_common::text::{counted, printable_path};
use store::Store;

/// After the recording, files that are still where report looks for them are copied for this long.
const GRACE: Duration = Duration::from_millis(500);
/// Only a file system that does not answer makes the finder take this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// Takes tracking records from any thread. `None` ends them.
pub type Inbox = Sender<Option<Vec<u8>>>;

/// The main thread's end of the two threads.
#[derive(Debug)]
pub struct Collector {
    folder: PathBuf,
    inbox: Inbox,
    deadline: Arc<OnceLock<Instant>>,
    found: Receiver<Vec<BuildIdEntry>>,
    copying: thread::JoinHandle<copier::Shortfall>,
}

/// What came of the keeping.
#[derive(Debug, Default)]
pub struct Collected {
    /// The ids of files whose maps had none.
    pub build_ids: Vec<BuildIdEntry>,
    pub note: Option<String>,
}

impl Collector {
    /// The channel is made beforehand, because readers start before the recording is sure to.
    pub fn start(
        folder: &Path,
        with_kernel: bool,
        (inbox, records): (Inbox, Receiver<Option<Vec<u8>>>),
    ) -> io::Result<Collector> {
        let (store, deadline) = (Arc::new(Store::open(folder)?), Arc::new(OnceLock::new()));
        let ((jobs, queue), (report, found)) = (unbounded(), unbounded());
        let (finder, until) = (Finder::new(Arc::clone(&store), jobs), Arc::clone(&deadline));
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        named("perfpipe-finder").spawn(move || _ = report.send(finder.run(&records)))?;
        let copying =
            named("perfpipe-copier").spawn(move || copier::run(&store, with_kernel, &queue, &until))?;
        Ok(Collector { folder: folder.to_owned(), inbox, deadline, found, copying })
    }

    pub fn inbox(&self) -> Inbox {
        self.inbox.clone()
    }

    pub fn finish(self) -> Collected {
        _ = self.deadline.set(Instant::now() + GRACE);
        _ = self.inbox.send(None);
        let folder = printable_path(&self.folder);
        let Ok(build_ids) = self.found.recv_timeout(PATIENCE) else {
            let note =
                format!("some binaries were not kept in {folder}, because a file system does not answer");
            return Collected { build_ids: Vec::new(), note: Some(note) };
        };
        let shortfall = self.copying.join().unwrap_or_default();
        let note = shortfall.first_cause.map(|cause| {
            let files = counted(shortfall.files, "file");
            format!(
                "could not keep {files} in {folder}: {cause}: report needs them unchanged in their places"
            )
        });
        Collected { build_ids, note }
    }
}
