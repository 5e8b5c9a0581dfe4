//! The memory in which samples wait for the unwind stage, which reads them in place.

use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, slice};

use memmap2::{Advice, MmapRaw};

use crate::stage::scratch_file;

/// It holds several of the largest records.
const BLOCK_SIZE: usize = 256 << 10;
/// Only the blocks that were ever needed at once take up memory.
const LEAST_SIZE: usize = 32 << 20;
const SIZE_PER_CPU: usize = 4 << 20;

#[derive(Debug)]
pub struct Pool {
    memory: MmapRaw,
    /// Where each free block starts. The last was freed last, so its pages exist.
    free: Mutex<Vec<usize>>,
}

/// A part of the pool, which goes back to it when dropped.
#[derive(Debug)]
pub struct Block {
    pool: Arc<Pool>,
    start: usize,
    used: usize,
}

impl Pool {
    /// Also gives the file behind it.
    pub fn new(cpus: usize) -> io::Result<(Arc<Pool>, File)> {
        let (file, wanted) = (scratch_file("stacks")?, LEAST_SIZE.max(cpus * SIZE_PER_CPU));
        // `ulimit -f` holds for files in memory too.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        let size = limit.map_or(wanted, |limit| limit.min(wanted as u64) as usize) / BLOCK_SIZE * BLOCK_SIZE;
        file.set_len(size as u64)?;
        let free = Mutex::new((0..size).step_by(BLOCK_SIZE).rev().collect());
        Ok((Arc::new(Pool { memory: MmapRaw::map_raw(&file)?, free }), file))
    }

    /// Makes the pages of the first blocks now. A fault costs a reader more than the copy that causes it.
    pub fn prepare(&self) {
        _ = self.memory.advise_range(Advice::PopulateWrite, 0, self.memory.len() / 4);
    }

    pub fn take(self: &Arc<Pool>) -> Option<Block> {
        let start = self.free().pop()?;
        Some(Block { pool: Arc::clone(self), start, used: 0 })
    }

    pub fn is_used_up(&self) -> bool {
        self.free().is_empty()
    }

    fn free(&self) -> MutexGuard<'_, Vec<usize>> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Block {
    /// Gives `false`, and adds nothing, if there is no room.
    pub fn push(&mut self, record: &[u8]) -> bool {
        let fits = record.len() <= BLOCK_SIZE - self.used;
        if fits {
            // SAFETY: the range lies in this block, to which nobody else writes, and which is not borrowed.
            unsafe { self.address().add(self.used).copy_from_nonoverlapping(record.as_ptr(), record.len()) };
            self.used += record.len();
        }
        fits
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range lies in this block, which changes only through `push`. The stage maps it read-only.
        unsafe { slice::from_raw_parts(self.address(), self.used) }
    }

    /// Where its bytes lie in the pool's file.
    pub fn range(&self) -> Range<u64> {
        self.start as u64..(self.start + self.used) as u64
    }

    fn address(&self) -> *mut u8 {
        self.pool.memory.as_mut_ptr().wrapping_add(self.start)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.free().push(self.start);
    }
}
