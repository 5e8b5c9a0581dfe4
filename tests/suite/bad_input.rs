//! What a user can get wrong gives one clear message, and leaves no file behind.

use perfpipe_tests::{Scratch, Tool, needs};

/// Above the highest id that Linux can give out. That of a process which has ended could be reused.
const DEAD_PID: &str = "4194305";

#[track_caller]
fn assert_readers_refuse(scratch: &Scratch, file: &str, reason: &str) {
    let before = scratch.files();
    for reader in ["report -o out.txt -i", "report -i", "merge -o out.data"] {
        scratch.perfpipe(reader).arg(file).run().assert_refusal(&[file, reason]);
    }
    assert_eq!(scratch.files(), before);
}

#[track_caller]
fn assert_refused_without_a_trace(command: &str, words: &[&str]) {
    let scratch = Scratch::new();
    scratch.write("perf.data", "precious");
    scratch.perfpipe(command).run().assert_refusal(words);
    assert_eq!(scratch.files(), ["perf.data"]);
    assert_eq!(scratch.read("perf.data"), b"precious");
}

fn recording_of_app(scratch: &Scratch) -> Vec<u8> {
    scratch.build("app.c");
    scratch.record(&Tool::perfpipe(), "-g ./app");
    scratch.read("perf.data")
}

#[test]
fn a_missing_file() {
    let scratch = Scratch::new();
    scratch.perfpipe("report").run().assert_refusal(&["perf.data", "does not exist"]);
    scratch.perfpipe("merge -o out.data absent.data").run().assert_refusal(&["absent.data", "No such file"]);
    assert!(scratch.files().is_empty());
}

#[test]
fn an_empty_file_or_pipe() {
    let scratch = Scratch::new();
    scratch.write("zero.data", "");
    assert_readers_refuse(&scratch, "zero.data", "empty");
    scratch.job("true", "").pipe(scratch.perfpipe("report -i -")).run().assert_refusal(&["empty"]);
}

#[test]
fn a_foreign_file() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.write("notes.txt", "These are notes, and no recording.\n");
    assert_readers_refuse(&scratch, "app", "not a perf.data");
    assert_readers_refuse(&scratch, "notes.txt", "not a perf.data");
}

#[test]
fn a_file_cut_in_its_header() {
    let scratch = Scratch::new();
    scratch.write("cut.data", &recording_of_app(&scratch)[..60]);
    assert_readers_refuse(&scratch, "cut.data", "offset");
}

#[test]
fn a_file_cut_in_its_samples_gives_the_whole_ones_and_a_warning() {
    let scratch = Scratch::new();
    let whole = recording_of_app(&scratch);
    let header_word = |at: usize| u64::from_ne_bytes(whole[at..at + 8].try_into().unwrap()) as usize;
    let (data_offset, data_size) = (header_word(40), header_word(48));
    // Records are whole words, so an odd length ends inside one.
    scratch.write("cut.data", &whole[..(data_offset + data_size / 2) | 1]);

    let report = scratch.perfpipe("report -i cut.data").succeeds();
    assert_eq!(report.stderr.matches("cut short").count(), 1, "{report}");
    let [cut, all] = ["cut.data", "perf.data"].map(|file| scratch.samples(&Tool::perfpipe(), file).total());
    assert!(0 < cut && cut < all, "{cut} samples of {all}");
}

#[test]
fn a_file_cut_anywhere_is_never_passed_off_as_whole() {
    let scratch = Scratch::new();
    scratch.record(&Tool::perfpipe(), "true");
    let whole = scratch.read("perf.data");
    let usual = scratch.perfpipe("report --kallsyms /dev/null").succeeds().stderr;
    for length in (1..whole.len()).step_by(whole.len() / 20) {
        scratch.write("cut.data", &whole[..length]);
        for reader in ["report --kallsyms /dev/null -i", "merge -o out.data"] {
            let outcome = scratch.perfpipe(reader).arg("cut.data").run();
            if outcome.status.success() {
                assert!(
                    outcome.stderr.contains("warning") && outcome.stderr != usual,
                    "at {length}: {outcome}"
                );
            } else {
                outcome.assert_refusal(&["cut.data"]);
            }
        }
    }
}

#[test]
fn an_unknown_event() {
    assert_refused_without_a_trace("record -e cycels touch ran", &["cycels"]);
}

#[test]
fn a_dead_pid() {
    for command in ["record -p", "record -t", "synth -o perf.data -p"] {
        assert_refused_without_a_trace(&format!("{command} {DEAD_PID}"), &[DEAD_PID]);
    }
}

#[test]
fn a_workload_that_does_not_exist() {
    let scratch = Scratch::new();
    let outcome = scratch.perfpipe("record -e cpu-clock:u ./absent").run();
    assert!(!outcome.status.success() && outcome.stderr.contains("./absent"), "{outcome}");
    assert_eq!((outcome.stderr.lines().count(), scratch.files()), (1, vec![]), "{outcome}");
}

#[test]
fn an_output_that_cannot_be_made() {
    assert_refused_without_a_trace(
        "record -e cpu-clock:u -o absent/out.data touch ran",
        &["absent/out.data"],
    );
}

#[test]
fn an_unknown_command() {
    assert_refused_without_a_trace("recrod", &["recrod", "--help"]);
}

#[test]
fn a_denied_perf_event_open() {
    let scratch = Scratch::new();
    scratch.build_as("deny", "deny_perf_events.c", "");
    for errno in [libc::EACCES, libc::EPERM, libc::ENOSYS] {
        let denied = scratch.job(scratch.path("deny"), &errno.to_string()).arg(Tool::perfpipe().path());
        denied.args("record touch ran").run().assert_refusal(&["perf_event"]);
        assert_eq!(scratch.files(), ["deny"]);
    }
}

#[test]
fn a_list_of_kernel_symbols_that_comes_through_a_pipe_is_read_once() {
    if !needs::kernel_samples() {
        return;
    }
    let scratch = Scratch::new();
    let record = "record -q -e cpu-clock -o - dd if=/dev/zero of=/dev/null count=500000";
    scratch.perfpipe(record).stdout(std::fs::File::create(scratch.path("pipe.data")).unwrap()).succeeds();
    let report = r#"cat pipe.data | "$0" report -i - --kallsyms <(echo 0000000000000000 T _text)"#;
    let report = scratch.job("bash", "-c").arg(report).arg(Tool::perfpipe().path()).succeeds();
    assert!(report.stderr.contains("hides its addresses"), "{report}");
}
