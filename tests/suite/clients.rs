//! Programs that run perf get what they need from perfpipe in its place.

use std::os::unix::fs::symlink;

use perfpipe_common::abi::{BranchFormat, SampleFormat as F};
use perfpipe_common::records::{BranchStack, SampleTail};
use perfpipe_common::{ByteOrder, EventAttr, Words};
use perfpipe_tests::{Job, Scratch, Tool, needs};

use crate::made_up::{MadeUp, bytes_of};

const PROFGEN: (&str, &str) =
    ("llvm-profgen-14", "--binary program --perfdata perf.data --format text --output result");
const PERF2BOLT: (&str, &str) = ("/usr/lib/llvm-16/bin/perf2bolt", "program -p perf.data -o result");

fn flamegraph(scratch: &Scratch, arguments: &str) -> Option<Job> {
    scratch.build("app.c");
    Some(scratch.job(needs::flamegraph()?, arguments).env("PERF", Tool::perfpipe().path()))
}

#[track_caller]
fn assert_drawn(scratch: &Scratch) {
    let picture = String::from_utf8(scratch.read("flamegraph.svg")).unwrap();
    for function in ["main", "one_round", "long_path", "short_path", "leaf"] {
        assert!(picture.contains(&format!("<title>{function} (")), "no box for {function} in {picture}");
    }
}

#[test]
fn cargo_flamegraph_draws_a_command() {
    for flags in ["", "--no-inline -z 3"] {
        let scratch = Scratch::new();
        let Some(job) = flamegraph(&scratch, flags) else { return };
        job.args("-- ./app").succeeds();
        assert_drawn(&scratch);
    }
}

#[test]
fn cargo_flamegraph_draws_what_ran_until_ctrl_c() {
    let scratch = Scratch::new();
    let Some(job) = flamegraph(&scratch, "-- ./app forever") else { return };
    let mut running = job.spawn();
    running.await_message("ready");
    running.press_ctrl_c();
    running.finish().assert_success();
    assert_drawn(&scratch);
}

#[test]
fn cargo_flamegraph_draws_a_running_process_until_ctrl_c() {
    let scratch = Scratch::new();
    let Some(job) = flamegraph(&scratch, "--pid") else { return };
    let mut app = scratch.job("./app", "forever").spawn();
    app.await_message("ready");
    let mut running = job.arg(app.pid().to_string()).spawn();
    // 200 samples with their copied stacks, which is several rounds of the program.
    running.await_growth(&scratch.path("perf.data"), 200 * 64_000);
    running.press_ctrl_c();
    running.finish().assert_success();
    assert_drawn(&scratch);
}

#[test]
fn hotspot_finds_its_options_and_they_record() {
    let scratch = Scratch::new();
    let (options, help) =
        (scratch.perfpipe("version --build-options").text(), scratch.perfpipe("record --help").text());
    assert!(options.contains("zstd: [ on  ]") && options.contains("libtraceevent: [ on  ]"), "{options}");
    assert!(help.contains("--switch-events") && help.contains("--sample-cpu"), "{help}");

    let Some(with_tracefs) = needs::tracefs() else { return };
    scratch.build("app.c");
    let flags = "record -o perf.data --call-graph dwarf,8192 --event cpu-clock --switch-events \
        --event sched:sched_switch --aio --compression-level=3 --sample-cpu --mmap-pages 16M ./app";
    scratch.job(with_tracefs, "").arg(Tool::perfpipe().path()).args(flags).succeeds();
    let stacks = scratch.perfpipe("report --format folded --event cpu-clock").text();
    assert!(stacks.contains("main;one_round;long_path;leaf"), "{stacks}");
    let header = scratch.perf("report --header-only").text();
    let version = header.lines().find_map(|line| line.strip_prefix("# perf version : ")).unwrap();
    assert!(version.split('.').next().unwrap().parse::<u32>().unwrap() > 3, "{header}");
}

