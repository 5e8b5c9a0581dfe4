//! A ring buffer that the kernel fills with records.

use std::iter::{Flatten, Peekable};
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::{array, io, slice};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use perf_event_open_sys::ioctls;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{HEADER_SIZE, TimeConversion};
use perfpipe_common::{ByteOrder, FileOffset, Records};

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// What a ring carries. Tracking has rings of its own, so that a flood of samples cannot cost a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Maps, names, forks and exits.
    Tracking,
    Samples,
}

/// A control page, then a power of two of bytes. The kernel writes at the head, and never passes the tail.
#[derive(Debug)]
pub struct Ring {
    memory: MmapRaw,
    size: usize,
    /// For a ring that the kernel fills backward and overwrites: its head at the last snapshot.
    snapshot_at: Option<u64>,
}

/// The whole records between tail and head, in two parts where they wrap around the end of the ring.
#[derive(Clone, Copy, Debug)]
pub struct Unread<'a>(pub [&'a [u8]; 2]);

impl Ring {
    pub fn map(event: &impl AsFd, size: usize) -> io::Result<Ring> {
        Ok(Ring {
            memory: MmapOptions::new().len(rustix::param::page_size() + size).map_raw(&event.as_fd())?,
            size,
            snapshot_at: None,
        })
    }

