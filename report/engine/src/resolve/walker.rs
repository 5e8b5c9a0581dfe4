//! A sample's frames: those that the kernel found, those that it skipped, and those in its copy of the user stack.

use perfpipe_common::abi::{CpuMode, SampleFormat, event_type};
use perfpipe_common::records::{Observation, RuntimeFrameId, spare_chain};
use perfpipe_common::{ByteOrder, EventAttr, FeatureId, VirtAddr, Words};
use perfpipe_unwind::{Architecture, End, Frame, OuterFrames, Stack, unwind, weave};
use prefetch_index::prefetch_index_nta;

use super::calls::{CallCache, Calls};
use super::first_caller::{self, Probes};
use super::machinery::{Machinery, is_of_runtime};
use super::rules::Rules;
use super::{CodeAddress, Hit, Library, Place, StackEnd, StackEnds, branch_calls, skid};

/// Most walks end within so much of a stack's copy, and fetching more costs more than it saves.
const PREFETCHED: usize = 4 << 10;

/// One worker's way to the frames of samples.
#[derive(Debug, Default)]
pub struct Walker {
    pub(crate) ends: StackEnds,
    /// For views that show a sample only by its stack. Otherwise the kernel's chain of a precise sample is
    /// shown as perf shows it, from where the interrupt came.
    pub(crate) starts_at_exact_leaves: bool,
    rules: Rules,
    calls: CallCache,
    /// These two come from the recording's header, when they are first needed.
    probes: Option<Probes>,
    branch_capacity: Option<usize>,
    /// The frames of the current sample, while they are mended.
    frames: Vec<CodeAddress>,
    /// The user frames that the kernel found in the current sample.
    recorded: Vec<CodeAddress>,
    chain: Vec<VirtAddr>,
    machinery: Machinery,
    /// What the recorder has read of the next sample's runtime.
    pub(crate) observation: Option<Observation>,
}

impl Walker {
    /// Whether an event's user frames are those that the kernel found by frame pointers.
    pub fn follows_frame_pointers(attr: &EventAttr) -> bool {
        attr.sample_type.contains(SampleFormat::CALLCHAIN)
            && !Self::unwinds(attr)
            && !branch_calls::are_recorded(attr)
    }

    /// Whether an event's samples have a copy of the stack to unwind.
    pub fn unwinds(attr: &EventAttr) -> bool {
        attr.sample_type.contains(SampleFormat::REGS_USER | SampleFormat::STACK_USER)
    }

    /// Visits the frames from the leaf outward, `limit` at most, and counts why there are no more. A stack
    /// that is cut ends in [`CodeAddress::CUT`], so that no view draws it as a whole one.
    #[inline(always)]
    pub(crate) fn walk(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        limit: usize,
        mut visit: impl FnMut(CodeAddress),
    ) {
        self.walk_runs(hit, library, limit, |first, callers| {
            first.with_callers(callers).for_each(&mut visit)
        });
    }

    /// The same, but a frame may come with the addresses of its next callers, as the sample has them.
    #[inline(always)]
    pub(crate) fn walk_runs(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        limit: usize,
        mut visit: impl FnMut(CodeAddress, Words<'_>),
    ) {
        if !hit.index.model.languages().is_empty() {
            return self.walk_with_runtimes(hit, library, limit, &mut |code| visit(code, Words::default()));
        }
        let mut is_empty = true;
        let end = self.walk_runs_of_code(
            hit,
            library,
            limit,
            None,
            #[inline(always)]
            |first, callers| {
                is_empty = false;
                visit(first, callers);
            },
        );
        if end != StackEnd::Whole {
            let last = is_empty.then(|| hit.leaf()).into_iter().chain([CodeAddress::CUT]);
            last.for_each(|code| visit(code, Words::default()));
        }
    }

    #[inline(never)]
    fn walk_with_runtimes(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        limit: usize,
        visit: &mut dyn FnMut(CodeAddress),
    ) {
        let mut frames = Vec::new();
        let end = self.walk_code(hit, library, usize::MAX, None, |code| frames.push(code));
        let is_unread = frames.pop_if(|code| code.address == RuntimeFrameId::UNREAD.address()).is_some();
        self.ends.unread += u64::from(is_unread);
        if !library.shows_machinery {
            self.machinery.remove(&mut frames, &hit.index.model, library);
        }
        if end != StackEnd::Whole && frames.len() < limit {
            frames.extend(frames.is_empty().then(|| hit.leaf()).into_iter().chain([CodeAddress::CUT]));
        }
        frames.into_iter().take(limit).for_each(visit);
    }

    /// What a sample counts for: where it hit, or the first frame beyond a runtime's machinery.
    #[inline(always)]
    pub(crate) fn leaf(&mut self, hit: &Hit<'_>, library: &Library) -> CodeAddress {
        if hit.index.model.languages().is_empty() {
            hit.leaf()
        } else {
            self.leaf_with_runtimes(hit, library)
        }
    }

    #[inline(never)]
    fn leaf_with_runtimes(&mut self, hit: &Hit<'_>, library: &Library) -> CodeAddress {
        let mut frames = Vec::new();
        if hit.mode == CpuMode::User && !library.shows_machinery {
            hit.walk_recorded(usize::MAX, |code| frames.push(code));
            frames.pop_if(|code| code.address == RuntimeFrameId::UNREAD.address());
        }
        if !frames.iter().any(is_of_runtime) {
            return hit.leaf();
        }
        self.machinery.remove(&mut frames, &hit.index.model, library);
        frames[0]
    }

    /// As [`walk`](Self::walk), but it gives the reason in place of a marker, and keeps all frames.
    #[inline(always)]
    pub(crate) fn walk_code<'a>(
        &mut self,
        hit: &Hit<'a>,
        library: &Library,
        limit: usize,
        outer: Option<&mut OuterFrames<'a>>,
        mut visit: impl FnMut(CodeAddress),
    ) -> StackEnd {
        let visit = |first: CodeAddress, callers: Words<'_>| first.with_callers(callers).for_each(&mut visit);
        self.walk_runs_of_code(hit, library, limit, outer, visit)
    }

