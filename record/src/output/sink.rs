//! Appends records to one file or pipe from any number of threads.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crossbeam::utils::CachePadded;
use perfpipe_common::{ByteOrder, FileOffset, Records};
use rustix::event::{PollFd, PollFlags, poll};

use super::compress::Packer;

/// Of a write that fills the disk, so much is given back for the features.
const MARGIN: usize = 16 << 10;
/// The [`Claim`] of a sink that is not writing.
const IDLE: u64 = u64::MAX;

/// A position at or before the extent that one sink is writing, or failed to write.
type Claim = Arc<CachePadded<AtomicU64>>;

/// The records of one output. Positions count from the first record.
#[derive(Debug)]
pub struct Store {
    file: File,
    placement: Placement,
    /// The end of the last extent that was handed out.
    end: CachePadded<AtomicU64>,
    /// How many bytes that was before compression.
    unpacked: AtomicU64,
    claims: Mutex<Vec<Claim>>,
    failure: OnceLock<io::Error>,
}

#[derive(Debug)]
enum Placement {
    /// Threads write their extents side by side, from this offset on.
    Extents(u64),
    /// Threads take turns.
    Stream(Mutex<()>),
}

/// One thread's way to append to a [`Store`].
#[derive(Debug)]
pub struct Sink {
    store: Arc<Store>,
    claim: Claim,
    packer: Option<Packer>,
}

