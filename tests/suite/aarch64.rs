//! Stacks of a real aarch64 program, which runs under qemu, unwound on this machine.

use std::fs::File;

use perfpipe_common::abi::{CpuMode, Misc, SampleFormat as F};
use perfpipe_common::records::{Mmap, Registers, Sample, SampleId, SampleTail, Trailer, UserStack};
use perfpipe_common::{
    ByteOrder, Encoder, Event, EventAttr, FeatureId, Metadata, Pid, Tid, VirtAddr, Words, Writer,
};
use perfpipe_tests::{Scratch, parse_folded};

const REGISTER_BYTES: usize = 33 * 8;
const STACK_BYTES: usize = 16384;
/// Where a static program's first segment is loaded.
const BASE: u64 = 0x40_0000;

fn write_recording(scratch: &Scratch, snapshots: &[u8]) {
    let attr = EventAttr {
        sample_type: F::IP | F::TID | F::CALLCHAIN | F::REGS_USER | F::STACK_USER,
        sample_period: 1,
        sample_regs_user: (1 << 33) - 1,
        sample_stack_user: STACK_BYTES as u32,
        ..EventAttr::default()
    };
    let mut records = Vec::new();
    let out = &mut Encoder::new(&mut records, ByteOrder::Little);
    let (pid, tid, mode, path) = (Pid(1), Tid(1), CpuMode::User, scratch.path("program"));
    let (start, path) = (VirtAddr(BASE), path.as_os_str().as_encoded_bytes());
    let map =
        Mmap { mode, pid, tid, start, length: 1 << 20, protection: Mmap::PROT_EXEC, path, ..Mmap::default() };
    map.encode(Trailer::Synthesized, out).unwrap();
    for snapshot in snapshots.chunks(REGISTER_BYTES + STACK_BYTES) {
        let (registers, bytes) = snapshot.split_at(REGISTER_BYTES);
        let values = Words::new(registers, ByteOrder::Little);
        let tail = SampleTail {
            user_registers: Registers { abi: 2, values },
            user_stack: UserStack { capacity: STACK_BYTES as u64, bytes },
            ..SampleTail::default()
        };
        let origin = SampleId { task: Some((pid, tid)), ..SampleId::default() };
        let sample =
            Sample { misc: Misc::new(mode), origin, ip: values.get(32).map(VirtAddr), ..Sample::default() };
        sample.encode(&tail, &attr, out).unwrap();
    }
    let mut metadata = Metadata::new(ByteOrder::Little);
    metadata.events.push(Event { attr, ..Event::default() });
    metadata.features.set_string(FeatureId::ARCH, b"aarch64");
    let file = File::create(scratch.path("perf.data")).unwrap();
    let mut writer = Writer::file(&file, &metadata).unwrap();
    writer.write(&records).unwrap();
    writer.finish(&metadata).unwrap();
}

#[test]
fn every_stack_is_whole_with_signed_returns_and_across_a_signal() {
    for options in [
        "-fomit-frame-pointer",
        "-mbranch-protection=pac-ret+leaf",
        "-g -fno-asynchronous-unwind-tables -fno-unwind-tables -mbranch-protection=pac-ret",
        "-fno-asynchronous-unwind-tables -fno-unwind-tables -mbranch-protection=pac-ret",
        "-fno-asynchronous-unwind-tables -fno-unwind-tables -fomit-frame-pointer",
    ] {
        let scratch = Scratch::new();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/arm_snapshots.c");
        scratch.job("aarch64-linux-gnu-gcc", "-O1 -static -o program").args(options).arg(source).succeeds();
        let run =
            scratch.job("qemu-aarch64", "-cpu max -seed 1 ./program").env("MARGIN", "x".repeat(STACK_BYTES));
        run.stdout(File::create(scratch.path("snapshots")).unwrap()).succeeds();
        let snapshots = scratch.read("snapshots");
        write_recording(&scratch, &snapshots);

        let stacks = parse_folded(&scratch.perfpipe("report --format folded").text());
        let from_main = |stack: &Vec<String>| {
            assert_eq!(stack[1], "_start", "{options}: {stack:?}");
            stack.iter().skip_while(|name| *name != "main").cloned().collect::<Vec<_>>().join(";")
        };
        let right = [
            "main;interrupted;signal_return;handler;sized_at_run_time",
            "main;interrupted;signal_return;handler;sized_at_run_time;leaf",
            "main;sized_at_run_time",
            "main;sized_at_run_time;leaf",
        ];
        assert_eq!(stacks.keys().map(from_main).collect::<Vec<_>>(), right, "{options}");
    }
}
