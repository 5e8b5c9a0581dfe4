//! Which events go on which CPUs.

use std::io;

use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::event_type;
use perfpipe_common::text::printable;
use perfpipe_common::{Cpu, Event, EventIndex};

use crate::optional;
use crate::refusal::Refusal;
use crate::selection::{Placement, Selection};

/// All that one try opens for each thread. It is worked out once, however many threads there are.
#[derive(Debug)]
pub struct Layout {
    pub(crate) events: Vec<Event>,
    pub(crate) placements: Vec<Placement>,
    /// Each online CPU, with its events in the order to open them.
    pub(crate) cpus: Vec<(Cpu, Vec<EventIndex>)>,
    /// A message for each selected event that no chosen CPU can count.
    pub(crate) nowhere: Vec<String>,
    last_members: HashMap<EventIndex, EventIndex>,
}

impl Layout {
    /// `events` start with one for each of the selection's, in order. The caller's own may follow.
    pub fn new(selection: &Selection<'_>, events: impl IntoIterator<Item = (Event, Placement)>) -> Layout {
        let (mut events, placements): (Vec<Event>, Vec<Placement>) = events.into_iter().unzip();
        for Event { attr, .. } in &mut events {
            *attr = optional::without(selection.dropped, attr);
        }
        let placed = || (0..).map(EventIndex).zip(&placements);
        let chosen: HashSet<Cpu> = selection.chosen_cpus.iter().copied().collect();
        let mut cpus: Vec<_> = selection.online_cpus.iter().map(|&cpu| (cpu, Vec::new())).collect();
        let mut nowhere = Vec::new();
        for (event, placement) in placed() {
            let of_pmu: Option<HashSet<&Cpu>> = placement.cpus.as_ref().map(|cpus| cpus.iter().collect());
            let mut is_placed = false;
            for (cpu, placed) in &mut cpus {
                if (placement.spec.is_none() || chosen.contains(cpu))
                    && of_pmu.as_ref().is_none_or(|of_pmu| of_pmu.contains(&*cpu))
                    && placement.leader.is_none_or(|leader| placed.binary_search(&leader).is_ok())
                {
                    placed.push(event);
                    is_placed = true;
                }
            }
            let lacks_leader =
                placement.leader.is_some_and(|leader| placements[leader.0 as usize].spec.is_none());
            if !is_placed && !lacks_leader && placement.spec == Some(event) {
                nowhere.push(format!(
                    "none of the sampled CPUs can count `{}`: see `cpus` or `cpumask` in its PMU's folder, \
                     under /sys/bus/event_source/devices",
                    printable(&events[event.0 as usize].name())
                ));
            }
        }
        let last_members =
            placed().filter_map(|(event, placement)| Some((placement.leader?, event))).collect();
        Layout { events, placements, cpus, nowhere, last_members }
    }

    /// How many CPUs get any selected event. Fails if that is none.
    pub fn count_cpus(&self) -> Result<usize, Refusal> {
        let is_selected = |event: &EventIndex| self.placement(*event).spec.is_some();
        match (
            self.cpus.iter().filter(|(_, placed)| placed.iter().any(is_selected)).count(),
            self.nowhere.first(),
        ) {
            (0, Some(cause)) => Err(Refusal::Other("sample", io::Error::other(cause.clone()))),
            (count, _) => Ok(count),
        }
    }

    pub(crate) fn placement(&self, event: EventIndex) -> &Placement {
        &self.placements[event.0 as usize]
    }

    /// `None` unless the event leads a group.
    pub(crate) fn last_member_of(&self, leader: EventIndex) -> Option<EventIndex> {
        self.last_members.get(&leader).copied()
    }

    pub(crate) fn members(&self) -> HashSet<EventIndex> {
        let all = (0..).map(EventIndex).zip(&self.placements);
        all.filter_map(|(event, placement)| placement.leader.map(|_| event)).collect()
    }

    /// How many tracepoints and probes the kernel must put in place. Events of one tracepoint share it.
    pub(crate) fn count_hooks(&self) -> usize {
        let tracepoints = self.events.iter().filter(|event| event.attr.kind == event_type::TRACEPOINT);
        let distinct: HashSet<u64> = tracepoints.map(|event| event.attr.config).collect();
        distinct.len() + self.placements.iter().filter(|placement| placement.probe.is_some()).count()
    }
}
