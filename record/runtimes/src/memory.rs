//! Reads another process's memory, without stopping it and within bounds.

use std::cell::Cell;
use std::io;
use std::ops::{Add, Sub};

use foldhash::HashMap;
use perfpipe_common::{Pid, Tid, VirtAddr};

/// A system call costs about as much as copying this many bytes. No block crosses a page.
const BLOCK: usize = 2048;
/// One observation reads no more, whatever the process's pointers say.
const MOST_READS: u32 = 20_000;
const MOST_BYTES: usize = 64 << 20;
/// The kernel takes no more pieces in one call.
const MOST_PIECES: usize = 1024;

/// An address in the observed process. It may be any number, so its arithmetic wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pointer(pub u64);

impl Pointer {
    pub const NULL: Pointer = Pointer(0);

    pub fn non_null(self) -> Option<Pointer> {
        (self != Pointer::NULL).then_some(self)
    }

    /// The one that is stored at `offset`, or null.
    pub fn within(bytes: &[u8], offset: u64) -> Pointer {
        let word = bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
        Pointer(word.map_or(0, |word| u64::from_ne_bytes(*word)))
    }

    /// How far it lies beyond `start`.
    pub fn beyond(self, start: Pointer) -> Option<u64> {
        self.0.checked_sub(start.0)
    }
}

impl Add<u64> for Pointer {
    type Output = Pointer;

    fn add(self, offset: u64) -> Pointer {
        Pointer(self.0.wrapping_add(offset))
    }
}

impl Sub<u64> for Pointer {
    type Output = Pointer;

    fn sub(self, offset: u64) -> Pointer {
        Pointer(self.0.wrapping_sub(offset))
    }
}

impl From<Pointer> for VirtAddr {
    fn from(pointer: Pointer) -> VirtAddr {
        VirtAddr(pointer.0)
    }
}

/// The memory of one process.
pub trait Memory {
    /// Fills `bytes` with these pieces, each a start and a length, one after another. It stops at the first that it
    /// cannot read, and says how many bytes it has filled.
    fn read(&self, pieces: &[(VirtAddr, usize)], bytes: &mut [u8]) -> usize;
}

/// The memory of a running process.
#[derive(Debug)]
pub struct ProcessMemory {
    /// Its first thread and the sampled one. Either may have ended.
    threads: [Tid; 2],
    was_denied: Cell<bool>,
}

impl ProcessMemory {
    /// Nothing is checked yet.
    pub fn of(pid: Pid, thread: Tid) -> ProcessMemory {
        ProcessMemory { threads: [pid.main_thread(), thread], was_denied: Cell::new(false) }
    }

    /// For when only the thread is known.
    pub fn of_thread(thread: Tid) -> ProcessMemory {
        ProcessMemory { threads: [thread; 2], was_denied: Cell::new(false) }
    }

    /// Whether a read has failed for lack of rights.
    pub fn was_denied(&self) -> bool {
        self.was_denied.get()
    }
}

impl Memory for ProcessMemory {
    fn read(&self, pieces: &[(VirtAddr, usize)], bytes: &mut [u8]) -> usize {
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = |&(start, iov_len): &(VirtAddr, usize)| libc::iovec {
            iov_base: std::ptr::without_provenance_mut(start.0 as usize),
            iov_len,
        };
        let remote = Vec::from_iter(pieces.iter().map(remote));
        for thread in self.threads {
            // SAFETY: the kernel writes only within `bytes`, and the other addresses are not of this process.
            let count =
                unsafe { libc::process_vm_readv(thread.0, &local, 1, remote.as_ptr(), remote.len() as _, 0) };
            match usize::try_from(count).map_err(|_| io::Error::last_os_error().raw_os_error()) {
                Ok(count) => return count,
                Err(Some(libc::ESRCH)) => continue,
                Err(error) => self.was_denied.set(error == Some(libc::EPERM)),
            }
            break;
        }
        0
    }
}

/// The blocks that a [`View`] has read. Their memory serves the next one.
#[derive(Debug, Default)]
pub struct Blocks {
    starts: HashMap<u64, Option<usize>>,
    bytes: Vec<u8>,
}

