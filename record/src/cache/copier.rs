//! Puts binaries into the cache, and copies those that cannot be linked there.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use perfpipe_common::BuildId;
use perfpipe_system::{cache, host, modules, vdso};

use super::claims::Claim;
use super::store::Store;

/// The recording needs the disk more than the cache does.
const ROOM_TO_LEAVE: u64 = 256 << 20;

/// An open binary, which stays readable whatever becomes of its name.
#[derive(Debug)]
pub struct Job {
    pub path: Vec<u8>,
    pub id: BuildId,
    pub file: File,
}

/// The finder's end of the copying.
#[derive(Debug)]
pub struct Copier {
    pub store: Arc<Store>,
    pub claim: Arc<Claim>,
    pub jobs: Sender<Job>,
}

/// What could not be kept.
#[derive(Debug, Default)]
pub struct Shortfall {
    pub files: u64,
    pub first_cause: Option<io::Error>,
}

impl Copier {
    /// Does at once what is quick, so that few descriptors wait in the queue.
    pub fn keep(&self, job: Job) {
        self.claim.add(&self.store, job.id);
        if !self.store.has_binary(job.id, &job.file) && !self.store.link(&job.path, job.id, &job.file) {
            _ = self.jobs.send(job);
        }
    }
}

impl Shortfall {
    pub fn count(&mut self, result: io::Result<()>) {
        self.files += u64::from(result.is_err());
        self.first_cause = self.first_cause.take().or(result.err());
    }
}

/// Small files go first: any may be overwritten while it waits.
pub fn run(store: &Store, jobs: &Receiver<Job>) -> Shortfall {
    let (mut shortfall, mut waiting) = (Shortfall::default(), Vec::new());
    while let Some(first) = waiting.pop().or_else(|| jobs.recv().ok()) {
        waiting.extend([first].into_iter().chain(jobs.try_iter()));
        waiting.sort_by_cached_key(|job| Reverse(job.file.metadata().map_or(0, |file| file.len())));
        waiting.pop().iter().for_each(|job| shortfall.count(copy(store, job)));
    }
    shortfall
}

pub fn copy(store: &Store, job: &Job) -> io::Result<()> {
    let size = job.file.metadata()?.len();
    let state = || job.file.metadata().and_then(|file| Ok((file.len(), file.modified()?)));
    let before = state()?;
    store.write(&job.path, job.id, |mut copy| {
        if rustix::fs::ioctl_ficlone(copy, &job.file).is_err() {
            if store.free_bytes().is_some_and(|free| free < size.saturating_add(ROOM_TO_LEAVE)) {
                return Err(io::Error::other("the disk is nearly full"));
            }
            (&job.file).rewind()?;
            io::copy(&mut &job.file, &mut copy)?;
        }
        let is_true = state()? == before && job.id.is_of(copy);
        let seal = || _ = copy.set_modified(cache::sealed(job.id, before.1));
        is_true.then(seal).ok_or_else(|| io::Error::other("one was rewritten meanwhile"))
    })
}

/// `name` is [`cache::VDSO`] or [`cache::VDSO_32`].
pub fn keep_vdso(store: &Store, claim: &Claim, name: &[u8]) -> io::Result<()> {
    let image = if name == cache::VDSO { vdso::own() } else { vdso::of_32_bit_programs() };
    let Some((id, bytes)) = image.and_then(|bytes| Some((BuildId::of_image(&bytes)?, bytes))) else {
        return Ok(());
    };
    claim.add(store, id);
    if store.open_cached(name, id).is_some_and(|file| id.is_of(&file)) {
        return Ok(());
    }
    store.write(name, id, |mut copy| copy.write_all(&bytes))
}

/// One list serves every boot of a build, because a recording says how far its kernel was moved.
pub fn keep_kernel_symbols(store: &Store, claim: &Claim) -> io::Result<()> {
    let id = host::kernel_build_id().inspect(|&id| claim.add(store, id));
    let id = id.filter(|&id| store.open_cached(cache::KERNEL, id).is_none());
    let (Some(id), Ok(mut list)) = (id, File::open("/proc/kallsyms")) else { return Ok(()) };
    let mut text = Vec::new();
    (&list).take(4096).read_to_end(&mut text)?;
    let has_address = |line: &[u8]| line.iter().take_while(|&&byte| byte != b' ').any(|&digit| digit != b'0');
    if !text.split(|&byte| byte == b'\n').any(has_address) {
        return Ok(());
    }
    list.read_to_end(&mut text)?;
    text.extend(modules::notes());
    store.write(cache::KERNEL, id, |mut copy| copy.write_all(&text))
}
