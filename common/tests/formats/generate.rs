//! Random attrs, samples and recordings for the property tests.

use std::io::{Read, Seek};

use perfpipe_common::abi::{AttrFlags, BranchFormat, CpuMode, Misc, ReadFormat, SampleFormat as F};
use perfpipe_common::records::{BranchStack, Reading, Registers, Sample, SampleId, SampleTail, UserStack};
use perfpipe_common::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases on every run, so that a failure is never a matter of luck.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

pub fn order() -> impl Strategy<Value = ByteOrder> {
    prop_oneof![Just(ByteOrder::Little), Just(ByteOrder::Big)]
}

/// Any bytes but NUL.
pub fn name() -> impl Strategy<Value = Vec<u8>> {
    vec(1..=u8::MAX, 1..24)
}

/// An attr of any age: the fields that came later than its size are zero.
pub fn attr() -> impl Strategy<Value = EventAttr> {
    (vec(any::<u8>(), 64..=144), any::<[u64; 3]>()).prop_map(|(bytes, [sample, read, branch])| EventAttr {
        sample_type: F::from_bits_truncate(sample),
        read_format: ReadFormat::from_bits_truncate(read),
        branch_sample_type: BranchFormat::from_bits_truncate(branch),
        ..EventAttr::decode(&bytes, ByteOrder::Little).unwrap()
    })
}

/// The fields that `format` has, filled from `words`.
pub fn sample_id(format: F, words: [u64; 4]) -> SampleId {
    let has = |field| format.intersects(field);
    SampleId {
        task: has(F::TID).then_some((Pid(words[0] as i32), Tid((words[0] >> 32) as i32))),
        time: has(F::TIME).then_some(Timestamp(words[1])),
        id: has(F::ID | F::IDENTIFIER).then_some(EventId(words[2])),
        stream_id: has(F::STREAM_ID).then_some(words[3]),
        cpu: has(F::CPU).then_some(Cpu(words[3] as u32 ^ 1)),
    }
}

/// What a sample is made of. A sample borrows, so it cannot be generated itself.
#[derive(Debug)]
pub struct SampleParts {
    order: ByteOrder,
    /// Starts with `count` as a word, which makes it a group's reading too.
    pool: Vec<u8>,
    /// The length of every list.
    count: usize,
}

