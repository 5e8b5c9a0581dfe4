//! How the stacks that are unwound while recording get copied, and how much of them.
//!
//! The kernel takes the whole size of a copy from the ring, however small the stack. So an event that samples
//! every occurrence gets no copies in its own samples: a burst would fill the ring and cost counts. It gets a
//! shadow, a second event with a ring of its own, whose losses cost only stacks.

use perfpipe_common::abi::{AttrFlags, ReadFormat, SampleFormat};
use perfpipe_common::{EventAttr, EventIndex};
use perfpipe_events::values::USER_REGISTERS;
use perfpipe_events::{Membership, Origin, Placement};

use super::Setup;
use super::attrs::COMMON_FIELDS;

/// The registers that an event with a shadow keeps, to be sure that a copy is its own: the stack pointer and the
/// program counter.
pub const PAIRING_REGISTERS: u64 = if cfg!(target_arch = "aarch64") { 0b11 << 31 } else { 0b11 << 7 };

/// The kernel shortens a copy so that its record fits 16 bits, but forgets the fields after it.
const LARGEST_COPY: u64 = 65528;
const LARGEST_COPY_BEFORE_FIELDS: u64 = 60 << 10;
const FIELDS_AFTER_COPY: SampleFormat = SampleFormat::WEIGHT
    .union(SampleFormat::WEIGHT_STRUCT)
    .union(SampleFormat::DATA_SRC)
    .union(SampleFormat::REGS_INTR);
/// Most stacks fit in this, so only a tiny ring gets smaller copies.
const USEFUL_COPY: u64 = 16 << 10;
const FEWEST_COPIES: u64 = 16;
/// A ring must last for this part of a second, which a reader may have to wait for a CPU.
const FILLS_PER_SECOND: u64 = 32;
/// Guesses at how often events come. A shadow is sized for a busy service, and not for a flood.
const SHADOW_RATE: u64 = 16_000;
const BURST_RATE: u64 = 1_000_000;
const CYCLES_PER_SECOND: u64 = 4_000_000_000;
const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

impl Setup<'_> {
    /// For each selected event, whether its stacks are unwound.
    pub fn unwound(&self) -> Vec<bool> {
        (0..self.selection.specs.len())
            .map(|index| self.request.unwinds(&self.selection.specs[self.sampler_of(index)]))
            .collect()
    }

    /// The events that have a shadow, in the order of the shadows.
    pub fn shadowed(&self) -> Vec<EventIndex> {
        (0..self.selection.specs.len())
            .filter(|&index| self.has_shadow(index))
            .map(|index| EventIndex(index as u32))
            .collect()
    }

    /// Two events see the same occurrences only if the kernel itself counts each one. It serves the later
    /// of the two first, which readers rely on; breakpoints go the other way.
    fn has_shadow(&self, index: usize) -> bool {
        let (spec, pace) = (&self.selection.specs[index], self.paces[index]);
        let is_counted_by_kernel =
            spec.is_tracepoint_or_probe() || (spec.counter.origin == Origin::Software && !spec.is_clock());
        is_counted_by_kernel
            && (pace.value, pace.is_frequency) == (1, false)
            && self.request.unwinds(spec)
            // A shadow joins its event's group, where it would show among the counts.
            && !self.selection.group_of(spec).iter().any(|member| member.has('S'))
    }

    /// Adds what unwinding needs to the attr of an event whose stacks are unwound.
    pub(super) fn add_copy(&self, index: usize, attr: &mut EventAttr) {
        attr.sample_type |= SampleFormat::REGS_USER;
        if self.has_shadow(index) {
            attr.sample_regs_user |= PAIRING_REGISTERS;
            return;
        }
        let copiers = (0..self.selection.specs.len())
            .filter(|&other| self.request.unwinds(&self.selection.specs[other]));
        let rate = copiers.filter(|&other| !self.has_shadow(other)).map(|other| self.rate_of(other)).sum();
        copy_stack(attr, self.sample_ring, rate);
    }

    /// A shadow is in the group of its `original`, so that the kernel always serves the two in the same order.
    pub(super) fn shadow_placement(&self, original: EventIndex) -> Placement {
        let (placement, spec) =
            (self.selection.placement(original), &self.selection.specs[original.0 as usize]);
        let leads = matches!(spec.membership, Membership::Leader(_));
        Placement { leader: placement.leader.or(leads.then_some(original)), ..placement }
    }

    pub(super) fn shadow_attr(&self, event: EventIndex, original: &EventAttr) -> EventAttr {
        let mut attr = EventAttr {
            // With the period, the kernel samples an occurrence once however much it counts for.
            sample_type: original.sample_type & (COMMON_FIELDS | SampleFormat::PERIOD)
                | SampleFormat::REGS_USER,
            flags: original.flags - AttrFlags::CONTEXT_SWITCH - AttrFlags::PINNED - AttrFlags::EXCLUSIVE,
            read_format: ReadFormat::ID,
            wakeup: (self.copy_ring / 4) as u32,
            sample_regs_intr: 0,
            sample_max_stack: 0,
            branch_sample_type: Default::default(),
            ..original.clone()
        };
        if self.shadow_placement(event).leader.is_some() {
            attr.flags -= AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC;
        }
        copy_stack(&mut attr, self.copy_ring, SHADOW_RATE);
        attr
    }

    /// The most samples a second to expect on one CPU.
    fn rate_of(&self, index: usize) -> u64 {
        let (spec, pace) = (&self.selection.specs[index], self.paces[index]);
        let is_steady = spec.is_clock() || matches!(spec.counter.origin, Origin::Core | Origin::Device);
        match (is_steady, pace.is_frequency) {
            (true, true) => pace.value,
            (true, false) if spec.is_clock() => NANOSECONDS_PER_SECOND / pace.value,
            (true, false) => CYCLES_PER_SECOND / pace.value,
            // The kernel starts with a period of 1, and takes some milliseconds to find the right one.
            (false, true) => BURST_RATE,
            (false, false) => BURST_RATE / pace.value,
        }
    }
}

fn copy_stack(attr: &mut EventAttr, ring: usize, rate: u64) {
    let largest = if attr.sample_type.intersects(FIELDS_AFTER_COPY) {
        LARGEST_COPY_BEFORE_FIELDS
    } else {
        LARGEST_COPY
    };
    let room = ring as u64 / FEWEST_COPIES;
    let affordable = ring as u64 * FILLS_PER_SECOND / rate.max(1);
    attr.sample_type |= SampleFormat::STACK_USER;
    attr.sample_regs_user = USER_REGISTERS;
    attr.sample_stack_user = (affordable.max(USEFUL_COPY).min(room).min(largest) / 8 * 8) as u32;
}
