//! The attr and the placement of each event.

use perfpipe_common::abi::{AttrFlags, ReadFormat, SampleFormat};
use perfpipe_common::{Cpu, Event, EventAttr, EventIndex};

use super::Setup;
use crate::events::optional::REMOVALS;
use crate::events::spec::{Membership, Origin};
use crate::events::{EventSpec, Placement, Role};
use crate::target::Target;

/// Every sample starts with these fields, whatever follows.
pub(super) const COMMON_FIELDS: SampleFormat =
    SampleFormat::IDENTIFIER.union(SampleFormat::IP).union(SampleFormat::TID).union(SampleFormat::TIME);
/// Where a sample's time lies: after the header and the other [`COMMON_FIELDS`].
pub const SAMPLE_TIME_OFFSET: usize = 32;

impl Setup<'_> {
    /// Tells of the first event that cannot follow new threads, although it should.
    pub(super) fn inheritance_note(&self) -> Option<String> {
        let is_denied = |(spec, event): &(&EventSpec, Event)| {
            self.should_inherit(spec) && !event.attr.flags.contains(AttrFlags::INHERIT)
        };
        let (spec, _) = self.specs.iter().zip(self.events()).find(is_denied)?;
        let what = if self.group_of(spec).iter().any(EventSpec::is_probe) {
            "probes"
        } else if spec.has('S') {
            "events with :S before Linux 6.12"
        } else {
            return None;
        };
        Some(format!("{what} miss the threads and children that start later: use -a to see those too"))
    }

    /// The events to open. Tracking follows the sampled ones, because other tools take the first for the profile.
    /// Any shadows come last.
    pub fn events(&self) -> Vec<Event> {
        let event = |name: String, attr| Event { attr, ids: Vec::new(), name: Some(name.into_bytes()) };
        let sampled =
            self.specs.iter().enumerate().map(|(index, spec)| event(spec.name(), self.sampling_attr(index)));
        let mut events: Vec<Event> = sampled.collect();
        if self.request.contents.context_switches {
            self.add_context_switches(&mut events);
        }
        events.push(event("dummy:u".to_owned(), self.tracking_attr()));
        for original in self.shadowed() {
            let Event { attr, name, .. } = &events[original.0 as usize];
            events.push(Event {
                attr: self.shadow_attr(original, attr),
                ids: Vec::new(),
                name: name.clone(),
            });
        }
        for Event { attr, .. } in &mut events {
            REMOVALS[..self.dropped].iter().for_each(|remove| remove(attr));
        }
        events
    }

    /// A shadow is in the group of its `original`, so that the kernel always serves the two in the same order.
    pub fn placement(&self, original: EventIndex, is_shadow: bool) -> Placement {
        let Some(spec) = self.specs.get(original.0 as usize) else { return Placement::default() };
        let leads_shadow = is_shadow && matches!(spec.membership, Membership::Leader(_));
        Placement {
            leader: spec.leader().or(leads_shadow.then_some(original)),
            filter: spec.filter.clone(),
            cpus: spec.counter.cpus.clone().filter(|_| !self.request.per_thread),
            probe: match &spec.counter.origin {
                Origin::KernelProbe(function) => function.clone(),
                Origin::UserProbe(path) => Some(path.clone()),
                _ => None,
            },
        }
    }

    /// Switches can flood a ring, so sampled events carry them: one on each CPU, and if possible one
    /// that follows new threads.
    fn add_context_switches(&self, events: &mut [Event]) {
        let mut candidates: Vec<_> = self.specs.iter().zip(events).collect();
        candidates.sort_by_key(|(spec, event)| {
            let inherits = event.attr.flags.contains(AttrFlags::INHERIT);
            (!spec.samples_switches(), spec.counter.cpus.is_some(), !inherits)
        });
        let mut covered: Vec<Cpu> = Vec::new();
        for (spec, event) in candidates {
            let cpus = spec.counter.cpus.as_ref().unwrap_or(&self.online_cpus);
            if !cpus.iter().any(|cpu| covered.contains(cpu)) {
                event.attr.flags |= AttrFlags::CONTEXT_SWITCH;
                covered.extend(cpus);
            }
        }
    }

    /// The event whose samples hold this one's. With `:S`, a member's are made out of its leader's, so it must
    /// describe the same fields.
    pub(super) fn sampler_of(&self, index: usize) -> usize {
        let (spec, leader) = (&self.specs[index], self.specs[index].leader().map(|leader| leader.0 as usize));
        leader.filter(|&leader| self.specs[leader].has('S') && spec.overrides.rate.is_none()).unwrap_or(index)
    }

    pub(super) fn sampling_attr(&self, index: usize) -> EventAttr {
        let spec = &self.specs[index];
        let leader = spec.leader().map(|leader| leader.0 as usize);
        let reader = Some(self.sampler_of(index)).filter(|&sampler| sampler != index);
        let (sampler, pace) = (&self.specs[reader.unwrap_or(index)], self.paces[reader.unwrap_or(index)]);
        let mut attr = self.common_attr(Role::Samples);
        attr.kind = spec.counter.kind;
        [attr.config, attr.config1, attr.config2, attr.config3, attr.config4] = spec.counter.configs;
        if let Origin::Breakpoint(access) = spec.counter.origin {
            attr.bp_type = access;
        }
        attr.precise_ip = spec.precision();
        attr.sample_period = if reader.is_some() { 0 } else { pace.value };
        attr.flags |= spec.flags();
        attr.flags.set(AttrFlags::FREQ, pace.is_frequency && reader.is_none());
        attr.flags.set(AttrFlags::WRITE_BACKWARD, self.request.overwrites_rings());
        attr.flags.set(AttrFlags::INHERIT, self.inherits(spec));
        if self.request.starts_off {
            attr.flags -= AttrFlags::ENABLE_ON_EXEC;
        }
        if leader.is_some() {
            attr.flags -= AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC;
        }
        if spec.is_hardware_trace() {
            // The records that give the units' ids name them by their CPUs.
            attr.sample_type |= SampleFormat::CPU;
            return attr;
        }
        // With a fixed period, this field makes the kernel sample every occurrence of a software event.
        // A tracepoint needs just that, because one occurrence can count for many, such as nanoseconds.
        attr.sample_type
            .set(SampleFormat::PERIOD, pace.is_frequency || (sampler.is_traced() && pace.value == 1));
        if sampler.has('S') {
            attr.sample_type |= SampleFormat::READ;
            attr.read_format.set(ReadFormat::GROUP, spec.membership != Membership::Alone);
        }
        self.request.add_contents(sampler, &mut attr);
        if self.request.unwinds(sampler) {
            self.add_copy(index, &mut attr);
        }
        if reader.is_some() {
            // The kernel refuses branches to most events, even to one that never samples.
            attr.sample_type -= SampleFormat::BRANCH_STACK;
            attr.branch_sample_type = Default::default();
        }
        attr
    }

    /// The event with the others of its group.
    pub(super) fn group_of<'s>(&'s self, spec: &'s EventSpec) -> &'s [EventSpec] {
        let leader = match spec.membership {
            Membership::Alone => return std::slice::from_ref(spec),
            Membership::Leader(_) => {
                self.specs.iter().position(|other| std::ptr::eq(other, spec)).unwrap_or(0)
            }
            Membership::Member(leader) => leader.0 as usize,
        };
        let members = self.specs[leader + 1..].iter().take_while(|other| other.leader().is_some()).count();
        &self.specs[leader..=leader + members]
    }

    fn should_inherit(&self, spec: &EventSpec) -> bool {
        let by_default = self.common_attr(Role::Samples).flags.contains(AttrFlags::INHERIT);
        // The kernel gives no ring to an event that follows its thread and is inherited too.
        !matches!(self.target, Target::Cpus(_))
            && !self.request.per_thread
            && spec.overrides.inherit.unwrap_or(by_default)
    }

    /// A group is inherited as a whole. To copy a probe, the kernel would look for its name in the memory
    /// of the task that forks, and fail that fork.
    fn inherits(&self, spec: &EventSpec) -> bool {
        let group = self.group_of(spec);
        self.should_inherit(&group[0]) && !group.iter().any(EventSpec::is_probe)
    }

    fn tracking_attr(&self) -> EventAttr {
        use AttrFlags as F;
        let mut attr = self.common_attr(Role::Tracking);
        attr.flags |= F::MMAP | F::MMAP2 | F::BUILD_ID | F::COMM | F::COMM_EXEC | F::TASK;
        attr.flags |= F::EXCLUDE_KERNEL | F::EXCLUDE_HV;
        // perf's unwinders find a binary's rules only through the maps of its data.
        let has_addresses = self.request.contents.fields.contains(SampleFormat::ADDR);
        attr.flags.set(F::MMAP_DATA, self.request.stack_copy() > 0 || has_addresses);
        if self.specs.iter().any(|spec| self.should_inherit(spec)) {
            attr.flags |= F::INHERIT;
        }
        // perf 6.1's `sched timehist` shows call chains only if every event has them.
        if self.request.call_graph.is_some() && self.specs.iter().any(|spec| spec.tracepoint().is_some()) {
            attr.sample_type |= SampleFormat::CALLCHAIN;
            attr.flags |= F::EXCLUDE_CALLCHAIN_KERNEL;
        }
        attr.flags.set(F::KSYMBOL, self.specs.iter().any(EventSpec::samples_kernel));
        attr
    }

    fn common_attr(&self, role: Role) -> EventAttr {
        let (fields, flags) = match self.target {
            Target::Launched(_) => (SampleFormat::empty(), AttrFlags::INHERIT | AttrFlags::ENABLE_ON_EXEC),
            Target::Processes(_) | Target::User(_) => (SampleFormat::empty(), AttrFlags::INHERIT),
            Target::Threads(_) => (SampleFormat::empty(), AttrFlags::empty()),
            Target::Cpus(_) => (SampleFormat::CPU, AttrFlags::empty()),
        };
        let mut flags = flags | self.request.clock.map_or(AttrFlags::empty(), |_| AttrFlags::USE_CLOCKID);
        if self.request.contents.no_inherit {
            flags -= AttrFlags::INHERIT;
        }
        EventAttr {
            clockid: self.request.clock.unwrap_or(0),
            sample_type: COMMON_FIELDS | fields,
            read_format: ReadFormat::ID | ReadFormat::LOST,
            flags: AttrFlags::DISABLED | AttrFlags::SAMPLE_ID_ALL | AttrFlags::WATERMARK | flags,
            // The kernel's default of one half leaves a busy machine's reader less time to arrive.
            wakeup: (self.ring_size(role) / 4) as u32,
            ..EventAttr::dummy()
        }
    }
}