    /// The kernel takes a read-only mapping as leave to overwrite.
    pub fn map_overwriting(event: &impl AsFd, size: usize) -> io::Result<Ring> {
        let memory =
            MmapOptions::new().len(rustix::param::page_size() + size).map_raw_read_only(&event.as_fd())?;
        Ok(Ring { memory, size, snapshot_at: Some(0) })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn overwrites(&self) -> bool {
        self.snapshot_at.is_some()
    }

    /// The records that an overwriting ring has gained since the last call and still holds, oldest first.
    /// The kernel drops and counts what comes while `event`, the ring's owner, is paused.
    pub fn snapshot(&mut self, event: BorrowedFd<'_>) -> Vec<u8> {
        // SAFETY: this request takes no pointer.
        let pause = |paused: bool| _ = unsafe { ioctls::PAUSE_OUTPUT(event.as_raw_fd(), paused.into()) };
        pause(true);
        let head = self.position(HEAD).load(Ordering::Acquire);
        let length =
            self.snapshot_at.replace(head).unwrap_or(0).wrapping_sub(head).min(self.size as u64) as usize;
        let (start, mut newest_first) = ((head % self.size as u64) as usize, vec![0; length]);
        let (before_end, after) = newest_first.split_at_mut(length.min(self.size - start));
        // SAFETY: both ranges lie within the data area. A record that was begun before the pause may still
        // change the oldest bytes, which are dropped below.
        unsafe {
            self.data().add(start).copy_to_nonoverlapping(before_end.as_mut_ptr(), before_end.len());
            self.data().copy_to_nonoverlapping(after.as_mut_ptr(), after.len());
        }
        fence(Ordering::Acquire);
        let overwritten = head.wrapping_sub(self.position(HEAD).load(Ordering::Relaxed)) as usize;
        pause(false);
        newest_first.truncate(self.size.saturating_sub(overwritten));

        // The oldest record may have lost its end, which ends the walk.
        let records = Records::new(&newest_first, FileOffset(0), ByteOrder::NATIVE).flatten();
        let mut records: Vec<&[u8]> = records.map(|record| record.bytes).collect();
        records.reverse();
        records.concat()
    }

    /// Hands any waiting records to `consume`, and then gives their room back to the kernel.
    pub fn drain(&mut self, consume: impl FnOnce(Unread<'_>)) {
        self.drain_part(|batch| {
            if batch.len() > 0 {
                consume(batch);
            }
            batch.len()
        });
    }

    /// As [`drain`](Self::drain), but `consume` gets an empty batch too, and says how many bytes to give back.
    pub fn drain_part(&mut self, consume: impl FnOnce(Unread<'_>) -> usize) {
        // Acquire: the records are complete up to this head.
        let head = self.position(HEAD).load(Ordering::Acquire);
        let tail = self.position(TAIL).load(Ordering::Relaxed);
        let length = head.wrapping_sub(tail).min(self.size as u64) as usize;
        let start = (tail % self.size as u64) as usize;
        let before_end = length.min(self.size - start);
        // SAFETY: both ranges lie within the data area, and the kernel leaves the bytes from tail to
        // head alone until the tail moves, which is after `consume` has returned.
        let used = consume(Unread(unsafe {
            [
                slice::from_raw_parts(self.data().add(start), before_end),
                slice::from_raw_parts(self.data(), length - before_end),
            ]
        }));
        // Release: the kernel may overwrite the records only once they have been read.
        if used > 0 {
            self.position(TAIL)
                .store(head.wrapping_sub(length.saturating_sub(used) as u64), Ordering::Release);
        }
    }

    /// How the processor's counter relates to the time of records, if the kernel tells.
    pub fn time_conversion(&self) -> Option<TimeConversion> {
        const HAS_TIME_ZERO: usize = 4;
        const HAS_SHORT_COUNTER: usize = 5;
        let page = self.memory.as_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the control page is aligned, larger than this structure, and lives as long as `self`.
        // Any bits are valid for the structure and its unions.
        unsafe {
            loop {
                // The kernel counts `lock` up before and after it changes the fields.
                let before = (&raw const (*page).lock).read_volatile();
                fence(Ordering::Acquire);
                let copy = page.read_volatile();
                fence(Ordering::Acquire);
                if before % 2 == 0 && before == (&raw const (*page).lock).read_volatile() {
                    let has = |bit| copy.__bindgen_anon_1.__bindgen_anon_1._bitfield_1.get_bit(bit);
                    return has(HAS_TIME_ZERO).then_some(TimeConversion {
                        shift: copy.time_shift.into(),
                        multiplier: copy.time_mult.into(),
                        zero: copy.time_zero,
                        short: has(HAS_SHORT_COUNTER).then_some((copy.time_cycles, copy.time_mask)),
                    });
                }
            }
        }
    }

    fn data(&self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.memory.len() - self.size)
    }

    /// A word of the control page.
    pub fn position(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < size_of::<perf_event_mmap_page>());
        // SAFETY: it is an aligned word of the control page, which lives as long as `self`,
        // and both sides access them atomically.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }
}

/// The records of a [`Unread`], each in one piece.
pub type Unwrapped<'a> = Peekable<Flatten<Flatten<array::IntoIter<Records<'a>, 3>>>>;

impl<'a> Unread<'a> {
    pub const EMPTY: Unread<'a> = Unread([&[], &[]]);

    /// The one record that lies across the end of the ring is copied to `spare`.
    pub fn unwrapped(self, spare: &'a mut Vec<u8>) -> Unwrapped<'a> {
        let [front, back] = self.0;
        let (mut start, mut end) = (front.len(), front.len());
        if !back.is_empty() {
            let bounds = self.headers().map(|(_, offset)| offset).chain([self.len()]);
            for bound in bounds {
                if bound > front.len() {
                    end = bound;
                    break;
                }
                start = bound;
            }
        }
        let (rest_of_it, after) = back.split_at(end - front.len());
        spare.clear();
        spare.extend_from_slice(&front[start..]);
        spare.extend_from_slice(rest_of_it);
        let parts =
            [&front[..start], spare, after].map(|part| Records::new(part, FileOffset(0), ByteOrder::NATIVE));
        parts.into_iter().flatten().flatten().peekable()
    }

    pub fn len(&self) -> usize {
        self.0[0].len() + self.0[1].len()
    }

    /// The word at `offset`. The kernel keeps records aligned, so no word straddles the two parts.
    #[inline]
    pub fn word(&self, offset: usize) -> Option<[u8; 8]> {
        let [front, back] = self.0;
        let rest = if offset < front.len() { &front[offset..] } else { back.get(offset - front.len()..)? };
        rest.first_chunk().copied()
    }

    /// The type and offset of each record, from the headers alone.
    pub fn headers(&self) -> impl Iterator<Item = (RecordType, usize)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let [kind @ .., _, _, size_0, size_1] = self.word(next)?;
            let (offset, size) = (next, usize::from(u16::from_ne_bytes([size_0, size_1])));
            next += size;
            (size >= HEADER_SIZE).then_some((RecordType(u32::from_ne_bytes(kind)), offset))
        })
    }
}

/// Plays the kernel's part, on a ring in plain memory.
#[cfg(test)]
impl Ring {
    pub fn in_memory(size: usize) -> Ring {
        let [ring, _] = Ring::both_ends(size);
        ring
    }

    /// Two mappings of one ring, so that a test can fill it while a reader owns it.
    pub fn both_ends(size: usize) -> [Ring; 2] {
        let file = Ring::memory(size);
        [(); 2].map(|()| Ring::map(&file, size).unwrap())
    }

