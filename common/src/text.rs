//! Text that crosses between users and recordings.

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Cpu;

/// Above the 8,192 that Linux can be built for.
const MAX_CPUS: u32 = 1 << 16;

/// A name as text that is safe on a terminal and on one line: control characters, and bytes that are
/// not UTF-8, become `\xNN`.
pub fn printable(name: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(name)
        && (name.iter().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(steers_display))
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(name.len() + 8);
    let escape =
        |text: &mut String, bytes: &[u8]| bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            if steers_display(character) {
                escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        escape(&mut text, chunk.invalid());
    }
    Cow::Owned(text)
}

/// Unicode's embeddings, overrides and isolates would reorder the rest of the line.
fn steers_display(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A path for a message; see [`printable`].
pub fn printable_path(path: &Path) -> Cow<'_, str> {
    printable(path.as_os_str().as_bytes())
}

/// `1 sample`, `2 samples`.
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

/// As sysfs writes it, such as `0,2-5`. `cpus` are sorted.
pub fn format_cpu_list(cpus: &[Cpu]) -> String {
    let runs = cpus.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        run => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// A CPU list that cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a CPU or a range of CPUs: write a list such as 0,2-5")]
pub struct BadCpuList(String);

/// Parses a list such as `0,2-5`, from sysfs or from a user, into sorted, distinct CPUs.
pub fn parse_cpu_list(list: &str) -> Result<Vec<Cpu>, BadCpuList> {
    let mut cpus = Vec::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => cpus.extend((first..=last).map(Cpu)),
            _ => return Err(BadCpuList(printable(item.as_bytes()).into_owned())),
        }
    }
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}
