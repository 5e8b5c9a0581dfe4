//! The names that recordings go by: an older one's, and a finished one's with the time added.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow};
use perfpipe_common::text::printable_path;

/// `NAME.old`.
pub fn older_name(path: &Path) -> PathBuf {
    with_ending(path, "old")
}

/// Moves what is at `path` to `NAME.old`.
pub fn keep_older(path: &Path) -> Result<()> {
    let Ok(older) = fs::symlink_metadata(path) else { return Ok(()) };
    let (shown, old) = (printable_path(path), older_name(path));
    // An empty file is not worth the recording that it would push out.
    let moved = if older.len() == 0 && older.is_file() {
        fs::remove_file(path)
    } else {
        // A file replaces a file in one step. A folder has to have its way cleared.
        if older.is_dir() || old.join("data").exists() {
            _ = remove_recording(&old);
        }
        fs::rename(path, old)
    };
    moved.map_err(|error| {
        anyhow!("cannot keep {shown} as {shown}.old: {error}: move it away, or choose another name with -o")
    })
}

/// Renames a finished recording as perf does: the local time follows, to a hundredth of a second.
pub fn stamp(path: &Path) -> Result<PathBuf> {
    loop {
        let stamped = with_ending(
            path,
            &jiff::Timestamp::now()
                .to_zoned_datetime(jiff::tz::TimeZone::system())
                .strftime("%Y%m%d%H%M%S%2f")
                .to_string(),
        );
        if fs::symlink_metadata(&stamped).is_err() {
            fs::rename(path, &stamped).with_context(|| format!("cannot rename {}", printable_path(path)))?;
            return Ok(stamped);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Removes a file, or a folder that holds nothing but a recording.
pub fn remove_recording(path: &Path) -> io::Result<()> {
    let is_folder = fs::symlink_metadata(path)?.is_dir();
    if is_folder && holds_only_a_recording(path) { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

pub fn holds_only_a_recording(folder: &Path) -> bool {
    let is_part = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("data."));
        entry.file_type().is_ok_and(|kind| kind.is_file())
            && (name == "data" || number.is_some_and(|number| number.parse::<u32>().is_ok()))
    };
    fs::read_dir(folder).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_part)))
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    path.components().collect::<PathBuf>().with_added_extension(ending)
}
