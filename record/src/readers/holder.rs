//! Holds samples back until their stacks are unwound, and gives them their stored form.

use std::mem::take;
use std::sync::Arc;

use foldhash::HashMap;
use perfpipe_common::abi::{CpuMode, Misc, RecordType, context};
use perfpipe_common::records::{Registers, Sample, SampleId, SampleTail, StackEnd, UserStack};
use perfpipe_common::unwinding::WholeStack;
use perfpipe_common::{
    ByteOrder, Cpu, Encoder, Event, EventIndex, FileOffset, Pid, Record, Records, Tid, Timestamp, VirtAddr,
    Words, unwinding,
};
use perfpipe_runtimes::Observer;

use super::observing::{ABI_OF_64_BITS, PROGRAM_COUNTER, REGISTER_COUNT, observe};
use super::shadows::Copies;
use crate::pool::{Block, Pool};
use crate::sampling::Forms;

const THREADS_REMEMBERED: usize = 1 << 14;
const LAST_EARLY_COPY: u32 = 128;
/// So much of a stack fits in a sample beside its other fields, and so many bytes of larger ones are held at once.
const LARGEST_COPY: usize = 60 << 10;
const MOST_WHOLE_STACKS: usize = 32 << 20;

/// Samples of one CPU that wait for their callchains.
#[derive(Debug)]
pub struct Held {
    pub cpu: Cpu,
    pub block: Arc<Block>,
    /// The stage's answer. A sample that has none here keeps the kernel's chain.
    pub chains: Vec<u8>,
    pub whole_stacks: Vec<WholeStack>,
}

/// What the recorder makes a sample of: a thread that stands still, or that has copied its own stack.
pub struct Still<'a> {
    pub event: EventIndex,
    pub task: (Pid, Tid),
    pub time: Timestamp,
    pub period: u64,
    /// As the kernel numbers them.
    pub registers: &'a [u64; REGISTER_COUNT],
    pub stack: &'a [u8],
}

/// One reader's part in the unwinding.
#[derive(Debug)]
pub struct Holder {
    forms: Arc<Forms>,
    pool: Arc<Pool>,
    observer: Observer,
    blocks: Vec<(Cpu, Block)>,
    whole_stacks: Vec<WholeStack>,
    /// How many bytes it has ever held.
    pub bytes: u64,
    /// How many samples have kept the kernel's chain since this was last reset.
    pub not_unwound: u64,
    /// Whether a thread that is new to it may have a stack that is deeper than its copy. A round should then come
    /// soon, because its samples are cut until the stage has asked for a look.
    pub wants_round: bool,
    full_copies: HashMap<Tid, u32>,
    record: Vec<u8>,
    chain: Vec<u8>,
    registers: Vec<u8>,
}

impl Holder {
    pub fn new(forms: Arc<Forms>, pool: Arc<Pool>, observer: Observer) -> Holder {
        let (blocks, full_copies, record, chain, registers) = Default::default();
        Holder {
            forms,
            pool,
            observer,
            blocks,
            whole_stacks: Vec::new(),
            bytes: 0,
            not_unwound: 0,
            wants_round: false,
            full_copies,
            record,
            chain,
            registers,
        }
    }

    pub fn forms(&self) -> Arc<Forms> {
        Arc::clone(&self.forms)
    }

    pub fn is_full(&self) -> bool {
        self.pool.is_used_up()
    }

