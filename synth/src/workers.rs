//! Shares the processes out among threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, panic, thread};

use perfpipe_common::{Pid, Writer};
use rustix::process::{Resource, getrlimit};

use crate::Options;
use crate::binaries::Binaries;
use crate::process::{Describer, Tally};
use crate::procfs::Procfs;
use crate::spool::Spool;

/// Small enough to stay in the processor's cache between encoding and writing.
const BATCH_SIZE: usize = 256 << 10;
/// Its spool, the folders of a process and of a thread, `maps`, and a binary.
const DESCRIPTORS_PER_WORKER: u64 = 5;
/// The standard streams, the output, `/proc`, and some that were inherited.
const OTHER_DESCRIPTORS: u64 = 12;

/// The processes that no worker has taken yet.
struct Queue<'a> {
    procfs: &'a Procfs,
    binaries: &'a Binaries,
    pids: &'a [Pid],
    with_data: bool,
    next: AtomicUsize,
}

impl Queue<'_> {
    /// Describes processes until none is left. All records of one process go to the same `sink`.
    fn drain(&self, mut sink: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Tally> {
        let (mut describer, mut batch) =
            (Describer::new(self.procfs, self.binaries, self.with_data), Vec::new());
        while let Some(&pid) = self.pids.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            describer.describe(pid, &mut batch);
            if batch.len() >= BATCH_SIZE {
                sink(&batch)?;
                batch.clear();
            }
        }
        sink(&batch).map(|()| describer.tally)
    }

    fn drain_into(&self, mut spool: Spool) -> io::Result<(Option<Spool>, Tally)> {
        let tally = self.drain(|records| {
            spool.append(records);
            Ok(())
        })?;
        Ok((Some(spool), tally))
    }
}

/// Describes `pids`, and gives the records that are still to be joined to the output.
///
/// The calling thread is a worker too, and the only one if no thread or temporary file can be had.
/// Its records go straight to `output` where there is one already.
pub fn describe(
    procfs: &Procfs,
    pids: &[Pid],
    binaries: &Binaries,
    options: &Options,
    output: Option<&mut Writer<'_>>,
) -> io::Result<(Vec<Spool>, Tally)> {
    let queue = &Queue { procfs, binaries, pids, with_data: options.data, next: AtomicUsize::new(0) };
    let workers = options.jobs.get().min(pids.len()).min(workers_within_descriptor_limit());
    let new_spool = || Spool::create(&options.temporary_folder).ok();
    thread::scope(|scope| {
        let spawn = |spool| thread::Builder::new().spawn_scoped(scope, move || queue.drain_into(spool)).ok();
        let others: Vec<_> = (1..workers).map_while(|_| spawn(new_spool()?)).collect();
        let own = match output {
            Some(writer) => queue.drain(|records| writer.write(records)).map(|tally| (None, tally)),
            None if pids.is_empty() => Ok((None, Tally::default())),
            None => queue.drain_into(new_spool().unwrap_or_default()),
        };
        let joined = others.into_iter().map(|other| other.join().unwrap_or_else(|p| panic::resume_unwind(p)));
        let (mut spools, mut total) = (Vec::new(), Tally::default());
        for result in std::iter::once(own).chain(joined) {
            let (spool, tally) = result?;
            spools.extend(spool);
            total.add(tally);
        }
        Ok((spools, total))
    })
}

fn workers_within_descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(limit.saturating_sub(OTHER_DESCRIPTORS) / DESCRIPTORS_PER_WORKER).unwrap_or(usize::MAX)
}
