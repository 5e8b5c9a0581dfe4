//! Which events go on which CPUs, and how much of the main table of descriptors they may take.

use std::io;

use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::event_type;
use perfpipe_common::text::{counted, printable};
use perfpipe_common::{Cpu, Event, EventIndex};

use super::attempt::Refusal;
use super::{Kernel, Placement, Role, Setup};

/// The descriptors that the output, the signals, the cache, synth and merge cannot do without.
const LEAST_ROOM: usize = 20;
/// By default eight CPUs share a reader, which has two descriptors.
const CPUS_PER_READER_DESCRIPTOR: usize = 4;
/// With less than this, and [`PLENTY_PER_CPU`], events move out of the main table though they fit.
const PLENTY: usize = 128;
/// Every CPU can have a reader with an output of its own.
const PLENTY_PER_CPU: usize = 4;

/// It is worked out once, however many threads there are.
#[derive(Debug)]
pub struct Layout {
    /// Each online CPU, with its events in the order to open them.
    pub cpus: Vec<(Cpu, Vec<EventIndex>)>,
    pub notes: Vec<String>,
    placements: Vec<Placement>,
    last_members: HashMap<EventIndex, EventIndex>,
    /// How many descriptors could be opened before the first event was.
    free: usize,
}

impl Layout {
    pub fn new(kernel: &impl Kernel, setup: &Setup<'_>, events: &[Event]) -> Result<Layout, Refusal> {
        let indices = || (0..events.len() as u32).map(EventIndex);
        let shadowed = setup.shadowed();
        let own = indices().take(events.len() - shadowed.len()).map(|event| setup.placement(event, false));
        let placements: Vec<Placement> =
            own.chain(shadowed.iter().map(|&original| setup.placement(original, true))).collect();
        let sampled: HashSet<Cpu> = setup.sampled_cpus.iter().copied().collect();
        let mut cpus: Vec<_> = setup.online_cpus.iter().map(|&cpu| (cpu, Vec::new())).collect();
        let mut nowhere = Vec::new();
        for (event, placement) in indices().zip(&placements) {
            let of_pmu: Option<HashSet<&Cpu>> = placement.cpus.as_ref().map(|cpus| cpus.iter().collect());
            let mut is_placed = false;
            for (cpu, placed) in &mut cpus {
                if (setup.role_of(event) == Role::Tracking || sampled.contains(cpu))
                    && of_pmu.as_ref().is_none_or(|of_pmu| of_pmu.contains(&*cpu))
                    && placement.leader.is_none_or(|leader| placed.binary_search(&leader).is_ok())
                {
                    placed.push(event);
                    is_placed = true;
                }
            }
            if !is_placed && (event.0 as usize) < events.len() - shadowed.len() {
                nowhere.push(format!(
                    "none of the sampled CPUs can count `{}`: see `cpus` or `cpumask` in its PMU's folder, \
                     under /sys/bus/event_source/devices",
                    printable(&events[event.0 as usize].name())
                ));
            }
        }
        let is_sampled = |event: &EventIndex| setup.role_of(*event) == Role::Samples;
        let sample_rings = cpus.iter().filter(|(_, placed)| placed.iter().any(is_sampled)).count();
        if let (0, Some(cause)) = (sample_rings, nowhere.first()) {
            return Err(Refusal::Other("sample", io::Error::other(cause.clone())));
        }

        let leaders = placements.iter().map(|placement| placement.leader);
        let last_members =
            leaders.zip(indices()).filter_map(|(leader, event)| Some((leader?, event))).collect();
        let limit = usize::try_from(kernel.raise_descriptor_limit()).unwrap_or(usize::MAX);
        let traces_beside_samples = setup.trace_ring > 0 && setup.specs.len() > 1;
        let rings = cpus.len()
            + sample_rings * (1 + usize::from(traces_beside_samples) + usize::from(!shadowed.is_empty()));
        let in_use = kernel.descriptors_in_use();
        let layout =
            Layout { cpus, notes: nowhere, placements, last_members, free: limit.saturating_sub(in_use) };
        if !layout.leaves_enough(rings) {
            let cause = format!(
                "the rings of {} and the recorder's own files need {} file descriptors, and the limit is \
                 {limit}: raise `ulimit -Hn`",
                counted(layout.cpus.len(), "CPU"),
                in_use + rings + layout.least_room(),
            );
            return Err(Refusal::Other("record", io::Error::other(cause)));
        }
        Ok(layout)
    }

    pub fn placement(&self, event: EventIndex) -> &Placement {
        &self.placements[event.0 as usize]
    }

    /// `None` unless the event leads a group.
    pub fn last_member_of(&self, leader: EventIndex) -> Option<EventIndex> {
        self.last_members.get(&leader).copied()
    }

    pub fn members(&self) -> HashSet<EventIndex> {
        let all = (0..).map(EventIndex).zip(&self.placements);
        all.filter_map(|(event, placement)| placement.leader.map(|_| event)).collect()
    }

    /// How many tracepoints and probes the kernel must put in place. Events of one tracepoint share it.
    pub fn count_hooks(&self, events: &[Event]) -> usize {
        let tracepoints = events.iter().filter(|event| event.attr.kind == event_type::TRACEPOINT);
        let distinct: HashSet<u64> = tracepoints.map(|event| event.attr.config).collect();
        distinct.len() + self.placements.iter().filter(|placement| placement.probe.is_some()).count()
    }

    /// Whether a recording can be made with this many events in the main table.
    pub fn leaves_enough(&self, events: usize) -> bool {
        events + self.least_room() <= self.free
    }

    pub fn leaves_plenty(&self, events: usize) -> bool {
        events + PLENTY + PLENTY_PER_CPU * self.cpus.len() <= self.free
    }

    fn least_room(&self) -> usize {
        LEAST_ROOM + self.cpus.len() / CPUS_PER_READER_DESCRIPTOR
    }
}
