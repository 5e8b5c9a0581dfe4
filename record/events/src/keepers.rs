//! Holds more events than one table of descriptors can.
//!
//! The limit on descriptors bounds a table, not a process. So a batch of events goes to a keeper: a thread
//! with a table of its own, which then makes every later system call for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use perfpipe_common::{Cpu, EventId, EventIndex, Tid};

use crate::kernel::{ANY_CPU, Handle};
use crate::reading::{Count, Reading};

/// There can be thousands of keepers, and they call nothing deep.
const STACK_SIZE: usize = 128 << 10;

/// One event on one CPU, and on one thread unless the target is whole CPUs.
#[derive(Debug)]
pub struct Instance<H> {
    /// Its descriptor. A clone keeps that open in the main table.
    pub handle: Arc<H>,
    /// Its position in the layout.
    pub event: EventIndex,
    /// [`ANY_CPU`](crate::ANY_CPU) if it follows its thread.
    pub cpu: Cpu,
    /// `None` for all that runs on the CPU.
    pub thread: Option<Tid>,
    pub(crate) reading: Reading,
}

/// What one [`Instance`] has counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measurement {
    /// Its position in the layout.
    pub event: EventIndex,
    /// The kernel's id for this instance.
    pub id: EventId,
    /// [`ANY_CPU`](crate::ANY_CPU) if it follows its thread.
    pub cpu: Cpu,
    /// `None` for all that runs on the CPU.
    pub thread: Option<Tid>,
    /// It includes the threads and children that inherited the event.
    pub count: Count,
}

/// Something to do to every instance of some events.
#[derive(Clone, Debug)]
pub struct Order {
    pub action: Action,
    /// It has an entry for each event.
    pub chosen: Arc<[bool]>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Enable,
    Disable,
    Read,
    /// From now on, each sample sends this signal to the thread that its CPU has.
    Signal(i32, Arc<BTreeMap<Cpu, Tid>>),
}

type Answer = io::Result<Vec<Measurement>>;

/// All opened events, in whichever table they are. Dropping it closes them.
#[derive(Debug)]
pub struct Instances<H> {
    /// They stay in the main table, because the caller uses their descriptors.
    fixed: Vec<Instance<H>>,
    /// They are in the main table until it needs the room.
    movable: Vec<Instance<H>>,
    keepers: Vec<Keeper>,
    count: usize,
}

#[derive(Debug)]
struct Keeper {
    orders: Sender<(Order, Sender<Answer>)>,
    thread: JoinHandle<()>,
}

impl<H: Handle> Instances<H> {
    pub fn new() -> Instances<H> {
        Instances { fixed: Vec::new(), movable: Vec::new(), keepers: Vec::new(), count: 0 }
    }

    pub fn push(&mut self, instance: Instance<H>, is_fixed: bool) {
        if is_fixed { &mut self.fixed } else { &mut self.movable }.push(instance);
        self.count += 1;
    }

    /// Keeps an event open that is in no layout, and so gets no orders.
    pub fn hold(&mut self, handle: H) {
        let (handle, event, reading) = (Arc::new(handle), EventIndex(u32::MAX), Reading::default());
        self.push(Instance { handle, event, cpu: ANY_CPU, thread: None, reading }, false);
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn count_in_main_table(&self) -> usize {
        self.fixed.len() + self.movable.len()
    }

    /// Moves all that can move to a new keeper. Gives `false` if that is nothing, or no keeper can be had.
    /// A handle that is shared, such as the leader of a group that is still growing, stays valid.
    pub fn make_room(&mut self) -> bool {
        if self.movable.is_empty() {
            return false;
        }
        let batch = Arc::new(mem::take(&mut self.movable));
        let keeper = Keeper::start(Arc::clone(&batch));
        // The keeper has let go by now, so the originals are closed from this thread, and in its table.
        let originals = Arc::into_inner(batch).unwrap_or_default();
        match keeper {
            Some(keeper) => self.keepers.push(keeper),
            None => self.movable = originals,
        }
        self.movable.is_empty()
    }

    /// Returns once the order has reached every instance, even if it failed for some.
    pub fn carry_out(&self, order: &Order) -> Answer {
        let (answer, answers) = channel();
        for keeper in &self.keepers {
            _ = keeper.orders.send((order.clone(), answer.clone()));
        }
        drop(answer);
        let own = [obey(&self.fixed, order), obey(&self.movable, order)];
        let all: Vec<Answer> = own.into_iter().chain(answers).collect();
        Ok(all.into_iter().collect::<io::Result<Vec<_>>>()?.concat())
    }
}

impl<H> Drop for Instances<H> {
    fn drop(&mut self) {
        // All are told before any is waited for, so that they close side by side.
        let threads: Vec<_> = self.keepers.drain(..).map(|keeper| keeper.thread).collect();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl Keeper {
    /// Returns once the thread has copies of the batch, or has failed, and has dropped its share of `batch`.
    fn start<H: Handle>(batch: Arc<Vec<Instance<H>>>) -> Option<Keeper> {
        let ((orders, queue), (ready, is_ready)) = (channel(), sync_channel(1));
        let keep = move || {
            let copies = copy_to_own_table(&batch);
            drop(batch);
            if let Ok(copies) = copies {
                _ = ready.send(());
                serve(&copies, &queue);
            }
        };
        let thread = thread::Builder::new()
            .name("perfpipe-events".to_owned())
            .stack_size(STACK_SIZE)
            .spawn(keep)
            .ok()?;
        if is_ready.recv().is_err() {
            _ = thread.join();
            return None;
        }
        Some(Keeper { orders, thread })
    }
}

fn copy_to_own_table<H: Handle>(batch: &[Instance<H>]) -> io::Result<Vec<Instance<H>>> {
    let originals: Vec<&H> = batch.iter().map(|instance| &*instance.handle).collect();
    // SAFETY: this thread is new and uses no other descriptor. The copies never leave it, and the originals
    // are dropped by the thread that started it.
    let copies = unsafe { H::copy_to_own_table(&originals) }?;
    let copy = |(handle, original): (H, &Instance<H>)| Instance { handle: Arc::new(handle), ..*original };
    Ok(copies.into_iter().zip(batch).map(copy).collect())
}

fn serve<H: Handle>(instances: &[Instance<H>], queue: &Receiver<(Order, Sender<Answer>)>) {
    for (order, answer) in queue {
        _ = answer.send(obey(instances, &order));
    }
}

fn obey<H: Handle>(instances: &[Instance<H>], order: &Order) -> Answer {
    let chosen =
        instances.iter().filter(|instance| order.chosen.get(instance.event.0 as usize) == Some(&true));
    let switch = match &order.action {
        Action::Enable => H::enable,
        Action::Disable => H::disable,
        Action::Signal(signal, threads) => {
            let ask = |instance: &Instance<H>| {
                Some(instance.handle.signal_samples(*signal, *threads.get(&instance.cpu)?))
            };
            return chosen.filter_map(ask).fold(Ok(()), Result::and).map(|()| Vec::new());
        }
        Action::Read => {
            let read = |&Instance { ref handle, event, cpu, thread, reading }: &Instance<H>| {
                Some(Measurement { event, id: reading.id, cpu, thread, count: handle.count(&reading).ok()? })
            };
            return Ok(chosen.filter_map(read).collect());
        }
    };
    chosen.map(|instance| switch(&instance.handle)).fold(Ok(()), Result::and).map(|()| Vec::new())
}
