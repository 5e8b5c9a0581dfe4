//! Programs that run perf get what they need from perfpipe in its place.

use perfpipe_tests::{Job, Scratch, Tool, needs};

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
