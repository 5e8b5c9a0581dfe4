//! The recording as it is written: its name, its header and its rounds.

mod sink;

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use perfpipe_common::records::finished_round;
use perfpipe_common::text::printable_path;
use perfpipe_common::{ByteOrder, Destination, FileLayout, Metadata, pipe_prologue};

pub use sink::Sink;
use sink::{Store, write_to_stream};

/// The most that an unprivileged user may ask for. The default of 64 KiB would stall the readers.
const PIPE_SIZE: usize = 1 << 20;

#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    /// Until the file gets its name.
    unpublished: Option<Destination>,
    /// Absent in the pipe form.
    layout: Option<FileLayout>,
    store: Arc<Store>,
    sink: Sink,
    /// Where the last round ended.
    round_end: u64,
    committed: u64,
}

/// How an output that was closed without an error ended up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Complete {
        bytes: u64,
    },
    /// Whoever read the pipe had seen enough.
    ReaderLeft,
}

/// Whether writing to `path` takes up standard output.
pub fn is_standard_output(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name))
}

impl Output {
    /// Prepares the output. Nothing shows of it, and no older file is touched, until [`publish`](Self::publish).
    pub fn create(path: &Path, metadata: &Metadata) -> Result<Output> {
        let shown = printable_path(path);
        ensure!(!path.is_dir(), "{shown} is a folder: name a file with -o");
        ensure!(
            !is_planted_link(path),
            "{shown} is another user's link to a device or pipe: remove it, or choose another name with -o"
        );
        let cannot_create = |error| anyhow!("cannot create {shown}: {error}: choose another place with -o");
        let destination = Destination::create(path, Destination::PRIVATE).map_err(cannot_create)?;
        let file = destination.file().try_clone().map_err(cannot_create)?;
        ensure!(
            !file.is_terminal(),
            "a recording is binary and would garble the terminal: pipe it into `perfpipe report -i -`, or name a file with -o"
        );
        let layout = (!destination.is_stream()).then(|| FileLayout::begin(&file, metadata));
        let layout = layout.transpose().map_err(cannot_create)?;
        let store = Store::new(file, layout.as_ref().map(FileLayout::data_offset));
        if layout.is_none() {
            start_stream(&store, &pipe_prologue(metadata)?);
        }
        let sink = store.sink();
        Ok(Output {
            path: path.to_owned(),
            unpublished: Some(destination),
            layout,
            store,
            sink,
            round_end: 0,
            committed: 0,
        })
    }

    /// Gives the file its name, and keeps an older one as `NAME.old`.
    pub fn publish(&mut self) -> Result<()> {
        let shown = printable_path(&self.path);
        let Some(destination) = self.unpublished.take().filter(|destination| !destination.is_stream()) else {
            return Ok(());
        };
        // An empty file is not worth the recording that it would push out.
        if fs::symlink_metadata(&self.path).is_ok_and(|older| older.len() > 0) {
            let mut old = self.path.clone().into_os_string();
            old.push(".old");
            fs::rename(&self.path, old).map_err(|error| {
                anyhow!("cannot keep {shown} as {shown}.old: {error}: move it away, or choose another name with -o")
            })?;
        }
        destination.publish().map(drop).with_context(|| format!("cannot create {shown}"))
    }

    pub fn is_stream(&self) -> bool {
        self.layout.is_none()
    }

    /// A sink for another thread.
    pub fn sink(&self) -> Sink {
        self.store.sink()
    }

    pub fn append(&mut self, records: &[u8]) {
        self.sink.append(&[records]);
    }

    pub fn has_failed(&self) -> bool {
        self.sink.has_failed()
    }

    /// Marks the end of a round. Every ring must have been drained since the last call.
    pub fn end_round(&mut self) {
        if self.store.reserved() != self.round_end {
            let marker = finished_round(ByteOrder::NATIVE);
            // Records that slip in meanwhile make the count differ, and so get a marker next time.
            self.round_end = self.store.reserved() + marker.len() as u64;
            self.append(&marker);
        }
    }

    /// Makes the file valid with all that has been written, in case this process is killed.
    pub fn commit(&mut self) {
        let written = self.store.written();
        if let Some(layout) = self.layout.as_ref().filter(|_| written > self.committed) {
            match layout.commit(self.store.file(), written) {
                Ok(()) => self.committed = written,
                Err(error) => self.store.fail(error),
            }
        }
    }

    /// Ends the recording, once no other thread writes. After an error, a file keeps what came before it.
    pub fn close(mut self, metadata: &Metadata) -> Result<Closed> {
        self.commit();
        let (file, mut bytes) = (self.store.file(), self.store.written());
        if let Some(layout) = &self.layout {
            // After a failed write this frees the room of the broken extent, which the features may need.
            _ = file.set_len(layout.data_offset() + bytes);
            layout.finish(file, bytes, metadata).unwrap_or_else(|error| self.store.fail(error));
            bytes = size_of_file(file).unwrap_or(bytes);
        }
        let kept = if self.is_stream() { "" } else { "; what was recorded until then can be read" };
        match self.store.failure() {
            None => Ok(Closed::Complete { bytes }),
            Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Closed::ReaderLeft),
            Some(error) => Err(anyhow!(
                "cannot write {}: {error}: make room, or choose another place with -o{kept}",
                self.name()
            )),
        }
    }

    /// What to call the output in a message.
    pub fn name(&self) -> String {
        if is_standard_output(&self.path) {
            "standard output".to_owned()
        } else {
            printable_path(&self.path).into_owned()
        }
    }
}

fn start_stream(store: &Store, prologue: &[u8]) {
    _ = rustix::pipe::fcntl_setpipe_size(store.file(), PIPE_SIZE);
    write_to_stream(store.file(), prologue).unwrap_or_else(|error| store.fail(error));
}

fn size_of_file(file: &File) -> io::Result<u64> {
    file.metadata().map(|metadata| metadata.len())
}

/// A link to a regular file is replaced, never followed. But devices and pipes are written in place,
/// so a link to one is trusted only if this user or root made it.
fn is_planted_link(path: &Path) -> bool {
    let is_foreign = |owner| owner != 0 && owner != rustix::process::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(|link| link.is_symlink() && is_foreign(link.uid()))
        && fs::metadata(path).is_ok_and(|target| !target.is_file())
}
