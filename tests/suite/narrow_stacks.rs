//! Made-up copies of the stack of a 32-bit program, whose words are half as long as those of a callchain.

use perfpipe_common::abi::{SampleFormat as F, context, event_type};
use perfpipe_common::records::{Registers, SampleTail, UserStack};
use perfpipe_common::{ByteOrder, EventAttr, Words};
use perfpipe_tests::{Scratch, needs};

use crate::made_up::{MadeUp, bytes_of};

const STACK_POINTER: u64 = 0xff00_0000;
/// Without optimization, a function has set its frame pointer before it is this far.
const IN_BODY: u64 = 4;

fn with_program() -> Option<Scratch> {
    needs::x86_32_bit().then(|| {
        let scratch = Scratch::new();
        let options = "-m32 -O0 -fno-pie -no-pie -fcf-protection=none -Wl,-Ttext-segment=0x400000 \
                       -idirafter /usr/include/x86_64-linux-gnu";
        scratch.build_as("program", "calls.c", options);
        scratch
    })
}

fn start_of(scratch: &Scratch, function: &str) -> u64 {
    let symbols = scratch.job("nm", "program").text();
    let address = symbols.lines().find_map(|line| line.strip_suffix(&format!(" T {function}"))).unwrap();
    u64::from_str_radix(address, 16).unwrap()
}

/// Saves one hit of a probe at the start of `chain`. The frame pointer points beyond the copy.
fn save_hit(scratch: &Scratch, chain: &[u64], stack: &[u64], raw: &[u8]) {
    let stack = Vec::from_iter(stack.iter().flat_map(|&word| (word as u32).to_le_bytes()));
    let capacity = stack.len() as u64;
    let attr = EventAttr {
        kind: event_type::TRACEPOINT,
        sample_type: F::IP | F::TID | F::CALLCHAIN | F::RAW | F::REGS_USER | F::STACK_USER,
        // The frame pointer, the stack pointer and the program counter.
        sample_regs_user: 0b111 << 6,
        sample_stack_user: capacity as u32,
        ..EventAttr::default()
    };
    let registers = bytes_of([STACK_POINTER + capacity + 64, STACK_POINTER, chain[0]]);
    let tail = SampleTail {
        raw,
        user_registers: Registers { abi: 1, values: Words::new(&registers, ByteOrder::Little) },
        user_stack: UserStack { capacity, bytes: &stack },
        ..SampleTail::default()
    };
    let mut recording = MadeUp::new(scratch, "x86_64", attr);
    recording.sample(chain[0], &[&[context::USER], chain].concat(), &tail);
    recording.save();
}

/// Those of the only sample, from the leaf outward.
fn functions(scratch: &Scratch, file: &str) -> Vec<String> {
    let text = scratch.perfpipe("report --format folded --weight samples --no-inline -i").arg(file).text();
    let stack = text.strip_suffix(" 1\n").unwrap_or_else(|| panic!("{text}"));
    stack.split_once(';').unwrap_or_default().1.rsplit(';').map(str::to_owned).collect()
}

#[test]
fn a_caller_that_the_kernel_has_added_at_a_probe_is_not_doubled() {
    let Some(scratch) = with_program() else { return };
    let [framed, direct, outer] = ["framed", "direct", "outer"].map(|name| start_of(&scratch, name));
    // Above the return address lies an argument, which is no part of it.
    save_hit(&scratch, &[framed, direct + IN_BODY, outer + IN_BODY], &[direct + IN_BODY, 1], &[0; 4]);
    assert_eq!(functions(&scratch, "perf.data"), ["framed", "direct", "outer", "[cut stack]"]);
}

#[test]
fn an_unwound_stack_that_is_too_long_for_its_record_keeps_its_inner_frames_and_is_marked() {
    let Some(scratch) = with_program() else { return };
    let [framed, bare] = ["framed", "bare"].map(|name| start_of(&scratch, name));
    // At a function's first byte, its return address is the top of the stack. So each word is a frame.
    save_hit(&scratch, &[framed], &[bare + 1; 100], &[0; 64_900]);
    assert_eq!(functions(&scratch, "perf.data").iter().filter(|name| *name == "bare").count(), 100);

    scratch.perfpipe("unwind -o unwound.data").succeeds();
    let kept = functions(&scratch, "unwound.data");
    // About 70 would fit, and a chain is halved until it does.
    let callers = kept.len().saturating_sub(2).clamp(35, 70);
    assert_eq!(kept, [vec!["framed"], vec!["bare"; callers], vec!["[cut stack]"]].concat());
}
