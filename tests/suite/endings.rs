//! How a recording ends, and what it leaves on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use perfpipe_tests::{Running, Scratch, Tool};
use rustix::process::Signal;

fn record_forever(scratch: &Scratch) -> Running {
    scratch.build("app.c");
    let mut record = scratch.perfpipe("record -g ./app forever").spawn();
    record.await_message("ready");
    record
}

#[track_caller]
fn assert_finished(scratch: &Scratch) {
    assert_eq!(scratch.files(), [".debug", "app", "perf.data"]);
    let report = scratch.perfpipe("report").succeeds();
    assert!(!report.stderr.contains("stopped"), "{report}");
    scratch.samples(&Tool::perf(), "perf.data").assert_has(&["app", "app", "leaf"]);
}

#[test]
fn ctrl_c_finishes_the_file() {
    let scratch = Scratch::new();
    let record = record_forever(&scratch);
    record.press_ctrl_c();
    record.finish();
    assert_finished(&scratch);
}

#[test]
fn a_signal_for_the_recorder_alone_finishes_the_file() {
    for signal in [Signal::INT, Signal::TERM] {
        let scratch = Scratch::new();
        let record = record_forever(&scratch);
        record.signal(signal);
        record.finish();
        assert_finished(&scratch);
    }
}

#[test]
fn the_workloads_exit_status_is_passed_on() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let record = scratch.perfpipe("record sh -c").arg("./app; exit 42").run();
    assert_eq!(record.status.code(), Some(42), "{record}");
    assert_finished(&scratch);
}

#[test]
fn the_signal_that_kills_the_workload_is_passed_on() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let record = scratch.perfpipe("record sh -c").arg("./app; kill -USR1 $$").run();
    let as_a_shell_sees_it = record.status.code().or(record.status.signal().map(|signal| 128 + signal));
    assert_eq!(as_a_shell_sees_it, Some(128 + libc::SIGUSR1), "{record}");
    assert_finished(&scratch);
}

#[test]
fn the_workload_keeps_its_own_output_and_quiet_adds_nothing() {
    let scratch = Scratch::new();
    let record = scratch.perfpipe("record -q sh -c").arg("echo out; echo err >&2");
    let outcome = record.succeeds();
    assert_eq!((outcome.text().as_str(), outcome.stderr.as_str()), ("out\n", "err\n"));
}

#[test]
fn an_older_output_is_kept_as_old() {
    let scratch = Scratch::new();
    scratch.write("perf.data.old", "the oldest");
    scratch.perfpipe("record true").succeeds();
    let first = scratch.read("perf.data");
    scratch.perfpipe("record true").succeeds();
    assert_eq!(scratch.files(), [".debug", "perf.data", "perf.data.old"]);
    assert!(scratch.read("perf.data.old") == first && scratch.read("perf.data") != first);
}

#[test]
fn only_the_owner_may_read_a_recording_whatever_the_umask() {
    let scratch = Scratch::new();
    let script = "umask 0 && echo open >whole.data
        \"$0\" record -o whole.data true && \"$0\" record --synth=no -o raw.data true &&
        \"$0\" synth -p $$ -o tasks.data && \"$0\" merge -o merged.data tasks.data raw.data";
    scratch.job("sh", "-c").arg(script).arg(Tool::perfpipe().path()).succeeds();
    for file in ["whole.data", "raw.data", "tasks.data", "merged.data"] {
        assert_eq!(fs::metadata(scratch.path(file)).unwrap().permissions().mode() & 0o777, 0o600, "{file}");
    }
}
