//! Gives the opened events their rings.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use anyhow::{Error, anyhow};
use perf_event_open_sys::ioctls;
use perfpipe_common::records::AuxTrace;
use perfpipe_common::text::counted;
use perfpipe_common::{Cpu, EventIndex, Tid};
use perfpipe_events::{ANY_CPU, Descriptor, Handle, Instance, Refusal};

use super::setup::Setup;
use crate::aux_ring::AuxRing;
use crate::messages::size;
use crate::ring::{Ring, Role};

/// The system calls behind rings, as a trait that tests replace.
pub trait Mappable: Handle {
    /// Gives the event a ring that holds `size` bytes of records. An event that writes backward `overwrites`.
    fn map_ring(&self, size: usize, overwrites: bool) -> io::Result<Ring>;
    /// Gives the event `size` bytes for hardware trace, behind its own ring of `records`.
    fn map_aux_ring(&self, records: &Ring, size: usize, snapshot_size: Option<usize>) -> io::Result<AuxRing>;
    /// Sends the event's records to the ring of `owner`.
    fn share_ring_of(&self, owner: &Self) -> io::Result<()>;
}

impl Mappable for Descriptor {
    fn map_ring(&self, size: usize, overwrites: bool) -> io::Result<Ring> {
        if overwrites { Ring::map_overwriting(self, size) } else { Ring::map(self, size) }
    }

    fn map_aux_ring(&self, records: &Ring, size: usize, snapshot_size: Option<usize>) -> io::Result<AuxRing> {
        AuxRing::map(self, records, size, snapshot_size)
    }

    fn share_ring_of(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: this request takes a descriptor, and both are open.
        let result = unsafe { ioctls::SET_OUTPUT(self.as_fd().as_raw_fd(), owner.as_fd().as_raw_fd()) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

/// A ring that all events of one role on one CPU write to. Hardware trace has rings apart, so that
/// a flood of samples cannot cost the records that describe it.
#[derive(Debug)]
pub struct Source<H> {
    pub cpu: Cpu,
    pub role: Role,
    pub ring: Ring,
    /// With the fields of AUXTRACE that say which ring it is.
    pub aux: Option<(AuxTrace, AuxRing)>,
    /// The ring of the shadows that copy stacks for these samples, and the event to poll for it.
    pub copies: Option<(Ring, Arc<H>)>,
    /// The event to poll for this ring.
    pub owner: Arc<H>,
}

/// Events share a ring if they agree in all of this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RingKey {
    cpu: Cpu,
    /// Only for a ring that follows its thread.
    thread: Option<Tid>,
    role: Role,
    has_aux: bool,
}

/// The rings of one try at opening the events.
pub struct Rings<H> {
    sources: BTreeMap<RingKey, Source<H>>,
    /// Whether the try failed in a way that smaller rings may overcome.
    pub lacked_memory: bool,
}

impl<H: Mappable> Rings<H> {
    pub fn new() -> Rings<H> {
        Rings { sources: BTreeMap::new(), lacked_memory: false }
    }

    pub fn into_sources(self) -> Vec<Source<H>> {
        self.sources.into_values().collect()
    }

    /// The first event of a role on a CPU gets a ring, and the others share it. Says whether this one owns a ring.
    pub fn connect(&mut self, setup: &Setup<'_>, instance: &Instance<H>) -> Result<bool, Refusal> {
        let &Instance { ref handle, event, cpu, thread, .. } = instance;
        let (role, has_aux) = (setup.role_of(event), has_aux(setup, event));
        let key = RingKey { cpu, thread: thread.filter(|_| cpu == ANY_CPU), role, has_aux };
        let owner = self.sources.get(&key).and_then(|source| match &source.copies {
            _ if !setup.is_shadow(event) => Some(&source.owner),
            copies => copies.as_ref().map(|(_, owner)| owner),
        });
        if let Some(owner) = owner {
            handle.share_ring_of(owner).map_err(|error| Refusal::Other("let events share a ring", error))?;
            return Ok(false);
        }
        let mut refusal = |error: io::Error, explain: fn(&Setup<'_>, &io::Error) -> Error| {
            self.lacked_memory = matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM));
            Refusal::Worded(explain(setup, &error))
        };
        if let Some(source) = self.sources.get_mut(&key) {
            let ring = handle
                .map_ring(setup.ring_size_on(cpu, None), false)
                .map_err(|error| refusal(error, not_mapped))?;
            source.copies = Some((ring, Arc::clone(handle)));
            return Ok(true);
        }
        let overwrites = role == Role::Samples && setup.request.overwrites_rings();
        let ring = handle
            .map_ring(setup.ring_size_on(cpu, Some(role)), overwrites)
            .map_err(|error| refusal(error, not_mapped))?;
        let snapshot_size = setup.request.snapshot.map(|it| it.size.unwrap_or(setup.aux_ring));
        let aux = has_aux.then(|| handle.map_aux_ring(&ring, setup.aux_ring, snapshot_size)).transpose();
        let aux =
            aux.map_err(|error| refusal(error, aux_not_mapped))?.map(|aux| (self.label(thread, cpu), aux));
        self.sources.insert(key, Source { cpu, role, ring, aux, copies: None, owner: Arc::clone(handle) });
        Ok(true)
    }

