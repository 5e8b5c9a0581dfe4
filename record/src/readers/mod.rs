//! The reader threads. Each owns the rings of a group of CPUs, and obeys the main thread by message.

mod drainer;
mod duplicates;
pub mod groups;
mod spare_chains;
mod tally;
#[cfg(test)]
mod tests;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crossbeam::channel::{Receiver, Sender, TryRecvError, unbounded};
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use rustix::io::Errno;

use drainer::Drainer;
pub use drainer::Findings;
pub use duplicates::DuplicateFilter;
use groups::Group;
pub use spare_chains::SpareChains;
pub use tally::Tally;

use crate::cache::Inbox;
use crate::events::Source;
use crate::output::Output;
use crate::session::Notice;

/// A reader asks for a round after this many bytes, which bounds what a consumer must hold to sort.
const ROUND_SIZE: usize = 4 << 20;
/// How soon the cache hears of a map, whose file may be out of reach once its process has ended. Waking
/// for each record instead would slow down a workload that starts many processes.
const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

#[derive(Clone, Copy, Debug)]
enum Command {
    /// Empty every ring, and acknowledge.
    Drain,
}

/// What readers do with the records besides copying them.
#[derive(Debug, Default)]
pub struct Duties {
    pub duplicates: Option<DuplicateFilter>,
    pub spare_chains: Option<SpareChains>,
    pub keeper: Option<Inbox>,
}

/// All readers of a recording. Dropping it ends them.
#[derive(Debug)]
pub struct Readers(Vec<Reader>);

/// The main thread's end of one reader.
#[derive(Debug)]
struct Reader {
    commands: Sender<Command>,
    acknowledgements: Receiver<()>,
    /// Makes the thread look at its commands, since it sleeps on descriptors and not on the channel.
    bell: Arc<OwnedFd>,
    thread: JoinHandle<io::Result<Findings>>,
}

/// The thread's own end.
struct Worker {
    drainer: Drainer,
    poll_set: OwnedFd,
    commands: Receiver<Command>,
    acknowledgements: Sender<()>,
    notices: Sender<Notice>,
}

impl Readers {
    /// Starts a thread for each group. The events behind `sources` must stay open while they run.
    pub fn start<H: AsFd>(
        mut sources: Vec<Source<H>>,
        groups: Vec<Group>,
        duties: Duties,
        output: &Output,
        notices: &Sender<Notice>,
    ) -> io::Result<Readers> {
        let duplicates = duties.duplicates.map(|filter| Arc::new(Mutex::new(filter)));
        let mut readers = Readers(Vec::new());
        for (number, group) in groups.into_iter().enumerate() {
            let poll_set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
            watch(&poll_set, &bell)?;
            let mut rings = Vec::new();
            for source in sources.extract_if(.., |source| group.cpus.contains(&source.cpu)) {
                watch(&poll_set, &source.owner)?;
                rings.push((source.role, source.cpu, source.ring));
            }
            let ((commands, command_queue), (acknowledge, acknowledgements)) = (unbounded(), unbounded());
            let mut drainer = Drainer::new(rings, output.sink(), duplicates.clone());
            drainer.spare_chains = duties.spare_chains.clone();
            drainer.keeper = duties.keeper.clone();
            let worker = Worker {
                drainer,
                poll_set,
                commands: command_queue,
                acknowledgements: acknowledge,
                notices: notices.clone(),
            };
            let thread = thread::Builder::new().name(format!("reader-{number}")).spawn(move || {
                groups::pin_this_thread(&group.affinity);
                worker.run()
            })?;
            readers.0.push(Reader { commands, acknowledgements, bell, thread });
        }
        Ok(readers)
    }

    /// Returns once all that was in any ring has been written. Gives `false` if a reader has failed.
    pub fn drain(&self) -> bool {
        for reader in &self.0 {
            _ = reader.commands.send(Command::Drain);
            ring_bell(&reader.bell);
        }
        self.0.iter().all(|reader| reader.acknowledgements.recv().is_ok())
    }

    /// Drains the rings one last time, and ends the threads.
    pub fn stop(mut self) -> io::Result<Findings> {
        self.join_all()
    }

    fn join_all(&mut self) -> io::Result<Findings> {
        // The bell outlives the thread: closing it would take back a ring that was not heard yet.
        let hang_up = |Reader { commands, bell, thread, .. }| {
            drop(commands);
            ring_bell(&bell);
            (thread, bell)
        };
        let threads: Vec<_> = self.0.drain(..).map(hang_up).collect();
        let results: Vec<_> = threads.into_iter().map(|(thread, _bell)| thread.join()).collect();
        let mut all = Findings::default();
        for result in results {
            let findings = result.map_err(|_| io::Error::other("its thread panicked"))??;
            all.tally.add(&findings.tally);
            all.build_ids.add(findings.build_ids);
        }
        Ok(all)
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        _ = self.join_all();
    }
}

/// Edge-triggered, because an event whose thread has ended reads as ready for ever, while other threads
/// still write to its ring and wake it. The bell then needs no resetting either.
fn watch(poll_set: &OwnedFd, source: &impl AsFd) -> io::Result<()> {
    Ok(epoll::add(
        poll_set,
        source,
        epoll::EventData::new_u64(0),
        epoll::EventFlags::IN | epoll::EventFlags::ET,
    )?)
}

fn ring_bell(bell: &OwnedFd) {
    _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
}

impl Worker {
    fn run(mut self) -> io::Result<Findings> {
        let mut round_size = 0;
        loop {
            // The command is taken first, so that the drain which answers it starts after it was given.
            let command = self.commands.try_recv();
            round_size += self.drainer.drain();
            match command {
                Ok(Command::Drain) => {
                    round_size = 0;
                    _ = self.acknowledgements.send(());
                }
                Err(TryRecvError::Disconnected) => return Ok(self.drainer.findings),
                Err(TryRecvError::Empty) if round_size >= ROUND_SIZE || self.drainer.has_failed() => {
                    round_size = 0;
                    _ = self.notices.send(Notice::TickNow);
                }
                Err(TryRecvError::Empty) => {}
            }
            if self.commands.is_empty() {
                round_size += self.sleep()?;
            }
        }
    }

    /// Says how many bytes of tracking records it moved meanwhile.
    fn sleep(&mut self) -> io::Result<usize> {
        let (timeout, mut moved) = (self.drainer.keeper.as_ref().map(|_| GLANCE), 0);
        loop {
            match epoll::wait(&self.poll_set, &mut [MaybeUninit::uninit(); 64], timeout.as_ref()) {
                Ok(([], _)) => moved += self.drainer.drain_tracking(),
                Ok(_) | Err(Errno::INTR) => return Ok(moved),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