    #[inline(always)]
    fn walk_runs_of_code<'a>(
        &mut self,
        hit: &Hit<'a>,
        library: &Library,
        limit: usize,
        outer: Option<&mut OuterFrames<'a>>,
        mut visit: impl FnMut(CodeAddress, Words<'_>),
    ) -> StackEnd {
        let mut last = None;
        let mut note = |code| last = if is_of_runtime(&code) { last } else { Some(code) };
        let end = if self.is_plain(hit) || hit.mode.is_guest() {
            let end = hit.walk_runs(limit, visit);
            if end == StackEnd::NoRules {
                hit.walk_recorded(limit, note);
            }
            end
        } else {
            let visit = &mut |code| {
                note(code);
                visit(code, Words::default());
            };
            if Self::unwinds(hit.attr) && !skid::is_precise(hit) {
                self.walk_copy(hit, library, limit, outer, visit)
            } else {
                let end = self.mend(hit, library, limit, outer);
                self.frames.iter().copied().for_each(visit);
                end
            }
        };
        self.ends.count(end);
        if end == StackEnd::NoRules {
            self.ends.blame(last.and_then(|last| Place::of(last, &hit.index.model).binary));
        }
        end
    }

    /// Whether the kernel's chain is all that there is to show.
    #[inline(always)]
    fn is_plain(&mut self, hit: &Hit<'_>) -> bool {
        !(hit.attr.sample_type.intersects(SampleFormat::REGS_USER | SampleFormat::BRANCH_STACK)
            || self.starts_at_exact_leaves && skid::is_precise(hit)
            || hit.attr.kind > event_type::SOFTWARE && self.probes(hit).took(hit))
    }

    /// Whether a caller would be added to this sample's chain, unless that says that it is whole.
    pub(crate) fn doubts_chain(&mut self, hit: &Hit<'_>) -> bool {
        self.probes(hit).took(hit)
    }

    #[inline]
    fn probes(&mut self, hit: &Hit<'_>) -> Probes {
        *self.probes.get_or_insert_with(|| Probes::of(&hit.index.metadata))
    }

