//! What to ask the kernel for, and what to ask for instead when it refuses.

mod attrs;
mod copies;

use anyhow::{Context, Result, bail, ensure};
pub use attrs::SAMPLE_TIME_OFFSET;
pub use copies::PAIRING_REGISTERS;
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::text::format_cpu_list;
use perfpipe_common::{Cpu, EventAttr, EventIndex};

use super::attempt::Refusal;
use super::catalog::quoted;
use super::optional::REMOVALS;
use super::spec::Membership;
use super::{ANY_CPU, EventSpec, Kernel, Rate, Request, Role};
use crate::messages::size;
use crate::target::Target;

const DEFAULT_FREQUENCY: u64 = 4000;
/// A sample with a copy of the stack takes some 20 µs, so the usual frequency would slow a program by 8%.
const FREQUENCY_FOR_UNWINDING: u64 = 999;
const DEFAULT_SAMPLE_RING: usize = 1 << 20;
/// A tracepoint can fire millions of times a second, and its ring must last until the reader gets a CPU.
const DEFAULT_TRACE_RING: usize = 8 << 20;
/// With copied stacks, the default ring holds this many samples, within the next two limits.
const COPIES_PER_RING: usize = 512;
const LARGEST_DEFAULT_RING: usize = 16 << 20;
const ALL_DEFAULT_RINGS: usize = 512 << 20;
const DEFAULT_TRACKING_RING: usize = 256 << 10;
const DEFAULT_HARDWARE_TRACE_RING: usize = 4 << 20;
/// Smaller rings are not chosen unasked: they would lose records in any real use.
const SMALLEST_RING: usize = 16 << 10;
/// A default ring that had to shrink below this is worth a note.
const COMFORTABLE_RING: usize = 256 << 10;

/// A [`Rate`] that the kernel allows.
#[derive(Clone, Copy, Debug)]
struct Pace {
    /// A period, or a frequency.
    value: u64,
    is_frequency: bool,
}

/// One complete set of things to ask for.
#[derive(Debug)]
pub struct Setup<'a> {
    pub target: &'a Target,
    request: &'a Request,
    /// Tracking covers them all: a task can map a file on one CPU and be sampled on another.
    pub online_cpus: Vec<Cpu>,
    pub sampled_cpus: Vec<Cpu>,
    pub specs: Vec<EventSpec>,
    /// That of each of `specs`.
    paces: Vec<Pace>,
    sample_ring: usize,
    tracking_ring: usize,
    /// For shadows.
    pub copy_ring: usize,
    /// Zero without hardware trace.
    pub trace_ring: usize,
    pub ring_size_is_fixed: bool,
    /// How many of [`REMOVALS`] are applied.
    dropped: usize,
    notes: Vec<String>,
}

