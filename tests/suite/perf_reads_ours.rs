//! Real perf, old and new, opens what each stage writes, as a file and as a pipe.

use perfpipe_tests::{Scratch, Table, Tool};

use crate::stages::{record_synth_and_merge, start_app};

const LEAF: &[&str] = &["app", "app", "leaf"];

with_each_perf!(a_finished_recording, a_piped_recording, raw_and_merged_parts, a_description_of_tasks);

/// perf goes on after most faults in a file, and only warns.
#[track_caller]
fn assert_no_complaint(scratch: &Scratch, perf: &Tool, file: &str) {
    scratch.tool(perf, "inject -o injected.data -i").arg(file).succeeds();
    for command in ["report --stats -i", "report --header-only -i", "evlist -v -i", "script -i"] {
        let outcome = scratch.tool(perf, command).arg(file).succeeds();
        assert!(!outcome.stdout.is_empty() || command.starts_with("script"), "no output: {outcome}");
        assert!(outcome.stderr.is_empty(), "{outcome}");
    }
}

fn a_finished_recording(perf: &Tool) {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe("record -g ./app").succeeds();
    assert_no_complaint(&scratch, perf, "perf.data");
    let samples = scratch.samples(perf, "perf.data");
    samples.assert_has(LEAF);
    assert_eq!(samples.total(), scratch.samples(&Tool::perfpipe(), "perf.data").total());
    assert!(scratch.tool(perf, "buildid-list").text().lines().any(|line| line.ends_with("/app")));
}

fn a_piped_recording(perf: &Tool) {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let record = scratch.perfpipe("record -g -o - ./app");
    Table::of(record.pipe(scratch.tool(perf, "report -i -"))).samples().assert_has(LEAF);
}

fn raw_and_merged_parts(perf: &Tool) {
    let scratch = Scratch::new();
    record_synth_and_merge(&scratch);
    assert_no_complaint(&scratch, perf, "raw.data");
    assert_no_complaint(&scratch, perf, "perf.data");
    let merged = scratch.samples(perf, "perf.data");
    merged.assert_has(LEAF);
    assert_eq!(merged.total(), scratch.samples(perf, "raw.data").total());

    let merge = scratch.perfpipe("merge -o - tasks.data raw.data");
    let piped = Table::of(merge.pipe(scratch.tool(perf, "report --no-children -i -"))).samples();
    piped.assert_has(LEAF);
    assert_eq!(piped.total(), merged.total());
}

fn a_description_of_tasks(perf: &Tool) {
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    let synth = |output| scratch.perfpipe(&format!("synth -p {} -o {output}", app.pid()));
    let script = |input| scratch.tool(perf, "script --show-task-events --show-mmap-events -i").arg(input);
    synth("tasks.data").succeeds();
    assert_no_complaint(&scratch, perf, "tasks.data");
    for text in [script("tasks.data").text(), synth("-").pipe(script("-")).text()] {
        assert!(text.contains(&format!("PERF_RECORD_COMM: app:{0}/{0}", app.pid())), "{text}");
        assert!(
            text.lines().any(|line| line.contains("PERF_RECORD_MMAP2") && line.ends_with("/app")),
            "{text}"
        );
    }
}

with_each_perf!(unwinds_our_copied_stacks_with_each_frame_once);

fn unwinds_our_copied_stacks_with_each_frame_once(perf: &Tool) {
    let scratch = Scratch::new();
    let app = crate::stages::start_app(&scratch);
    let attach = format!("-p {} -- {}", app.pid(), crate::stages::wait_for_work(&scratch, &app));
    for target in [&attach, "./app"] {
        scratch
            .perfpipe("record -N -e cpu-clock:u -F 200 -k mono --call-graph dwarf,8192")
            .args(target)
            .succeeds();
        let script = scratch.tool(perf, "script --no-inline -F ip,sym").text();
        let stacks: Vec<_> = script.split("\n\n").filter(|stack| stack.contains(" leaf")).collect();
        let is_whole = |stack: &&str| stack.matches(" one_round").count() == 1 && stack.contains(" _start");
        assert!(!stacks.is_empty() && stacks.iter().all(is_whole), "{target}: {script}");
    }
}
