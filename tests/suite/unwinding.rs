//! Stacks from the places that are hard to unwind, what is said about short ones, and bad binaries.

use std::fs;

use perfpipe_tests::{Counts, Outcome, Scratch, Tool, needs, parse_folded};

pub type Stacks = Counts<Vec<String>>;

pub const CUT: &str = "[cut stack]";
pub const NO_FRAME_POINTERS: &str = "-fomit-frame-pointer";

/// Records one sample for each page fault. They come in bursts, and only root may lock a large ring.
pub fn record_faults(scratch: &Scratch, arguments: &str) {
    let ring = if rustix::process::geteuid().is_root() { "-m 8M" } else { "" };
    scratch.perfpipe("record -N -e page-faults:u -c 1").args(ring).args(arguments).succeeds();
}

fn record_places(scratch: &Scratch, options: &str, places: &str) {
    scratch.build_as("places", "places.c", options);
    scratch.record(&Tool::perfpipe(), &format!("-F 999 --call-graph dwarf,8192 ./places {places}"));
}

fn folded(scratch: &Scratch) -> (Stacks, Outcome) {
    let report = scratch.perfpipe("report --no-inline --format folded").succeeds();
    (parse_folded(&report.text()), report)
}

/// The stacks that have `function`, without their commands. There must be some.
#[track_caller]
fn through<'a>(stacks: &'a Stacks, function: &str) -> Vec<&'a [String]> {
    let found: Vec<_> =
        stacks.keys().map(|stack| &stack[1..]).filter(|stack| stack.iter().any(|f| f == function)).collect();
    assert!(!found.is_empty(), "nothing is in {function}: {stacks:#?}");
    found
}

fn has(stack: &[String], frames: &[&str]) -> bool {
    stack.windows(frames.len()).any(|window| window == frames)
}

/// Each stack that has `function` starts at `_start`, and has `frames` in a row.
#[track_caller]
fn assert_whole(stacks: &Stacks, function: &str, frames: &[&str]) {
    for stack in through(stacks, function) {
        assert!(stack[0] == "_start" && has(stack, frames), "expected _start and {frames:?} in {stack:?}");
    }
}

#[test]
fn a_signal_handler_leads_back_to_the_interrupted_code() {
    for options in ["", "-static"] {
        let scratch = Scratch::new();
        record_places(&scratch, &format!("{NO_FRAME_POINTERS} {options}"), "signal");
        let (stacks, _) = folded(&scratch);
        assert_whole(&stacks, "leaf", &["handler", "leaf"]);
        assert_whole(&stacks, "leaf", &["interrupted"]);
        if options == "-static" && cfg!(target_arch = "x86_64") {
            assert_whole(&stacks, "leaf", &["__restore_rt", "handler"]);
        }
    }
}

