//! The main thread's part in the samples that the recorder makes itself: of threads that wait, and of allocations.

use std::time::Duration;

use anyhow::Result;
use perfpipe_common::event_names::{GLIMPSES, OFF_CPU_SWITCHES};
use perfpipe_common::records::{Blocked, Caveat, Registers};
use perfpipe_common::{Encoder, Pid, Tid};
use perfpipe_events::Handle;

use super::Session;
use super::marks::threads;
use crate::cache::Answer;
use crate::heap::{Entry, Heap};
use crate::readers::{Held, Holder, PROGRAM_COUNTER, REGISTER_COUNT, STACK_POINTER, Still, Tally};
use crate::ring::{Role, Unread};
use crate::{clock, sleepers};

/// A thread that is running is tried so often, and meanwhile the clock samples it.
const GLIMPSE_TRIES: usize = 6;
const GLIMPSE_PAUSE: Duration = Duration::from_millis(8);

pub struct Stills {
    pub holder: Holder,
    pub heap: Option<Heap>,
    /// The samples that were written since this was last taken.
    pub tally: Tally,
}

/// Samples that are away in a round.
#[derive(Default)]
pub struct Lent {
    /// Those of sleepers, and then those of the heap.
    pub held: Vec<Held>,
    sleepers: usize,
    entries: Vec<Entry>,
}

impl Stills {
    pub fn lend(&mut self) -> Lent {
        let (mut held, (of_heap, entries)) =
            (self.holder.collect(), self.heap.as_ref().map(Heap::collect).unwrap_or_default());
        let sleepers = held.len();
        held.extend(of_heap);
        Lent { held, sleepers, entries }
    }

    /// Gives the records to write.
    pub fn take_back(&mut self, Lent { held, sleepers, entries }: Lent) -> Vec<u8> {
        let (mut records, mut of_heap) = (Vec::new(), Vec::new());
        for (number, held) in held.iter().enumerate() {
            self.holder.release(held, if number < sleepers { &mut records } else { &mut of_heap });
        }
        records.extend(self.heap.as_mut().map(|heap| heap.enter(entries, &of_heap)).unwrap_or_default());
        self.tally.not_unwound += std::mem::take(&mut self.holder.not_unwound);
        self.tally.count(Role::Samples, Unread([&records, &[]]));
        records
    }
}

/// The threads that are yet to be sampled where they wait.
#[derive(Default)]
struct Queue {
    left: Vec<(Pid, Tid)>,
    missed: Vec<(Pid, Tid)>,
    retried: Option<(Pid, Tid)>,
}

impl Queue {
    /// Takes back a thread whose sample found no room, after a round. Even if that has written none of the recorder's
    /// own samples, it has freed the readers' room, so one more try is due.
    fn put_back(&mut self, task: (Pid, Tid), has_written_own: bool) {
        let is_due = has_written_own || self.retried.replace(task) != Some(task);
        if is_due { &mut self.left } else { &mut self.missed }.push(task);
    }
}

