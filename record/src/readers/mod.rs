//! The reader threads. Each owns the rings of a group of CPUs, and obeys the main thread by message.

mod auxtrace;
mod drainer;
mod duplicates;
mod holder;
mod observing;
mod recent;
mod shadows;
mod spare_chains;
mod tally;
#[cfg(test)]
mod tests;
mod tracking;

use std::collections::BTreeMap;
use std::io;
use std::mem::{MaybeUninit, take};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use drainer::Drainer;
pub use drainer::{Findings, Totals};
pub use duplicates::DuplicateFilter;
pub use holder::{Held, Holder, Still};
pub use observing::{PROGRAM_COUNTER, REGISTER_COUNT, STACK_POINTER};
use perfpipe_common::{Cpu, Tid};
use perfpipe_runtimes::{Observer, Runtimes};
use recent::Recent;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use rustix::io::Errno;
pub use spare_chains::SpareChains;
pub use tally::Tally;
pub use tracking::TrackingState;

use crate::cache::Inbox;
use crate::notice::Notice;
use crate::output::{Output, Sink};
use crate::pool::Pool;
use crate::priority;
use crate::reader_groups::{Group, pin_this_thread};
use crate::ring::Role;
use crate::sampling::{Forms, Source};

/// Records that are written anew go out in pieces that stay in the processor's cache.
const PIECE_SIZE: usize = 256 << 10;
/// A reader asks for a round after this many bytes, which bounds what a consumer must hold to sort.
const ROUND_SIZE: usize = 4 << 20;
/// How soon the cache hears of a map, whose file may be out of reach once its process has ended. Waking
/// for each record instead would slow down a workload that starts many processes.
const GLANCE_NANOSECONDS: i64 = 10_000_000;
/// More readers than this look less often, so that together they wake no more.
const GLANCING_READERS: i64 = 64;
/// Maps come in bursts, and a program that is rebuilt and run in a loop is soon gone. So this many glances after a
/// map come ten times as fast.
const QUICK_GLANCES: u32 = 20;

/// A reader empties its rings, carries the command out, and acknowledges it.
#[derive(Debug)]
enum Command {
    Drain,
    /// Also write what the overwriting rings hold.
    Snapshot,
    /// From now on, write the records of this role there.
    Switch(Role, Sink),
    /// Hand over the samples that wait for their stacks.
    CollectHeld,
    WriteHeld(Vec<Held>),
    /// Move to the CPUs that it reads, and answer with those and its thread.
    Pin(Sender<(Cpu, Tid)>),
}

/// What readers do with the records besides copying them.
#[derive(Debug, Default)]
pub struct Duties {
    pub duplicates: Option<DuplicateFilter>,
    pub spare_chains: Option<SpareChains>,
    pub collector: Option<Inbox>,
    pub tracking: Arc<TrackingState>,
    /// Keep a copy of the tracking records, for later files.
    pub remembers: bool,
    /// A size that the main thread must not notice much too late.
    pub watched_size: Option<u64>,
    pub unwinding: Option<Unwinding>,
}

/// What readers need in a recording whose stacks are unwound.
#[derive(Debug)]
pub struct Unwinding {
    pub forms: Arc<Forms>,
    pub pool: Arc<Pool>,
    pub runtimes: Arc<Runtimes>,
    /// Takes the tracking records.
    pub inbox: Sender<Vec<u8>>,
    /// For a flight recorder: how many bytes of each CPU's samples to keep.
    pub recent_size: Option<usize>,
}

impl Unwinding {
    pub fn holder(&self) -> Holder {
        Holder::new(
            Arc::clone(&self.forms),
            Arc::clone(&self.pool),
            Observer::new(Arc::clone(&self.runtimes)),
        )
    }
}

/// All readers of a recording. Dropping it ends them.
#[derive(Debug)]
pub struct Readers {
    all: Vec<Reader>,
    pub tracking: Arc<TrackingState>,
}

/// The main thread's end of one reader.
#[derive(Debug)]
struct Reader {
    commands: Sender<Command>,
    /// One that ends a file comes with what was found in that file.
    acknowledgements: Receiver<Option<Findings>>,
    /// Makes the thread look at its commands, since it sleeps on descriptors and not on the channel.
    bell: Arc<OwnedFd>,
    thread: JoinHandle<io::Result<(Findings, Totals)>>,
}

/// The thread's own end.
struct Worker<H> {
    drainer: Drainer<H>,
    round_size: usize,
    glance: Option<Timespec>,
    poll_set: OwnedFd,
    commands: Receiver<Command>,
    acknowledgements: Sender<Option<Findings>>,
    notices: Sender<Notice>,
}

