//! The AUX ring: hardware trace, which lies behind a ring of records and shares its control page.

use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::{io, slice};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::ring::Ring;

const HEAD: usize = offset_of!(perf_event_mmap_page, aux_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, aux_tail);
const OFFSET: usize = offset_of!(perf_event_mmap_page, aux_offset);
const SIZE: usize = offset_of!(perf_event_mmap_page, aux_size);

/// Each method takes the ring of records that this was mapped behind.
#[derive(Debug)]
pub struct AuxRing {
    memory: MmapRaw,
    /// For a ring that the kernel overwrites: the most that one snapshot takes.
    snapshot_size: Option<usize>,
    /// Where the last stretch ended.
    taken: u64,
}

/// Unbroken trace, in two parts where it wraps around the end of the ring.
#[derive(Clone, Copy, Debug)]
pub struct Stretch<'a> {
    /// Counts on across the laps of the ring.
    pub offset: u64,
    pub parts: [&'a [u8]; 2],
}

impl AuxRing {
    /// The kernel takes a read-only mapping as leave to overwrite, which is what snapshots need.
    pub fn map(
        event: &impl AsFd,
        records: &Ring,
        size: usize,
        snapshot_size: Option<usize>,
    ) -> io::Result<Self> {
        let offset = (rustix::param::page_size() + records.size()) as u64;
        records.position(OFFSET).store(offset, Ordering::Relaxed);
        records.position(SIZE).store(size as u64, Ordering::Relaxed);
        let mut options = MmapOptions::new();
        options.offset(offset).len(size);
        let event = &event.as_fd();
        let memory =
            if snapshot_size.is_some() { options.map_raw_read_only(event) } else { options.map_raw(event) }?;
        Ok(AuxRing { memory, snapshot_size, taken: 0 })
    }

    pub fn size(&self) -> usize {
        self.memory.len()
    }

    /// Hands any waiting trace to `consume`, and then gives its room back. An overwriting ring has none.
    pub fn drain(&mut self, records: &Ring, consume: impl FnOnce(Stretch<'_>)) {
        if self.snapshot_size.is_none() {
            self.take_newest(records, self.size(), consume);
            // Release: the kernel may overwrite the trace only once it has been read.
            records.position(TAIL).store(self.taken, Ordering::Release);
        }
    }

    /// Hands on what an overwriting ring has gained since the last call and still holds. Its events must be
    /// off: that stops the writing, and makes the sink give up what it holds.
    pub fn snapshot(&mut self, records: &Ring, consume: impl FnOnce(Stretch<'_>)) {
        if let Some(most) = self.snapshot_size {
            self.take_newest(records, most.min(self.size()), consume);
        }
    }

    fn take_newest(&mut self, records: &Ring, most: usize, consume: impl FnOnce(Stretch<'_>)) {
        // Acquire: the trace is complete up to this head.
        let head = records.position(HEAD).load(Ordering::Acquire);
        let length = head.wrapping_sub(std::mem::replace(&mut self.taken, head)).min(most as u64) as usize;
        if length == 0 {
            return;
        }
        let offset = head.wrapping_sub(length as u64);
        let start = (offset % self.size() as u64) as usize;
        let before_end = length.min(self.size() - start);
        // SAFETY: both ranges lie within the mapping. The kernel leaves them alone until the tail moves, or
        // in an overwriting ring until the events are on again. Both come after `consume` has returned.
        let parts = unsafe {
            [
                slice::from_raw_parts(self.memory.as_ptr().add(start), before_end),
                slice::from_raw_parts(self.memory.as_ptr(), length - before_end),
            ]
        };
        consume(Stretch { offset, parts });
    }
}

impl Stretch<'_> {
    pub fn len(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }
}
