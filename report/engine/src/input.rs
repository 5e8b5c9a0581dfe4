//! Opens what the user named: a file, a folder, or standard input.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use perfpipe_common::text::printable_path;
use perfpipe_common::{Body, Contents, ReadError, Recording};
use perfpipe_system::{exit, trust};
use signal_hook::consts::SIGINT;

use crate::workers::lock;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// For each stream that was opened, whether it has broken off.
static STREAMS: Mutex<Vec<Arc<AtomicBool>>> = Mutex::new(Vec::new());

/// Where a recording, a profile or folded stacks come from.
#[derive(Clone, Debug, Default)]
pub struct Input {
    named: Option<PathBuf>,
    /// Whether the files of other users may be read: this one, and those that it names.
    pub trusts_any_owner: bool,
    /// Set once standard input has turned out to hold the recording.
    is_piped: Cell<bool>,
}

impl Input {
    /// Without a name, it is a pipe on standard input, or else `perf.data`.
    pub fn new(named: Option<&Path>, trusts_any_owner: bool) -> Input {
        Input { named: named.map(Path::to_owned), trusts_any_owner, ..Input::default() }
    }

    /// For a recording that comes from a child.
    pub fn of_pipe() -> Input {
        Input { is_piped: Cell::new(true), ..Input::default() }
    }

    /// The path of what was opened, which is `-` for standard input.
    pub fn path(&self) -> &Path {
        self.named.as_deref().unwrap_or(Path::new(if self.is_piped.get() { "-" } else { "perf.data" }))
    }

    /// For messages.
    pub fn name(&self) -> String {
        if self.path() == Path::new("-") {
            "standard input".to_owned()
        } else {
            printable_path(self.path()).into_owned()
        }
    }

    /// Fails unless it holds a recording.
    pub fn open_recording(&self) -> Result<Recording> {
        self.open()?.into_recording().with_context(|| format!("cannot read {}", self.name()))
    }

    /// Opens whatever it holds.
    pub fn open(&self) -> Result<Contents> {
        let Some(path) = &self.named else {
            // A script or a CI job often has an empty pipe for its standard input.
            return match stdin_is_pipe().then(open_standard_input) {
                None | Some(Err(ReadError::Empty)) => self.open_path(self.path()),
                Some(piped) => {
                    self.is_piped.set(true);
                    piped.context("cannot read standard input")
                }
            };
        };
        if path != Path::new("-") {
            return self.open_path(path);
        }
        if io::stdin().is_terminal() {
            bail!("standard input is a terminal: pipe a recording in, or name a file with -i");
        }
        open_standard_input().context("cannot read standard input")
    }

    /// `None` for a pipe, whose recording may still go on.
    pub(crate) fn written_at(&self) -> Option<SystemTime> {
        let file = Some(self.path()).filter(|&path| path != Path::new("-"))?.metadata().ok()?;
        file.modified().ok().filter(|_| !file.file_type().is_fifo())
    }

    fn open_path(&self, path: &Path) -> Result<Contents> {
        let name = printable_path(path);
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!(
                    "{name} does not exist: make it with `perfpipe record COMMAND`, or name a recording with -i"
                );
            }
            // A recording names the files that will be opened, so it has to be trusted.
            _ if !self.trusts_any_owner && trust::is_foreign_input(path) => {
                bail!("{name} belongs to another user: pass -f to read it anyway");
            }
            _ => open(path).with_context(|| format!("cannot read {name}")),
        }
    }
}

fn open(path: &Path) -> Result<Contents, ReadError> {
    let contents = Contents::open(path)?;
    if let Contents::Recording(Recording { body: Body::Streamed(blocks), .. }) = &contents {
        lock(&STREAMS).push(blocks.broke_off());
    }
    Ok(contents)
}

/// Fails if an input broke off. Call it once a command has done all that it could.
pub fn check_streams() -> Result<()> {
    ensure!(!lock(&STREAMS).drain(..).any(|broke_off| broke_off.load(Ordering::Relaxed)), exit::BROKEN_OFF);
    Ok(())
}

fn stdin_is_pipe() -> bool {
    let stdin = io::stdin().as_fd().try_clone_to_owned().map(std::fs::File::from);
    stdin.and_then(|stdin| stdin.metadata()).is_ok_and(|stdin| stdin.file_type().is_fifo())
}

/// Ctrl-C on a pipeline is meant for the recorder, whose end then ends the input. A second one is for us.
fn open_standard_input() -> Result<Contents, ReadError> {
    let contents = open(Path::new("-"))?;
    if matches!(contents, Contents::Recording(Recording { body: Body::Streamed(_), .. })) && stdin_is_pipe() {
        signal_hook::flag::register_conditional_default(SIGINT, INTERRUPTED.clone())?;
        signal_hook::flag::register(SIGINT, INTERRUPTED.clone())?;
    }
    Ok(contents)
}

/// Keeps the next SIGINT from being a second one, for a caller that has to tidy up first.
pub fn forget_interrupt() {
    INTERRUPTED.store(false, Ordering::SeqCst);
}
