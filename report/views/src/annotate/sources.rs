//! Reads lines of source. The paths come from debug information, and so may name anything.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use foldhash::HashMap;
use perfpipe_common::text::{printable, printable_path};
use perfpipe_engine::workers::lock;
use perfpipe_system::open_regular;
use unicode_width::UnicodeWidthStr;

const LARGEST_FILE_MB: u64 = 256;
/// Generated code can have a whole file on one line.
const LONGEST_LINE: usize = 1000;
const TAB_STOP: usize = 8;

/// How the note on a missing file ends.
pub const NOT_FOUND: &str = "was not found; if it has moved, use --prefix and --prefix-strip";

#[derive(Debug, Default)]
pub struct Sources {
    /// Where source has moved since it was compiled. It takes the place of the first `strip` folders of a path.
    prefix: Option<PathBuf>,
    strip: usize,
    files: Mutex<HashMap<PathBuf, Arc<io::Result<SourceFile>>>>,
}

#[derive(Debug)]
struct SourceFile {
    bytes: Vec<u8>,
    /// Where each line starts, and then where the last one ends.
    bounds: Vec<u32>,
    written_at: Option<SystemTime>,
}

impl Sources {
    pub fn new(prefix: Option<PathBuf>, strip: usize) -> Sources {
        Sources { prefix, strip, files: Mutex::default() }
    }

    /// The text of a line, and a sentence on what is wrong with its file.
    pub fn line(
        &self,
        path: &[u8],
        number: u32,
        built_at: Option<SystemTime>,
    ) -> (Option<String>, Option<String>) {
        let path = self.moved(Path::new(OsStr::from_bytes(path)));
        let file = lock(&self.files).entry(path.clone()).or_insert_with(|| Arc::new(read(&path))).clone();
        let note = |what: &str| Some(format!("the source file {} {what}", printable_path(&path)));
        match &*file {
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, note(NOT_FOUND)),
            Err(error) => (None, note(&format!("cannot be read: {error}"))),
            Ok(file) => match file.line(number) {
                text if file.written_at.zip(built_at).is_some_and(|(written, built)| written > built) => {
                    (text, note("is newer than its binary, so its text may not be what was compiled"))
                }
                None => (None, note("is shorter than when it was compiled, so its text may be wrong")),
                text => (text, None),
            },
        }
    }

    pub fn moved(&self, path: &Path) -> PathBuf {
        let Some(prefix) = &self.prefix else { return path.to_owned() };
        let parts: Vec<_> = path
            .components()
            .filter(|part| !matches!(part, Component::RootDir | Component::CurDir))
            .collect();
        prefix.join(PathBuf::from_iter(&parts[parts.len().saturating_sub(1).min(self.strip)..]))
    }
}

fn read(path: &Path) -> io::Result<SourceFile> {
    let (file, mut bytes) = (open_regular(path)?, Vec::new());
    let about = file.metadata()?;
    if about.len() > LARGEST_FILE_MB << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {LARGEST_FILE_MB} MB")));
    }
    // Files in /proc claim to be empty, and some would block.
    file.take(about.len()).read_to_end(&mut bytes)?;
    let first = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let ends = bytes[first..].split_inclusive(|&byte| byte == b'\n').scan(first, |end, line| {
        *end += line.len();
        Some(*end as u32)
    });
    let bounds = [first as u32].into_iter().chain(ends).collect();
    Ok(SourceFile { bytes, bounds, written_at: about.modified().ok() })
}

impl SourceFile {
    fn line(&self, number: u32) -> Option<String> {
        let &[start, end] = self.bounds.get(number.checked_sub(1)? as usize..)?.first_chunk()?;
        let line = self.bytes[start as usize..end as usize].trim_ascii_end();
        let mut text = String::new();
        for (count, piece) in line[..line.len().min(LONGEST_LINE)].split(|&byte| byte == b'\t').enumerate() {
            if count > 0 {
                text += &" ".repeat(TAB_STOP - text.width() % TAB_STOP);
            }
            text += &printable(piece);
        }
        Some(if line.len() > LONGEST_LINE { text + "…" } else { text })
    }
}
