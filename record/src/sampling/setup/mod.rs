//! How often to sample and how large the rings are, and what to settle for when the kernel refuses those.

mod attrs;
mod copies;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
pub use attrs::SAMPLE_TIME_OFFSET;
pub use copies::PAIRING_REGISTERS;
use perfpipe_common::abi::SampleFormat;
use perfpipe_common::text::format_cpu_list;
use perfpipe_common::{Cpu, EventIndex};
use perfpipe_events::{EventSpec, Kernel, Rate, Selection, Target};

use super::request::Request;
use crate::messages::size;
use crate::ring::Role;

/// Readers take an attr that states no depth to have this one.
const USUAL_MAX_STACK: i64 = 127;
const DEFAULT_FREQUENCY: u64 = 4000;
/// A sample with a copy of the stack takes some 20 µs, so the usual frequency would slow a program by 8%.
const FREQUENCY_FOR_UNWINDING: u64 = 999;
const DEFAULT_SAMPLE_RING: usize = 1 << 20;
/// A tracepoint can fire millions of times a second, and its ring must last until the reader gets a CPU.
const DEFAULT_TRACEPOINT_RING: usize = 8 << 20;
/// With copied stacks, the default ring holds this many samples, within the next two limits.
const COPIES_PER_RING: usize = 512;
const LARGEST_DEFAULT_RING: usize = 16 << 20;
const ALL_DEFAULT_RINGS: usize = 512 << 20;
const DEFAULT_TRACKING_RING: usize = 256 << 10;
const DEFAULT_AUX_RING: usize = 4 << 20;
/// A CPU that the target may not run on gets this part of a ring, since a program can change where it runs.
const SPARE_SHARE: usize = 8;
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
    pub selection: Selection<'a>,
    pub request: &'a Request,
    /// That of each selected event.
    paces: Vec<Pace>,
    sample_ring: usize,
    tracking_ring: usize,
    /// For shadows.
    copy_ring: usize,
    /// Zero without hardware trace.
    pub aux_ring: usize,
    pub ring_size_is_fixed: bool,
    /// The kernel's limit on the frames of a chain, unless it is the usual one.
    max_stack: Option<u16>,
}

