//! Stacks of real aarch64 programs, which run under qemu, read on this machine.

use std::fs::{self, File};

use perfpipe_common::abi::SampleFormat as F;
use perfpipe_common::records::{Registers, SampleTail, UserStack};
use perfpipe_common::{ByteOrder, EventAttr, Words};
use perfpipe_tests::guest::Guest;
use perfpipe_tests::{Scratch, parse_folded};

use crate::made_up::MadeUp;
use crate::probed_callers::{OF_BARE, OF_RECURSIVE, assert_stacks};

pub static GUEST: Guest = Guest::of_aarch64("arm_guest.sh", &["leaf.c", "calls.c"]);

const REGISTER_BYTES: usize = 33 * 8;
const STACK_BYTES: usize = 16384;

fn write_recording(scratch: &Scratch, snapshots: &[u8]) {
    let attr = EventAttr {
        sample_type: F::IP | F::TID | F::CALLCHAIN | F::REGS_USER | F::STACK_USER,
        sample_regs_user: (1 << 33) - 1,
        sample_stack_user: STACK_BYTES as u32,
        ..EventAttr::default()
    };
    let mut recording = MadeUp::new(scratch, "aarch64", attr);
    for snapshot in snapshots.chunks(REGISTER_BYTES + STACK_BYTES) {
        let (registers, bytes) = snapshot.split_at(REGISTER_BYTES);
        let values = Words::new(registers, ByteOrder::Little);
        let tail = SampleTail {
            user_registers: Registers { abi: 2, values },
            user_stack: UserStack { capacity: STACK_BYTES as u64, bytes },
            ..SampleTail::default()
        };
        recording.sample(values.get(32).unwrap(), &[], &tail);
    }
    recording.save();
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

/// The guest's recordings, with its programs where `--symfs .` finds them.
fn from_guest() -> Option<Scratch> {
    let (files, scratch) = (GUEST.files()?, Scratch::new());
    fs::create_dir(scratch.path("bin")).unwrap();
    for (name, bytes) in files {
        scratch.write(&if name.contains('.') { name.clone() } else { format!("bin/{name}") }, bytes);
    }
    Some(scratch)
}

#[test]
fn a_leaf_has_its_caller_whoever_records_it() {
    let Some(scratch) = from_guest() else { return };
    let chain = ["main", "outer", "middle", "leaf"];
    for recording in ["perf.data", "fp.data", "default.data", "copies.data"] {
        let folded = scratch.perfpipe("report --symfs . --format folded --weight samples -i").arg(recording);
        let stacks = parse_folded(&folded.text()).regroup(|stack| {
            let own = stack[1..].iter().skip_while(|name| !chain.contains(&name.as_str()));
            chain.contains(&stack[1..].last()?.as_str()).then(|| Vec::from_iter(own.cloned()))
        });
        assert!(stacks.total() >= 20, "{recording}: {stacks:?}");
        assert!(
            stacks.keys().all(|stack| stack.iter().eq(chain.iter().take(stack.len()))),
            "{recording}: {stacks:?}"
        );
        stacks.assert_has(&chain);
    }
}

#[test]
fn a_probe_at_an_entry_has_its_caller_in_the_link_register() {
    let Some(scratch) = from_guest() else { return };
    for (function, right) in [("bare", OF_BARE), ("recursive", OF_RECURSIVE)] {
        assert_stacks(
            &scratch,
            &format!("--symfs . -i probes.data --event uprobe:/bin/calls:{function}"),
            &right,
        );
    }
}
