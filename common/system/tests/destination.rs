//! An output appears whole or not at all.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::thread;

use perfpipe_system::Destination;
use rustix::fs::{CWD, Mode};

fn written(path: &Path, text: &str) -> Destination {
    let destination = Destination::create(path, Destination::PRIVATE).unwrap();
    destination.file().write_all(text.as_bytes()).unwrap();
    destination
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_file_gets_its_name_when_published_and_stays_open() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let destination = written(&path, "first");
    assert_eq!((destination.is_stream(), destination.folder()), (false, Some(folder.path())));
    assert!(!path.exists());
    destination.publish().unwrap().write_all(b" second").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "first second");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_abandoned_output_leaves_the_older_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    fs::write(&path, "old").unwrap();
    drop(written(&path, "new"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(names_in(folder.path()), ["out"]);
}

#[test]
fn publishing_replaces_a_file_without_harming_those_who_read_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    fs::write(&path, "old").unwrap();
    let reader = File::open(&path).unwrap();
    written(&path, "new").publish().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    assert_eq!(io::read_to_string(reader).unwrap(), "old");
    assert_eq!(names_in(folder.path()), ["out"]);
}

#[test]
fn a_fifo_is_written_as_a_stream_and_stays_a_fifo() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fifo");
    rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).unwrap();
    thread::scope(|scope| {
        let reader = scope.spawn(|| fs::read_to_string(&path).unwrap());
        let destination = written(&path, "streamed");
        assert_eq!((destination.is_stream(), destination.folder()), (true, None));
        destination.publish().unwrap();
        assert_eq!(reader.join().unwrap(), "streamed");
    });
    assert!(fs::metadata(&path).unwrap().file_type().is_fifo());
}

#[test]
fn a_path_to_a_descriptor_is_appended_to() {
    let mut redirected = tempfile::NamedTempFile::new().unwrap();
    redirected.write_all(b"before, ").unwrap();
    written(Path::new(&format!("/dev/fd/{}", redirected.as_raw_fd())), "after").publish().unwrap();
    assert_eq!(fs::read_to_string(redirected.path()).unwrap(), "before, after");
}

#[test]
fn a_place_that_cannot_hold_a_file_is_refused_before_any_work() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |path: &Path| Destination::create(path, Destination::SHARED).unwrap_err().kind();
    assert_eq!(refusal(&folder.path().join("missing/out")), ErrorKind::NotFound);
    assert_eq!(refusal(folder.path()), ErrorKind::IsADirectory);
}
