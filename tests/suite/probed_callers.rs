//! The direct caller of a function that has a probe or a breakpoint at its entry.

use std::path::Path;

use perfpipe_tests::{Counts, Scratch, Tool, needs, parse_folded};

pub const OF_BARE: [&str; 3] = ["outer;direct;bare", "outer;direct;framed;bare", "outer;pointed_at;bare"];
pub const OF_RECURSIVE: [&str; 3] = [
    "outer;direct;recursive",
    "outer;direct;recursive;recursive",
    "outer;direct;recursive;recursive;recursive",
];
/// Where the top of the stack is not recorded, nothing names a function that was called through a pointer.
const OF_BARE_BY_CODE: [&str; 3] = [OF_BARE[0], OF_BARE[1], "outer;[missing caller];bare"];

/// Asserts that each of these stacks is there once, above `main`. Gives the warnings.
#[track_caller]
pub fn assert_stacks(scratch: &Scratch, arguments: &str, right: &[&str]) -> String {
    let report = scratch.perfpipe("report --format folded --weight samples").args(arguments).succeeds();
    let above_main = |stack: &Vec<String>| Some(stack.rsplit(|name| name == "main").next()?.join(";"));
    let right = Counts::from_iter(right.iter().map(|&stack| (stack.to_owned(), 1)));
    parse_folded(&report.text()).regroup(above_main).assert_equals(&right);
    report.stderr
}

fn with_program() -> Option<Scratch> {
    let has_uprobes = Path::new("/sys/bus/event_source/devices/uprobe").exists();
    (needs::x86_64() && needs::root() && needs::holds(has_uprobes, "uprobes")).then(|| {
        let scratch = Scratch::new();
        scratch.build_as("calls", "calls.c", "-no-pie");
        scratch
    })
}

fn breakpoint(scratch: &Scratch, function: &str) -> String {
    let symbols = scratch.job("nm", "calls").text();
    let address = symbols.lines().find_map(|line| line.strip_suffix(&format!(" T {function}"))).unwrap();
    format!("mem:0x{address}:x")
}

/// The kernel may add the caller of `recursive` by itself, because that starts with a push of the frame pointer.
#[test]
fn our_recordings_have_each_caller_once() {
    let Some(scratch) = with_program() else { return };
    for (function, right) in [("bare", OF_BARE), ("recursive", OF_RECURSIVE)] {
        for event in [format!("uprobe:calls:{function}"), breakpoint(&scratch, function)] {
            for method in ["-g", "--call-graph fp", "--call-graph dwarf,4096"] {
                scratch.perfpipe(&format!("record -N --synth=no {method} -e {event} ./calls")).succeeds();
                let warnings = assert_stacks(&scratch, "", &right);
                assert!(!warnings.contains("of stacks"), "{event} {method}: {warnings}");
            }
            scratch.perfpipe("unwind -o unwound.data").succeeds();
            assert_stacks(&scratch, "-i unwound.data", &right);
        }
    }
}

with_each_perf!(the_top_of_the_stack_adds_no_frames_in_perf, perfs_recordings_are_mended_from_the_code);

fn the_top_of_the_stack_adds_no_frames_in_perf(perf: &Tool) {
    let Some(scratch) = with_program() else { return };
    scratch.perfpipe("record -N --synth=no --call-graph fp -e uprobe:calls:bare ./calls").succeeds();
    let frames = scratch.tool(perf, "script -F ip,sym").text();
    assert_eq!([" bare\n", " main\n"].map(|name| frames.matches(name).count()), [3, 3], "{frames}");
}

fn perfs_recordings_are_mended_from_the_code(perf: &Tool) {
    let Some(scratch) = with_program() else { return };
    let record = |function| {
        let event = breakpoint(&scratch, function);
        scratch.tool(perf, &format!("record -N --no-bpf-event -g -c 1 -e {event} ./calls")).succeeds();
    };
    record("recursive");
    assert_stacks(&scratch, "", &OF_RECURSIVE);
    record("bare");
    assert_stacks(&scratch, "", &OF_BARE_BY_CODE);
    let event = breakpoint(&scratch, "bare");
    scratch
        .tool(perf, &format!("record -N --no-bpf-event -g -c 1 -e {event} sh -c"))
        .arg("./calls; ./calls")
        .succeeds();
    scratch.perfpipe("report -o stored.profile").succeeds();
    for input in ["", "-i stored.profile"] {
        let warnings = scratch.perfpipe("report").args(input).succeeds().stderr;
        assert!(warnings.contains("33% of stacks (2) lack the caller of the probed function"), "{warnings}");
    }
}

#[test]
fn a_stripped_program_has_the_same_call_sites() {
    let Some(scratch) = with_program() else { return };
    let event = breakpoint(&scratch, "bare");
    scratch.perf(&format!("record -N --no-bpf-event -g -c 1 -e {event} ./calls")).succeeds();
    let addresses = scratch.perfpipe("script --no-inline -F ip").text();
    scratch.job("strip", "calls").succeeds();
    assert_eq!(scratch.perfpipe("script --no-inline -F ip").text(), addresses);
}

/// With registers, `--call-graph fp` leaves out the top of the stack, as perf always does.
#[test]
fn a_caller_that_the_kernel_has_added_is_not_doubled() {
    let Some(scratch) = with_program() else { return };
    for (function, right) in [("bare", &OF_BARE_BY_CODE[..]), ("framed", &["outer;direct;framed"])] {
        let event = format!("uprobe:calls:{function}");
        scratch.perfpipe(&format!("record -N --call-graph fp --user-regs=sp -e {event} ./calls")).succeeds();
        assert_stacks(&scratch, "", right);
    }
}
