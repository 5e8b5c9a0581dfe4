//! Finds the recordings in a folder, and tells when one has changed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use foldhash::HashSet;
use perfpipe_common::text::{counted, printable_path};

use crate::{Voice, digest};

/// Holds the header, which tells recordings apart where times are kept to the second only.
const STAMPED_BYTES: u64 = 4096;

/// Stands for the content of a recording, without reading all of it.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Stamp(pub u64);

#[derive(Debug)]
pub struct Found {
    pub path: PathBuf,
    /// The path within the folder, which stays the same when the folder moves.
    pub name: PathBuf,
    pub stamp: Stamp,
    pub size: u64,
}

/// Gives the largest first, so that no long task starts last.
pub fn find(folder: &Path, parts: &Path, voice: Voice) -> Result<Vec<Found>> {
    let mut search = Search::default();
    search.seen.extend(fs::metadata(parts).map(|status| identity(&status)));
    fs::metadata(folder).map_err(|error| anyhow!("cannot read {}: {error}", printable_path(folder)))?;
    search.visit(folder)?;
    for (left_out, reason) in
        [(&search.older, "ending in .old"), (&search.repeated, "seen under another name")]
    {
        if let Some(first) = left_out.first() {
            let (count, first) = (counted(left_out.len(), "recording"), printable_path(first));
            voice.say(format!("leaving out {count} {reason}, such as {first}"));
        }
    }
    ensure!(
        !search.recordings.is_empty(),
        "{} holds no recording: name the folder that `perfpipe record -o` wrote to",
        printable_path(folder)
    );
    let mut found = Vec::new();
    for path in search.recordings {
        let (stamp, size) = measure(&path).map_err(|error| unreadable(&path, &error))?;
        let within = path.strip_prefix(folder).ok().filter(|name| !name.as_os_str().is_empty());
        let name = within.or(path.file_name().map(Path::new)).unwrap_or(&path).to_owned();
        found.push(Found { path, name, stamp, size });
    }
    found.sort_by_key(|recording| std::cmp::Reverse(recording.size));
    Ok(found)
}

/// Gives the stamp and the size.
pub fn measure(recording: &Path) -> io::Result<(Stamp, u64)> {
    let mut files = vec![recording.to_owned()];
    if recording.is_dir() {
        files = entries(recording)?.into_iter().filter(|path| is_piece(path)).collect();
    }
    let mut facts = Vec::new();
    for path in files {
        // Opening makes NFS ask its server, where `stat` may answer from a cache.
        let file = File::open(path)?;
        let status = file.metadata()?;
        facts.push((status.len(), status.mtime(), status.mtime_nsec(), start_of(file)?));
    }
    Ok((Stamp(digest(&facts)), facts.iter().map(|fact| fact.0).sum()))
}

#[derive(Default)]
struct Search {
    /// Links can lead to a recording twice, or in a circle.
    seen: HashSet<(u64, u64)>,
    recordings: Vec<PathBuf>,
    older: Vec<PathBuf>,
    repeated: Vec<PathBuf>,
}

impl Search {
    fn visit(&mut self, path: &Path) -> Result<()> {
        let failed = |error| unreadable(path, &error);
        let status = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !is_named_as_recording(path) => {
                return Ok(());
            }
            status => status.map_err(failed)?,
        };
        // An empty or garbled `x.data` counts, so that it is named as missing from the sum.
        let is_plain_recording = |file: &Path| {
            Ok(file.is_file() && (is_named_as_recording(path) || perfpipe_common::is_recording(file)?))
        };
        let main = if status.is_dir() { path.join("data") } else { path.to_owned() };
        let is_recording = is_plain_recording(&main).map_err(failed)?;
        if is_recording && path.extension().is_some_and(|ending| ending == "old") {
            self.older.push(path.to_owned());
            return Ok(());
        }
        if !self.seen.insert(identity(&status)) {
            self.repeated.extend(is_recording.then(|| path.to_owned()));
            return Ok(());
        }
        self.recordings.extend(is_recording.then(|| path.to_owned()));
        if status.is_dir() {
            // Hidden are the build-id cache, and the outputs that are still without a name.
            let is_skipped =
                |entry: &Path| name_of(entry).starts_with(b".") || is_recording && is_piece(entry);
            for entry in entries(path).map_err(failed)?.iter().filter(|entry| !is_skipped(entry)) {
                self.visit(entry)?;
            }
        }
        Ok(())
    }
}

/// `x.data`, or what `--switch-output` makes of it.
fn is_named_as_recording(path: &Path) -> bool {
    let name = name_of(path);
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    name.ends_with(b".data") || digits > 0 && name[..name.len() - digits].ends_with(b".data.")
}

/// Whether it is one of the files that make up a recording in the folder form.
fn is_piece(path: &Path) -> bool {
    let name = str::from_utf8(name_of(path)).unwrap_or_default();
    name == "data" || name.strip_prefix("data.").is_some_and(|number| number.parse::<u32>().is_ok())
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn start_of(file: File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(STAMPED_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

fn identity(status: &fs::Metadata) -> (u64, u64) {
    (status.dev(), status.ino())
}

fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot read {}: {error}: mend that, or move it out of the folder", printable_path(path))
}
