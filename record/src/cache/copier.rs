//! Copies into the cache what cannot be linked there.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::Instant;

use crossbeam::channel::Receiver;
use perfpipe_common::BuildId;
use perfpipe_system::{cache, host};

use super::store::Store;

/// The deadline is looked at after this many bytes.
const STEP: u64 = 8 << 20;
/// The recording needs the disk more than the cache does.
const ROOM_TO_LEAVE: u64 = 256 << 20;

/// An open binary, which stays readable whatever becomes of its name.
#[derive(Debug)]
pub struct Job {
    pub path: Vec<u8>,
    pub id: BuildId,
    pub file: File,
    /// Whether report finds it without the cache, as things stand.
    pub is_in_place: bool,
}

/// What could not be kept.
#[derive(Debug, Default)]
pub struct Shortfall {
    pub files: u64,
    pub first_cause: Option<io::Error>,
}

pub fn run(
    store: &Store,
    with_kernel: bool,
    jobs: &Receiver<Job>,
    deadline: &OnceLock<Instant>,
) -> Shortfall {
    let mut shortfall = Shortfall::default();
    let mut count = |result: io::Result<()>| {
        shortfall.files += u64::from(result.is_err());
        shortfall.first_cause = shortfall.first_cause.take().or(result.err());
    };
    count(keep_vdso(store));
    if with_kernel {
        count(keep_kernel_symbols(store));
    }
    jobs.iter().for_each(|job| count(copy(store, &job, deadline)));
    shortfall
}

fn copy(store: &Store, job: &Job, deadline: &OnceLock<Instant>) -> io::Result<()> {
    let state = || job.file.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
    let is_late = || deadline.get().is_some_and(|&deadline| Instant::now() > deadline);
    let can_wait = || job.is_in_place && job.file.metadata().is_ok_and(|file| file.nlink() > 0);
    let before @ (size, ..) = state()?;
    store.write(&job.path, job.id, |mut copy| {
        if rustix::fs::ioctl_ficlone(copy, &job.file).is_err() {
            if store.free_bytes().is_some_and(|free| free < size.saturating_add(ROOM_TO_LEAVE)) {
                return Err(io::Error::other("the disk is nearly full"));
            }
            (&job.file).rewind()?;
            for _ in 0..size.div_ceil(STEP) {
                if is_late() && can_wait() {
                    return Err(io::Error::other("the recording ended first"));
                }
                io::copy(&mut (&job.file).take(STEP), &mut copy)?;
            }
        }
        let is_true = state()? == before && BuildId::of_elf(copy) == Some(job.id);
        if is_true { Ok(()) } else { Err(io::Error::other("one was rewritten meanwhile")) }
    })
}

fn keep_vdso(store: &Store) -> io::Result<()> {
    let Some((id, bytes)) = host::vdso().and_then(|bytes| Some((BuildId::of_image(&bytes)?, bytes))) else {
        return Ok(());
    };
    if store.open_cached(cache::VDSO, id).is_some_and(|file| BuildId::of_elf(&file) == Some(id)) {
        return Ok(());
    }
    store.write(cache::VDSO, id, |mut copy| copy.write_all(&bytes))
}

/// One list serves every boot of a build, because a recording says how far its kernel was moved.
fn keep_kernel_symbols(store: &Store) -> io::Result<()> {
    let id = host::kernel_build_id().filter(|&id| store.open_cached(cache::KERNEL, id).is_none());
    let (Some(id), Ok(mut list)) = (id, File::open("/proc/kallsyms")) else { return Ok(()) };
    let mut text = Vec::new();
    (&list).take(4096).read_to_end(&mut text)?;
    let has_address = |line: &[u8]| line.iter().take_while(|&&byte| byte != b' ').any(|&digit| digit != b'0');
    if !text.split(|&byte| byte == b'\n').any(has_address) {
        return Ok(());
    }
    list.read_to_end(&mut text)?;
    store.write(cache::KERNEL, id, |mut copy| copy.write_all(&text))
}