impl Store {
    /// `data_offset` is where the records start in a file; a stream has none.
    pub fn new(file: File, data_offset: Option<u64>) -> Arc<Store> {
        Arc::new(Store {
            file,
            placement: data_offset.map_or_else(|| Placement::Stream(Mutex::new(())), Placement::Extents),
            end: CachePadded::default(),
            unpacked: AtomicU64::new(0),
            claims: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    pub fn sink(self: &Arc<Self>) -> Sink {
        let claim = Arc::new(CachePadded::new(AtomicU64::new(IDLE)));
        self.claims.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::clone(&claim));
        Sink { store: Arc::clone(self), claim, packer: None }
    }

    /// A sink that compresses at zstd's `level`, on the thread that uses it.
    pub fn packing_sink(self: &Arc<Self>, level: u8) -> Sink {
        Sink { packer: Packer::new(level).map_err(|error| self.fail(error)).ok(), ..self.sink() }
    }

    pub fn unpacked(&self) -> u64 {
        self.unpacked.load(SeqCst)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// How many bytes have been handed to sinks.
    pub fn reserved(&self) -> u64 {
        self.end.load(SeqCst)
    }

    /// How many bytes of whole records lie at the start, with no hole among them.
    pub fn written(&self) -> u64 {
        // The end is read first: any extent before it had its claim set by then.
        let end = self.reserved();
        let claims = self.claims.lock().unwrap_or_else(PoisonError::into_inner);
        claims.iter().map(|claim| claim.load(SeqCst)).fold(end, u64::min)
    }

    /// The first error that any thread met. Nothing is written after it.
    pub fn failure(&self) -> Option<&io::Error> {
        self.failure.get()
    }

    pub fn fail(&self, error: io::Error) {
        _ = self.failure.set(error);
    }
}

impl Sink {
    /// Appends whole records, given as consecutive parts. An error is kept in the store, where the
    /// thread that directs the recording finds it.
    pub fn append(&mut self, parts: &[&[u8]]) {
        self.place(parts);
    }

    /// As [`append`](Self::append), and says where they went.
    pub fn place(&mut self, parts: &[&[u8]]) -> Option<u64> {
        let (store, is_packed) = (&*self.store, self.packer.is_some());
        if store.failure().is_some() {
            return None;
        }
        let length_of = |parts: &[&[u8]]| parts.iter().map(|part| part.len() as u64).sum();
        store.unpacked.fetch_add(length_of(parts), SeqCst);
        let parts = match self.packer.as_mut().map(|packer| packer.pack(parts)) {
            Some(Ok(packed)) => &[packed],
            Some(Err(error)) => {
                store.fail(error);
                return None;
            }
            None => parts,
        };
        let length = length_of(parts);
        self.claim.store(store.reserved(), SeqCst);
        let start = store.end.fetch_add(length, SeqCst);
        self.claim.store(start, SeqCst);
        let result = match &store.placement {
            Placement::Extents(data_offset) => {
                let mut done = 0;
                write_extent(&store.file, parts, data_offset + start, &mut done).inspect_err(|_| {
                    // A compressed frame is of no use in part.
                    let whole = if is_packed {
                        0
                    } else {
                        whole_records(&parts.concat()[..done.saturating_sub(MARGIN)])
                    };
                    self.claim.store(start + whole, SeqCst);
                })
            }
            Placement::Stream(turn) => {
                let _turn = turn.lock();
                parts.iter().try_for_each(|part| write_to_stream(&store.file, part))
            }
        };
        match result {
            Ok(()) => self.claim.store(IDLE, SeqCst),
            Err(error) => store.fail(error),
        }
        store.failure().is_none().then_some(start)
    }

    pub fn has_failed(&self) -> bool {
        self.store.failure().is_some()
    }
}

/// `done` counts the bytes, also up to an error.
fn write_extent(file: &File, parts: &[&[u8]], offset: u64, done: &mut usize) -> io::Result<()> {
    for mut part in parts.iter().copied() {
        while !part.is_empty() {
            match file.write_at(part, offset + *done as u64) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => (part, *done) = (&part[count..], *done + count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

fn whole_records(bytes: &[u8]) -> u64 {
    Records::new(bytes, FileOffset(0), ByteOrder::NATIVE).flatten().map(|record| u64::from(record.size)).sum()
}

/// Like `write_all`, but also for a pipe that whoever made it left non-blocking.
pub fn write_to_stream(mut stream: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match stream.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                _ = poll(&mut [PollFd::new(stream, PollFlags::OUT)], None);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;
    use std::thread;

    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

    use super::*;

    const EXTENT: usize = 5000;

    /// Four threads append 100 extents each, in two parts, filled with the thread's number.
    fn append_from_threads(store: &Arc<Store>, mut meanwhile: impl FnMut()) {
        let write = |(number, mut sink): (u8, Sink)| {
            thread::spawn(move || (0..100).for_each(|_| sink.append(&[&[number; 8], &[number; EXTENT - 8]])))
        };
        let threads: Vec<_> = (1..=4).map(|number| (number, store.sink())).map(write).collect();
        while !threads.iter().all(thread::JoinHandle::is_finished) {
            meanwhile();
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }

    fn assert_whole(bytes: &[u8]) {
        assert!(bytes.chunks(EXTENT).all(|extent| extent[0] != 0 && extent == [extent[0]; EXTENT]));
    }

    #[test]
    fn what_counts_as_written_never_has_a_hole() {
        let store = Store::new(tempfile::tempfile().unwrap(), Some(16));
        let mut checked = 0;
        let mut check = || {
            let mut bytes = vec![0; (store.written().max(checked) - checked) as usize];
            store.file().read_exact_at(&mut bytes, 16 + checked).unwrap();
            assert_whole(&bytes);
            checked += bytes.len() as u64;
        };
        append_from_threads(&store, &mut check);
        check();
        assert_eq!(checked, 400 * EXTENT as u64);
    }

    #[test]
    fn threads_take_turns_on_a_pipe_even_if_it_does_not_block() {
        let (mut reader, writer) = io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&writer, true).unwrap();
        let store = Store::new(OwnedFd::from(writer).into(), None);
        let writers = thread::spawn(move || append_from_threads(&store, thread::yield_now));
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        writers.join().unwrap();
        assert_eq!(bytes.len(), 400 * EXTENT);
        assert_whole(&bytes);
    }

    #[test]
    fn a_failed_write_ends_the_records_before_it() {
        let file = File::from(memfd_create("full", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap());
        file.set_len(100).unwrap();
        fcntl_add_seals(&file, SealFlags::GROW).unwrap();
        let store = Store::new(file, Some(0));
        let (mut first, mut second) = (store.sink(), store.sink());
        first.append(&[&[1; 64]]);
        first.append(&[&[2; 8], &[2; 56]]);
        first.append(&[&[3; 8]]);
        second.append(&[&[4; 8]]);
        assert!(second.has_failed());
        assert_eq!(store.written(), 64);
    }
}