impl SampleParts {
    pub fn new(order: ByteOrder, seed: u64, count: usize) -> SampleParts {
        let words = (1..80).map(|index: u64| (seed ^ index).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let words: Vec<u64> = [count as u64].into_iter().chain(words).collect();
        SampleParts { order, pool: crate::assemble::bytes(order).words(&words).bytes, count }
    }

    /// A sample with exactly the fields of `attr`, each with a value of its own.
    pub fn sample(&self, attr: &EventAttr, id: u64) -> (Sample<'_>, SampleTail<'_>) {
        let has = |field| attr.sample_type.intersects(field);
        let words = |first: usize, count: usize| Words::new(&self.pool[8 * first..][..8 * count], self.order);
        let word = |index| words(index, 1).get(0).unwrap();
        let value = |field, index| has(field).then(|| word(index));
        let has_branch = |field| attr.branch_sample_type.contains(field);
        let registers = |field, first, mask: u64| match (has(field), self.count) {
            (false, _) => Registers::default(),
            (true, 0) => Registers { abi: 0, values: words(first, 0) },
            (true, _) => Registers { abi: 2, values: words(first, mask.count_ones() as usize) },
        };
        let sample = Sample {
            misc: Misc::new(CpuMode::User),
            origin: sample_id(attr.sample_type, [word(1), word(2), id, word(3)]),
            ip: value(F::IP, 4).map(VirtAddr),
            addr: value(F::ADDR, 5).map(VirtAddr),
            period: value(F::PERIOD, 6),
            reading: Reading::decode(attr.read_format, &mut Cursor::new(&self.pool, self.order))
                .filter(|_| has(F::READ)),
            callchain: words(7, if has(F::CALLCHAIN) { self.count } else { 0 }),
            tail: &[],
        };
        let branches = BranchStack {
            hardware_index: has_branch(BranchFormat::HW_INDEX).then(|| word(8)),
            entries: words(9, 3 * self.count),
            counters: words(10, if has_branch(BranchFormat::COUNTERS) { self.count } else { 0 }),
        };
        let stack = UserStack { capacity: 16 * self.count as u64, bytes: &self.pool[16..][..8 * self.count] };
        let tail = SampleTail {
            raw: if has(F::RAW) { &self.pool[8..][..4 + 8 * self.count] } else { &[] },
            branches: if has(F::BRANCH_STACK) { branches } else { BranchStack::default() },
            user_registers: registers(F::REGS_USER, 11, attr.sample_regs_user),
            user_stack: if has(F::STACK_USER) { stack } else { UserStack::default() },
            weight: value(F::WEIGHT | F::WEIGHT_STRUCT, 12),
            data_source: value(F::DATA_SRC, 13),
            transaction: value(F::TRANSACTION, 14),
            interrupt_registers: registers(F::REGS_INTR, 15, attr.sample_regs_intr),
            physical_address: value(F::PHYS_ADDR, 16),
            cgroup: value(F::CGROUP, 17),
            data_page_size: value(F::DATA_PAGE_SIZE, 18),
            code_page_size: value(F::CODE_PAGE_SIZE, 19),
            aux: if has(F::AUX) { &self.pool[24..][..8 * self.count] } else { &[] },
        };
        (sample, tail)
    }
}

/// All that goes into a recording.
#[derive(Debug)]
pub struct Original {
    pub metadata: Metadata,
    pub data: Vec<u8>,
    /// The event of each sample in `data`.
    pub owners: Vec<EventIndex>,
}

impl Original {
    pub fn write(&self, as_pipe: bool) -> Vec<u8> {
        let mut file = tempfile::tempfile().unwrap();
        let start = if as_pipe { Writer::pipe } else { Writer::file };
        let mut writer = start(&file, &self.metadata).unwrap();
        writer.write(&self.data).unwrap();
        writer.finish(&self.metadata).unwrap();
        let mut written = Vec::new();
        file.rewind().unwrap();
        file.read_to_end(&mut written).unwrap();
        written
    }
}

pub fn recording() -> impl Strategy<Value = Original> {
    let events = vec((attr(), name(), 1..4_u64), 1..4);
    let samples = vec((any::<u64>(), 0..4_usize), 1..6);
    (order(), events, samples, vec(name(), 1..4)).prop_map(|(order, events, samples, names)| {
        let mut metadata = Metadata::new(order);
        for (position, (mut attr, name, copies)) in (1..).zip(events) {
            attr.sample_type |= F::IDENTIFIER;
            attr.flags |= AttrFlags::SAMPLE_ID_ALL;
            let ids = (0..copies).map(|copy| EventId(10 * position + copy)).collect();
            metadata.events.push(Event { attr, ids, name: Some(name) });
        }
        metadata.features.set_string(FeatureId::HOSTNAME, &names[0]);
        metadata.features.set_command_line(&names);
        for path in names {
            let id = BuildId::new(&path);
            metadata.features.add_build_id(&BuildIdEntry {
                mode: CpuMode::User,
                machine: Pid::NONE,
                path,
                id,
            });
        }
        let (mut data, mut owners) = (Vec::new(), Vec::new());
        for (seed, count) in samples {
            let owner = EventIndex((seed % metadata.events.len() as u64) as u32);
            let (event, parts) = (&metadata.events[owner], SampleParts::new(order, seed, count));
            let (sample, tail) = parts.sample(&event.attr, event.ids[count % event.ids.len()].0);
            sample.encode(&tail, &event.attr, &mut Encoder::new(&mut data, order)).unwrap();
            owners.push(owner);
        }
        Original { metadata, data, owners }
    })
}
