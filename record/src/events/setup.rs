//! The attrs and ring sizes to ask the kernel for, and what to ask for instead when it refuses.

use anyhow::{Context, Result, bail, ensure};
use perfpipe_common::abi::{AttrFlags, ReadFormat, SampleFormat};
use perfpipe_common::{Cpu, Event, EventAttr, EventIndex};

use super::attempt::Refusal;
use super::{EventSpec, Kernel, Placement, Rate, Request, Role, Side};
use crate::messages::size;
use crate::target::Target;

/// Every sample starts with these fields, whatever follows.
const COMMON_FIELDS: SampleFormat =
    SampleFormat::IDENTIFIER.union(SampleFormat::IP).union(SampleFormat::TID).union(SampleFormat::TIME);
/// Where a sample's time lies: after the header and the other [`COMMON_FIELDS`].
pub const SAMPLE_TIME_OFFSET: usize = 32;

const DEFAULT_FREQUENCY: u64 = 4000;
const DEFAULT_SAMPLE_RING: usize = 1 << 20;
/// With copied stacks, the default ring holds this many samples, within the next two limits.
const COPIES_PER_RING: usize = 512;
const LARGEST_DEFAULT_RING: usize = 16 << 20;
const ALL_DEFAULT_RINGS: usize = 512 << 20;
const DEFAULT_TRACKING_RING: usize = 256 << 10;
/// Smaller rings are not chosen unasked: they would lose records in any real use.
const SMALLEST_RING: usize = 16 << 10;
/// A default ring that had to shrink below this is worth a note.
const COMFORTABLE_RING: usize = 256 << 10;

/// The registers that go with a copied stack, as in perf: all general ones. Zero where none is known.
pub const USER_REGISTERS: u64 = if cfg!(target_arch = "x86_64") {
    // The kernel does not sample DS, ES, FS and GS.
    0xff_0fff
} else if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0
};

/// What is asked for when the kernel has it, newest first, with the version that added it.
const OPTIONAL: [(ReadFormat, AttrFlags); 4] = [
    (ReadFormat::LOST, AttrFlags::empty()),          // 6.0
    (ReadFormat::empty(), AttrFlags::BUILD_ID),      // 5.12
    (ReadFormat::empty(), AttrFlags::KSYMBOL),       // 5.1
    (ReadFormat::empty(), AttrFlags::EXCLUDE_GUEST), // 3.2
];

/// One complete set of things to ask for.
#[derive(Debug)]
pub struct Setup<'a> {
    pub target: &'a Target,
    request: &'a Request,
    /// Tracking covers them all: a task can map a file on one CPU and be sampled on another.
    pub online_cpus: Vec<Cpu>,
    pub sampled_cpus: Vec<Cpu>,
    pub specs: Vec<EventSpec>,
    /// A period, or a frequency if `by_frequency` is set.
    rate: u64,
    by_frequency: bool,
    sample_ring: usize,
    tracking_ring: usize,
    pub ring_size_is_fixed: bool,
    /// How many of [`OPTIONAL`] have been given up.
    dropped: usize,
    notes: Vec<String>,
}

