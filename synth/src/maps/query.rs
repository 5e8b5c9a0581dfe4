//! Asks the kernel for one executable map after another, which spares it printing all the others.

use std::fs::File;
use std::os::fd::AsRawFd;

use perfpipe_common::VirtAddr;
use rustix::io::Errno;

use super::{FileId, Mapping, PATH_MAX};

const PROCMAP_QUERY: rustix::ioctl::Opcode = rustix::ioctl::opcode::read_write::<Query>(b'f', 17);
const READABLE: u64 = 0x01;
const WRITABLE: u64 = 0x02;
const EXECUTABLE: u64 = 0x04;
const SHARED: u64 = 0x08;
const COVERING_OR_NEXT: u64 = 0x10;

/// The kernel's `struct procmap_query`.
#[repr(C)]
#[derive(Debug, Default)]
struct Query {
    size: u64,
    query_flags: u64,
    query_addr: u64,
    vma_start: u64,
    vma_end: u64,
    vma_flags: u64,
    vma_page_size: u64,
    vma_offset: u64,
    inode: u64,
    dev_major: u32,
    dev_minor: u32,
    vma_name_size: u32,
    build_id_size: u32,
    vma_name_addr: u64,
    build_id_addr: u64,
}

impl Query {
    /// The first executable map that ends above `address`. Its name goes to `name`, unless that is empty.
    fn next(maps: &File, address: VirtAddr, name: &mut [u8]) -> Result<Query, Errno> {
        let mut query = Query {
            size: size_of::<Query>() as u64,
            query_flags: EXECUTABLE | COVERING_OR_NEXT,
            query_addr: address.0,
            vma_name_size: name.len() as u32,
            vma_name_addr: if name.is_empty() { 0 } else { name.as_mut_ptr().expose_provenance() as u64 },
            ..Query::default()
        };
        // SAFETY: `query` has the layout that the request names. The kernel writes only to it and to at
        // most `vma_name_size` bytes of `name`, and both are borrowed mutably for the whole call.
        match unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) } {
            0 => Ok(query),
            _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }

    fn file(&self) -> FileId {
        FileId { major: self.dev_major, minor: self.dev_minor, inode: self.inode }
    }
}

/// Visits the executable maps. On failure it gives the address below which all have been visited.
pub fn read(maps: &File, name: &mut Vec<u8>, visit: &mut impl FnMut(&Mapping<'_>)) -> Result<(), VirtAddr> {
    name.resize(PATH_MAX, 0);
    let (mut reached, mut name_length) = (VirtAddr(0), 0);
    let (mut previous, mut is_in_run) = (FileId::default(), false);
    loop {
        // Spelling out the path is most of a query's cost, so a run of maps of one file shares it.
        let room = if is_in_run { &mut [] } else { name.as_mut_slice() };
        let found = match Query::next(maps, reached, room) {
            Ok(found) => found,
            Err(Errno::NOENT) => return Ok(()),
            Err(_) => return Err(reached),
        };
        let is_same_file = found.inode != 0 && found.file() == previous;
        if !is_in_run {
            name_length = (found.vma_name_size as usize).saturating_sub(1).min(PATH_MAX);
        } else if !is_same_file {
            is_in_run = false;
            continue;
        }
        visit(&Mapping {
            start: VirtAddr(found.vma_start),
            end: VirtAddr(found.vma_end),
            file_offset: found.vma_offset,
            file: found.file(),
            is_readable: found.vma_flags & READABLE != 0,
            is_writable: found.vma_flags & WRITABLE != 0,
            is_executable: true,
            is_shared: found.vma_flags & SHARED != 0,
            name: &name[..name_length],
        });
        (reached, previous, is_in_run) = (VirtAddr(found.vma_end), found.file(), is_same_file);
    }
}
