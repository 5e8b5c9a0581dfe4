//! Each field of attrs and records is found where `perf_event_open(2)` puts it.

use perfpipe_common::abi::{AttrFlags, BranchFormat, CpuMode, ReadFormat, SampleFormat as F};
use perfpipe_common::records::*;
use perfpipe_common::*;

use crate::assemble::{ORDERS, bytes};
use crate::read_back::{at, only_record};

fn attr_of(sample_type: F) -> EventAttr {
    EventAttr { sample_type, flags: AttrFlags::SAMPLE_ID_ALL, ..EventAttr::default() }
}

fn list(words: Words<'_>) -> Vec<u64> {
    words.iter().collect()
}

#[test]
fn attr_fields_are_in_the_kernels_order_and_flags_in_the_compilers() {
    // disabled, freq, precise_ip = 1 and sample_id_all, as each kind of compiler packs them.
    let flag_bytes = [[0x01, 0x84, 0x04, 0, 0, 0, 0, 0], [0x80, 0x20, 0xa0, 0, 0, 0, 0, 0]];
    for (order, flags) in ORDERS.into_iter().zip(flag_bytes) {
        let start = bytes(order).u32(4).u32(144).words(&[5, 6, 7, 8]).raw(&flags).u32(9).u32(10);
        let middle = start.words(&[11, 12, 13, 14]).u32(15).u32(16).words(&[17]).u32(18).u16(19).u16(0);
        let encoded = middle.u32(20).u32(21).words(&[22, 23, 24]).bytes;
        let expected = EventAttr {
            kind: 4,
            config: 5,
            sample_period: 6,
            sample_type: F::IP | F::TID | F::TIME,
            read_format: ReadFormat::GROUP,
            flags: AttrFlags::DISABLED | AttrFlags::FREQ | AttrFlags::SAMPLE_ID_ALL,
            precise_ip: 1,
            wakeup: 9,
            bp_type: 10,
            config1: 11,
            config2: 12,
            branch_sample_type: BranchFormat::USER | BranchFormat::HV | BranchFormat::ANY,
            sample_regs_user: 14,
            sample_stack_user: 15,
            clockid: 16,
            sample_regs_intr: 17,
            aux_watermark: 18,
            sample_max_stack: 19,
            aux_sample_size: 20,
            aux_action: 21,
            sig_data: 22,
            config3: 23,
            config4: 24,
        };
        assert_eq!(EventAttr::decode(&encoded, order), Some(expected), "{order:?}");
        assert_eq!(EventAttr::decode(&encoded[..63], order), None);
    }
}

#[test]
fn an_attr_is_written_in_the_oldest_size_that_holds_it() {
    let size = |attr: EventAttr| attr.smallest_size();
    assert_eq!(size(EventAttr::dummy()), 64);
    assert_eq!(size(EventAttr { clockid: 1, ..EventAttr::dummy() }), 96);
    assert_eq!(size(EventAttr { sample_max_stack: 1, ..EventAttr::dummy() }), 112);
    assert_eq!(size(EventAttr { config3: 1, ..EventAttr::dummy() }), 136);
}

