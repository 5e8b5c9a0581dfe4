//! The executable maps of a task, from `PROCMAP_QUERY` or else from the text of `maps`.

mod query;
mod text;

use std::io;
use std::os::fd::BorrowedFd;

use perfpipe_common::VirtAddr;
use perfpipe_common::records::Mmap;

use crate::procfs;

const PATH_MAX: usize = 4096;

/// A mapped file's device and inode. All are zero for anonymous memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
}

/// A mapped range of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub start: VirtAddr,
    pub end: VirtAddr,
    pub file_offset: u64,
    pub file: FileId,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    /// A path, which ends in ` (deleted)` if the file is gone; a name such as `[vdso]`; or nothing.
    pub name: &'a [u8],
}

impl Mapping<'_> {
    pub fn protection(&self) -> u32 {
        let bit = |bit, is_set| if is_set { bit } else { 0 };
        bit(Mmap::PROT_EXEC, self.is_executable)
            | bit(Mmap::PROT_READ, self.is_readable)
            | bit(Mmap::PROT_WRITE, self.is_writable)
    }

    /// The name that the kernel's own record would have. Readers look for JIT symbols behind `//anon`.
    pub fn recorded_name(&self) -> &[u8] {
        match self.name {
            name if name.is_empty() || name.starts_with(b"[anon:") => b"//anon",
            name if name.len() >= PATH_MAX => b"//toolong",
            name => name,
        }
    }

    /// The link to the mapped file, from the task's folder.
    pub fn link(&self) -> String {
        format!("map_files/{:x}-{:x}", self.start.0, self.end.0)
    }
}

/// Reads the maps of one task after another, with the same buffers.
#[derive(Debug)]
pub struct MapReader {
    with_data: bool,
    buffer: Vec<u8>,
}

impl MapReader {
    /// `with_data` adds the maps of files that are not executable.
    pub fn new(with_data: bool) -> MapReader {
        MapReader { with_data, buffer: Vec::new() }
    }

    /// Visits the executable maps of the task whose folder this is, from the lowest address up.
    pub fn read(&mut self, task: BorrowedFd<'_>, mut visit: impl FnMut(&Mapping<'_>)) -> io::Result<()> {
        let maps = procfs::open_file(task, "maps")?;
        if self.with_data {
            return text::read(&maps, task, true, &mut self.buffer, visit);
        }
        // Queries fail before Linux 6.11, and at a path longer than PATH_MAX. The text then gives the rest.
        query::read(&maps, &mut self.buffer, &mut visit).or_else(|reached| {
            text::read(&maps, task, false, &mut self.buffer, |mapping| {
                if mapping.start >= reached {
                    visit(mapping);
                }
            })
        })
    }
}
