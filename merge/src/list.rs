//! `--list`: a file that names the inputs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use crate::paths::{is_standard, name_of};

/// A path on each line. Blank lines, comments and the space around a path do not count.
pub fn read(list: &Path) -> Result<Vec<PathBuf>> {
    let mut text = Vec::new();
    let read = if is_standard(list) {
        io::Read::read_to_end(&mut io::stdin(), &mut text).map(drop)
    } else {
        fs::read(list).map(|all| text = all)
    };
    read.with_context(|| format!("cannot read the list {}", name_of(list)))?;
    ensure!(
        !text.contains(&0),
        "{} is not a list: save it as UTF-8 text, with a path on each line",
        name_of(list)
    );
    let lines =
        text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).split(|byte| matches!(byte, b'\n' | b'\r'));
    let paths = lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    let paths: Vec<PathBuf> = paths.map(|path| OsStr::from_bytes(path).into()).collect();
    ensure!(!paths.is_empty(), "the list {} names no file", name_of(list));
    Ok(paths)
}
