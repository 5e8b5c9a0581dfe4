//! `record --off-cpu` on programs that measure their own waits.

use std::time::Instant;

use perfpipe_tests::guest::kernel_recording;
use perfpipe_tests::{Scratch, Tool, needs};

const MS: u64 = 1_000_000;
/// Part of a call that waits is spent on a CPU, and a loaded host can stretch that part.
const SLACK: u64 = 25 * MS;

/// The nanoseconds of the folded stacks that have all these words.
fn time_in(folded: &str, words: &[&str]) -> u64 {
    let lines = folded.lines().filter(|line| words.iter().all(|word| line.contains(word)));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_sleep_and_a_shared_mutex_take_as_long_as_the_program_measured() {
    if !needs::kernel_samples() {
        return;
    }
    let scratch = Scratch::new();
    scratch.build("waits.c");
    let measured = scratch.perfpipe("record -N -z --off-cpu -F 500 --call-graph dwarf,4096 ./waits").text();
    let measured: Vec<u64> = measured.split_whitespace().map(|time| time.parse().unwrap()).collect();
    let folded = scratch.perfpipe("report --wall-clock --format folded --no-inline").text();
    for (caller, call, measured) in
        [(";nap;", "nanosleep", measured[0]), (";contend;", "mutex_lock", measured[1])]
    {
        let asleep = time_in(&folded, &[caller, call, "[sleeping]"]);
        let preempted = time_in(&folded, &[caller, "[preempted]"]);
        assert!(
            asleep <= measured && asleep + preempted + SLACK >= measured,
            "{measured} in {caller}:\n{folded}"
        );
    }
    assert!(time_in(&folded, &[";main;compute "]) > 0, "{folded}");
    for perf in [Some(Tool::perf()), Tool::new_perf()].into_iter().flatten() {
        let events = scratch.tool(&perf, "script -F event -G").text();
        assert!(events.contains("cpu-clock") && events.contains("offcpu-switches"), "{events}");
    }
}

#[test]
fn a_process_that_never_wakes_waits_for_the_whole_recording() {
    let scratch = Scratch::new();
    scratch.build("waits.c");
    let mut waiter = scratch.job("./waits", "forever").spawn();
    let state = format!("/proc/{}/stat", waiter.pid());
    waiter.await_message("forever");
    waiter.await_that(|| std::fs::read_to_string(&state).unwrap().contains(") S "));
    let start = Instant::now();
    let record = scratch.perfpipe(&format!("record -N --off-cpu -o - -p {} sleep 0.1", waiter.pid()));
    let folded = record.pipe(scratch.perfpipe("report -i - --wall-clock --format folded")).text();
    let waited = time_in(&folded, &["waits;", ";main;", "[in "]);
    assert!((100 * MS..start.elapsed().as_nanos() as u64).contains(&waited), "{folded}");
}

#[test]
fn a_partial_view_of_the_switches_is_refused() {
    for flag in ["-C 0", "--overwrite"] {
        let refusal = Scratch::new().perfpipe(&format!("record --off-cpu {flag} true")).run();
        refusal.assert_refusal(&["must see every switch"]);
    }
}

#[test]
fn a_whole_machine_has_neither_idle_time_nor_waits_after_an_exit() {
    let Some(scratch) = kernel_recording("perfpipe", "offcpu") else { return };
    let report = scratch.perfpipe("report --kallsyms kallsyms --wall-clock --format folded").succeeds();
    let folded = report.text();
    assert!(time_in(&folded, &["nanosleep", "[sleeping]"]) > 0, "{folded}");
    assert_eq!(time_in(&folded, &["swapper"]), 0, "{folded}");
    // A tick of the clock may still catch a thread on its way out, and that is CPU time.
    for wait in ["[sleeping]", "[preempted]"] {
        assert_eq!(time_in(&folded, &["do_task_dead", wait]), 0, "{folded}");
    }
    assert!(!report.stderr.contains("left out"), "{report}");
}

#[test]
fn a_user_who_may_not_sample_the_kernel_gets_times_without_stacks() {
    let Some(scratch) = kernel_recording("perfpipe", "offcpu-user") else { return };
    let report = scratch.perfpipe("report --event offcpu-time --format folded").succeeds();
    assert!(time_in(&report.text(), &["busy_kernel;[sleeping]"]) > 0, "{}", report.text());
    assert!(report.stderr.contains("have no stacks"), "{report}");
}
