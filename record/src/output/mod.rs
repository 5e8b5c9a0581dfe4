//! The recording as it is written: its name, its header and its rounds.

mod compress;
mod names;
pub mod pattern;
mod sink;

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
pub use names::{older_name, remove_recording, stamp};
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{AuxTrace, StreamMark, finished_round};
use perfpipe_common::text::printable_path;
use perfpipe_common::{
    Block, ByteOrder, FeatureId, Features, FileLayout, Metadata, Recording, Standby, pipe_prologue,
};
use perfpipe_system::{Destination, check_close, trust};
pub use sink::Sink;
use sink::{Store, write_to_stream};
use tempfile::TempDir;

use crate::plan::Flow;

/// The most that an unprivileged user may ask for. The default of 64 KiB would stall the readers.
const PIPE_SIZE: usize = 1 << 20;

#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    /// Until the file gets its name.
    unpublished: Option<Unpublished>,
    /// Absent in the pipe form.
    layout: Option<FileLayout>,
    /// For a file that perf cannot read without its features.
    standby: Option<Standby>,
    store: Arc<Store>,
    /// In the folder form, a file for each reader.
    reader_files: Vec<Arc<Store>>,
    compression: Option<u8>,
    sink: Sink,
    /// Where the last round ended.
    round_end: u64,
    /// A pipe's reader holds the last round back until another marker comes.
    owes_marker: bool,
    committed: u64,
}

