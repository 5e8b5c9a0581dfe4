//! `lock` on a program whose waits are known, and beside perf on the guest's recordings.

use std::collections::BTreeMap;

use perfpipe_tests::{Scratch, Tool, guest, needs, tolerated};
use serde_json::Value;

/// The count, the total and the longest wait for each value of one column of `-q -x,`. Rows with the same
/// caller are added up, because perf puts the kinds of lock that one callchain waits for in one row.
fn sums(text: &str, column: usize) -> BTreeMap<String, [u64; 3]> {
    let mut sums = BTreeMap::<_, [u64; 3]>::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let cells: Vec<_> = line.split(", ").collect();
        let [count, total, longest] = [0, 1, 2].map(|at| cells[at].parse::<u64>().unwrap());
        let sum = sums.entry(cells[column].to_owned()).or_default();
        *sum = [sum[0] + count, sum[1] + total, sum[2].max(longest)];
    }
    sums
}

fn assert_agreement(scratch: &Scratch, perf: &Tool, symbols: &str) {
    let by_caller = format!("{} {}", tolerated::NO_FIXED_SKIP, tolerated::ENDS_WITH_OTHER_CALLERS);
    for (flags, column) in [(by_caller.as_str(), 5), ("-t", 4), ("-l", 4)] {
        let arguments = format!("lock contention -q -x, {symbols} {flags}");
        // perf writes its table to standard error.
        let theirs = scratch.tool(perf, &arguments).args("--output theirs").succeeds();
        let table = String::from_utf8(scratch.read("theirs")).unwrap();
        assert_eq!(
            sums(&scratch.perfpipe(&arguments).text(), column),
            sums(&table, column),
            "{flags}: {theirs}"
        );
    }
}

#[test]
fn two_threads_that_share_a_mutex_wait_as_long_as_it_is_held() {
    const ROUNDS: u64 = 3;
    const HELD: u64 = 100_000_000;
    let (Some(with_tracefs), scratch) = (needs::tracefs(), Scratch::new()) else { return };
    let has_events =
        scratch.job(with_tracefs, "test -d /sys/kernel/tracing/events/lock/contention_begin").run();
    if !(needs::holds(has_events.status.success(), "Linux 5.19 or later") && needs::kernel_samples()) {
        return;
    }
    scratch.build("shared_mutex.c");
    let record =
        scratch.job(with_tracefs, "").arg(Tool::perfpipe().path()).args("lock record ./shared_mutex");
    let elapsed: u64 = record.arg(ROUNDS.to_string()).text().trim().parse().unwrap();

    let rows = |flags| {
        let text = scratch.perfpipe("lock contention --format json -Y mutex -S tty_read").args(flags).text();
        let report: Value = serde_json::from_str(&text).unwrap();
        // A reader that has its line may also wait a moment for another of the terminal's mutexes.
        let is_long = |row: &&Value| row["wait_max_ns"].as_u64().unwrap() >= HELD;
        report["rows"].as_array().unwrap().iter().filter(is_long).cloned().collect::<Vec<_>>()
    };
    let row = &rows("")[0];
    assert!(row["caller"].as_str().unwrap().starts_with("n_tty_read+"), "{row}");
    assert_eq!((&row["contended"], &row["type"]), (&ROUNDS.into(), &"mutex".into()));
    assert!(row["wait_min_ns"].as_u64().unwrap() >= HELD, "{row}");
    assert!(row["wait_total_ns"].as_u64().unwrap() < elapsed, "{row} in {elapsed} ns");
    assert_eq!(rows("-l")[0]["wait_total_ns"], row["wait_total_ns"]);
    let threads = rows("-t");
    assert_eq!(threads.iter().map(|row| &row["comm"]).collect::<Vec<_>>(), ["shared_mutex"; ROUNDS as usize]);

    let Some(perf) = Tool::new_perf() else { return };
    assert_agreement(&scratch, &perf, "");
    let [ours, perfs] =
        [&Tool::perfpipe(), &perf].map(|tool| scratch.tool(tool, "script -F trace:event,trace").text());
    assert!(ours.contains("MUTEX") && ours.split_whitespace().eq(perfs.split_whitespace()), "{ours}{perfs}");
}

#[test]
fn the_figures_of_the_guest_are_those_of_perf() {
    for profiler in ["perf", "perfpipe"] {
        let Some((perf, scratch)) = Tool::new_perf().zip(guest::kernel_recording(profiler, "lock")) else {
            return;
        };
        assert_agreement(&scratch, &perf, "--kallsyms kallsyms");
        scratch.perf("lock contention --kallsyms kallsyms").succeeds();
    }
}
