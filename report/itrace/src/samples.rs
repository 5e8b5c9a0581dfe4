//! The events that stand in for the trace, and their samples.

use std::collections::VecDeque;

use foldhash::HashMap;
use perfpipe_common::abi::{
    AttrFlags, BranchFormat, CpuMode, Misc, RecordType, SampleFormat as F, context, event_type,
};
use perfpipe_common::records::{AuxError, encode_record};
use perfpipe_common::{
    Cpu, Cursor, Encoder, Event, EventAttr, EventId, FeatureId, Metadata, Pid, Tid, Timestamp, VirtAddr,
};
use perfpipe_coresight::{BranchFlags, CallStacks, Gap, Hop, Observer, Owner, Program, Range};
use perfpipe_engine::Hit;

use super::Itrace;
use super::gaps::{self, Gaps};
use super::memory::{Images, Memory};
use super::stream::Stream;
use super::survey::Survey;

const INSTRUCTIONS: u64 = 1;
const BRANCH_INSTRUCTIONS: u64 = 4;
/// No recording of the hardware's own branch stack asks for just this.
pub const TRACED_BRANCHES: BranchFormat = BranchFormat::ANY.union(BranchFormat::NO_CYCLES);
/// What describes the layout of the input, and not its content.
const OUTDATED: [FeatureId; 4] =
    [FeatureId::COMPRESSED, FeatureId::DIR_FORMAT, FeatureId::AUXTRACE, FeatureId::SAMPLE_TIME];

/// Whether each sample of an event is one branch of a trace.
pub fn samples_branches(attr: &EventAttr) -> bool {
    (attr.kind, attr.config, attr.sample_period) == (event_type::HARDWARE, BRANCH_INSTRUCTIONS, 1)
        && attr.sample_type.contains(F::ADDR)
}

/// The kind of such a branch. perf.data has no field for it, so it is in the raw one.
#[inline]
pub fn branch_flags(hit: &Hit<'_>) -> BranchFlags {
    let mut raw = Cursor::new(hit.sample.tail, hit.record.order);
    let has_flags = hit.attr.sample_type.contains(F::RAW) && raw.u32() == Some(4);
    BranchFlags::from_bits_truncate(raw.u32().filter(|_| has_flags).unwrap_or(0))
}

#[derive(Debug)]
pub struct Layout {
    pub metadata: Metadata,
    has_time: bool,
    has_old_words: bool,
    branches: EventId,
    instructions: EventId,
}

impl Layout {
    /// The new events have other fields than the old, so every record must name its own layout.
    pub fn new(old: &Metadata, survey: &Survey, options: &Itrace) -> Layout {
        let mut events = old.events.as_slice().to_vec();
        let taken = |id: &EventId| old.events.by_id(*id).is_some();
        let mut free_ids = (1..).map(EventId).filter(|id| !taken(id));
        let mut new_id = || free_ids.next().unwrap_or_default();
        for event in &mut events {
            event.attr.sample_type |= F::IDENTIFIER;
            event.ids.extend(event.ids.is_empty().then(&mut new_id));
        }
        let traced = &mut events[survey.event.0 as usize];
        let EventAttr { kind, config, .. } = EventAttr::dummy();
        (traced.attr.kind, traced.attr.config, traced.attr.config2, traced.name) = (kind, config, 0, None);

        let (has_time, branches, instructions) =
            (traced.attr.sample_type.contains(F::TIME), new_id(), new_id());
        let kept = AttrFlags::SAMPLE_ID_ALL
            | AttrFlags::EXCLUDE_USER
            | AttrFlags::EXCLUDE_KERNEL
            | AttrFlags::EXCLUDE_HV;
        let shared = EventAttr {
            kind: event_type::HARDWARE,
            sample_type: F::IDENTIFIER
                | F::IP
                | F::TID
                | F::CPU
                | F::PERIOD
                | (traced.attr.sample_type & F::TIME),
            read_format: traced.attr.read_format,
            flags: traced.attr.flags & kept,
            ..EventAttr::default()
        };
        if options.branches {
            let attr = EventAttr {
                config: BRANCH_INSTRUCTIONS,
                sample_period: 1,
                sample_type: shared.sample_type | F::ADDR | F::RAW,
                ..shared
            };
            events.push(Event { attr, ids: vec![branches], name: None });
        }
        let mut features = old.features.clone();
        if let Some(period) = options.period {
            let mut attr = EventAttr { config: INSTRUCTIONS, sample_period: period.get(), ..shared };
            attr.sample_type.set(F::CALLCHAIN, options.callers > 0);
            if options.history > 0 {
                (attr.sample_type, attr.branch_sample_type) = (
                    attr.sample_type | F::BRANCH_STACK,
                    if survey.is_for_old_perf { BranchFormat::ANY } else { TRACED_BRANCHES },
                );
                features.set_bytes(FeatureId::BRANCH_STACK, &[]);
            }
            events.push(Event { attr, ids: vec![instructions], name: None });
        }
        OUTDATED.into_iter().for_each(|id| features.remove(id));
        if let (Some(first), Some(last)) =
            (survey.stretches.first(), survey.stretches.iter().map(|stretch| stretch.span.end).max())
        {
            features.set_sample_time(first.span.start.time, last.time);
        }
        Layout {
            metadata: Metadata { events: events.into_iter().collect(), features },
            has_time,
            has_old_words: survey.is_for_old_perf,
            branches,
            instructions,
        }
    }
}