#[derive(Debug)]
enum Unpublished {
    File(Destination),
    Folder(TempDir),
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

/// With `-o /dev/fd/N`, a command that inherited N could keep the pipe open for ever.
pub fn withhold_from_children(path: &Path) {
    let name = ["/dev/fd", "/proc/self/fd"].iter().find_map(|folder| path.strip_prefix(folder).ok());
    let number = name.and_then(|name| name.to_str()?.parse::<i32>().ok());
    if let Some(descriptor) = number.filter(|&number| number > libc::STDERR_FILENO) {
        // SAFETY: the call takes no pointer, and only fails if the descriptor is not open.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

impl Output {
    /// Prepares the output. Nothing shows of it, and no older file is touched, until [`publish`](Self::publish).
    pub fn create(path: &Path, metadata: &Metadata, flow: &Flow, readers: usize) -> Result<Output> {
        let shown = printable_path(path);
        let cannot_create = |error| anyhow!("cannot create {shown}: {error}: choose another place with -o");
        let (unpublished, file, reader_files) = if flow.directory {
            ensure!(!is_standard_output(path), "--directory cannot write to a pipe: name a folder with -o");
            ensure!(
                !path.is_dir() || names::holds_only_a_recording(path),
                "{shown} holds other things than a recording: choose another name with -o"
            );
            let (folder, file, reader_files) = trust::check_output(path)
                .and_then(|()| create_folder(path, readers))
                .map_err(cannot_create)?;
            (Unpublished::Folder(folder), file, reader_files)
        } else {
            ensure!(!path.is_dir(), "{shown} is a folder: name a file with -o, or pass --directory");
            let destination = Destination::create(path, Destination::PRIVATE).map_err(cannot_create)?;
            let file = destination.file().try_clone().map_err(cannot_create)?;
            (Unpublished::File(destination), file, Vec::new())
        };
        ensure!(
            !file.is_terminal(),
            "a recording is binary and would garble the terminal: pipe it into `perfpipe report -i -`, or name a file with -o"
        );
        let is_stream = matches!(&unpublished, Unpublished::File(destination) if destination.is_stream());
        ensure!(
            !is_stream || !flow.stamps_names,
            "--switch-output and --timestamp-filename need files, and {shown} is none: name one with -o"
        );
        let metadata = with_form(metadata, flow.compression, 0, flow.directory);
        let is_needed = |id| metadata.features.get(id).is_some();
        let (layout, standby) = if is_stream {
            (None, None)
        } else if [FeatureId::TRACING_DATA, FeatureId::COMPRESSED, FeatureId::DIR_FORMAT]
            .into_iter()
            .any(is_needed)
        {
            let (layout, standby) = Standby::begin(&file, &metadata).map_err(cannot_create)?;
            (Some(layout), Some(standby))
        } else {
            (Some(FileLayout::begin(&file, &metadata).map_err(cannot_create)?), None)
        };
        let store = Store::new(file, layout.as_ref().map(FileLayout::data_offset));
        let output = Output {
            path: path.to_owned(),
            unpublished: Some(unpublished).filter(|_| !is_stream),
            layout,
            standby,
            sink: store.sink(),
            store,
            reader_files: reader_files.into_iter().map(|file| Store::new(file, Some(0))).collect(),
            compression: flow.compression,
            round_end: 0,
            owes_marker: false,
            committed: 0,
        };
        if is_stream {
            start_stream(
                &output.store,
                &[pipe_prologue(&metadata)?, StreamMark::Promise.record(ByteOrder::NATIVE)].concat(),
            );
        }
        Ok(output)
    }

    /// Gives the output its name, and keeps an older one as `NAME.old`.
    pub fn publish(&mut self) -> Result<()> {
        let Some(unpublished) = self.unpublished.take() else { return Ok(()) };
        names::keep_older(&self.path)?;
        match unpublished {
            Unpublished::File(destination) => destination.publish().map(drop),
            Unpublished::Folder(folder) => fs::rename(folder.path(), &self.path).map(|()| _ = folder.keep()),
        }
        .with_context(|| format!("cannot create {}", printable_path(&self.path)))
    }

    pub fn is_stream(&self) -> bool {
        self.layout.is_none()
    }

    /// A sink for another thread.
    pub fn sink(&self) -> Sink {
        self.store.sink()
    }

    /// The sink for the reader of this number.
    pub fn reader_sink(&self, reader: usize) -> Sink {
        let store = self.reader_files.get(reader).unwrap_or(&self.store);
        self.compression.map_or_else(|| store.sink(), |level| store.packing_sink(level))
    }

    /// How many bytes of records it has.
    pub fn size(&self) -> u64 {
        self.stores().map(|store| store.reserved()).sum()
    }

    fn stores(&self) -> impl Iterator<Item = &Arc<Store>> {
        [&self.store].into_iter().chain(&self.reader_files)
    }

    fn failure(&self) -> Option<&io::Error> {
        self.stores().find_map(|store| store.failure())
    }

    pub fn append(&mut self, records: &[u8]) {
        self.sink.append(&[records]);
    }

    pub fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    /// Marks the end of a round. Every ring must have been drained since the last call. The files of
    /// a folder have no order among them, and so no rounds.
    pub fn end_round(&mut self) {
        let has_grown = self.store.reserved() != self.round_end;
        if self.reader_files.is_empty() && (has_grown || self.owes_marker) {
            self.owes_marker = has_grown && self.layout.is_none();
            let marker = finished_round(ByteOrder::NATIVE);
            // Records that slip in meanwhile make the count differ, and so get a marker next time.
            self.round_end = self.store.reserved() + marker.len() as u64;
            self.append(&marker);
        }
    }

    /// Makes the file valid with all that has been written, in case this process is killed.
    pub fn commit(&mut self) {
        let written = self.store.written();
        let committed = match (&self.layout, &mut self.standby) {
            _ if written <= self.committed => return,
            (None, _) => return,
            (Some(layout), None) => layout.commit(self.store.file(), written).map(|()| written),
            (_, Some(standby)) => {
                let Some(start) = self.sink.place(&[standby.filler()]) else { return };
                let end = start + standby.filler().len() as u64;
                self.round_end = if self.round_end == start { end } else { self.round_end };
                // A reader may still be writing an extent before the filler.
                while self.store.written() < end {
                    if self.store.failure().is_some() {
                        return;
                    }
                    thread::sleep(Duration::from_micros(100));
                }
                standby.commit(self.store.file(), start).map(|()| end)
            }
        };
        match committed {
            Ok(end) => self.committed = end,
            Err(error) => self.store.fail(error),
        }
    }

    /// Lists the AUXTRACE records at these places, but for those that a failed write cut off.
    pub fn index_aux(&self, mut places: Vec<u64>, features: &mut Features) {
        let Some(layout) = &self.layout else { return };
        places.sort_unstable();
        places.truncate(places.partition_point(|&place| place < self.store.written()));
        let entry = |place| (layout.data_offset() + place, AuxTrace::SIZE as u16);
        features.set_aux_index(&places.into_iter().map(entry).collect::<Vec<_>>());
    }

    fn finish_file(&mut self, layout: &FileLayout, metadata: &Metadata) -> io::Result<()> {
        let unpacked: u64 = self.stores().map(|store| store.unpacked()).sum();
        let ratio = (unpacked + self.size() / 2).checked_div(self.size()).unwrap_or(0);
        let metadata = with_form(metadata, self.compression, ratio as u32, !self.reader_files.is_empty());
        let (file, written) = (self.store.file(), self.store.written());
        let earlier = self.standby.as_mut().map_or(Ok(None), |standby| standby.withdraw(file))?;
        layout.commit(file, written)?;
        // After a failed write this frees the room of the broken extent, which the features may need.
        _ = file.set_len(layout.data_offset() + written);
        layout.finish(file, written, &metadata).inspect_err(|_| {
            if let Some(standby) = &mut self.standby {
                _ = standby.commit(file, written).or_else(|_| standby.commit(file, earlier.unwrap_or(0)));
            }
        })
    }

    /// Ends the recording, once no other thread writes. After an error, a file keeps what came before it.
    /// Unless the recording `has_succeeded`, a pipe lacks its end, so that its reader fails too.
    pub fn close(mut self, metadata: &Metadata, has_succeeded: bool) -> Result<Closed> {
        if self.is_stream() && has_succeeded {
            self.append(&StreamMark::End.record(ByteOrder::NATIVE));
        }
        self.reader_files.iter().for_each(|file| _ = file.file().set_len(file.written()));
        let mut bytes = self.store.written();
        if let Some(layout) = self.layout.clone() {
            self.finish_file(&layout, metadata).unwrap_or_else(|error| self.store.fail(error));
            bytes = size_of_file(self.store.file()).unwrap_or(bytes);
            // NFS, quotas and thin disks report a failed write only now.
            for store in self.stores() {
                store
                    .file()
                    .sync_data()
                    .and(check_close(store.file()))
                    .unwrap_or_else(|error| store.fail(error));
            }
        } else {
            // Standard output may be such a file too. A pipe cannot be synced, and need not be.
            let is_file = self.store.file().metadata().is_ok_and(|file| file.is_file());
            let synced = if is_file { self.store.file().sync_data() } else { Ok(()) };
            synced.and(check_close(self.store.file())).unwrap_or_else(|error| self.store.fail(error));
        }
        bytes += self.reader_files.iter().map(|file| file.written()).sum::<u64>();
        let kept = if self.is_stream() { "" } else { "; what was recorded until then can be read" };
        match self.failure() {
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

/// Adds what readers must know of the layout.
fn with_form(metadata: &Metadata, compression: Option<u8>, ratio: u32, is_folder: bool) -> Metadata {
    const FOLDER_VERSION: u64 = 1;
    let mut metadata = metadata.clone();
    compression.into_iter().for_each(|level| compress::describe(level, ratio, &mut metadata.features));
    if is_folder {
        metadata.features.set(FeatureId::DIR_FORMAT, |out| _ = out.u64(FOLDER_VERSION));
    }
    metadata
}

/// How many samples a recording on disk holds.
pub fn count_samples(path: &Path) -> Option<u64> {
    let Recording { metadata, body, .. } = Recording::open(path).ok()?;
    let in_block = |block: Block| {
        block.records(metadata.order()).flatten().filter(|record| record.kind == RecordType::SAMPLE).count()
    };
    Some(body.into_blocks(&metadata).flatten().map(in_block).sum::<usize>() as u64)
}

/// Gives it with its main file, and with one for each reader.
fn create_folder(path: &Path, readers: usize) -> io::Result<(TempDir, File, Vec<File>)> {
    let parent = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let folder = tempfile::Builder::new()
        .prefix(".perfpipe-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(parent)?;
    let create = |name: String| {
        File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(Destination::PRIVATE)
            .open(folder.path().join(name))
    };
    let reader_files =
        (0..readers).map(|number| create(format!("data.{number}"))).collect::<io::Result<_>>()?;
    let main = create("data".to_owned())?;
    Ok((folder, main, reader_files))
}

fn start_stream(store: &Store, prologue: &[u8]) {
    _ = rustix::pipe::fcntl_setpipe_size(store.file(), PIPE_SIZE);
    write_to_stream(store.file(), prologue).unwrap_or_else(|error| store.fail(error));
}

fn size_of_file(file: &File) -> io::Result<u64> {
    file.metadata().map(|metadata| metadata.len())
}
