//! Checks, before anything is opened, that no part is named twice and that the output harms none.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use perfpipe_common::text::printable_path;
use rustix::fs::{FileType, Stat};

/// What a part is called in messages.
pub fn name_of(path: &Path) -> String {
    if is_standard(path) { "standard input".to_owned() } else { printable_path(path).into_owned() }
}

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// Gives the position of the part that the output will replace, if there is one.
/// A path that leads nowhere passes, and is reported when it is opened.
pub fn check(parts: &[PathBuf], output: &Path) -> Result<Option<usize>> {
    let mut positions = HashMap::default();
    for (position, path) in parts.iter().enumerate() {
        let Some(file) = status(path, io::stdin()) else { continue };
        if let Some(earlier) = positions.insert((file.st_dev, file.st_ino), position) {
            let (first, second) = (name_of(&parts[earlier]), name_of(path));
            bail!("{first} and {second} are the same part, whose samples would count twice: name it once");
        }
    }
    let position_of = |file: Stat| positions.get(&(file.st_dev, file.st_ino)).copied();

    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if let Some(position) = rustix::fs::stat(folder).ok().and_then(position_of) {
        let name = name_of(&parts[position]);
        ensure!(is_standard(output), "the output would lie inside the part {name}: write it elsewhere");
    }

    // A terminal or a socket can be both input and output, and mix nothing up.
    let has_content =
        |file: &Stat| matches!(FileType::from_raw_mode(file.st_mode), FileType::RegularFile | FileType::Fifo);
    let Some(position) = status(output, io::stdout()).filter(has_content).and_then(position_of) else {
        return Ok(None);
    };
    // Only a plain name is replaced whole. Anything else would be written while it is read.
    ensure!(
        !is_standard(output) && fs::symlink_metadata(output).is_ok_and(|file| file.is_file()),
        "the output is the part {}, which would be written while it is read: name another file with -o",
        name_of(&parts[position])
    );
    Ok(Some(position))
}

fn status(path: &Path, standard: impl AsFd) -> Option<Stat> {
    if is_standard(path) { rustix::fs::fstat(standard).ok() } else { rustix::fs::stat(path).ok() }
}