    fn label(&self, thread: Option<Tid>, cpu: Cpu) -> AuxTrace {
        let cpu = Some(cpu).filter(|&cpu| cpu != ANY_CPU);
        // Some versions of perf look a ring up by its number, and others by its CPU.
        let count = || self.sources.keys().filter(|key| key.has_aux).count() as u32;
        let number = cpu.map_or_else(count, |cpu| cpu.0);
        AuxTrace { ring: number, tid: thread.unwrap_or(Tid::NONE), cpu, ..AuxTrace::default() }
    }
}

fn has_aux(setup: &Setup<'_>, event: EventIndex) -> bool {
    setup.request.hardware_trace.as_ref().is_some_and(|hardware_trace| hardware_trace.event == event)
}

fn ring_owners(setup: &Setup<'_>) -> String {
    match setup.selection.chosen_cpus.as_slice() {
        [ANY_CPU] => "each thread".to_owned(),
        cpus => counted(cpus.len(), "CPU"),
    }
}

fn aux_not_mapped(setup: &Setup<'_>, error: &io::Error) -> Error {
    let rings = format!("rings of {} of trace for {}", size(setup.aux_ring as u64), ring_owners(setup));
    match error.raw_os_error() {
        Some(libc::EPERM) => anyhow!(
            "{rings} exceed the limit on locked memory: lower the second size of -m, or raise `ulimit -l` or \
             kernel.perf_event_mlock_kb"
        ),
        // The driver has this one answer for all that can go wrong on the way to the sink.
        _ => anyhow!(
            "cannot map {rings}: {error}: a CPU has no path to the sink, or the sink has no room: name another \
             from /sys/bus/event_source/devices/cs_etm/sinks, choose CPUs with -C, or lower the second size of -m"
        ),
    }
}

fn not_mapped(setup: &Setup<'_>, error: &io::Error) -> Error {
    let rings = format!(
        "rings of {} for {}",
        size(
            setup
                .request
                .ring_size
                .filter(|_| setup.ring_size_is_fixed)
                .unwrap_or(setup.ring_size(Role::Samples)) as u64
        ),
        ring_owners(setup)
    );
    let first_fix = if setup.ring_size_is_fixed { "lower -m" } else { "stop your other recordings" };
    match error.raw_os_error() {
        Some(libc::EPERM) => anyhow!(
            "{rings} exceed the limit on locked memory: {first_fix}, or raise `ulimit -l` or \
             kernel.perf_event_mlock_kb"
        ),
        _ => anyhow!("cannot map {rings}: {error}: {first_fix}"),
    }
}