impl<'a> Setup<'a> {
    pub fn new(kernel: &impl Kernel, request: &'a Request, target: &'a Target) -> Result<Setup<'a>> {
        let mut notes = Vec::new();
        let limit = kernel.setting("perf_event_max_sample_rate").and_then(|limit| u64::try_from(limit).ok());
        let paces = request.events.iter().map(|spec| pace_of(spec, request, limit, &mut notes));
        let paces = paces.collect::<Result<_>>()?;
        notes.dedup();
        let page = rustix::param::page_size();
        // For a flight recorder that unwinds, -m is the size of what the readers keep.
        let chosen_ring = request.ring_size.filter(|_| request.overwrite == request.overwrites_rings());
        if let Some(ring) = chosen_ring.filter(|&ring| ring < smallest_useful_ring(request)) {
            bail!("a ring of {} is too small for copied stacks: raise -m", size(ring as u64));
        }
        let mut selection = Selection::new(kernel, request.events.clone(), target)?;
        (selection.notes, selection.cgroups) = (notes, &request.cgroups);
        selection.no_inherit = request.contents.no_inherit;
        selection.no_descendants = request.contents.no_descendants;
        let usable = usable_cpus(kernel, target, &selection.online_cpus);
        if chosen_ring.is_none() && request.hardware_trace.is_none() && !request.per_thread {
            selection.spare_cpus = Vec::from_iter(
                selection.online_cpus.iter().copied().filter(|cpu| usable.binary_search(cpu).is_err()),
            );
        }
        let default_ring = default_sample_ring(request, usable.len(), request.needs_unwinder());
        let max_stack = kernel.setting("perf_event_max_stack").filter(|&frames| frames != USUAL_MAX_STACK);
        if let Some(hardware_trace) = &request.hardware_trace {
            let chosen = &selection.chosen_cpus;
            let lacking: Vec<Cpu> =
                chosen.iter().copied().filter(|&cpu| !hardware_trace.has_unit_on(cpu)).collect();
            let cause = format!("CPU {} has no trace unit that can be read", format_cpu_list(&lacking));
            ensure!(lacking.len() < chosen.len(), "{cause}: choose another with -C");
            selection
                .notes
                .extend((!lacking.is_empty()).then(|| format!("{cause}, so what runs there is not traced")));
        }
        if request.per_thread {
            selection.follow_threads();
        }
        let aux_ring = request.aux_ring_size.unwrap_or(DEFAULT_AUX_RING);
        Ok(Setup {
            selection,
            request,
            aux_ring: if request.hardware_trace.is_some() { aux_ring } else { 0 },
            paces,
            sample_ring: chosen_ring.unwrap_or(default_ring).max(page),
            copy_ring: default_ring,
            tracking_ring: DEFAULT_TRACKING_RING.max(page).max(chosen_ring.unwrap_or(0) / 4),
            max_stack: max_stack.and_then(|frames| frames.try_into().ok()),
            ring_size_is_fixed: chosen_ring.is_some(),
        })
    }

    pub fn role_of(&self, event: EventIndex) -> Role {
        if event.0 as usize == self.selection.specs.len() { Role::Tracking } else { Role::Samples }
    }

    pub fn is_shadow(&self, event: EventIndex) -> bool {
        event.0 as usize > self.selection.specs.len()
    }

    pub fn ring_size(&self, role: Role) -> usize {
        match role {
            Role::Samples => self.sample_ring,
            Role::Tracking => self.tracking_ring,
        }
    }

    /// That of the ring for a role on one CPU, or without a role for its shadows.
    pub fn ring_size_on(&self, cpu: Cpu, role: Option<Role>) -> usize {
        let usual = role.map_or(self.copy_ring, |role| self.ring_size(role));
        if self.selection.spare_cpus.binary_search(&cpu).is_err() {
            return usual;
        }
        let least = if role == Some(Role::Tracking) { 0 } else { smallest_useful_ring(self.request) };
        // Every other rank has its rings on these CPUs too, and its launcher keeps each where it is.
        let spare = if self.request.is_rank { 0 } else { usual / SPARE_SHARE };
        spare.max(least).max(SMALLEST_RING).max(rustix::param::page_size()).min(usual)
    }

    pub fn note_on_rings(&self) -> Option<String> {
        let comfortable = COMFORTABLE_RING.max(16 * self.request.stack_copy());
        let cramped = (self.sample_ring < self.chosen_ring().unwrap_or(comfortable)).then(|| {
            format!(
                "little memory may be locked, so the rings hold only {}: if samples are lost, raise `ulimit -l`",
                size(self.sample_ring as u64)
            )
        });
        let cramped_aux = (self.may_shrink_aux_ring() && self.aux_ring < DEFAULT_AUX_RING).then(|| {
            format!(
                "little memory may be locked, so each ring holds only {} of trace: for more, raise `ulimit -l`",
                size(self.aux_ring as u64)
            )
        });
        cramped_aux.or(cramped)
    }

    /// Lets the timer stand in for an event that has no counter, if that is cycles.
    pub fn use_timer(&mut self, event: EventIndex) -> bool {
        let event = event.0 as usize;
        let wants_branches = self.sampling_attr(event).sample_type.contains(SampleFormat::BRANCH_STACK);
        let changed = !wants_branches && self.selection.specs[event].is_cycles();
        if changed {
            // The kinds of core must all count the same thing, to add up.
            self.selection
                .specs
                .iter_mut()
                .filter(|spec| spec.is_cycles())
                .for_each(EventSpec::replace_cycles_with_timer);
            let unit = if self.paces[event].is_frequency { "" } else { ", so -c counts nanoseconds" };
            self.selection
                .note(format!("this machine cannot sample cycles: using the cpu-clock timer{unit}"));
        }
        changed
    }

    fn may_shrink_aux_ring(&self) -> bool {
        self.request.hardware_trace.is_some() && self.request.aux_ring_size.is_none()
    }

    /// The rings of tasks and maps give way last, because one record that is lost there costs every later name.
    pub fn shrink_rings(&mut self) -> bool {
        let smallest = SMALLEST_RING.max(rustix::param::page_size());
        let halve = |ring: &mut usize, least: usize| std::mem::replace(ring, (*ring / 2).max(least)) != *ring;
        let (usual_tracking, may_shrink_aux) =
            (DEFAULT_TRACKING_RING.max(smallest), self.may_shrink_aux_ring());
        if self.tracking_ring > usual_tracking {
            return halve(&mut self.tracking_ring, usual_tracking);
        }
        let (has_shadows, least) =
            (!self.shadowed().is_empty(), smallest.max(smallest_useful_ring(self.request)));
        // A size that fits perf's one ring for each CPU may leave no room for a second.
        let least_for_samples = self.chosen_ring().map_or(least, |chosen| least.max(chosen / 2));
        let mut others = [
            (&mut self.aux_ring, may_shrink_aux, smallest),
            (&mut self.copy_ring, has_shadows, least),
            (&mut self.sample_ring, true, least_for_samples),
        ];
        let shrunk = others
            .each_mut()
            .map(|(ring, may_shrink, least)| *may_shrink && **ring > *least && halve(ring, *least));
        // With a size of the user's that is still too large, the error says to lower that.
        shrunk.contains(&true) || (self.sample_ring <= least && halve(&mut self.tracking_ring, smallest))
    }

    fn chosen_ring(&self) -> Option<usize> {
        self.request.ring_size.filter(|_| self.ring_size_is_fixed)
    }
}

/// Those that the target may run on now, sorted.
pub fn usable_cpus(kernel: &impl Kernel, target: &Target, online: &[Cpu]) -> Vec<Cpu> {
    let threads = match target {
        Target::Launched(pid) => vec![pid.main_thread()],
        Target::Threads(tids) => tids.clone(),
        // The threads and workers of a server often have a CPU each.
        Target::Processes(_) | Target::User(_) | Target::Cpus(_) => Vec::new(),
    };
    let allowed: BTreeSet<Cpu> = threads.into_iter().flat_map(|thread| kernel.allowed_cpus(thread)).collect();
    let usable = Vec::from_iter(online.iter().copied().filter(|cpu| allowed.contains(cpu)));
    if usable.is_empty() { online.to_vec() } else { usable }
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
    let for_tracepoints = if request.events.iter().any(floods) { DEFAULT_TRACEPOINT_RING } else { 0 };
    // Shadows may need as much again.
    let for_unwinding = if unwinds { share / 2 } else { 0 };
    let wanted =
        (COPIES_PER_RING * request.stack_copy()).next_power_of_two().max(for_tracepoints).max(for_unwinding);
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