    /// Leaves `limit` frames at most in `frames`.
    #[inline(never)]
    fn mend<'a>(
        &mut self,
        hit: &Hit<'a>,
        library: &Library,
        limit: usize,
        outer: Option<&mut OuterFrames<'a>>,
    ) -> StackEnd {
        let (mut frames, unwinds) = (std::mem::take(&mut self.frames), Self::unwinds(hit.attr));
        frames.clear();
        let end = if unwinds {
            self.walk_copy(hit, library, usize::MAX, outer, &mut |code| frames.push(code))
        } else {
            let end = hit.walk_recorded(usize::MAX, |code| frames.push(code));
            self.mend_user_chain(hit, library, &mut frames, end)
        };
        // perf, too, starts the frames that it unwinds at the exact instruction.
        if skid::is_precise(hit) && (self.starts_at_exact_leaves || unwinds && hit.mode == CpuMode::User) {
            let calls = &mut Calls { cache: &mut self.calls, model: &hit.index.model, library };
            skid::start_at_leaf(hit, &mut frames, calls);
        }
        let end = if frames.len() < limit { end } else { StackEnd::Whole };
        frames.truncate(limit);
        self.frames = frames;
        end
    }

    /// Takes the end of the kernel's chain, and gives that of the stack.
    fn mend_user_chain(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        frames: &mut Vec<CodeAddress>,
        end: StackEnd,
    ) -> StackEnd {
        let Some(first) = frames.iter().position(|code| code.mode == CpuMode::User) else { return end };
        if branch_calls::are_recorded(hit.attr) {
            let capacity =
                self.branch_capacity.get_or_insert_with(|| branch_calls::capacity(&hit.index.metadata));
            frames.truncate(first + 1);
            return branch_calls::add_callers(hit, *capacity, frames);
        }
        let is_unwound = end != StackEnd::NotUnwound && StackEnd::is_stated_in(hit.sample.callchain);
        let (probes, next) = (self.probes(hit), frames.get(first + 1).copied());
        let calls = &mut Calls { cache: &mut self.calls, model: &hit.index.model, library };
        if !is_unwound
            && (first_caller::has_link_register(hit.attr) || probes.took(hit))
            && let Some(caller) = first_caller::skipped(hit, (frames[first], next), probes, calls)
        {
            self.ends.missing_callers += u64::from(caller == CodeAddress::MISSING_CALLER);
            frames.insert(first + 1, caller);
        }
        end
    }

    #[inline(never)]
    fn walk_copy<'a>(
        &mut self,
        hit: &Hit<'a>,
        library: &Library,
        mut room: usize,
        outer: Option<&mut OuterFrames<'a>>,
        visit: &mut dyn FnMut(CodeAddress),
    ) -> StackEnd {
        let mut take = |code| room.checked_sub(1).map(|left| (room, _) = (left, visit(code))).is_some();
        self.recorded.clear();
        let mut recorded_end = hit.walk_recorded(usize::MAX, |code| {
            if code.mode == CpuMode::User { self.recorded.push(code) } else { _ = take(code) }
        });

        let (tail, model) = (hit.tail(), &hit.index.model);
        if let Some(chain) = spare_chain::in_raw(tail.raw, hit.record.order) {
            let code = |(depth, word)| CodeAddress { is_return: depth > 0, ..hit.user_code(VirtAddr(word)) };
            self.recorded.extend(chain.iter().enumerate().map(code));
            recorded_end = hit.end_at_depth(chain.len() + hit.sample.callchain.len().saturating_sub(1));
        }
        let machine =
            hit.index.metadata.features.string(FeatureId::ARCH).unwrap_or(std::env::consts::ARCH.as_bytes());
        let architecture = Architecture::of(machine, tail.user_registers.abi)
            .filter(|_| hit.record.order == ByteOrder::Little);
        let sampled =
            |architecture| Frame::sampled(architecture, &tail.user_registers, hit.attr.sample_regs_user);
        let Some((architecture, mut frame)) = architecture.zip(architecture.and_then(sampled)) else {
            let is_kernel_thread = tail.user_registers.abi == 0;
            if self.recorded.is_empty() && hit.mode == CpuMode::User {
                take(hit.leaf());
            }
            self.recorded.iter().for_each(|&code| _ = take(code));
            return if is_kernel_thread || !self.recorded.is_empty() {
                recorded_end
            } else {
                StackEnd::OtherArchitecture
            };
        };

        self.chain.clear();
        self.chain.extend(self.recorded.iter().skip(1).map(|code| code.address));
        let mut last = hit.user_code(frame.program_counter());
        let probes = self.probes(hit);
        let mut code = self.rules.of_process(last, architecture, (hit.thread.pid, hit.index), library);
        let bytes = outer.as_ref().and_then(|outer| outer.whole).unwrap_or(tail.user_stack.bytes);
        let stack = Stack { start: frame.stack_pointer(), bytes };
        // Each step reads where the one before says, so the processor cannot fetch ahead by itself.
        (0..stack.bytes.len().min(PREFETCHED))
            .step_by(64)
            .for_each(|line| prefetch_index_nta(stack.bytes, line));
        let calls = &mut Calls { cache: &mut self.calls, model, library };
        if skid::is_precise(hit) && hit.mode == CpuMode::User {
            let interrupted = self.recorded.first().copied();
            last = skid::place_of_registers(&frame, (last, interrupted), stack, &mut code, calls);
            frame = frame.at(last.address);
            // The kernel's chain starts at another frame record.
            if interrupted.is_some_and(|interrupted| calls.function(interrupted) != calls.function(last)) {
                self.chain.clear();
            }
        } else if probes.took(hit)
            && calls.standing(last).is_some_and(|standing| probes.may_add_caller(hit, standing))
            && self.chain.first().zip(first_caller::stack_word(hit, 0)).is_some_and(|(&first, word)| {
                architecture.return_addresses(word).any(|address| address == first)
            })
        {
            // The kernel has added this one, which is in no frame record.
            self.chain.remove(0);
        }
        let visit = |address, is_return| take(CodeAddress { address, is_return, ..last });
        let end = match &self.observation {
            None => unwind(frame, stack, &self.chain, outer, &mut code, visit),
            Some(observation) => weave(observation, (frame, stack, &self.chain), outer, &mut code, visit),
        };
        let is_full = stack.bytes.len() as u64 == tail.user_stack.capacity && !stack.bytes.is_empty();
        match end {
            End::Outermost | End::Enough => StackEnd::Whole,
            End::ChainEnded if recorded_end != StackEnd::Whole => recorded_end,
            End::Beyond | End::ChainEnded if is_full => StackEnd::CopyTooShort,
            End::Beyond | End::ChainEnded | End::Elsewhere => StackEnd::NotCopied,
            _ if stack.bytes.is_empty() => StackEnd::NotCopied,
            End::Astray => StackEnd::Astray,
            End::NoRule => StackEnd::NoRules,
            End::HiddenByRuntime => StackEnd::HiddenByRuntime,
        }
    }
}
