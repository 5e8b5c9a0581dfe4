//! Restores the caller that the kernel's walk of frame pointers skips: that of a function which has no frame
//! record, or none yet.

use perfpipe_common::abi::{CpuMode, SampleFormat, event_type};
use perfpipe_common::{EventAttr, FeatureId, Metadata, VirtAddr};
use perfpipe_unwind::{Architecture, ReturnSlot};

use super::calls::{CallSites, Calls, Standing};
use super::{CodeAddress, Hit};

/// aarch64's x30, as a bit of an attr's mask. x86 has no register there.
const LINK_REGISTER: u32 = 30;
/// From this release on, the kernel for x86 adds the top of the stack to the chain of a uprobe whose
/// instruction looks like an entry. Some older series have gained that since.
const ADDS_CALLERS_SINCE: (u32, u32) = (6, 12);

/// What the header of a recording says about probes.
#[derive(Clone, Copy, Debug)]
pub struct Probes {
    /// The type of the events that are uprobes by themselves. Those of `perf probe` are tracepoints.
    uprobe: Option<u32>,
    is_known_to_add_callers: bool,
}

impl Probes {
    #[cold]
    pub fn of(Metadata { features, .. }: &Metadata) -> Probes {
        let pmus = features.pmu_mappings().unwrap_or_default();
        let release = String::from_utf8_lossy(features.string(FeatureId::OSRELEASE).unwrap_or_default());
        let mut numbers = release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
        Probes {
            uprobe: pmus.iter().find(|(_, name)| *name == b"uprobe").map(|&(kind, _)| kind),
            is_known_to_add_callers: numbers.next().zip(numbers.next()) >= Some(ADDS_CALLERS_SINCE),
        }
    }

    /// Whether the sample is of a probe or a breakpoint in user space.
    #[inline]
    pub fn took(self, hit: &Hit<'_>) -> bool {
        let kind = hit.attr.kind;
        // Of the PMUs that the kernel numbers at boot, no other is asked for each event in user space.
        let seems_uprobe = || kind > event_type::BREAKPOINT && hit.attr.sample_period == 1;
        hit.mode == CpuMode::User
            && (matches!(kind, event_type::TRACEPOINT | event_type::BREAKPOINT)
                || self.uprobe.map_or_else(seems_uprobe, |uprobe| kind == uprobe))
    }

    /// Whether the kernel may have put the top of the stack into the chain.
    pub fn may_add_caller(self, hit: &Hit<'_>, standing: Standing) -> bool {
        standing.looks_like_entry && self.took(hit) && hit.attr.kind != event_type::BREAKPOINT
    }
}

#[inline]
pub fn has_link_register(attr: &EventAttr) -> bool {
    attr.sample_type.contains(SampleFormat::REGS_USER) && attr.sample_regs_user >> LINK_REGISTER & 1 == 1
}

/// The frame that belongs between the first user frame and the `next` one of the kernel's chain. It is
/// [`CodeAddress::MISSING_CALLER`] if there is one at a probe, and nothing names it.
pub fn skipped(
    hit: &Hit<'_>,
    (first, next): (CodeAddress, Option<CodeAddress>),
    probes: Probes,
    calls: &mut Calls<'_>,
) -> Option<CodeAddress> {
    let standing = calls.standing(first).filter(|standing| standing.slot != ReturnSlot::FrameRecord)?;
    let (architecture, may_be_added) = (standing.architecture, probes.may_add_caller(hit, standing));
    let slot = match standing.slot {
        ReturnSlot::Stack(offset) => stack_word(hit, offset),
        _ if architecture == Architecture::Aarch64 => {
            hit.tail().user_registers.get(hit.attr.sample_regs_user, LINK_REGISTER)
        }
        _ => None,
    };
    let as_caller = |address| CodeAddress { address, is_return: true, ..first };
    let caller = slot.and_then(|slot| {
        architecture.return_addresses(slot).map(as_caller).find(|&code| calls.function(code).is_some())
    });
    match (caller, standing.slot) {
        // Without rules, the register may be left over from a call that the function has made itself.
        (_, ReturnSlot::Unknown) => caller.filter(|&caller| {
            Some(caller) != next
                && calls.function(caller) != calls.function(first)
                && calls.returns_from(caller, first) == Some(true)
        }),
        // Only a function that calls itself has the same return address as its caller.
        (Some(caller), _) if Some(caller) == next => {
            (!may_be_added && calls.function(caller) == calls.function(first)).then_some(caller)
        }
        (Some(caller), _) => Some(caller),
        (None, _) if !probes.took(hit) => None,
        (None, _) if may_be_added && probes.is_known_to_add_callers => None,
        (None, slot) => {
            let is_at_entry = slot == ReturnSlot::at_entry(architecture);
            // Go's rules do not show its frame records, so past an entry the chain may be whole too.
            by_call_before(first, next, may_be_added || !is_at_entry, calls)
        }
    }
}

/// The word at this distance from the stack pointer, if the sample has a copy of it.
pub fn stack_word(hit: &Hit<'_>, offset: u16) -> Option<u64> {
    Some(u64::from_le_bytes(*hit.tail().user_stack.bytes.get(offset.into()..)?.first_chunk()?))
}

/// The call before the next return address is the one that entered the skipped function.
fn by_call_before(
    first: CodeAddress,
    next: Option<CodeAddress>,
    may_be_whole: bool,
    calls: &mut Calls<'_>,
) -> Option<CodeAddress> {
    let Some(entered) = next.and_then(|next| calls.callee(next)) else {
        return Some(CodeAddress::MISSING_CALLER);
    };
    if let Some(target) = calls.stub_target(entered) {
        let is_whole = may_be_whole && Some(target) == calls.name(first);
        return (!is_whole).then_some(CodeAddress::MISSING_CALLER);
    }
    let is_itself = calls.function(entered) == calls.function(first);
    match calls.sites(entered, first) {
        _ if is_itself && may_be_whole => None,
        CallSites::None if is_itself => Some(CodeAddress::MISSING_CALLER),
        CallSites::One(into) => {
            let address = VirtAddr(entered.address.0.wrapping_add(into));
            Some(CodeAddress { address, is_return: true, ..entered })
        }
        CallSites::None | CallSites::Several => Some(entered),
    }
}
