//! `trace` on real programs, live and recorded, and beside perf.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use perfpipe_tests::guest::kernel_recording;
use perfpipe_tests::{Job, Scratch, Tool, needs};
use rustix::process::Signal;
use serde_json::Value;

/// A folder with `counted_calls`, in which commands have tracefs.
struct Bench {
    scratch: Scratch,
    with_tracefs: &'static str,
}

impl Bench {
    fn new() -> Option<Bench> {
        let bench = Bench { with_tracefs: needs::tracefs()?, scratch: Scratch::new() };
        bench.scratch.build("counted_calls.c");
        Some(bench)
    }

    fn trace(&self, arguments: &str) -> Job {
        self.scratch.job(self.with_tracefs, "").arg(Tool::perfpipe().path()).arg("trace").args(arguments)
    }

    /// The trace, and the numbers that the command printed.
    fn json(&self, arguments: &str) -> (Value, Vec<u64>) {
        let printed = self.trace(&format!("-o trace.json {arguments}")).text();
        let trace = serde_json::from_slice(&self.scratch.read("trace.json")).unwrap();
        (trace, printed.split_whitespace().map(|word| word.parse().unwrap()).collect())
    }
}

fn named<'a>(list: &'a Value, name: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().filter(|item| item["name"] == name).collect()
}

fn names(list: &Value) -> BTreeSet<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

fn functions(event: &Value) -> Vec<&str> {
    let frames = event["callchain"].as_array().unwrap();
    frames.iter().map(|frame| frame["sym"].as_str().unwrap_or("?")).collect()
}

#[track_caller]
fn assert_known_answer(trace: &Value, slept: u64) {
    let rows = &trace["summary"][0]["syscalls"];
    assert_eq!(named(rows, "getppid")[0]["calls"], 1000);
    assert_eq!(named(rows, "mkdirat")[0]["errnos"], serde_json::json!([{"name": "EEXIST", "count": 7}]));
    let sleep =
        rows.as_array().unwrap().iter().find(|row| row["name"].as_str().unwrap().contains("nanosleep"));
    // The program's clock is slewed and the trace's is not, by less than a thousandth.
    let bounds = 99_900_000..slept + slept / 1000;
    assert!(bounds.contains(&sleep.unwrap()["total_ns"].as_u64().unwrap()), "{sleep:?} {slept}");
}

#[test]
fn counted_calls_and_a_sleep_give_the_known_answer_live_and_recorded() {
    let Some(bench) = Bench::new() else { return };
    let (live, printed) = bench.json("-S ./counted_calls");
    assert_known_answer(&live, printed[0]);
    assert_eq!(named(&live["events"], "getppid").len(), 1000);
    assert_eq!(live["warnings"], serde_json::json!([]));

    let printed = bench.trace("-F min record -o perf.data ./counted_calls").text();
    let recorded = bench.json("-s -i perf.data").0;
    assert_known_answer(&recorded, printed.split(' ').next().unwrap().parse().unwrap());
    assert!(recorded["summary"][0]["minor_faults"].as_u64().unwrap() >= 20);
}

#[test]
fn a_32_bit_program_has_its_own_numbering() {
    let Some(bench) = Bench::new().filter(|_| needs::x86_32_bit()) else { return };
    bench.scratch.build_as("narrow", "counted_calls.c", "-m32");
    let (trace, printed) = bench.json("-S -e getppid,mkdirat,*nanosleep*,execve ./counted_calls ./narrow");
    let busiest = serde_json::json!({"summary": [trace["summary"].as_array().unwrap().last()]});
    assert_known_answer(&busiest, printed[0]);
    // The second exec began in another thread, and under another number.
    let execs = named(&trace["events"], "execve");
    assert!(
        execs.len() == 2 && execs[1]["duration_ns"].is_u64() && execs[1]["comm"] == "narrow",
        "{execs:?}"
    );
}

#[test]
fn calls_are_chosen_by_name_group_result_and_duration() {
    let Some(bench) = Bench::new() else { return };
    let text = bench.trace("-e mkdir* --failure ./counted_calls").succeeds().stderr;
    assert_eq!(text.lines().count(), 7, "{text}");
    for line in text.lines() {
        assert!(line.contains(" mkdirat(dfd: CWD, pathname: 0x") && line.contains(", mode: 0750)"), "{line}");
        assert!(line.ends_with("= -1 EEXIST (File exists)"), "{line}");
    }
    let rest = bench.json("-e !getppid,%memory ./counted_calls").0;
    assert!(names(&rest["events"]).is_disjoint(&["getppid", "mmap", "brk"].into()), "{rest}");
    assert_eq!(named(&rest["events"], "mkdirat").len(), 7);
    let slow = bench.json("--duration 99 ./counted_calls").0;
    assert_eq!(named(&slow["events"], "clock_nanosleep").len(), 1);
    assert!(
        slow["events"]
            .as_array()
            .unwrap()
            .iter()
            .all(|call| call["duration_ns"].as_u64() >= Some(99_000_000))
    );
}