    /// Holds a record from a ring of samples back, or appends it to `out` in its stored form.
    #[inline]
    pub fn sift(
        &mut self,
        forms: &Forms,
        cpu: Cpu,
        record: &Record<'_>,
        copies: &mut Copies<'_>,
        out: &mut Vec<u8>,
    ) {
        let Some((event, sample, tail)) = decode(forms, &forms.opened, record) else {
            copies.notice(record.kind);
            return out.extend_from_slice(record.bytes);
        };
        let mask = forms.opened[event].attr.sample_regs_user;
        // A thread of the kernel has no other frames than those of the kernel's chain.
        if tail.user_registers.abi == 0 {
            return self.store(forms, (event, sample, tail), mask, Some(sample.callchain), out);
        }
        let has_own_copy = forms.opened[event].attr.sample_stack_user > 0;
        let copy = if has_own_copy { Some(tail) } else { copies.find(forms, event, &sample, &tail) };
        let is_held = copy.is_some_and(|SampleTail { user_registers, user_stack, .. }| {
            // A word of room that is left over still tells that the kernel copied all that it could.
            let capacity = user_stack.capacity.min(user_stack.bytes.len().next_multiple_of(8) as u64 + 8);
            let tail =
                SampleTail { user_registers, user_stack: UserStack { capacity, ..user_stack }, ..tail };
            self.record.clear();
            if self.observer.has_work() {
                observe(&mut self.observer, &sample, &tail, forms.measures_time(event), &mut self.record);
            }
            sample.encode(&tail, &forms.held[event].attr, &mut Encoder::native(&mut self.record)).is_ok()
                && self.hold_record(cpu)
        });
        if let (Some(copy), Some((_, tid))) = (copy, sample.origin.task)
            && copy.user_stack.bytes.len() as u64 == copy.user_stack.capacity
        {
            self.note_full_copy(tid);
        }
        if !is_held {
            self.store(forms, (event, sample, tail), mask, None, out);
        }
    }

