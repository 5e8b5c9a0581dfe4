//! Opened events: turning them on and off, and reading them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::HashSet;
use perfpipe_common::{Cpu, Event, EventId, EventIndex, Tid};

use crate::defined_probes::DefinedProbes;
use crate::keepers::{Action, Instances, Measurement, Order};
use crate::kernel::Handle;

/// Events that are open on every CPU and thread of their target. Dropping it closes them.
#[derive(Debug)]
pub struct EventSet<H> {
    /// In the order of the layout, each with the ids of its instances.
    pub events: Vec<Event>,
    /// The ids opened on threads that appeared while attaching, and so may also have inherited events.
    pub late_ids: HashSet<EventId>,
    /// When counting: the events that the machine lacks.
    pub unsupported: HashSet<EventIndex>,
    /// What the user should know about how this differs from what was asked for.
    pub notes: Vec<String>,
    /// How many distinct tracepoints and probes there are. The kernel is slow to remove each.
    pub hooks: usize,
    pub(crate) instances: Instances<H>,
    /// The events that follow a leader.
    pub(crate) members: HashSet<EventIndex>,
    /// It comes last, because the kernel removes no probe that has events.
    pub(crate) _probes: DefinedProbes,
}

impl<H: Handle> EventSet<H> {
    /// How many instances there are, in all tables of descriptors.
    pub fn descriptor_count(&self) -> usize {
        self.instances.count()
    }

    /// Turns the chosen events on or off, also in the threads that start meanwhile.
    pub fn switch(&self, on: bool, is_chosen: impl Fn(EventIndex) -> bool) -> io::Result<()> {
        // A thread that is being created during one pass over the events can copy its parent's old state, and
        // join the list of children too late. The second pass reaches it.
        self.switch_in(2, on, is_chosen)
    }

    /// As [`switch`](Self::switch) at half the cost, for when a thread that is just starting may be missed.
    pub fn switch_once(&self, on: bool, is_chosen: impl Fn(EventIndex) -> bool) -> io::Result<()> {
        self.switch_in(1, on, is_chosen)
    }

    /// What each instance of the chosen events has counted so far. One that cannot be read is left out.
    pub fn read(&self, is_chosen: impl Fn(EventIndex) -> bool) -> Vec<Measurement> {
        self.instances
            .carry_out(&Order { action: Action::Read, chosen: self.choose(is_chosen) })
            .unwrap_or_default()
    }

    /// Has each sample of the chosen events send a signal to the thread that its CPU has.
    pub fn signal_samples(
        &self,
        signal: i32,
        threads: BTreeMap<Cpu, Tid>,
        is_chosen: impl Fn(EventIndex) -> bool,
    ) -> io::Result<()> {
        self.instances
            .carry_out(&Order {
                action: Action::Signal(signal, Arc::new(threads)),
                chosen: self.choose(is_chosen),
            })
            .map(drop)
    }

    fn switch_in(&self, passes: usize, on: bool, is_chosen: impl Fn(EventIndex) -> bool) -> io::Result<()> {
        let send = |to_members: bool| {
            let chosen = self.choose(|event| is_chosen(event) && self.members.contains(&event) == to_members);
            let passes = if chosen.contains(&true) { passes } else { 0 };
            let order = Order { action: if on { Action::Enable } else { Action::Disable }, chosen };
            (0..passes).try_for_each(|_| self.instances.carry_out(&order).map(drop))
        };
        // Members change while their leader is off, so that a group starts and stops as one.
        send(on).and(send(!on))
    }

    fn choose(&self, is_chosen: impl Fn(EventIndex) -> bool) -> Arc<[bool]> {
        (0..self.events.len() as u32).map(EventIndex).map(is_chosen).collect()
    }
}