    pub fn memory(size: usize) -> std::fs::File {
        let file =
            std::fs::File::from(rustix::fs::memfd_create("ring", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        file.set_len((rustix::param::page_size() + size) as u64).unwrap();
        file
    }

    pub fn produce(&mut self, records: &[u8]) {
        let head = self.position(HEAD).load(Ordering::Relaxed);
        let used = head.wrapping_sub(self.position(TAIL).load(Ordering::Acquire)) as usize;
        assert!(used + records.len() <= self.size, "the ring is full");
        for (index, &byte) in records.iter().enumerate() {
            // SAFETY: the offset is within the data area, and past the head, where no reader looks.
            unsafe { self.data().add((head as usize).wrapping_add(index) % self.size).write(byte) };
        }
        self.position(HEAD).store(head.wrapping_add(records.len() as u64), Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use perfpipe_common::Encoder;

    use super::*;

    fn record(kind: u32, size: u16) -> Vec<u8> {
        let mut bytes = Vec::new();
        Encoder::native(&mut bytes).u32(kind).u16(0).u16(size);
        bytes.extend((8..size).map(|index| index as u8));
        bytes
    }

    #[test]
    fn records_come_out_whole_wherever_the_ring_wraps() {
        let mut ring = Ring::in_memory(128);
        // The positions themselves wrap on the way too.
        for offset in [HEAD, TAIL] {
            ring.position(offset).store(0_u64.wrapping_sub(256), Ordering::Relaxed);
        }
        let records = [record(9, 48), record(2, 24), record(9, 48)].concat();
        let mut splits = Vec::new();
        for _ in 0..16 {
            ring.produce(&records);
            ring.drain(|batch| {
                assert_eq!(batch.0.concat(), records);
                let headers: Vec<_> = batch.headers().map(|(kind, offset)| (kind.0, offset)).collect();
                assert_eq!(headers, [(9, 0), (2, 48), (9, 72)]);
                let spare = &mut Vec::new();
                assert_eq!(
                    Vec::from_iter(batch.unwrapped(spare).map(|record| record.bytes)).concat(),
                    records
                );
                splits.push(batch.0[0].len());
            });
            ring.drain(|_| panic!("the ring should be empty"));
        }
        assert!((8..=120).step_by(8).all(|split| splits.contains(&split)), "{splits:?}");
    }

    #[test]
    fn a_snapshot_has_the_newest_whole_records_once_and_in_order() {
        use std::os::fd::AsFd;
        let (mut ring, event) = (Ring { snapshot_at: Some(0), ..Ring::in_memory(128) }, io::stdin());
        let write_backward = |ring: &Ring, kind| {
            let head = ring.position(HEAD).fetch_sub(48, Ordering::Relaxed).wrapping_sub(48);
            for (index, byte) in record(kind, 48).into_iter().enumerate() {
                // SAFETY: the offset is within the data area.
                unsafe { ring.data().add((head as usize).wrapping_add(index) % 128).write(byte) };
            }
        };
        (1..=7).for_each(|kind| write_backward(&ring, kind));
        assert_eq!(ring.snapshot(event.as_fd()), [record(6, 48), record(7, 48)].concat());
        assert!(ring.snapshot(event.as_fd()).is_empty());
        write_backward(&ring, 8);
        assert_eq!(ring.snapshot(event.as_fd()), record(8, 48));
    }

    #[test]
    fn a_full_ring_is_not_taken_for_an_empty_one() {
        let (mut ring, mut length) = (Ring::in_memory(64), 0);
        ring.produce(&record(9, 64));
        ring.drain(|batch| length = batch.len());
        assert_eq!(length, 64);
    }

    #[test]
    fn a_record_of_no_size_ends_the_walk() {
        assert_eq!(Unread([&record(9, 16), &[0; 16]]).headers().count(), 1);
    }

    #[test]
    fn the_conversion_of_times_comes_from_the_control_page() {
        let ring = Ring::in_memory(rustix::param::page_size());
        assert_eq!(ring.time_conversion(), None);
        // The capabilities; the shift and the multiplier; zero; a recent count and its mask.
        for (offset, word) in [(40, 0x30), (48, 40 << 32 | 21 << 16), (64, 7), (80, 9), (88, 0xff)] {
            ring.position(offset).store(word, Ordering::Relaxed);
        }
        let expected = TimeConversion { shift: 21, multiplier: 40, zero: 7, short: Some((9, 0xff)) };
        assert_eq!(ring.time_conversion(), Some(expected));
    }
}
