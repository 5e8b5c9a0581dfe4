//! Shared, immutable bytes: a mapped file, or memory of our own.

use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use memmap2::Mmap;
use perfpipe_system::open_regular;

/// A file this small is as quick to read as to map.
const SMALL: u64 = 32 << 10;

/// How many more files may be mapped. Half of the kernel's limit is left to the allocator and to threads,
/// which could not go on without. Further files are read into memory.
static SPARE_MAPPINGS: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let limit =
        fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok());
    AtomicUsize::new(limit.unwrap_or(65_530_usize) / 2)
});

#[derive(Debug)]
struct Owner {
    storage: Storage,
    /// The file that they come from, as it was then.
    file: Option<(PathBuf, Metadata)>,
}

#[derive(Debug)]
enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Storage::Mapped(_) = self {
            SPARE_MAPPINGS.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// A slice that keeps its owner alive.
#[derive(Clone, Debug)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

impl Bytes {
    /// The whole of a regular file. It keeps no descriptor.
    pub fn map(path: &Path) -> io::Result<Bytes> {
        let file = open_regular(path)?;
        let about = file.metadata()?;
        let (size, origin) = (about.len(), Some((path.to_owned(), about)));
        let take_one = |spare: usize| spare.checked_sub(1);
        if size <= SMALL
            || SPARE_MAPPINGS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_err()
        {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX))?;
            // Files in /proc claim to be empty, and some would block.
            file.take(size).read_to_end(&mut bytes)?;
            return Ok(Bytes::new(bytes.len(), Storage::Owned(bytes), origin));
        }
        // SAFETY: the mapping is read-only and every access is bounds-checked, so a change by another
        // process gives wrong bytes at worst. If it shortens the file, `exit::on_shortened_file` steps in.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Bytes::new(map.len(), Storage::Mapped(map), origin))
    }

    fn new(length: usize, storage: Storage, file: Option<(PathBuf, Metadata)>) -> Bytes {
        Bytes { range: 0..length, owner: Arc::new(Owner { storage, file }) }
    }

    /// When their file was last written, before they were taken from it.
    pub fn written_at(&self) -> Option<SystemTime> {
        self.owner.file.as_ref()?.1.modified().ok()
    }

    /// Whether they are mapped from a file that has since been written in place, which changes them.
    pub fn was_overwritten(&self) -> bool {
        let Owner { storage: Storage::Mapped(_), file: Some((path, then)) } = &*self.owner else {
            return false;
        };
        path.metadata().is_ok_and(|now| {
            (now.dev(), now.ino()) == (then.dev(), then.ino())
                && (now.len(), now.modified().ok()) != (then.len(), then.modified().ok())
        })
    }

    /// `length` bytes from `offset` on, if there are that many.
    pub fn slice(&self, offset: u64, length: u64) -> Option<Bytes> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(length.try_into().ok()?).filter(|&end| end <= self.range.end)?;
        Some(Bytes { owner: self.owner.clone(), range: start..end })
    }
}

impl Default for Bytes {
    fn default() -> Bytes {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Bytes {
        Bytes::new(bytes.len(), Storage::Owned(bytes), None)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.owner.storage {
            Storage::Mapped(map) => &map[self.range.clone()],
            Storage::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}