#[test]
fn callchains_faults_and_tracepoints_are_shown() {
    let Some(bench) = Bench::new() else { return };
    let (trace, _) = bench.json("--min-stack 3 --max-stack 4 -e clock_nanosleep ./counted_calls");
    let chain = functions(&trace["events"][0]);
    assert!(chain.len() == 4 && chain.ends_with(&["nap", "main"]), "{chain:?}");

    let (trace, printed) = bench.json("-F min --call-graph fp -e sched:sched_process_exec ./counted_calls");
    assert_eq!(names(&trace["events"]), ["minfault", "sched:sched_process_exec"].into());
    assert_eq!(
        named(&trace["events"], "sched:sched_process_exec")[0]["fields"]["filename"],
        "./counted_calls"
    );
    let faults = named(&trace["events"], "minfault");
    let page = rustix::param::page_size() as u64;
    for address in (0..20).map(|number| printed[1] + number * page) {
        let fault = faults.iter().find(|fault| fault["address"] == address).unwrap();
        assert_eq!(functions(fault)[..2], ["touch", "main"]);
    }
}

#[test]
fn a_command_keeps_its_streams_its_descriptors_and_its_status() {
    let Some(bench) = Bench::new() else { return };
    let script = "cat; ls /proc/$$/fd; echo own >&2; exit 42";
    let run = |job: Job| bench.scratch.job("echo", "input").pipe(job.arg(script)).run();
    let (traced, alone) = (run(bench.trace("-o trace.txt sh -c")), run(bench.scratch.job("sh", "-c")));
    assert_eq!((traced.status.code(), traced.text(), &*traced.stderr), (Some(42), alone.text(), "own\n"));
    let trace = String::from_utf8(bench.scratch.read("trace.txt")).unwrap();
    assert!(trace.contains(" exit_group(error_code: 42) ") && trace.ends_with(" = ?\n"), "{trace}");
    bench.trace("./missing").run().assert_refusal(&["./missing", "not found"]);
    bench.trace("-e opneat true").run().assert_refusal(&["opneat", "did you mean openat"]);
}

#[test]
fn lines_come_while_it_runs_and_every_ending_leaves_a_summary_and_no_child() {
    let Some(bench) = Bench::new() else { return };
    let start = |flags: &str| {
        bench.trace(flags).args("-S -e chdir sh -c").arg("echo $$; cd /; exec sleep 600").spawn()
    };
    for signal in [Some(Signal::INT), Some(Signal::TERM), None] {
        let mut running = start(if signal.is_some() { "" } else { "--max-events 1" });
        running.await_message(" chdir(");
        match signal {
            Some(Signal::INT) => running.press_ctrl_c(),
            Some(signal) => running.signal(signal),
            None => {}
        }
        let outcome = running.finish();
        assert_eq!(outcome.status.signal(), signal.map(Signal::as_raw), "{outcome}");
        assert!(signal.is_some() || outcome.status.success(), "{outcome}");
        assert!(outcome.stderr.contains("Summary of events"), "{outcome}");
        assert!(!Path::new("/proc").join(outcome.text().trim()).exists());
    }
}

#[test]
fn a_running_process_is_traced_and_left_running() {
    let Some(bench) = Bench::new() else { return };
    let mut target =
        bench.scratch.job("sh", "-c").arg("echo ready >&2; while :; do cd /; sleep 0.05; done").spawn();
    target.await_message("ready");
    let trace = bench.json(&format!("-p {} -e chdir --max-events 3", target.pid())).0;
    let calls = named(&trace["events"], "chdir");
    assert!(calls.len() == 3 && calls.iter().all(|call| call["tid"] == target.pid() && call["comm"] == "sh"));
    target.await_that(|| true);
}

/// Each thread's heading and rows. Rows with equal totals come in no fixed order in perf.
fn summary(text: &str) -> BTreeSet<(String, String)> {
    let (mut thread, mut call) = ("", "");
    let lines = text.lines().skip_while(|line| !line.contains("Summary of events"));
    let row = |line| {
        let line: &str = line;
        if line.contains(" events, ") {
            thread = line;
        }
        if !line.starts_with('\t') {
            call = line.split_whitespace().next().unwrap_or("");
        }
        (format!("{thread} {call}"), line.to_owned())
    };
    lines.map(row).collect()
}

/// The time, duration, thread, call and result of each return.
fn returns(text: &str) -> Vec<String> {
    let gist = |line: &str| {
        let (head, rest) = line.split_once(" ms): ")?;
        let (call, result) = (rest.split_once('(')?.0, rest.rsplit_once(" = ")?.1.split(' ').next()?);
        let (thread, name) = (call.split(' ').next()?, call.rsplit(' ').next()?);
        Some(format!("{head} {thread} {name} {result}"))
    };
    text.lines().filter_map(gist).collect()
}

#[test]
fn the_guests_recordings_give_the_figures_of_perf() {
    let (Some(perf), Some(with_tracefs)) = (Tool::new_perf(), needs::tracefs()) else { return };
    for profiler in ["perf", "perfpipe"] {
        let Some(scratch) = kernel_recording(profiler, "trace") else { return };
        let theirs = |perf: &Tool, flags: &str| {
            let job = scratch.job(with_tracefs, "").arg(perf.path()).args("trace -i perf.data");
            job.args(flags).succeeds().stderr
        };
        let ours = scratch.perfpipe("trace -i perf.data -S --errno-summary -T --max-stack 0").text();
        let expected = theirs(&perf, "-S --errno-summary -T");
        assert!(summary(&ours).len() > 50 && returns(&ours).len() > 500, "{ours}");
        let differences: Vec<_> = summary(&ours).symmetric_difference(&summary(&expected)).cloned().collect();
        assert_eq!(differences, [], "{profiler}");
        assert_eq!(returns(&ours), returns(&expected), "{profiler}");
        assert!(theirs(&Tool::perf(), "-s").contains("clock_nanosleep"));
    }
}