#[test]
fn a_sample_with_every_field_is_decoded_in_the_kernels_order() {
    let attr = EventAttr {
        read_format: ReadFormat::all(),
        branch_sample_type: BranchFormat::HW_INDEX | BranchFormat::COUNTERS,
        sample_regs_user: 0b1010,
        sample_regs_intr: 0b1,
        ..attr_of(F::from_bits_retain((1 << 24) - 1))
    };
    // Mispredicted, after 5 cycles, of kind 4.
    let branch_flags = [1 | 5 << 4 | 4 << 20, 1 << 63 | 5 << 44 | 4 << 40];
    for (order, branch_flags) in ORDERS.into_iter().zip(branch_flags) {
        let head = bytes(order).words(&[41, 2]).u32(3).u32(4).words(&[5, 6, 41, 7]).u32(8).u32(0).words(&[9]);
        let chained = head.words(&[2, 10, 11, 12, 41, 0, 13, 42, 1]).words(&[2, 14, 15]).u32(4).raw(b"raw!");
        let stacked = chained.words(&[1, 16, 17, 18, branch_flags, 19]).words(&[2, 20, 21]).words(&[16]);
        let later = stacked.raw(b"stack...unfilled").words(&[8]).words(&[22, 23, 24]).words(&[2, 25]);
        let encoded = later.words(&[26, 27, 28, 29]).words(&[8]).raw(b"aux data").record(9, 1);
        let record = only_record(&encoded, order);

        let sample = Sample::decode(&record, &attr).unwrap();
        let origin = SampleId {
            task: Some((Pid(3), Tid(4))),
            time: Some(Timestamp(5)),
            id: Some(EventId(41)),
            stream_id: Some(7),
            cpu: Some(Cpu(8)),
        };
        assert_eq!((sample.origin, sample.misc.cpu_mode()), (origin, CpuMode::Kernel));
        assert_eq!((sample.ip, sample.addr, sample.period), (Some(VirtAddr(2)), Some(VirtAddr(6)), Some(9)));
        assert_eq!(list(sample.callchain), [14, 15]);
        let reading = sample.reading.unwrap();
        let counters: Vec<_> =
            reading.counters().map(|c| (c.value, c.id.unwrap().0, c.lost.unwrap())).collect();
        assert_eq!((reading.times(), counters), ((Some(10), Some(11)), vec![(12, 41, 0), (13, 42, 1)]));

        let tail = SampleTail::decode(&sample, &record, &attr).unwrap();
        let (from, to) = (VirtAddr(17), VirtAddr(18));
        let branch = Branch { from, to, mispredicted: true, cycles: 5, kind: 4, ..Branch::default() };
        assert_eq!(tail.branches.iter().collect::<Vec<_>>(), [branch]);
        assert_eq!((tail.branches.hardware_index, list(tail.branches.counters)), (Some(16), vec![19]));
        assert_eq!(
            [1, 2, 3].map(|number| tail.user_registers.get(0b1010, number)),
            [Some(20), None, Some(21)]
        );
        assert_eq!(list(tail.interrupt_registers.values), [25]);
        assert_eq!([tail.raw, tail.user_stack.bytes, tail.aux], [&b"raw!"[..], b"stack...", b"aux data"]);
        assert_eq!([tail.weight, tail.data_source, tail.transaction], [22, 23, 24].map(Some));
        let last = [tail.physical_address, tail.cgroup, tail.data_page_size, tail.code_page_size];
        assert_eq!(last, [26, 27, 28, 29].map(Some));
    }
}

#[test]
fn a_lone_counter_has_its_value_before_its_times() {
    for order in ORDERS {
        let encoded = bytes(order).words(&[1, 2, 3, 4, 5]).bytes;
        let format = ReadFormat::all() - ReadFormat::GROUP;
        let reading = Reading::decode(format, &mut Cursor::new(&encoded, order)).unwrap();
        assert_eq!(reading.times(), (Some(2), Some(3)));
        let counter = CounterValue { value: 1, id: Some(EventId(4)), lost: Some(5) };
        assert_eq!(reading.counters().collect::<Vec<_>>(), [counter]);
    }
}

#[test]
fn a_kernel_thread_has_neither_user_registers_nor_a_filled_size() {
    let attr =
        EventAttr { sample_regs_user: 0xff, ..attr_of(F::REGS_USER | F::STACK_USER | F::WEIGHT_STRUCT) };
    let encoded = bytes(ByteOrder::Little).words(&[0, 0, 77]).record(9, 1);
    let record = only_record(&encoded, ByteOrder::Little);
    let tail = SampleTail::decode(&Sample::decode(&record, &attr).unwrap(), &record, &attr).unwrap();
    assert_eq!(
        (tail.user_registers.values.len(), tail.user_stack.bytes.len(), tail.weight),
        (0, 0, Some(77))
    );
}

#[test]
fn a_callchain_longer_than_its_record_is_an_error_at_that_record() {
    let encoded = bytes(ByteOrder::Little).words(&[1 << 61, 1]).record(9, 2);
    let record = Record { offset: FileOffset(640), ..only_record(&encoded, ByteOrder::Little) };
    assert_eq!(
        Sample::decode(&record, &attr_of(F::CALLCHAIN)),
        Err(at(Fault::Truncated("record's content"), 640))
    );
}

