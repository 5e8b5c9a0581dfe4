//! A sample's frames: those that the kernel found, and those in its copy of the user stack.

use perfpipe_common::abi::{CpuMode, SampleFormat};
use perfpipe_common::records::spare_chain;
use perfpipe_common::{ByteOrder, EventAttr, FeatureId, VirtAddr};
use perfpipe_unwind::{Architecture, End, Frame, OuterFrames, Stack, unwind};
use prefetch_index::prefetch_index_nta;

use super::rules::Rules;
use super::{CodeAddress, Hit, Library, Place, StackEnd, StackEnds};

/// So much of a stack's copy fits in a core's first cache.
const PREFETCHED: usize = 16 << 10;

/// One worker's way to the frames of samples.
#[derive(Debug, Default)]
pub struct Walker {
    pub ends: StackEnds,
    rules: Rules,
    /// The user frames that the kernel found in the current sample.
    recorded: Vec<CodeAddress>,
    chain: Vec<VirtAddr>,
}

impl Walker {
    pub fn unwinds(attr: &EventAttr) -> bool {
        attr.sample_type.contains(SampleFormat::REGS_USER | SampleFormat::STACK_USER)
    }

    /// Visits the frames from the leaf outward, `limit` at most, and counts why there are no more. A stack
    /// that is cut ends in [`CodeAddress::CUT`], so that no view draws it as a whole one.
    #[inline(always)]
    pub fn walk(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        limit: usize,
        mut visit: impl FnMut(CodeAddress),
    ) {
        let mut is_empty = true;
        let end = self.walk_code(hit, library, limit, None, |code| {
            is_empty = false;
            visit(code);
        });
        if end != StackEnd::Whole {
            is_empty.then(|| visit(hit.leaf()));
            visit(CodeAddress::CUT);
        }
    }

    /// As [`walk`](Self::walk), but it gives the reason in place of a marker.
    #[inline(always)]
    pub fn walk_code<'a>(
        &mut self,
        hit: &Hit<'a>,
        library: &Library,
        limit: usize,
        outer: Option<&mut OuterFrames<'a>>,
        mut visit: impl FnMut(CodeAddress),
    ) -> StackEnd {
        let mut last = None;
        let mut visit = |code| visit(*last.insert(code));
        let end = if Self::unwinds(hit.attr) && !hit.mode.is_guest() {
            self.walk_copy(hit, library, limit, outer, &mut visit)
        } else {
            hit.walk_recorded(limit, visit)
        };
        self.ends.count(end);
        if end == StackEnd::NoRules {
            self.ends.blame(last.and_then(|last| Place::of(last, &hit.index.model).binary));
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
        let Some((architecture, frame)) = architecture.zip(architecture.and_then(sampled)) else {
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
        let mut code = self.rules.of_process(last, architecture, model, library);
        let stack = Stack { start: frame.stack_pointer(), bytes: tail.user_stack.bytes };
        // Each step reads where the one before says, so the processor cannot fetch ahead by itself.
        (0..stack.bytes.len().min(PREFETCHED))
            .step_by(64)
            .for_each(|line| prefetch_index_nta(stack.bytes, line));
        let end = unwind(frame, stack, &self.chain, outer, &mut code, |address, is_return| {
            last = CodeAddress { address, is_return, ..last };
            take(last)
        });
        let is_full = stack.bytes.len() as u64 == tail.user_stack.capacity && !stack.bytes.is_empty();
        match end {
            End::Outermost | End::Enough => StackEnd::Whole,
            End::ChainEnded => recorded_end,
            End::Beyond if is_full => StackEnd::CopyTooShort,
            End::Beyond | End::Elsewhere => StackEnd::NotCopied,
            _ if stack.bytes.is_empty() => StackEnd::NotCopied,
            End::Astray => StackEnd::Astray,
            End::NoRule => StackEnd::NoRules,
        }
    }
}