impl Readers {
    /// Starts a thread for each group. The events behind `sources` must stay open while they run.
    pub fn start<H: AsFd + Send + Sync + 'static>(
        sources: Vec<Source<H>>,
        groups: Vec<Group>,
        duties: Duties,
        output: &Output,
        notices: &Sender<Notice>,
    ) -> io::Result<Readers> {
        let duplicates = duties.duplicates.map(|filter| Arc::new(Mutex::new(filter)));
        let round_size =
            duties.watched_size.map_or(ROUND_SIZE, |size| (size as usize / 8 / groups.len()).min(ROUND_SIZE));
        let slowdown = (groups.len() as i64 / GLANCING_READERS).clamp(1, 50);
        let glance = (duties.collector.is_some() || duties.unwinding.is_some())
            .then(|| Timespec { tv_sec: 0, tv_nsec: GLANCE_NANOSECONDS * slowdown });
        let mut by_cpu: BTreeMap<Cpu, Vec<Source<H>>> = BTreeMap::new();
        sources.into_iter().for_each(|source| by_cpu.entry(source.cpu).or_default().push(source));

        let mut readers = Readers { all: Vec::new(), tracking: Arc::clone(&duties.tracking) };
        for (number, group) in groups.into_iter().enumerate() {
            let poll_set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
            watch(&poll_set, &bell)?;
            let sources: Vec<_> = group.cpus.iter().filter_map(|cpu| by_cpu.remove(cpu)).flatten().collect();
            for source in sources.iter().filter(|source| !source.ring.overwrites()) {
                watch(&poll_set, &source.owner)?;
                source.copies.iter().try_for_each(|(_, owner)| watch(&poll_set, owner))?;
            }
            let ((commands, command_queue), (acknowledge, acknowledgements)) = (channel(), channel());
            let sinks = [Role::Tracking, Role::Samples].map(|_| output.reader_sink(number));
            let mut drainer = Drainer::new(sources, sinks, duplicates.clone());
            drainer.delivery.spare_chains = duties.spare_chains.clone();
            drainer.delivery.collector = duties.collector.clone();
            drainer.delivery.tracking = Arc::clone(&duties.tracking);
            drainer.delivery.remembers = duties.remembers;
            if let Some(unwinding @ Unwinding { forms, inbox, recent_size, .. }) = &duties.unwinding {
                drainer.holder = Some(unwinding.holder());
                drainer.delivery.unwinder = Some(inbox.clone());
                drainer.delivery.recent = recent_size.map(|size| Recent::new(Arc::clone(forms), size));
            }
            let mut worker = Worker {
                drainer,
                round_size,
                glance,
                poll_set,
                commands: command_queue,
                acknowledgements: acknowledge,
                notices: notices.clone(),
            };
            let thread = thread::Builder::new().name(format!("perfpipe-rd{number}")).spawn(move || {
                let affinity = pin_this_thread(&group.affinity);
                worker.drainer.delivery.totals.group = Group { affinity, ..group };
                worker.drainer.holder.iter().for_each(|_| _ = priority::raise(None));
                worker.run()
            })?;
            readers.all.push(Reader { commands, acknowledgements, bell, thread });
        }
        Ok(readers)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Returns once all that was in any ring has been written. Gives `false` if a reader has failed.
    pub fn drain(&self) -> bool {
        self.command(|_| Command::Drain).is_some()
    }

    /// Has each run only on the CPUs that it reads, and first there. Gives the thread of each CPU.
    pub fn pin(&self) -> BTreeMap<Cpu, Tid> {
        let (answer, answers) = channel();
        self.command(|_| Command::Pin(answer.clone()));
        answers.try_iter().collect()
    }

    /// As [`drain`](Self::drain), with the rings that overwrite.
    pub fn snapshot(&self) -> bool {
        self.command(|_| Command::Snapshot).is_some()
    }

    /// Moves on to another output, and gives what was found in the old one. Samples move first, so that
    /// the old output gets the maps for its last samples, whichever CPU reported them.
    pub fn switch(&self, output: &Output) -> Option<Findings> {
        let mut findings =
            self.command(|number| Command::Switch(Role::Samples, output.reader_sink(number)))?;
        findings.add(self.command(|number| Command::Switch(Role::Tracking, output.reader_sink(number)))?);
        Some(findings)
    }

    /// Drains, and takes from each reader the samples that wait for their stacks.
    pub fn collect_held(&self) -> Option<Vec<Vec<Held>>> {
        Some(self.ask_each(|_| Command::CollectHeld)?.into_iter().map(|findings| findings.held).collect())
    }

    /// Has each reader write its own. Gives `false` if one has failed.
    pub fn write_held(&self, mut held: Vec<Vec<Held>>) -> bool {
        self.ask_each(|number| Command::WriteHeld(take(&mut held[number]))).is_some()
    }

    fn command(&self, make: impl Fn(usize) -> Command) -> Option<Findings> {
        let mut all = Findings::default();
        self.ask_each(make)?.into_iter().for_each(|findings| all.add(findings));
        Some(all)
    }

    fn ask_each(&self, mut make: impl FnMut(usize) -> Command) -> Option<Vec<Findings>> {
        for (number, reader) in self.all.iter().enumerate() {
            _ = reader.commands.send(make(number));
            ring_bell(&reader.bell);
        }
        self.all
            .iter()
            .map(|reader| reader.acknowledgements.recv().ok().map(Option::unwrap_or_default))
            .collect()
    }

    /// Empties all rings one last time, and ends the threads.
    pub fn stop(&mut self) -> io::Result<(Findings, Vec<Totals>)> {
        // The bell outlives the thread: closing it would take back a ring that was not heard yet.
        let hang_up = |Reader { commands, bell, thread, .. }| {
            drop(commands);
            ring_bell(&bell);
            (thread, bell)
        };
        let threads: Vec<_> = self.all.drain(..).map(hang_up).collect();
        let results: Vec<_> = threads.into_iter().map(|(thread, _bell)| thread.join()).collect();
        let (mut all, mut totals) = (Findings::default(), Vec::new());
        for result in results {
            let (findings, own) = result.map_err(|_| io::Error::other("its thread panicked"))??;
            all.add(findings);
            totals.push(own);
        }
        Ok((all, totals))
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        _ = self.stop();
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

impl<H: AsFd> Worker<H> {
    fn run(mut self) -> io::Result<(Findings, Totals)> {
        let mut moved = 0;
        loop {
            // The command is taken first, so that the drain which answers it starts after it was given.
            let command = self.commands.try_recv();
            moved += self.drainer.drain();
            match command {
                Ok(command) => {
                    (moved, self.drainer.delivery.has_made_room) = (0, false);
                    let findings = self.obey(command);
                    _ = self.acknowledgements.send(findings);
                    // One ring of the bell may stand for two commands.
                    continue;
                }
                Err(TryRecvError::Disconnected) => {
                    let held = self.drainer.collect_held();
                    self.drainer.write_held(held);
                    self.drainer.snapshot();
                    return Ok((self.drainer.delivery.findings, self.drainer.delivery.totals));
                }
                Err(TryRecvError::Empty) if moved > self.round_size || self.drainer.needs_tick() => {
                    (moved, self.drainer.delivery.has_made_room) = (0, false);
                    _ = self.notices.send(Notice::TickNow);
                }
                Err(TryRecvError::Empty) => {}
            }
            moved += self.sleep()?;
        }
    }

    fn obey(&mut self, command: Command) -> Option<Findings> {
        match command {
            Command::Drain => {}
            Command::Pin(answer) => {
                let cpus = &self.drainer.delivery.totals.group.cpus;
                pin_this_thread(cpus);
                priority::go_first();
                cpus.iter()
                    .for_each(|&cpu| _ = answer.send((cpu, Tid(rustix::thread::gettid().as_raw_pid()))));
            }
            Command::CollectHeld => {
                return Some(Findings { held: self.drainer.collect_held(), ..Findings::default() });
            }
            Command::WriteHeld(held) => self.drainer.write_held(held),
            Command::Snapshot => {
                self.drainer.snapshot();
                self.drainer.snapshot_aux();
            }
            Command::Switch(role, sink) => {
                self.drainer.delivery.sinks[role as usize] = sink;
                let Findings { tally, build_ids, tracking, .. } = &mut self.drainer.delivery.findings;
                return Some(match role {
                    Role::Samples => Findings { tally: take(tally), ..Findings::default() },
                    Role::Tracking => Findings {
                        build_ids: take(build_ids),
                        tracking: take(tracking),
                        ..Findings::default()
                    },
                });
            }
        }
        None
    }

    /// Says how many bytes of tracking records it moved meanwhile.
    fn sleep(&mut self) -> io::Result<usize> {
        let mut moved = 0;
        loop {
            let since_tracking = &mut self.drainer.delivery.sleeps_since_tracking;
            *since_tracking = since_tracking.saturating_add(1);
            let haste = if *since_tracking <= QUICK_GLANCES { 10 } else { 1 };
            let glance = self.glance.map(|usual| Timespec { tv_nsec: usual.tv_nsec / haste, ..usual });
            let woken = epoll::wait(&self.poll_set, &mut [MaybeUninit::uninit(); 64], glance.as_ref())
                .map(|(ready, _)| ready.len());
            self.drainer.delivery.totals.wakeups += 1;
            match woken {
                // Copies that are taken soon are still in the processor's cache.
                Ok(0) if self.drainer.holder.is_some() => return Ok(moved),
                Ok(0) => moved += self.drainer.drain_tracking(),
                Ok(_) | Err(Errno::INTR) => return Ok(moved),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
