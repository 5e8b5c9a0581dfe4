//! Parses the text of `/proc/PID/maps`.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;

use memchr::memmem;
use perfpipe_common::VirtAddr;

use super::{FileId, Mapping};
use crate::procfs::{decimal, hexadecimal};

const ESCAPED_NEWLINE: &[u8] = b"\\012";

/// Visits the executable maps, and `with_data` all other maps of files.
/// A line that cannot be understood is an error, given after all the others.
pub fn read(
    mut maps: &File,
    task: BorrowedFd<'_>,
    with_data: bool,
    text: &mut Vec<u8>,
    mut visit: impl FnMut(&Mapping<'_>),
) -> io::Result<()> {
    text.clear();
    maps.read_to_end(text)?;
    let (mut result, mut line_start) = (Ok(()), 0);
    for line_end in memchr::memchr_iter(b'\n', text) {
        match parse(&text[line_start..line_end], with_data) {
            Some(Line::Wanted(mapping)) if !mapping.is_executable && mapping.file.inode == 0 => {}
            Some(Line::Wanted(mapping)) if memchr::memchr(b'\\', mapping.name).is_some() => {
                visit(&Mapping { name: &unescaped_name(&mapping, task), ..mapping });
            }
            Some(Line::Wanted(mapping)) => visit(&mapping),
            Some(Line::Other) => {}
            None => result = Err(io::Error::other("a line is not in the known format")),
        }
        line_start = line_end + 1;
    }
    result
}

enum Line<'a> {
    Wanted(Mapping<'a>),
    Other,
}

/// A line is `START-END rwxp OFFSET MAJOR:MINOR INODE`, then spaces and the name.
fn parse(mut line: &[u8], with_data: bool) -> Option<Line<'_>> {
    let mut field = |separator: u8| {
        let length = line.iter().position(|&byte| byte == separator).unwrap_or(line.len());
        let text = &line[..length];
        line = line.get(length + 1..).unwrap_or_default();
        text
    };
    let (start, end) = (field(b'-'), field(b' '));
    let &[read, write, execute, sharing] = field(b' ') else { return None };
    if execute != b'x' && !with_data {
        return Some(Line::Other);
    }
    let file_offset = hexadecimal(field(b' '))?;
    let (major, minor) = (hexadecimal(field(b':'))?, hexadecimal(field(b' '))?);
    let inode = decimal(field(b' '))?;
    Some(Line::Wanted(Mapping {
        start: VirtAddr(hexadecimal(start)?),
        end: VirtAddr(hexadecimal(end)?),
        file_offset,
        file: FileId { major: major.try_into().ok()?, minor: minor.try_into().ok()?, inode },
        is_readable: read == b'r',
        is_writable: write == b'w',
        is_executable: execute == b'x',
        is_shared: sharing == b's',
        name: line.trim_ascii_start(),
    }))
}

/// The kernel escapes a newline but not a backslash, so only the link tells which of the two `\012` is.
fn unescaped_name(mapping: &Mapping<'_>, task: BorrowedFd<'_>) -> Vec<u8> {
    if let Ok(path) = rustix::fs::readlinkat(task, mapping.link(), Vec::new()) {
        return path.into_bytes();
    }
    let (mut name, mut rest) = (Vec::new(), mapping.name);
    while let Some(position) = memmem::find(rest, ESCAPED_NEWLINE) {
        name.extend_from_slice(&rest[..position]);
        name.push(b'\n');
        rest = &rest[position + ESCAPED_NEWLINE.len()..];
    }
    name.extend_from_slice(rest);
    name
}