impl<H: Handle> Session<'_, H> {
    /// Gives the threads that slept when switches began to be watched their stacks. Their maps must be described.
    pub(super) fn find_sleepers(&mut self) -> Result<()> {
        let sleepers = self.marks.as_mut().map(|marks| std::mem::take(&mut marks.sleepers));
        self.sample_waiting(sleepers.unwrap_or_default()).map(drop)
    }

    /// Gives the threads that were not found waiting.
    fn sample_waiting(&mut self, left: Vec<(Pid, Tid)>) -> Result<Vec<(Pid, Tid)>> {
        let named = |name: &str| {
            self.events.table.iter().find(|(_, event)| *event.name() == *name.as_bytes()).map(|it| it.0)
        };
        let Some(event) = named(GLIMPSES).or(named(OFF_CPU_SWITCHES)).filter(|_| !left.is_empty()) else {
            return Ok(left);
        };
        // The runtimes are known once the finder has seen their maps.
        self.collector.catch_up(|answer| self.files.take(answer));
        let mut queue = Queue { left, ..Queue::default() };
        while let (Some(task @ (pid, tid)), Some(stills)) = (queue.left.pop(), &mut self.stills) {
            let sleeper = match sleepers::find(pid, tid) {
                Ok(Some(sleeper)) => sleeper,
                Ok(None) => {
                    queue.missed.push(task);
                    continue;
                }
                Err(_) => {
                    self.add_caveat("threads that were waiting already have no stacks, because their memory may not be read: run as root, or set kernel.yama.ptrace_scope=0");
                    queue.left.retain(|other| other.0 != pid);
                    continue;
                }
            };
            let (time, mut registers, mut record) = (
                clock::kernel_time(self.plan.request.clock.unwrap_or_default()),
                [Registers::UNKNOWN; REGISTER_COUNT],
                Vec::new(),
            );
            (registers[STACK_POINTER], registers[PROGRAM_COUNTER]) =
                (sleeper.stack_pointer.0, sleeper.program_counter.0);
            if stills.holder.hold_still(&Still {
                event,
                task,
                time,
                period: 1,
                registers: &registers,
                stack: &sleeper.stack,
            }) {
                _ = Blocked { tid, time, text: sleeper.blockage.as_bytes() }
                    .encode(&mut Encoder::native(&mut record));
                self.files.output.append(&record);
            } else {
                queue.put_back(task, self.make_room()?);
            }
        }
        Ok(queue.missed)
    }

    /// For `perfpipe stacks`: gets a sample of every thread, whether it waits or runs.
    pub(super) fn glimpse(&mut self) -> Result<()> {
        self.await_description();
        self.collector.catch_up(|answer| self.files.take(answer));
        let mut left = threads(&self.target, !self.plan.request.contents.no_descendants);
        for _ in 0..GLIMPSE_TRIES {
            left = self.sample_waiting(left)?;
            if left.is_empty() {
                break;
            }
            self.hasten_readers_if_needed();
            std::thread::sleep(GLIMPSE_PAUSE);
        }
        Ok(())
    }

    /// Ends the sampling of allocations. Call it before the last round.
    pub(super) fn stop_heap(&mut self) -> Result<()> {
        while self
            .stills
            .as_ref()
            .and_then(|stills| stills.heap.as_ref())
            .is_some_and(|heap| !heap.wind_down())
        {
            self.make_room()?;
            std::thread::sleep(Duration::from_micros(500));
        }
        self.stills.iter_mut().flat_map(|stills| &mut stills.heap).for_each(Heap::stop);
        Ok(())
    }

    /// Writes the peak and the leaks. Call it once the finder has caught up.
    pub(super) fn finish_heap(&mut self) {
        let Some(Stills { heap: Some(heap), tally, .. }) = &mut self.stills else { return };
        let (records, blind_spots) = heap.finish();
        tally.count(Role::Samples, Unread([&records, &[]]));
        self.files.output.append(&records);
        blind_spots.iter().for_each(|sentence| self.add_caveat(sentence));
    }

    /// Says something now, and has every report repeat it.
    fn add_caveat(&mut self, sentence: &str) {
        let mut record = Vec::new();
        _ = Caveat(sentence.as_bytes()).encode(&mut Encoder::native(&mut record));
        self.files.take(Answer::Record(record));
        self.plan.verbosity.note(sentence);
    }
}

#[test]
fn a_sleeper_without_room_is_tried_again_and_then_counts_as_missed() {
    let [first, second] = [7, 8].map(|tid| (Pid(7), Tid(tid)));
    let (mut queue, mut tries) = (Queue { left: vec![second, first], ..Queue::default() }, Vec::new());
    // Only the first round writes samples of the recorder's own, and none makes room.
    for round in 0..10 {
        let Some(task) = queue.left.pop() else { break };
        tries.push(task);
        queue.put_back(task, round == 0);
    }
    assert_eq!(tries, [first, first, first, second, second]);
    assert_eq!(queue.missed, [first, second]);
}