#[test]
fn a_signals_own_stack_ends_at_the_interrupted_instruction_and_says_so() {
    let scratch = Scratch::new();
    record_places(&scratch, "-static -fomit-frame-pointer", "altstack");
    let (stacks, report) = folded(&scratch);
    for stack in through(&stacks, "leaf") {
        assert!(
            stack[0] == CUT && stack[1].contains("kill") && stack[3..5] == ["handler", "leaf"],
            "{stack:?}"
        );
    }
    assert!(report.stderr.contains("a signal's own stack") && !report.stderr.contains("cut at"), "{report}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_instruction_of_a_stub_and_of_a_realigned_frame_has_its_callers() {
    for linker in ["bfd", "lld", "mold"] {
        for binding in ["-z lazy", "-z now", "-z lazy -z ibtplt -fcf-protection"] {
            // lld has another name for that option.
            let binding = if linker == "lld" { &binding.replace("ibtplt", "force-ibt") } else { binding };
            let scratch = Scratch::new();
            let options = format!("{NO_FRAME_POINTERS} -fuse-ld={linker} {binding}");
            scratch.build_as("stepper", "stepper.c", &options);
            record_faults(&scratch, "--call-graph dwarf,16384 ./stepper");
            let (stacks, _) = folded(&scratch);
            let steps = stacks.regroup(|stack| (stack.last()? == "on_step").then(|| stack.clone()));
            assert_whole(&steps, "on_step", &["main", "outer", "stepped"]);
            assert_whole(&steps, "getppid@plt", &["stepped", "realigned", "getppid@plt"]);
            for stack in steps.keys() {
                // Between `stepped` and the way back from the handler.
                let inner = &stack[stack.iter().position(|f| f == "stepped").unwrap() + 1..stack.len() - 2];
                let calls = inner.iter().filter(|f| *f == "realigned" || *f == "stepped").count();
                assert!(inner.is_empty() || (inner[0] == "realigned" && calls == 1), "{options}: {stack:?}");
            }
        }
    }
}

#[test]
fn the_vdso_leads_back_to_its_caller() {
    let scratch = Scratch::new();
    record_places(&scratch, NO_FRAME_POINTERS, "vdso");
    let in_vdso = scratch.perfpipe("report --no-inline --format folded --dsos [vdso]").text();
    assert_whole(&parse_folded(&in_vdso), "reads_clock", &["main", "reads_clock"]);
    assert!(in_vdso.lines().all(|stack| stack.contains("reads_clock")), "{in_vdso}");
}

#[test]
fn threads_have_whole_stacks_of_their_own() {
    let scratch = Scratch::new();
    record_places(&scratch, "-static -fomit-frame-pointer", "threads");
    for stack in through(&folded(&scratch).0, "leaf") {
        assert!(
            stack[0].contains("clone") && stack[1..4] == ["start_thread", "in_thread", "leaf"],
            "{stack:?}"
        );
    }
}

#[test]
fn a_system_call_has_the_kernels_frames_under_the_programs() {
    if needs::kernel_samples() {
        let scratch = Scratch::new();
        record_places(&scratch, NO_FRAME_POINTERS, "syscall");
        assert_whole(&folded(&scratch).0, "vfs_read", &["main", "reads_zeros"]);
    }
}

/// Both go through the 32-bit vDSO, which is not the one that report has.
#[test]
fn a_32_bit_program_has_whole_stacks_in_signals_and_system_calls() {
    if needs::x86_32_bit() && needs::kernel_samples() {
        let scratch = Scratch::new();
        // The kernel's headers serve both sizes, but only `gcc-multilib` tells the compiler so.
        let options = "-m32 -fomit-frame-pointer -idirafter /usr/include/x86_64-linux-gnu";
        record_places(&scratch, options, "signal siginfo syscall");
        let (stacks, _) = folded(&scratch);
        assert_whole(&stacks, "vfs_read", &["main", "reads_zeros"]);
        assert_whole(&stacks, "leaf", &["interrupted"]);
    }
}

#[test]
fn cut_stacks_are_counted_and_the_advice_makes_them_whole() {
    let scratch = Scratch::new();
    record_places(&scratch, NO_FRAME_POINTERS, "deep");
    let (stacks, report) = folded(&scratch);
    assert!(through(&stacks, "leaf").iter().all(|stack| stack[..2] == [CUT, "descend"]), "{stacks:#?}");
    let advice =
        report.stderr.split_once("were cut at 8 KB: record with ").unwrap_or_else(|| panic!("{report}"));
    assert!(advice.0.contains("% of stacks"), "{report}");

    scratch.record(
        &Tool::perfpipe(),
        &format!("-F 999 {} ./places deep", advice.1.split_once(", or ").unwrap().0),
    );
    let (stacks, report) = folded(&scratch);
    assert_whole(&stacks, "leaf", &[&["main"][..], &["descend"; 20], &["leaf"]].concat());
    assert!(!report.stderr.contains("cut at"), "{report}");
}

#[test]
fn frame_pointers_go_on_where_the_copy_ends() {
    let scratch = Scratch::new();
    record_places(&scratch, "", "deep");
    let (stacks, _) = folded(&scratch);
    // A sample in the C library has no chain to go on with, and neither has one in a prologue.
    let in_leaf = stacks.regroup(|stack| (stack.last()? == "leaf").then(|| stack.clone()));
    in_leaf.assert_has(&[&["main"][..], &["descend"; 20], &["leaf"]].concat());
    for stack in through(&stacks, "leaf") {
        let depth = stack.iter().filter(|frame| *frame == "descend").count();
        assert!(
            stack[..2] == [CUT, "descend"] || (depth == 20 && has(stack, &["main", "descend"])),
            "{stack:?}"
        );
    }
}

/// The maps of data are recorded along with copied stacks.
#[test]
#[cfg(target_arch = "x86_64")]
fn the_address_of_data_is_never_taken_for_a_caller() {
    let scratch = Scratch::new();
    scratch.build("places.c");
    scratch.record(&Tool::perf(), "-F 999 -d --call-graph dwarf ./places baits");
    let (stacks, report) = folded(&scratch);
    for stack in through(&stacks, "misleads") {
        assert!(stack[..2] == [CUT, "misleads"] || stack[0] == "_start", "{stack:?}");
    }
    assert!(report.stderr.contains("no unwind rules or frame pointer"), "{report}");
}

#[test]
fn the_number_of_threads_changes_nothing() {
    let scratch = Scratch::new();
    scratch.build_as("places", "places.c", NO_FRAME_POINTERS);
    // Enough samples for one worker to take them in several waves.
    let places = "./places signal altstack vdso syscall threads deep";
    scratch.record(&Tool::perfpipe(), &format!("-F 7999 --call-graph dwarf,8192 {places}"));
    for command in ["report --format folded", "script", "unwind -o -"] {
        let [one, many] = [1, 5].map(|jobs| scratch.perfpipe(&format!("{command} -j {jobs}")).succeeds());
        assert!(one.stdout == many.stdout && one.stderr == many.stderr, "{one}\n{many}");
    }
}

fn record_libraries(scratch: &Scratch, count: usize) {
    scratch.build_as("libraries", "libraries.c", NO_FRAME_POINTERS);
    scratch.build_as("lib0.so", "libraries.c", "-DLIBRARY -shared -fPIC -fomit-frame-pointer");
    for number in 1..count {
        fs::copy(scratch.path("lib0.so"), scratch.path(&format!("lib{number}.so"))).unwrap();
    }
    record_faults(scratch, &format!("--call-graph dwarf,1024 ./libraries {count}"));
}

#[test]
fn thousands_of_libraries_need_few_descriptors() {
    let scratch = Scratch::new();
    record_libraries(&scratch, 2000);
    let limited = "ulimit -n 24 && exec \"$0\" report --format folded";
    let report = scratch.job("sh", "-c").arg(limited).arg(Tool::perfpipe().path()).succeeds();
    let stacks = parse_folded(&report.text());
    assert_whole(&stacks, "leaf", &["main", "in_library", "leaf"]);
    // A busy machine may lose some.
    assert!(stacks.regroup(|stack| (stack.last()? == "leaf").then_some(())).total() > 500, "{report}");
}

#[test]
fn a_bad_file_at_a_mapped_path_costs_only_its_own_frames() {
    let scratch = Scratch::new();
    record_libraries(&scratch, 5);
    let library = scratch.read("lib0.so");
    scratch.job("sh", "-c").arg("rm lib1.so lib2.so; mkfifo lib1.so; ln -s /dev/zero lib2.so").succeeds();
    scratch.write("lib3.so", &library[..100]);
    scratch.write("lib4.so", [&library[..20], &vec![0xff; library.len()]].concat());
    let (stacks, report) = folded(&scratch);
    stacks.assert_has(&["main", "in_library", "leaf"]);
    let lost =
        stacks.regroup(|stack| (stack.last()? == "leaf" && !has(stack, &["in_library"])).then_some(()));
    assert_eq!(lost.total(), 4, "{stacks:#?}");
    for name in ["lib1.so", "lib2.so", "lib3.so", "lib4.so"] {
        assert!(report.stderr.contains(name), "expected a warning about {name}: {report}");
    }
}

#[test]
fn damaged_unwind_tables_and_debug_sections_never_stop_a_report() {
    let scratch = Scratch::new();
    record_libraries(&scratch, 300);
    let library = scratch.read("lib0.so");
    // Padding is most of the file, and harming it would show nothing.
    let used: Vec<usize> = (0..library.len()).filter(|&at| library[at] != 0).collect();
    for number in 1..300 {
        let mut damaged = library.clone();
        for round in 1..=8 {
            damaged[used[number * round * 7919 % used.len()]] ^= 0x80 >> (number % 8) | round as u8;
        }
        scratch.write(&format!("lib{number}.so"), damaged);
    }
    let stacks = parse_folded(&scratch.perfpipe("report --format folded").text());
    stacks.assert_has(&["main", "in_library", "leaf"]);
    assert_eq!(stacks.regroup(|stack| (stack.last()? == "leaf").then_some(())).total(), 300);
}