#[test]
fn hotspots_parser_names_every_form_of_our_recordings() {
    let (Some(parser), scratch) = (needs::fetched("PERFPIPE_PERFPARSER"), Scratch::new()) else { return };
    scratch.build_as("app", "app.c", "-fomit-frame-pointer");
    for flags in ["-g -o perf.data", "--call-graph dwarf,4096 -o perf.data", "-g -o -"] {
        let piped = scratch.perfpipe("record -N -e cpu-clock:u").args(flags).arg("./app").succeeds().stdout;
        if !piped.is_empty() {
            scratch.write("perf.data", piped);
        }
        let samples = scratch.perfpipe("script -G -F tid").text().lines().count();
        let statistics = scratch.job(&parser, "--input perf.data --print-stats").text();
        assert!(
            samples > 20 && statistics.starts_with(&format!("samples: {samples}\n")),
            "{flags}: {statistics}"
        );
        let parsed = scratch.job(&parser, "--input perf.data").text();
        assert!(["one_round", "long_path", "short_path"].iter().all(|name| parsed.contains(name)), "{flags}");
    }
}

/// What a client makes of `perf.data` with perfpipe as `perf`. With perf itself it must make the same.
fn result_of((client, arguments): (&str, &str), flags: &str, scratch: &Scratch) -> String {
    let [ours, perfs] = [Tool::perfpipe().path(), "/usr/bin/perf".as_ref()].map(|perf| {
        let folder = Scratch::new();
        symlink(perf, folder.path("perf")).unwrap();
        let path = format!("{}:/usr/bin", folder.folder().display());
        scratch.job(client, arguments).args(flags).env("PATH", path).succeeds();
        let mut lines =
            Vec::from_iter(String::from_utf8(scratch.read("result")).unwrap().lines().map(str::to_owned));
        lines.sort();
        lines.join("\n")
    });
    assert_eq!(ours, perfs, "{client}");
    ours
}

#[test]
fn llvm_profgen_and_perf2bolt_count_the_branches_of_a_loop() {
    const BASE: u64 = 0x5555_5555_4000;
    if !needs::x86_64() {
        return;
    }
    let scratch = Scratch::new();
    scratch.build_as("program", "leaf.c", "-pie -Wl,--emit-relocs");
    let listing = scratch.job("objdump", "--no-show-raw-insn --disassemble=leaf program").text();
    let jump = Vec::from_iter(listing.lines().find(|line| line.contains("jne")).unwrap().split_whitespace());
    let [from, to] =
        [jump[0], jump[2]].map(|it| BASE + u64::from_str_radix(it.trim_end_matches(':'), 16).unwrap());
    let sample_type = F::IP | F::TID | F::BRANCH_STACK;
    let attr = EventAttr { sample_type, branch_sample_type: BranchFormat::ANY, ..EventAttr::default() };
    let (mut recording, entries) =
        (MadeUp::new(&scratch, "x86_64", attr), bytes_of([from, to, 2].repeat(16)));
    recording.map_code(BASE + 0x1000, 0x1000);
    let branches = BranchStack { entries: Words::new(&entries, ByteOrder::Little), ..BranchStack::default() };
    (0..100).for_each(|_| recording.sample(to, &[], &SampleTail { branches, ..SampleTail::default() }));
    recording.save();

    let profile = result_of(PROFGEN, "", &scratch);
    assert!(profile.contains("leaf:") && profile.contains(": 1500"), "{profile}");
    let profile = result_of(PERF2BOLT, "", &scratch);
    assert!(profile.starts_with("1 leaf ") && profile.ends_with(" 0 1600"), "{profile}");
}

#[test]
fn perf2bolt_reads_plain_samples_that_we_have_recorded() {
    let scratch = Scratch::new();
    scratch.build_as("program", "leaf.c", "-pie -Wl,--emit-relocs");
    scratch.perfpipe("record -N -e cpu-clock:u ./program").succeeds();
    assert!(result_of(PERF2BOLT, "-nl", &scratch).contains("1 leaf "));
}