#[test]
fn a_plain_id_is_found_from_the_front_of_a_sample_and_the_back_of_other_records() {
    let attr = attr_of(F::IP | F::TIME | F::ID | F::CPU);
    let event = |id| Event { attr: attr.clone(), ids: vec![EventId(id)], name: None };
    let events: EventTable = [event(41), event(42)].into_iter().collect();
    for order in ORDERS {
        let owner = |encoded: Vec<u8>| events.owner(&only_record(&encoded, order));
        let sample = |id| bytes(order).words(&[41, 41, id, 41]).record(9, 2);
        assert_eq!(owner(sample(42)), Ok(EventIndex(1)));
        assert_eq!(owner(sample(0)), Ok(EventIndex(0)));
        assert_eq!(owner(sample(43)), Err(at(Fault::UnknownEvent, 0)));
        assert_eq!(owner(bytes(order).words(&[41, 41, 41, 42, 41]).record(3, 0)), Ok(EventIndex(1)));
    }
}

#[test]
fn both_kinds_of_mmap2_are_decoded() {
    for order in ORDERS {
        let start = bytes(order).u32(1).u32(2).words(&[3, 4, 5]);
        let inode = FileIdentity::Inode { major: 6, minor: 7, inode: 8, generation: 9 };
        let build_id = FileIdentity::BuildId(BuildId::new(&[0xab, 0xcd]));
        let cases = [
            (start.clone().u32(6).u32(7).words(&[8, 9]), 2, inode),
            (start.raw(&[2, 0, 0, 0, 0xab, 0xcd]).padded_to(56), 2 | 1 << 14, build_id),
        ];
        for (fields, misc, identity) in cases {
            let encoded = fields.u32(5).u32(2).raw(b"/bin/sh\0").words(&[99]).record(10, misc);
            let record = only_record(&encoded, order);
            let (fields, id) = SampleId::split(&record, &attr_of(F::IP | F::TIME)).unwrap();
            let expected = Mmap {
                mode: CpuMode::User,
                pid: Pid(1),
                tid: Tid(2),
                start: VirtAddr(3),
                length: 4,
                file_offset: 5,
                identity,
                protection: 5,
                flags: 2,
                path: b"/bin/sh",
            };
            assert_eq!((Mmap::decode(&record, fields), id.time), (Some(expected), Some(Timestamp(99))));
        }
    }
}

#[test]
fn a_fork_gives_both_pids_before_both_tids() {
    for order in ORDERS {
        let encoded = bytes(order).u32(1).u32(2).u32(3).u32(4).words(&[5]).record(7, 1 << 13);
        let record = only_record(&encoded, order);
        let task = Task::decode(&record, record.body()).unwrap();
        assert_eq!((task.pid, task.parent_pid, task.tid, task.parent_tid), (Pid(1), Pid(2), Tid(3), Tid(4)));
        assert_eq!((task.time, task.synthesized), (Timestamp(5), true));
    }
}

#[test]
fn switches_and_throttles_are_decoded() {
    for order in ORDERS {
        let encoded = bytes(order).u32(1).u32(2).record(15, 3 << 13);
        let record = only_record(&encoded, order);
        let switch = Switch { out: true, preempted: true, other: Some((Pid(1), Tid(2))) };
        assert_eq!(Switch::decode(&record, record.body()), Some(switch));
        let throttle = Throttle::decode(Cursor::new(&bytes(order).words(&[1, 2, 3]).bytes, order));
        assert_eq!(throttle, Some(Throttle { time: Timestamp(1), id: EventId(2), stream_id: 3 }));
    }
}

#[test]
fn a_build_id_row_states_its_length_only_in_newer_files() {
    for (misc, length) in [(2, 20), (2 | 1 << 15, 16)] {
        let row = bytes(ByteOrder::Big).u32(u32::MAX).raw(&[7; 16]).raw(&[0, 0, 0, 0, 16, 0, 0, 0]);
        let encoded = row.raw(b"/lib/a.so\0").record(0, misc);
        let entry = BuildIdEntry::decode(&only_record(&encoded, ByteOrder::Big)).unwrap();
        assert_eq!((entry.machine, &entry.path[..]), (Pid::NONE, &b"/lib/a.so"[..]));
        assert_eq!(entry.id.as_bytes().len(), length);
        assert!(entry.id.matches(&BuildId::new(&[7; 16])));
    }
}

#[test]
fn a_build_id_is_found_among_other_notes() {
    let other = bytes(ByteOrder::NATIVE).u32(4).u32(4).u32(3).raw(b"Xen\0....");
    let notes = other.u32(4).u32(4).u32(3).raw(b"GNU\0\x01\x02\xfe\xff").bytes;
    assert_eq!(BuildId::of_notes(&notes).unwrap().to_string(), "0102feff");
}