impl<'a> Setup<'a> {
    pub fn new(kernel: &impl Kernel, request: &'a Request, target: &'a Target) -> Result<Setup<'a>> {
        let mut notes = Vec::new();
        let limit = kernel.setting("perf_event_max_sample_rate").and_then(|limit| u64::try_from(limit).ok());
        let (mut rate, by_frequency) = match request.rate {
            Rate::Default => (DEFAULT_FREQUENCY, true),
            Rate::Highest => {
                (limit.context("the kernel's highest frequency is unknown: give -F a number")?, true)
            }
            Rate::Frequency(frequency) => (frequency, true),
            Rate::Period(period) => (period, false),
        };
        if let Some(limit) = limit.filter(|&limit| by_frequency && rate > limit) {
            let cause =
                format!("kernel.perf_event_max_sample_rate allows {limit} samples a second, not {rate}");
            ensure!(!request.strict_frequency, "{cause}: lower -F, or raise that sysctl");
            notes.push(format!("{cause}: sampling at {limit}"));
            rate = limit;
        }
        let page = rustix::param::page_size();
        let online_cpus = kernel.online_cpus().context("cannot list the CPUs: check that /sys is mounted")?;
        let default_ring = default_sample_ring(request, online_cpus.len());
        if let Some(ring) = request.ring_size.filter(|&ring| ring < smallest_useful_ring(request)) {
            bail!("a ring of {} is too small for copied stacks: raise -m", size(ring as u64));
        }
        Ok(Setup {
            target,
            request,
            sampled_cpus: cpus_of(target, &online_cpus)?,
            online_cpus,
            specs: request.events.clone(),
            rate,
            by_frequency,
            sample_ring: request.ring_size.unwrap_or(default_ring).max(page),
            tracking_ring: DEFAULT_TRACKING_RING.max(page),
            ring_size_is_fixed: request.ring_size.is_some(),
            dropped: 0,
            notes,
        })
    }

    pub fn role_of(&self, event: EventIndex) -> Role {
        if (event.0 as usize) < self.specs.len() { Role::Samples } else { Role::Tracking }
    }

    /// Whether the clock may be one that the kernel cannot read in every interrupt.
    pub fn has_chosen_clock(&self) -> bool {
        self.request.clock.is_some_and(|clock| clock != libc::CLOCK_MONOTONIC)
    }

    pub fn ring_size(&self, role: Role) -> usize {
        match role {
            Role::Samples => self.sample_ring,
            Role::Tracking => self.tracking_ring,
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let comfortable = COMFORTABLE_RING.max(16 * stack_copy(self.request));
        let cramped = (!self.ring_size_is_fixed && self.sample_ring < comfortable).then(|| {
            format!(
                "little memory may be locked, so the rings hold only {}: if samples are lost, raise `ulimit -l`",
                size(self.sample_ring as u64)
            )
        });
        self.notes.iter().cloned().chain(cramped).collect()
    }

    /// The events to open. Tracking comes last, because other tools take the first for the profile.
    pub fn events(&self) -> Vec<Event> {
        let event = |name: String, attr| Event { attr, ids: Vec::new(), name: Some(name.into_bytes()) };
        let sampled = self.specs.iter().map(|spec| event(spec.name(), self.sampling_attr(spec)));
        let mut events: Vec<Event> =
            sampled.chain([event("dummy:u".to_owned(), self.tracking_attr())]).collect();
        for Event { attr, .. } in &mut events {
            for &(read_format, flags) in &OPTIONAL[..self.dropped] {
                attr.read_format -= read_format;
                attr.flags -= flags;
            }
        }
        events
    }

    pub fn placement(&self, _event: EventIndex) -> Placement {
        Placement::default()
    }

    fn sampling_attr(&self, spec: &EventSpec) -> EventAttr {
        let mut attr = EventAttr {
            kind: spec.kind,
            config: spec.config,
            sample_period: self.rate,
            precise_ip: spec.precision,
            ..self.common_attr(Role::Samples)
        };
        // Nothing describes the maps of a virtual machine's guest, so its samples would be nameless.
        attr.flags |= spec.excluded_levels() | AttrFlags::EXCLUDE_GUEST;
        // With a fixed period, asking for this field makes software events sample every occurrence.
        attr.sample_type.set(SampleFormat::PERIOD, self.by_frequency);
        attr.flags.set(AttrFlags::FREQ, self.by_frequency);
        attr.flags.set(AttrFlags::WRITE_BACKWARD, self.request.overwrite);
        if self.request.starts_off {
            attr.flags -= AttrFlags::ENABLE_ON_EXEC;
        }
        if let Some(call_graph) = self.request.call_graph {
            attr.sample_type |= SampleFormat::CALLCHAIN;
            attr.sample_max_stack = call_graph.max_depth;
            // Without this, the kernel asks for the right to sample it even of an event that leaves it out.
            let without_kernel = !spec.samples_kernel() || call_graph.only == Some(Side::User);
            attr.flags.set(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL, without_kernel);
            if call_graph.only == Some(Side::Kernel) {
                attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
            } else if let Some(bytes) = call_graph.stack_copy {
                // The raw field comes empty, and the readers move the user's frame-pointer chain into it.
                attr.sample_type |= SampleFormat::RAW | SampleFormat::REGS_USER | SampleFormat::STACK_USER;
                (attr.sample_regs_user, attr.sample_stack_user) = (USER_REGISTERS, bytes);
            }
        }
        attr
    }

    fn tracking_attr(&self) -> EventAttr {
        use AttrFlags as F;
        let mut attr = self.common_attr(Role::Tracking);
        attr.flags |= F::MMAP | F::MMAP2 | F::BUILD_ID | F::COMM | F::COMM_EXEC | F::TASK;
        attr.flags |= F::EXCLUDE_KERNEL | F::EXCLUDE_HV;
        // perf's unwinders find a binary's rules only through the maps of its data.
        attr.flags.set(F::MMAP_DATA, stack_copy(self.request) > 0);
        attr.flags.set(F::KSYMBOL, self.specs.iter().any(EventSpec::samples_kernel));
        attr
    }

    fn common_attr(&self, role: Role) -> EventAttr {
        let (fields, flags) = match self.target {
            Target::Launched(_) => (SampleFormat::empty(), AttrFlags::INHERIT | AttrFlags::ENABLE_ON_EXEC),
            Target::Processes(_) => (SampleFormat::empty(), AttrFlags::INHERIT),
            Target::Threads(_) => (SampleFormat::empty(), AttrFlags::empty()),
            Target::Cpus(_) => (SampleFormat::CPU, AttrFlags::empty()),
        };
        let flags = flags | self.request.clock.map_or(AttrFlags::empty(), |_| AttrFlags::USE_CLOCKID);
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

    /// Asks for less in a way that may overcome `refusal`. Gives `false` when nothing is left to give up.
    pub fn give_way(&mut self, kernel: &impl Kernel, refusal: &Refusal) -> bool {
        match refusal {
            Refusal::Open { event, error, .. } => {
                let errno = error.raw_os_error().unwrap_or(0);
                let event = event.0 as usize;
                (is_denial(errno) && self.leave_out_kernel(kernel, event))
                    || self.lower_precision(event)
                    || (is_missing_counter(errno) && self.use_timer(event))
                    || (errno == libc::EINVAL && self.drop_newest_feature())
            }
            Refusal::Map(error) => {
                matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) && self.shrink_rings()
            }
            Refusal::NoProcess(_) | Refusal::NoThread(_) | Refusal::Other(..) => false,
        }
    }

    fn leave_out_kernel(&mut self, kernel: &impl Kernel, event: usize) -> bool {
        let Some(level) = kernel.setting("perf_event_paranoid").filter(|&level| level > 1) else {
            return false;
        };
        let changed = self.specs.get_mut(event).is_some_and(EventSpec::restrict_to_user_space);
        if changed {
            self.note(format!(
                "kernel.perf_event_paranoid is {level}, so only user space is sampled: to see the kernel too, \
                 run as root or `sudo sysctl kernel.perf_event_paranoid=1`"
            ));
        }
        changed
    }

    fn lower_precision(&mut self, event: usize) -> bool {
        self.specs.get_mut(event).filter(|spec| spec.precision > 0).map(|spec| spec.precision -= 1).is_some()
    }

    fn use_timer(&mut self, event: usize) -> bool {
        let changed = self.specs.get_mut(event).is_some_and(EventSpec::replace_cycles_with_timer);
        if changed {
            let unit = if self.by_frequency { "" } else { ", so -c counts nanoseconds" };
            self.note(format!("this machine cannot sample cycles: using the cpu-clock timer{unit}"));
        }
        changed
    }

    fn drop_newest_feature(&mut self) -> bool {
        if self.dropped == OPTIONAL.len() {
            return false;
        }
        self.dropped += 1;
        // The kernel does not say what it objects to, so precision may have been given up for nothing.
        for (spec, asked) in self.specs.iter_mut().zip(&self.request.events) {
            if spec.kind == asked.kind {
                spec.precision = asked.precision;
            }
        }
        true
    }

    fn shrink_rings(&mut self) -> bool {
        let smallest = SMALLEST_RING.max(rustix::param::page_size());
        let before = (self.sample_ring, self.tracking_ring);
        if !self.ring_size_is_fixed {
            self.sample_ring = (self.sample_ring / 2).max(smallest).max(smallest_useful_ring(self.request));
        }
        self.tracking_ring = (self.tracking_ring / 2).max(smallest);
        before != (self.sample_ring, self.tracking_ring)
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

fn stack_copy(request: &Request) -> usize {
    request.call_graph.and_then(|call_graph| call_graph.stack_copy).unwrap_or(0) as usize
}

fn default_sample_ring(request: &Request, cpus: usize) -> usize {
    let share = ALL_DEFAULT_RINGS / cpus.next_power_of_two();
    let wanted = (COPIES_PER_RING * stack_copy(request)).next_power_of_two();
    wanted.min(LARGEST_DEFAULT_RING).min(share).max(DEFAULT_SAMPLE_RING)
}

/// A ring that cannot hold one whole sample loses them all.
fn smallest_useful_ring(request: &Request) -> usize {
    (2 * stack_copy(request)).next_power_of_two()
}

pub fn is_denial(errno: i32) -> bool {
    matches!(errno, libc::EACCES | libc::EPERM)
}

/// EOPNOTSUPP is a counter that counts but cannot interrupt.
pub fn is_missing_counter(errno: i32) -> bool {
    matches!(errno, libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EOPNOTSUPP)
}

fn cpus_of(target: &Target, online: &[Cpu]) -> Result<Vec<Cpu>> {
    let Target::Cpus(Some(chosen)) = target else { return Ok(online.to_vec()) };
    if let Some(cpu) = chosen.iter().find(|cpu| !online.contains(cpu)) {
        bail!("CPU {cpu} is offline or does not exist: choose from those in /sys/devices/system/cpu/online");
    }
    Ok(chosen.clone())
}
