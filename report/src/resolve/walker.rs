//! A sample's frames: those that the kernel found, and those in its copy of the user stack.

use perfpipe_common::abi::{CpuMode, SampleFormat};
use perfpipe_common::records::spare_chain;
use perfpipe_common::{ByteOrder, EventAttr, FeatureId, VirtAddr};
use perfpipe_unwind::{Architecture, Code, End, Found, Frame, Rule, Scratch, Stack, unwind};
use prefetch_index::prefetch_index_nta;

use super::{AddressCache, CodeAddress, Hit, Library, Place, StackEnd, StackEnds};
use crate::model::Model;

/// A worker that holds more starts again, so that an endless pipe needs no endless memory.
const MOST_RULES: usize = 1 << 18;
/// So much of a stack's copy fits in a core's first cache.
const PREFETCHED: usize = 16 << 10;
/// The cache's numbers for code that has no rule. The others are positions in the list of rules.
const UNMAPPED: u32 = u32::MAX;
const NO_RULE: u32 = u32::MAX - 1;

/// One worker's way to the frames of samples.
#[derive(Debug, Default)]
pub struct Walker {
    pub ends: StackEnds,
    rules: Rules,
    /// The user frames that the kernel found in the current sample.
    recorded: Vec<CodeAddress>,
    chain: Vec<VirtAddr>,
}

/// The rules that a worker has met, for all processes.
#[derive(Debug, Default)]
struct Rules {
    cache: AddressCache,
    list: Vec<Rule>,
    scratch: Scratch,
}

impl Walker {
    pub fn unwinds(attr: &EventAttr) -> bool {
        attr.sample_type.contains(SampleFormat::REGS_USER | SampleFormat::STACK_USER)
    }

    /// Visits the frames from the leaf outward, `limit` at most, and counts why there are no more.
    #[inline(always)]
    pub fn walk(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        limit: usize,
        mut visit: impl FnMut(CodeAddress),
    ) {
        let end = if Self::unwinds(hit.attr) && !hit.mode.is_guest() {
            self.walk_copy(hit, library, limit, &mut visit)
        } else {
            hit.walk_recorded(limit, visit)
        };
        self.ends.count(end);
    }

    #[inline(never)]
    fn walk_copy(
        &mut self,
        hit: &Hit<'_>,
        library: &Library,
        mut room: usize,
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

        if self.rules.list.len() > MOST_RULES {
            self.rules = Rules::default();
        }
        self.chain.clear();
        self.chain.extend(self.recorded.iter().skip(1).map(|code| code.address));
        let mut last = hit.user_code(frame.program_counter());
        let mut code = ProcessCode { rules: &mut self.rules, first: last, architecture, model, library };
        let stack = Stack { start: frame.stack_pointer(), bytes: tail.user_stack.bytes };
        // Each step reads where the one before says, so the processor cannot fetch ahead by itself.
        (0..stack.bytes.len().min(PREFETCHED))
            .step_by(64)
            .for_each(|line| prefetch_index_nta(stack.bytes, line));
        let end = unwind(frame, stack, &self.chain, &mut code, |address, is_return| {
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
            End::NoRule => {
                self.ends.blame(Place::of(last, model).binary);
                StackEnd::NoRules
            }
        }
    }
}

/// The code of one process at one moment.
struct ProcessCode<'a> {
    rules: &'a mut Rules,
    first: CodeAddress,
    architecture: Architecture,
    model: &'a Model,
    library: &'a Library,
}

impl Code for ProcessCode<'_> {
    #[inline]
    fn find(&mut self, address: VirtAddr, is_return: bool) -> Found<'_> {
        let Rules { cache, list, scratch } = self.rules;
        let work_out =
            |place: Place| match self.library.unwind_rule(self.model, place, self.architecture, scratch) {
                None if place.binary.is_none() => UNMAPPED,
                None => NO_RULE,
                Some(rule) => {
                    list.push(rule);
                    list.len() as u32 - 1
                }
            };
        match cache.get(CodeAddress { address, is_return, ..self.first }, self.model, work_out) {
            UNMAPPED => Found::Unmapped,
            // Not cached, because one place in a file can be mapped as code and as data.
            NO_RULE if self.model.mapping(self.first.space, address).is_some_and(|map| map.is_data) => {
                Found::Unmapped
            }
            NO_RULE => Found::NoRule,
            position => Found::Rule(&list[position as usize]),
        }
    }
}
