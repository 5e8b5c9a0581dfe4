//! An output that appears whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use perfpipe_common::text::printable_path;
use perfpipe_common::{Metadata, Writer};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use crate::trust::{self, folder_of};

const TEMPORARY_PREFIX: &str = ".perfpipe-";

/// Where a stage writes. A regular file has no name until [`publish`](Self::publish), so a stage that
/// fails or is killed leaves nothing behind and harms no older file.
#[derive(Debug)]
pub struct Destination {
    file: File,
    staging: Staging,
    /// For messages.
    name: String,
}

#[derive(Debug)]
enum Staging {
    /// Standard output, a FIFO or a device, which is written as it is.
    Stream,
    Unnamed {
        target: PathBuf,
    },
    /// For file systems without `O_TMPFILE`, such as NFS.
    Named {
        temporary: TempPath,
        target: PathBuf,
    },
}

impl Destination {
    /// For recordings, which hold addresses and stack memory.
    pub const PRIVATE: u32 = 0o600;
    /// For reports. The umask applies.
    pub const SHARED: u32 = 0o666;

    /// Prepares to write `path`, where `-` is standard output.
    pub fn create(path: &Path, mode: u32) -> io::Result<Destination> {
        let name = if path == Path::new("-") { "standard output".into() } else { printable_path(path) };
        let made = |file, staging| Ok(Destination { file, staging, name: name.to_string() });
        let stream = |file| made(file, Staging::Stream);
        if path == Path::new("-") {
            return stream(io::stdout().as_fd().try_clone_to_owned()?.into());
        }
        // `/dev/stdout` is a link to a regular file when the shell redirects it, and must not be replaced.
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|p| path.starts_with(p));
        if !is_descriptor {
            trust::check_output(path)?;
        }
        if is_descriptor || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return stream(OpenOptions::new().append(true).open(path)?);
        }
        let (folder, target) = (folder_of(path), path.to_owned());
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        // An unnamed file can be given its name through /proc only.
        let unnamed = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).map(File::from);
        if let Some(file) = unnamed.ok().filter(|file| descriptor_path(file).exists()) {
            return made(file, Staging::Unnamed { target });
        }
        fs::metadata(folder)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(TEMPORARY_PREFIX).permissions(Permissions::from_mode(mode));
        let (file, temporary) = builder.tempfile_in(folder)?.into_parts();
        made(file, Staging::Named { temporary, target })
    }

    /// For an output that would garble one.
    pub fn unless_terminal(self) -> io::Result<Destination> {
        const REFUSAL: &str =
            "the output is binary, so it is not written to a terminal: pipe it, or name a file with -o";
        if self.file.is_terminal() { Err(io::Error::other(REFUSAL)) } else { Ok(self) }
    }

    /// Starts a recording in the form that suits this output.
    pub fn writer(&self, metadata: &Metadata) -> io::Result<Writer<'_>> {
        let start = if self.is_stream() { Writer::pipe } else { Writer::file };
        start(&self.file, metadata)
    }

    /// Where to write. It may have no name yet.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether it can only be appended to, so that a recording must take the pipe form.
    pub fn is_stream(&self) -> bool {
        matches!(self.staging, Staging::Stream)
    }

    /// The folder that the output is in: temporary files there can be joined to it without copying.
    pub fn folder(&self) -> Option<&Path> {
        match &self.staging {
            Staging::Stream => None,
            Staging::Unnamed { target } | Staging::Named { target, .. } => Some(folder_of(target)),
        }
    }

    /// Gives the file its name, in place of any older file. It stays open for further writing.
    pub fn publish(self) -> io::Result<File> {
        let name = self.name.clone();
        self.link().map_err(|error| naming(&name, error))
    }

    fn link(self) -> io::Result<File> {
        check_close(&self.file)?;
        match self.staging {
            Staging::Stream => {}
            Staging::Named { temporary, target } => temporary.persist(target)?,
            Staging::Unnamed { target } => {
                let source = descriptor_path(&self.file);
                let link =
                    |name: &Path| Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                match link(&target) {
                    // A link cannot replace a file, but a rename can.
                    Err::<(), io::Error>(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        let linked = tempfile::Builder::new()
                            .prefix(TEMPORARY_PREFIX)
                            .make_in(folder_of(&target), link);
                        linked?.persist(&target)?;
                    }
                    result => result?,
                }
            }
        }
        Ok(self.file)
    }
}

/// Its errors name the file.
impl Write for &Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.file).write(bytes).map_err(|error| naming(&self.name, error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn naming(name: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{name}: {error}"))
}

/// NFS and FUSE report a failed write only when a descriptor is closed, which dropping a file ignores. The file
/// stays open.
pub fn check_close(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is a duplicate that nothing else owns.
    let result = unsafe { libc::close(file.try_clone()?.into_raw_fd()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn descriptor_path(file: &File) -> PathBuf {
    PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
