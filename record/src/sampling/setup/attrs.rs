//! The attr and the placement of each event.

use perfpipe_common::abi::{AttrFlags, ReadFormat, SampleFormat};
use perfpipe_common::{Cpu, Event, EventAttr, EventIndex};
use perfpipe_events::{EventSpec, Membership, Placement, Target};

use super::Setup;
use crate::ring::Role;

/// Every sample starts with these fields, whatever follows.
pub(super) const COMMON_FIELDS: SampleFormat =
    SampleFormat::IDENTIFIER.union(SampleFormat::IP).union(SampleFormat::TID).union(SampleFormat::TIME);
/// Where a sample's time lies: after the header and the other [`COMMON_FIELDS`].
pub const SAMPLE_TIME_OFFSET: usize = 32;

impl Setup<'_> {
    /// The events to open. Tracking follows the sampled ones, because other tools take the first for the profile.
    /// Any shadows come last.
    pub fn events(&self) -> Vec<(Event, Placement)> {
        let event = |name: String, attr| Event { attr, ids: Vec::new(), name: Some(name.into_bytes()) };
        let sampled = self
            .selection
            .specs
            .iter()
            .enumerate()
            .map(|(index, spec)| event(spec.name(), self.sampling_attr(index)));
        let mut events: Vec<Event> = sampled.collect();
        if self.request.contents.context_switches {
            self.add_context_switches(&mut events);
        }
        let shadow = |original: EventIndex| {
            let Event { attr, name, .. } = &events[original.0 as usize];
            let shadow =
                Event { attr: self.shadow_attr(original, attr), ids: Vec::new(), name: name.clone() };
            (shadow, self.shadow_placement(original))
        };
        let shadows: Vec<_> = self.shadowed().into_iter().map(shadow).collect();
        // Tracking is on all CPUs: a task can map a file on one and be sampled on another.
        let tracking = (event("dummy:u".to_owned(), self.tracking_attr()), Placement::default());
        let placed = events
            .into_iter()
            .zip(0..)
            .map(|(event, index)| (event, self.selection.placement(EventIndex(index))));
        placed.chain([tracking]).chain(shadows).collect()
    }

    /// Switches can flood a ring, so sampled events carry them: one on each CPU, and if possible one
    /// that follows new threads.
    fn add_context_switches(&self, events: &mut [Event]) {
        let mut candidates: Vec<_> = self.selection.specs.iter().zip(events).collect();
        candidates.sort_by_key(|(spec, event)| {
            let inherits = event.attr.flags.contains(AttrFlags::INHERIT);
            (!spec.samples_switches(), spec.counter.cpus.is_some(), !inherits)
        });
        let mut covered: Vec<Cpu> = Vec::new();
        for (spec, event) in candidates {
            let cpus = spec.counter.cpus.as_ref().unwrap_or(&self.selection.online_cpus);
            if !cpus.iter().any(|cpu| covered.contains(cpu)) {
                event.attr.flags |= AttrFlags::CONTEXT_SWITCH;
                covered.extend(cpus);
            }
        }
    }

    /// The event whose samples hold this one's. With `:S`, a member's are made out of its leader's, so it must
    /// describe the same fields.
    pub(super) fn sampler_of(&self, index: usize) -> usize {
        let (spec, leader) = (
            &self.selection.specs[index],
            self.selection.specs[index].leader().map(|leader| leader.0 as usize),
        );
        leader
            .filter(|&leader| self.selection.specs[leader].has('S') && spec.overrides.rate.is_none())
            .unwrap_or(index)
    }

    pub(super) fn sampling_attr(&self, index: usize) -> EventAttr {
        let spec = &self.selection.specs[index];
        let reader = Some(self.sampler_of(index)).filter(|&sampler| sampler != index);
        let (sampler, pace) =
            (&self.selection.specs[reader.unwrap_or(index)], self.paces[reader.unwrap_or(index)]);
        let mut attr = self.for_ring(Role::Samples, self.selection.attr(spec));
        attr.sample_period = if reader.is_some() { 0 } else { pace.value };
        attr.flags.set(AttrFlags::FREQ, pace.is_frequency && reader.is_none());
        attr.flags.set(AttrFlags::WRITE_BACKWARD, self.request.overwrites_rings());
        if self.request.starts_off {
            attr.flags -= AttrFlags::ENABLE_ON_EXEC;
        }
        if spec.is_hardware_trace() {
            // The records that give the units' ids name them by their CPUs.
            attr.sample_type |= SampleFormat::CPU;
            return attr;
        }
        // With a fixed period, this field makes the kernel sample every occurrence of a software event.
        // A tracepoint needs just that, because one occurrence can count for many, such as nanoseconds.
        attr.sample_type.set(
            SampleFormat::PERIOD,
            pace.is_frequency
                || spec.is_made_by_recorder()
                || (sampler.is_tracepoint_or_probe() && pace.value == 1),
        );
        if sampler.has('S') {
            attr.sample_type |= SampleFormat::READ;
            attr.read_format.set(ReadFormat::GROUP, spec.membership != Membership::Alone);
        }
        self.request.add_contents(sampler, &mut attr);
        if self.request.unwinds(sampler) {
            self.add_copy(index, &mut attr);
        } else if attr.sample_type.contains(SampleFormat::CALLCHAIN) && attr.sample_max_stack == 0 {
            attr.sample_max_stack = self.max_stack.unwrap_or(0);
        }
        if reader.is_some() {
            // The kernel refuses branches to most events, even to one that never samples.
            attr.sample_type -= SampleFormat::BRANCH_STACK;
            attr.branch_sample_type = Default::default();
        }
        attr
    }

    fn tracking_attr(&self) -> EventAttr {
        use AttrFlags as F;
        let mut attr = self.for_ring(Role::Tracking, self.selection.dummy_attr());
        attr.flags |= F::MMAP | F::MMAP2 | F::BUILD_ID | F::COMM | F::COMM_EXEC | F::TASK;
        attr.flags |= F::EXCLUDE_KERNEL | F::EXCLUDE_HV;
        // perf's unwinders find a binary's rules only through the maps of its data.
        let has_addresses = self.request.contents.fields.contains(SampleFormat::ADDR);
        attr.flags.set(F::MMAP_DATA, self.request.stack_copy() > 0 || has_addresses);
        // perf 6.1's `sched timehist` shows call chains only if every event has them.
        if self.request.call_graph.is_some()
            && self.selection.specs.iter().any(|spec| spec.tracepoint().is_some())
        {
            attr.sample_type |= SampleFormat::CALLCHAIN;
            attr.flags |= F::EXCLUDE_CALLCHAIN_KERNEL;
        }
        attr.flags.set(F::KSYMBOL, self.selection.specs.iter().any(EventSpec::samples_kernel));
        attr
    }

    /// Adds what every event needs that writes to a ring.
    fn for_ring(&self, role: Role, mut attr: EventAttr) -> EventAttr {
        attr.flags |= AttrFlags::SAMPLE_ID_ALL | AttrFlags::WATERMARK;
        attr.flags.set(AttrFlags::USE_CLOCKID, self.request.clock.is_some());
        attr.clockid = self.request.clock.unwrap_or(0);
        attr.sample_type = COMMON_FIELDS;
        attr.sample_type.set(SampleFormat::CPU, matches!(self.selection.target, Target::Cpus(_)));
        attr.read_format = ReadFormat::ID | ReadFormat::LOST;
        // The kernel's default of one half leaves a busy machine's reader less time to arrive.
        attr.wakeup = (self.ring_size(role) / 4) as u32;
        attr
    }
}