/// Writes the samples that a follower picks.
pub struct Sampler<'a, 'b> {
    pub layout: &'a Layout,
    pub options: &'a Itrace,
    pub images: &'a Images<'a>,
    pub memory: Memory<'a>,
    pub stream: &'a mut Stream<'b>,
    pub cpu: Cpu,
    pub owner: Owner,
    /// As in perf, a guest knows a thread and its process once one of its branches has led to that thread.
    pub guest_threads: HashMap<Tid, Pid>,
    pub calls: CallStacks<(Tid, CpuMode)>,
    pub gaps: Gaps,
}

impl Sampler<'_, '_> {
    #[inline]
    fn task(&self) -> (Pid, Tid) {
        let in_guest = self
            .owner
            .tid
            .filter(|_| self.owner.is_guest)
            .and_then(|tid| Some((*self.guest_threads.get(&tid)?, tid)));
        in_guest.unwrap_or((self.memory.thread.pid, self.memory.thread.tid))
    }

    /// `rest` writes what follows the period.
    #[inline(always)]
    fn sample(
        &mut self,
        id: EventId,
        (ip, addr): (VirtAddr, Option<VirtAddr>),
        mode: CpuMode,
        period: u64,
        rest: impl FnOnce(&mut Encoder<'_>, &CallStacks<(Tid, CpuMode)>),
    ) {
        let ((pid, tid), time) = (self.task(), self.memory.time(addr.filter(|_| ip.0 == 0).unwrap_or(ip)));
        self.stream.add(time, |out| {
            // The limits of `--itrace` keep it short enough.
            _ = encode_record(out, RecordType::SAMPLE, Misc::new(mode), |out| {
                out.u64(id.0).u64(ip.0).i32(pid.0).i32(tid.0).u64_if(self.layout.has_time, Some(time.0));
                out.u64_if(addr.is_some(), addr.map(|addr| addr.0)).u32(self.cpu.0).u32(0).u64(period);
                rest(out, &self.calls);
            });
        });
    }
}

impl Observer for Sampler<'_, '_> {
    fn instruction(&mut self, address: VirtAddr, period: u64, history: &VecDeque<Hop>) {
        let (mode, options) = (self.memory.mode(address, self.owner.is_guest), self.options);
        self.sample(self.layout.instructions, (address, None), mode, period, |out, calls| {
            if options.callers > 0 {
                let frames = || [address].into_iter().chain(calls.callers()).take(options.callers);
                out.u64(1 + frames().count() as u64).u64(context::of(mode));
                frames().for_each(|frame| _ = out.u64(frame.0));
            }
            if options.history > 0 {
                // Trace does not say how a branch was predicted. perf marks each as predicted.
                let predicted = if out.order() == perfpipe_common::ByteOrder::Big { 1 << 62 } else { 1 << 1 };
                out.u64(history.len() as u64);
                history.iter().for_each(|hop| _ = out.u64(hop.from.0).u64(hop.to.0).u64(predicted));
            }
        });
    }

    #[inline]
    fn branch(&mut self, hop: Hop, flags: BranchFlags, from_guest: bool) {
        let Itrace { only_calls, only_returns, .. } = *self.options;
        let is_chosen = !(only_calls || only_returns)
            || flags.intersects(BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END)
            || (only_calls && flags.contains(BranchFlags::CALL))
            || (only_returns && flags.contains(BranchFlags::RETURN));
        if from_guest && !self.owner.is_guest {
            let (pid, tid) = self.task();
            self.guest_threads.extend([(tid, pid), (pid.main_thread(), pid)]);
        }
        let is_bare = self.layout.has_old_words && flags.contains(BranchFlags::TRACE_BEGIN);
        let flags = if is_bare { BranchFlags::TRACE_BEGIN } else { flags };
        if is_chosen {
            let mode = self.memory.mode(hop.from, from_guest);
            self.sample(self.layout.branches, (hop.from, Some(hop.to)), mode, 1, |out, _| {
                _ = out.u32(4).u32(flags.bits())
            });
        }
    }

    fn range(&mut self, range: &Range, is_unbroken: bool) {
        self.calls.enter(
            (self.memory.thread.tid, self.memory.mode(range.start, self.owner.is_guest)),
            range,
            is_unbroken,
        );
    }

    fn gap(&mut self, gap: Gap, last: VirtAddr) {
        let ip = if let Gap::NoCode(address) | Gap::OtherCode(address) = gap { address } else { last };
        self.gaps.note(gap, ip, &self.memory, self.images);
        if self.options.errors {
            let (thread, time, (code, message)) =
                (&self.memory.thread, self.memory.time(ip), gaps::describe(gap));
            let error = AuxError {
                code,
                cpu: self.cpu,
                pid: thread.pid,
                tid: thread.tid,
                ip,
                time,
                message: message.as_bytes(),
            };
            self.stream.add(time, |out| _ = error.encode(out));
        }
    }
}

impl Program for Sampler<'_, '_> {
    fn switch_to(&mut self, owner: Owner) {
        self.owner = owner;
        self.memory.switch_to(owner);
    }

    #[inline]
    fn advance_to(&mut self, time: Timestamp) {
        self.memory.advance_to(time);
    }

    fn read(&mut self, address: VirtAddr, into: &mut [u8]) -> usize {
        self.memory.read(address, into)
    }
}