    /// Holds a sample that no ring has brought. Gives `false` if there is no room before the next round.
    pub fn hold_still(&mut self, &Still { event, task, time, period, registers, stack }: &Still<'_>) -> bool {
        let (forms, ip) = (self.forms(), registers[PROGRAM_COUNTER]);
        let Event { attr, ids, .. } = &forms.held[event];
        let chain = Vec::from_iter([context::of(CpuMode::User), ip].into_iter().flat_map(u64::to_ne_bytes));
        let sampled = (0..REGISTER_COUNT).filter(|bit| attr.sample_regs_user >> bit & 1 == 1);
        let values = Vec::from_iter(sampled.flat_map(|bit| registers[bit].to_ne_bytes()));
        let sample = Sample {
            misc: Misc(CpuMode::User as u16),
            origin: SampleId {
                task: Some(task),
                time: Some(time),
                id: ids.first().copied(),
                ..SampleId::default()
            },
            ip: Some(VirtAddr(ip)),
            period: Some(period),
            callchain: Words::new(&chain, ByteOrder::NATIVE),
            ..Sample::default()
        };
        let with_stack = |bytes: &'_ [u8]| SampleTail {
            user_registers: Registers { abi: ABI_OF_64_BITS, values: Words::new(&values, ByteOrder::NATIVE) },
            user_stack: UserStack {
                capacity: bytes.len().next_multiple_of(8) as u64 + 8,
                bytes: &stack[..bytes.len()],
            },
            ..SampleTail::default()
        };
        self.record.clear();
        if self.observer.has_work() {
            observe(&mut self.observer, &sample, &with_stack(stack), false, &mut self.record);
        }
        let (is_long, copy) =
            (stack.len() > LARGEST_COPY, with_stack(&stack[..stack.len().min(LARGEST_COPY)]));
        let has_room =
            !is_long || self.whole_stacks.iter().map(|it| it.bytes.len()).sum::<usize>() < MOST_WHOLE_STACKS;
        let is_held = has_room
            && sample.encode(&copy, attr, &mut Encoder::native(&mut self.record)).is_ok()
            && self.hold_record(Cpu(0));
        self.whole_stacks.extend((is_held && is_long).then(|| WholeStack {
            tid: task.1,
            time,
            bytes: stack.to_vec(),
        }));
        is_held
    }

    pub fn has_runtime(&self, pid: Pid) -> bool {
        self.observer.has_runtime(pid)
    }

    /// A thread asks less often as it gets older, until the usual rounds take over.
    fn note_full_copy(&mut self, tid: Tid) {
        if self.full_copies.len() == THREADS_REMEMBERED {
            self.full_copies.clear();
        }
        let count = self.full_copies.entry(tid).or_default();
        *count = count.saturating_add(1);
        self.wants_round |= count.is_power_of_two() && *count <= LAST_EARLY_COPY;
    }

    fn hold_record(&mut self, cpu: Cpu) -> bool {
        let open = self.blocks.iter_mut().rfind(|(owner, _)| *owner == cpu);
        if !open.is_some_and(|(_, block)| block.push(&self.record)) {
            let Some(mut block) = self.pool.take() else { return false };
            block.push(&self.record);
            self.blocks.push((cpu, block));
        }
        self.bytes += self.record.len() as u64;
        true
    }

    /// Gives up all that it holds.
    pub fn collect(&mut self) -> Vec<Held> {
        self.wants_round = false;
        let held = |(cpu, block)| Held {
            cpu,
            block: Arc::new(block),
            chains: Vec::new(),
            whole_stacks: take(&mut self.whole_stacks),
        };
        take(&mut self.blocks).into_iter().map(held).collect()
    }

    /// Appends the samples in their stored form.
    pub fn release(&mut self, held: &Held, out: &mut Vec<u8>) {
        let (forms, mut chains) = (self.forms(), unwinding::chains(&held.chains));
        for record in Records::new(held.block.bytes(), FileOffset(0), ByteOrder::NATIVE).flatten() {
            let chain = chains.next();
            if let Some(decoded @ (event, ..)) = decode(&forms, &forms.held, &record) {
                self.store(&forms, decoded, forms.held[event].attr.sample_regs_user, chain, out);
            }
        }
    }

    /// `mask` is that of the sample's registers. Without a `chain`, it keeps the kernel's and says so.
    fn store(
        &mut self,
        forms: &Forms,
        (event, sample, tail): Decoded<'_>,
        mask: u64,
        chain: Option<Words<'_>>,
        out: &mut Vec<u8>,
    ) {
        let (attr, out) = (&forms.stored[event].attr, &mut Encoder::native(out));
        self.registers.clear();
        if attr.sample_regs_user != 0 {
            let wanted = (0..u64::BITS).filter(|bit| attr.sample_regs_user >> bit & 1 == 1);
            let values = wanted.filter_map(|bit| tail.user_registers.get(mask, bit));
            self.registers.extend(values.flat_map(u64::to_ne_bytes));
        }
        let values = Words::new(&self.registers, ByteOrder::NATIVE);
        let tail = SampleTail { user_registers: Registers { values, ..tail.user_registers }, ..tail };
        if chain.is_some_and(|callchain| Sample { callchain, ..sample }.encode(&tail, attr, out).is_ok()) {
            return;
        }
        self.not_unwound += u64::from(chain.is_none());
        self.chain.clear();
        let end = if chain.is_none() { StackEnd::NotUnwound } else { StackEnd::TooDeep };
        self.chain.extend(sample.callchain.iter().chain(end.markers()).flat_map(u64::to_ne_bytes));
        // Next to a very large field, not even that may fit. The sample still counts.
        let marked = Sample { callchain: Words::new(&self.chain, ByteOrder::NATIVE), ..sample };
        _ = marked.encode(&tail, attr, out).or_else(|_| sample.encode(&tail, attr, out));
    }
}

type Decoded<'a> = (EventIndex, Sample<'a>, SampleTail<'a>);

/// `None` unless it is a sample whose event is unwound. `table` is one of `forms`.
#[inline]
fn decode<'a>(
    forms: &Forms,
    table: &perfpipe_common::EventTable,
    record: &Record<'a>,
) -> Option<Decoded<'a>> {
    (record.kind == RecordType::SAMPLE).then_some(())?;
    let (event, sample) = table.sample(record).ok().filter(|(event, _)| forms.is_unwound(*event))?;
    Some((event, sample, SampleTail::decode(&sample, record, &table[event].attr).ok()?))
}