/// A process's memory during one observation.
pub struct View<'a> {
    memory: &'a dyn Memory,
    blocks: &'a mut Blocks,
    reads_left: u32,
    bytes_left: usize,
}

impl<'a> View<'a> {
    pub fn new(memory: &'a dyn Memory, blocks: &'a mut Blocks) -> View<'a> {
        let mut view = View { memory, blocks, reads_left: MOST_READS, bytes_left: MOST_BYTES };
        view.forget();
        view
    }

    /// From now on, everything is read anew.
    pub fn forget(&mut self) {
        self.blocks.starts.clear();
        self.blocks.bytes.clear();
    }

    pub fn pointer(&mut self, at: Pointer) -> Option<Pointer> {
        self.u64(at).map(Pointer)
    }

    pub fn u64(&mut self, at: Pointer) -> Option<u64> {
        self.array(at).map(u64::from_ne_bytes)
    }

    pub fn u32(&mut self, at: Pointer) -> Option<u32> {
        self.array(at).map(u32::from_ne_bytes)
    }

    pub fn u16(&mut self, at: Pointer) -> Option<u16> {
        self.array(at).map(u16::from_ne_bytes)
    }

    pub fn u8(&mut self, at: Pointer) -> Option<u8> {
        self.array(at).map(u8::from_ne_bytes)
    }

    pub fn array<const N: usize>(&mut self, at: Pointer) -> Option<[u8; N]> {
        let (mut bytes, mut filled) = ([0; N], 0);
        while filled < N {
            let rest = self.rest_of_block(at + filled as u64)?;
            let count = rest.len().min(N - filled);
            bytes[filled..][..count].copy_from_slice(&rest[..count]);
            filled += count;
        }
        Some(bytes)
    }

    /// A text that ends in a NUL within `most` bytes.
    pub fn c_string(&mut self, at: Pointer, most: u64) -> Option<String> {
        let mut text = Vec::new();
        while let letter @ 1.. = self.u8(at + text.len() as u64).filter(|_| (text.len() as u64) < most)? {
            text.push(letter);
        }
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    /// As they are now.
    pub fn bytes(&mut self, at: Pointer, length: u64) -> Option<Vec<u8>> {
        let length = usize::try_from(length).ok()?;
        self.spend(length)?;
        let mut bytes = vec![0; length];
        (self.memory.read(&[(at.into(), length)], &mut bytes) == length).then_some(bytes)
    }

    /// These small pieces as they are now, one after another. One that cannot be read is all zeros.
    pub fn gather(&mut self, mut pieces: &[(VirtAddr, usize)]) -> Option<Vec<u8>> {
        let size = |pieces: &[(VirtAddr, usize)]| pieces.iter().map(|piece| piece.1).sum::<usize>();
        let (mut bytes, mut done) = (vec![0; size(pieces)], 0);
        while !pieces.is_empty() {
            let asked = &pieces[..pieces.len().min(MOST_PIECES)];
            self.spend(size(asked))?;
            let reached = done + self.memory.read(asked, &mut bytes[done..][..size(asked)]);
            for &(_, length) in asked {
                (pieces, done) = (&pieces[1..], done + length);
                if done > reached {
                    bytes[done - length..done].fill(0);
                    break;
                }
            }
        }
        Some(bytes)
    }

    fn rest_of_block(&mut self, at: Pointer) -> Option<&[u8]> {
        let into = at.0 as usize % BLOCK;
        let block = at - into as u64;
        let start = match self.blocks.starts.get(&block.0) {
            Some(&known) => known,
            None => {
                self.spend(BLOCK)?;
                let start = self.blocks.bytes.len();
                self.blocks.bytes.resize(start + BLOCK, 0);
                let is_whole =
                    self.memory.read(&[(block.into(), BLOCK)], &mut self.blocks.bytes[start..]) == BLOCK;
                *self.blocks.starts.entry(block.0).or_insert(is_whole.then_some(start))
            }
        }?;
        Some(&self.blocks.bytes[start + into..start + BLOCK])
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        (self.reads_left, self.bytes_left) =
            (self.reads_left.checked_sub(1)?, self.bytes_left.checked_sub(bytes)?);
        Some(())
    }
}