impl<'a> Setup<'a> {
    pub fn new(kernel: &impl Kernel, request: &'a Request, target: &'a Target) -> Result<Setup<'a>> {
        let mut notes = Vec::new();
        let limit = kernel.setting("perf_event_max_sample_rate").and_then(|limit| u64::try_from(limit).ok());
        let paces = request.events.iter().map(|spec| pace_of(spec, request, limit, &mut notes));
        let paces = paces.collect::<Result<_>>()?;
        notes.dedup();
        let page = rustix::param::page_size();
        let mut online_cpus =
            kernel.online_cpus().context("cannot list the CPUs: check that /sys is mounted")?;
        let default_ring = default_sample_ring(request, online_cpus.len(), request.needs_unwinder());
        // For a flight recorder that unwinds, -m is the size of what the readers keep.
        let chosen_ring = request.ring_size.filter(|_| request.overwrite == request.overwrites_rings());
        if let Some(ring) = chosen_ring.filter(|&ring| ring < smallest_useful_ring(request)) {
            bail!("a ring of {} is too small for copied stacks: raise -m", size(ring as u64));
        }
        let mut sampled_cpus = cpus_of(target, &online_cpus)?;
        if let Some(trace) = &request.trace {
            let lacking: Vec<Cpu> =
                sampled_cpus.iter().copied().filter(|&cpu| !trace.has_unit_on(cpu)).collect();
            let cause = format!("CPU {} has no trace unit that can be read", format_cpu_list(&lacking));
            ensure!(lacking.len() < sampled_cpus.len(), "{cause}: choose another with -C");
            notes.extend((!lacking.is_empty()).then(|| format!("{cause}, so what runs there is not traced")));
        }
        if request.per_thread {
            (online_cpus, sampled_cpus) = (vec![ANY_CPU], vec![ANY_CPU]);
        }
        let trace_ring =
            request.trace.as_ref().map(|trace| trace.ring_size.unwrap_or(DEFAULT_HARDWARE_TRACE_RING));
        Ok(Setup {
            target,
            request,
            sampled_cpus,
            trace_ring: trace_ring.unwrap_or(0),
            online_cpus,
            specs: request.events.clone(),
            paces,
            sample_ring: chosen_ring.unwrap_or(default_ring).max(page),
            copy_ring: default_ring,
            tracking_ring: DEFAULT_TRACKING_RING.max(page),
            ring_size_is_fixed: chosen_ring.is_some(),
            dropped: 0,
            notes,
        })
    }

    pub fn role_of(&self, event: EventIndex) -> Role {
        if event.0 as usize == self.specs.len() { Role::Tracking } else { Role::Samples }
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
        let comfortable = COMFORTABLE_RING.max(16 * self.request.stack_copy());
        let cramped = (!self.ring_size_is_fixed && self.sample_ring < comfortable).then(|| {
            format!(
                "little memory may be locked, so the rings hold only {}: if samples are lost, raise `ulimit -l`",
                size(self.sample_ring as u64)
            )
        });
        let cramped_trace = (self.may_shrink_trace_ring() && self.trace_ring < DEFAULT_HARDWARE_TRACE_RING).then(|| {
            format!(
                "little memory may be locked, so each ring holds only {} of trace: for more, raise `ulimit -l`",
                size(self.trace_ring as u64)
            )
        });
        self.notes.iter().cloned().chain(cramped_trace.or(cramped)).chain(self.inheritance_note()).collect()
    }

    /// Asks for less in a way that may overcome `refusal`. Gives `false` when nothing is left to give up.
    pub fn give_way(&mut self, kernel: &impl Kernel, refusal: &Refusal) -> bool {
        match refusal {
            Refusal::Open { event, error, .. } => {
                let errno = error.raw_os_error().unwrap_or(0);
                let event = event.0 as usize;
                (is_denial(errno) && self.leave_out_kernel(kernel, event))
                    || self.specs.get_mut(event).is_some_and(EventSpec::lower_precision)
                    || (is_missing_counter(errno) && self.use_timer(event))
                    || (matches!(errno, libc::EINVAL | libc::ENOSPC | libc::E2BIG)
                        && self.break_weak_group(event))
                    || (errno == libc::EINVAL && self.drop_newest_feature())
            }
            Refusal::Map(error) | Refusal::MapTrace(error) => {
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
        if changed && self.specs[event].samples_switches() {
            self.note("waits get their times but no stacks, because threads switch in the kernel".to_owned());
        }
        changed
    }

    fn break_weak_group(&mut self, event: usize) -> bool {
        let Some(leader) = self.specs.get(event).filter(|spec| spec.has('W')).and_then(EventSpec::leader)
        else {
            return false;
        };
        let leader = leader.0 as usize;
        let (name, count) = (self.specs[leader].name(), self.group_of(&self.specs[leader]).len());
        self.specs[leader..leader + count].iter_mut().for_each(|spec| spec.membership = Membership::Alone);
        self.note(format!(
            "the kernel refuses the group of {}: sampling its events one by one",
            quoted(&name)
        ));
        true
    }

    /// Whether the event asks for the processor's record of branches.
    pub fn wants_branches(&self, event: usize) -> bool {
        event < self.specs.len() && self.sampling_attr(event).sample_type.contains(SampleFormat::BRANCH_STACK)
    }

    fn use_timer(&mut self, event: usize) -> bool {
        let changed = !self.wants_branches(event)
            && self.specs.get_mut(event).is_some_and(EventSpec::replace_cycles_with_timer);
        if changed {
            let unit = if self.paces[event].is_frequency { "" } else { ", so -c counts nanoseconds" };
            self.note(format!("this machine cannot sample cycles: using the cpu-clock timer{unit}"));
        }
        changed
    }

    fn drop_newest_feature(&mut self) -> bool {
        let events = self.events();
        let changes_something = |remove: &fn(&mut EventAttr)| {
            events.iter().any(|event| {
                let mut attr = event.attr.clone();
                remove(&mut attr);
                attr != event.attr
            })
        };
        let Some(newest) = REMOVALS.iter().position(changes_something) else { return false };
        self.dropped = newest + 1;
        // The kernel does not say what it objects to, so precision may have been given up for nothing.
        self.specs.iter_mut().for_each(|spec| spec.precision_given_up = 0);
        true
    }

    fn may_shrink_trace_ring(&self) -> bool {
        self.request.trace.as_ref().is_some_and(|trace| trace.ring_size.is_none())
    }

    /// The rings of tasks and maps give way last, because one record that is lost there costs every later name.
    fn shrink_rings(&mut self) -> bool {
        let smallest = SMALLEST_RING.max(rustix::param::page_size());
        let halve = |ring: &mut usize, least: usize| std::mem::replace(ring, (*ring / 2).max(least)) != *ring;
        let (tracking, may_shrink_trace) = (self.tracking_ring, self.may_shrink_trace_ring());
        let has_shadows = !self.shadowed().is_empty();
        let least_for_samples = tracking.max(smallest_useful_ring(self.request));
        let others = [
            (&mut self.trace_ring, may_shrink_trace, tracking),
            (&mut self.copy_ring, has_shadows, tracking),
            (&mut self.sample_ring, !self.ring_size_is_fixed, least_for_samples),
        ];
        let shrunk =
            others.map(|(ring, may_shrink, least)| may_shrink && *ring > least && halve(ring, least));
        shrunk.contains(&true) || halve(&mut self.tracking_ring, smallest)
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

fn pace_of(spec: &EventSpec, request: &Request, limit: Option<u64>, notes: &mut Vec<String>) -> Result<Pace> {
    let usual = spec.overrides.usual_rate.filter(|_| request.rate == Rate::Default);
    let wanted = match spec.overrides.rate.or(usual).unwrap_or(request.rate) {
        _ if spec.is_hardware_trace() => return Ok(Pace { value: 1, is_frequency: false }),
        Rate::Default if spec.marks_a_place() => return Ok(Pace { value: 1, is_frequency: false }),
        Rate::Period(value) => return Ok(Pace { value, is_frequency: false }),
        Rate::Default if request.needs_unwinder() => FREQUENCY_FOR_UNWINDING,
        Rate::Default => DEFAULT_FREQUENCY,
        Rate::Highest => limit.context("the kernel's highest frequency is unknown: give -F a number")?,
        Rate::Frequency(frequency) => frequency,
    };
    let value = limit.map_or(wanted, |limit| wanted.min(limit));
    if value < wanted {
        let cause =
            format!("kernel.perf_event_max_sample_rate allows {value} samples a second, not {wanted}");
        ensure!(!request.strict_frequency, "{cause}: lower -F, or raise that sysctl");
        notes.push(format!("{cause}: sampling at {value}"));
    }
    Ok(Pace { value, is_frequency: true })
}

fn default_sample_ring(request: &Request, cpus: usize, unwinds: bool) -> usize {
    let share = ALL_DEFAULT_RINGS / cpus.next_power_of_two();
    let floods = |spec: &EventSpec| spec.marks_a_place() || spec.samples_switches();
    let for_traces = if request.events.iter().any(floods) { DEFAULT_TRACE_RING } else { 0 };
    // Shadows may need as much again.
    let for_unwinding = if unwinds { share / 2 } else { 0 };
    let wanted =
        (COPIES_PER_RING * request.stack_copy()).next_power_of_two().max(for_traces).max(for_unwinding);
    wanted.min(LARGEST_DEFAULT_RING).min(share).max(DEFAULT_SAMPLE_RING)
}

/// How many bytes of each CPU's records the readers keep, if they are the flight recorder.
pub fn flight_recorder_size(request: &Request, cpus: usize) -> Option<usize> {
    let size = request.ring_size.unwrap_or_else(|| default_sample_ring(request, cpus, false));
    (request.overwrite && !request.overwrites_rings()).then_some(size)
}

/// A ring that cannot hold one whole sample loses them all.
fn smallest_useful_ring(request: &Request) -> usize {
    (2 * request.stack_copy()).next_power_of_two()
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
    if let Some(cpu) = chosen.iter().find(|cpu| online.binary_search(cpu).is_err()) {
        bail!("CPU {cpu} is offline or does not exist: choose from those in /sys/devices/system/cpu/online");
    }
    Ok(chosen.clone())
}
