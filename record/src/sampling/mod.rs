//! Opens the events of a recording with their rings, settling for what the kernel allows, and controls them.

mod contents;
mod first_caller;
mod forms;
mod header;
mod request;
mod rings;
mod setup;

use std::io;
use std::sync::Arc;

use anyhow::Result;
pub use forms::Forms;
use perfpipe_common::abi::{AttrFlags, ReadFormat};
use perfpipe_common::text::counted;
use perfpipe_common::{EventIndex, EventTable};
use perfpipe_events::{
    EventSet, Handle, Kernel, Layout, Measurement, Refusal, Room, Target, explain, give_way,
};
pub use request::{CallGraph, Method, Request, SampleContents, Snapshot};
use rings::Rings;
pub use rings::{Mappable, Source};
pub use setup::{PAIRING_REGISTERS, SAMPLE_TIME_OFFSET, Setup, flight_recorder_size, usable_cpus};

use crate::ring::Role;

/// The kernel waits for all CPUs each time that it removes a tracepoint or a probe, and removes one at a
/// time whichever threads ask. This many take about a second.
const SLOW_TO_CLOSE: usize = 25;
/// The descriptors that the output, the signals, the cache, synth and merge cannot do without.
const LEAST_ROOM: usize = 20;
/// By default eight CPUs share a reader, which has two descriptors.
const CPUS_PER_READER_DESCRIPTOR: usize = 4;
/// With less than this, and [`PLENTY_PER_CPU`], events move out of the main table though they fit.
const PLENTY: usize = 128;
/// Every CPU can have a reader with an output of its own.
const PLENTY_PER_CPU: usize = 4;

/// The opened events of a recording. Dropping it, and the rings, closes them.
#[derive(Debug)]
pub struct SampledEvents<H> {
    /// The sampled events in the user's order, then the tracking event. They are as they are stored.
    pub table: EventTable,
    pub forms: Arc<Forms>,
    /// With the shadows.
    pub set: EventSet<H>,
}

/// The events, and the rings that they write to.
pub type Opened<H> = (SampledEvents<H>, Vec<Source<H>>);

/// Opens every event on every CPU and thread of `target`. They start out disabled.
pub fn open<K: Kernel<Handle: Mappable>>(
    kernel: &K,
    request: &Request,
    target: &Target,
) -> Result<Opened<K::Handle>> {
    let mut setup = Setup::new(kernel, request, target)?;
    loop {
        let (layout, mut rings) = (Layout::new(&setup.selection, setup.events()), Rings::new());
        let opened = room_for(kernel, &setup, &layout).and_then(|room| {
            perfpipe_events::open(kernel, &setup.selection, &layout, room, |instance| {
                rings.connect(&setup, instance)
            })
        });
        let refusal = match opened {
            Ok(set) => return Ok((SampledEvents::new(set, &setup), rings.into_sources())),
            Err(refusal) => refusal,
        };
        let asks_for_less = (rings.lacked_memory && setup.shrink_rings())
            || give_way(kernel, &mut setup.selection, &layout, &refusal)
            || refusal.missing_counter().is_some_and(|event| setup.use_timer(event));
        drop(rings);
        if !asks_for_less {
            return Err(explain(kernel, &setup.selection, &layout, refusal));
        }
    }
}

/// The descriptors that the recorder needs for itself. It fails if those that own rings cannot fit beside them.
fn room_for(kernel: &impl Kernel, setup: &Setup<'_>, layout: &Layout) -> Result<Room, Refusal> {
    let cpus = setup.selection.online_cpus.len();
    let has_aux_beside_samples = setup.aux_ring > 0 && setup.selection.specs.len() > 1;
    let per_sampled_cpu = 1 + usize::from(has_aux_beside_samples) + usize::from(!setup.shadowed().is_empty());
    let rings = cpus + layout.count_cpus()? * per_sampled_cpu;
    let (limit, least) = (kernel.raise_descriptor_limit(), LEAST_ROOM + cpus / CPUS_PER_READER_DESCRIPTOR);
    let needed = kernel.descriptors_in_use() + rings + least;
    if needed as u64 > limit {
        let cause = format!(
            "the rings of {} and the recorder's own files need {needed} file descriptors, and the limit is \
             {limit}: raise `ulimit -Hn`",
            counted(cpus, "CPU"),
        );
        return Err(Refusal::Other("record", io::Error::other(cause)));
    }
    Ok(Room { least, plenty: PLENTY + PLENTY_PER_CPU * cpus })
}

impl<H: Handle> SampledEvents<H> {
    fn new(mut set: EventSet<H>, setup: &Setup<'_>) -> SampledEvents<H> {
        // It ends the list of what was given up, with which the notes start.
        setup
            .note_on_rings()
            .into_iter()
            .for_each(|note| set.notes.insert(setup.selection.notes.len(), note));
        let registers = setup.request.contents.user_registers;
        let forms = Arc::new(Forms::new(set.events.clone(), setup.unwound(), setup.shadowed(), registers));
        SampledEvents { table: forms.stored.clone(), forms, set }
    }

    pub fn role_of(&self, event: EventIndex) -> Role {
        if event.0 as usize + 1 == self.table.len() { Role::Tracking } else { Role::Samples }
    }

    pub fn sampled_names(&self) -> Vec<String> {
        let sampled = self.table.iter().filter(|(index, _)| self.role_of(*index) == Role::Samples);
        sampled.map(|(_, event)| String::from_utf8_lossy(&event.name()).into_owned()).collect()
    }

    pub fn samples_kernel(&self) -> bool {
        self.table.iter().any(|(_, event)| !event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL))
    }

    /// It must come before sampling does, so that no sample lacks its map.
    pub fn start_tracking(&self) -> io::Result<()> {
        self.set.switch(true, |event| self.role_of(event) == Role::Tracking)
    }

    /// Turns all sampled events on or off, or just one.
    pub fn set_sampling(&self, on: bool, only: Option<EventIndex>) -> io::Result<()> {
        self.set.switch(on, |event| {
            self.role_of(event) == Role::Samples && only.is_none_or(|only| only == self.forms.original(event))
        })
    }

    /// Turns an event back on that the kernel may have turned off.
    pub fn resume(&self, event: EventIndex) -> io::Result<()> {
        self.set.switch_once(true, |other| self.forms.original(other) == event)
    }

    pub fn disable(&self) -> io::Result<()> {
        let stop = |role| self.set.switch_once(false, |event| self.role_of(event) == role);
        stop(Role::Samples).and(stop(Role::Tracking))
    }

    /// The instances whose records found a ring full, by the kernel's own count, which it keeps from Linux 6.0 on.
    /// Unlike LOST records, it includes a loss that no record followed.
    pub fn losses(&self) -> Vec<Measurement> {
        let mut all =
            self.set.read(|event| self.forms.opened[event].attr.read_format.contains(ReadFormat::LOST));
        all.retain(|measurement| measurement.count.lost > 0);
        all
    }

    /// What to say before this is dropped, if that will take long enough to look like a hang.
    pub fn closing_note(&self) -> Option<String> {
        let count = self.set.hooks;
        (count >= SLOW_TO_CLOSE).then(|| {
            format!(
                "the output is complete: waiting for the kernel to remove {count} tracepoints, one by one"
            )
        })
    }
}
