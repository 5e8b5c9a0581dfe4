//! `stat`, beside perf's.

mod compare;
mod guests;
mod made_up;

use std::fs;

use perfpipe_tests::{Job, Scratch, Tool, needs};
use rustix::process::Signal;
use serde_json::Value;

const CALLS: &str = "-e syscalls:sys_enter_getppid";
/// perf prints no interval if its command has ended before it looks.
const NAP: &str = "sleep 0.3";

/// The first field of each line of `-x,`.
fn counts(job: Job) -> Vec<String> {
    let outcome = job.succeeds();
    let lines = outcome.stderr.lines().filter(|line| line.contains(','));
    lines.map(|line| line.split(',').next().unwrap().to_owned()).collect()
}

fn faults(job: Job) -> u64 {
    counts(job)[0].parse().unwrap()
}

/// The lines, with 0 for each number, and without what depends on a number's size.
pub fn shape(text: &str) -> Vec<String> {
    let of_line = |line: &str| {
        let mut shape = String::new();
        for letter in line.replace(['K', 'M', 'G'], "").chars() {
            if !(letter.is_ascii_digit() && shape.ends_with('0')) {
                shape.push(if letter.is_ascii_digit() { '0' } else { letter });
            }
        }
        Vec::from_iter(shape.split_whitespace()).join(" ")
    };
    text.lines().map(of_line).filter(|line| !line.is_empty()).collect()
}

#[test]
fn text_and_fields_have_the_lines_of_perfs() {
    let scratch = Scratch::new();
    let chosen = "-e task-clock,{cs,page-faults:u},duration_time";
    for flags in
        ["", "-x,", "-d -x;", "-x, -r 2", "-n", "-n -r 2", "-x, -I 9000 --summary", "-I 9000", "-o out"]
    {
        let flags = if flags.contains(['I', 'o']) { format!("{flags} {chosen}") } else { flags.to_owned() };
        let [ours, perfs] = [Tool::perfpipe(), Tool::perf()].map(|tool| {
            let said = scratch.tool(&tool, "stat").args(&flags).args(NAP).succeeds().stderr;
            shape(&(said + &fs::read_to_string(scratch.path("out")).unwrap_or_default()))
        });
        // On a processor with counters, perf adds top-down.
        let has_counters = perfs.iter().any(|line| line.contains("cycles") && !line.contains("<not"));
        assert!(ours == perfs || has_counters, "{flags}: {ours:#?} {perfs:#?}");
    }
}

#[test]
fn json_has_the_keys_and_the_types_of_the_newer_perfs() {
    let (Some(perf), scratch) = (Tool::new_perf(), Scratch::new()) else { return };
    for flags in ["", "-r 2", "-I 9000"] {
        let [ours, perfs] = [Tool::perfpipe(), perf.clone()].map(|tool| {
            let text =
                scratch.tool(&tool, "stat -j --log-fd 1 -M CPUs_utilized").args(flags).args(NAP).text();
            let line: Value =
                serde_json::from_str(text.lines().find(|line| line.contains("utilized")).unwrap()).unwrap();
            Vec::from_iter(
                line.as_object().unwrap().iter().map(|(key, value)| (key.clone(), value.is_string())),
            )
        });
        assert_eq!(ours, perfs, "{flags}");
    }
}

#[test]
fn tracepoints_count_exactly_in_threads_and_children() {
    let (Some(with_tracefs), scratch) = (needs::tracefs(), Scratch::new()) else { return };
    scratch.build("flood.c");
    for (flags, command, right) in [
        (CALLS, "./flood 500; ./flood 250", "1501"),
        (&format!("-i {CALLS}"), "exec ./flood 500", "501"),
        (&format!("-r 3 {CALLS}"), "./flood 500", "1001"),
        (&format!("{CALLS} --filter common_pid==0"), "./flood 500", "0"),
        (&format!("{CALLS},syscalls:sys_enter_get*id"), "./flood 500", "1001"),
    ] {
        let [ours, perfs] = [Tool::perfpipe(), Tool::perf()].map(|tool| {
            let stat = scratch.job(with_tracefs, "").arg(tool.path()).args("stat -x,").args(flags);
            let mut all = counts(stat.args("dash -c").arg(command));
            all[1..].sort();
            all
        });
        assert!(ours == perfs && ours[0] == right, "{flags}: {ours:?} {perfs:?}");
    }
}

#[test]
fn the_status_is_the_commands_and_the_hooks_run_around_each_run() {
    let scratch = Scratch::new();
    let stat = scratch.perfpipe("stat -r 2 --pre").arg("echo pre").arg("--post").arg("echo post");
    let outcome = stat.args("sh -c").arg("echo run; exit 3").run();
    assert_eq!((outcome.status.code(), outcome.text()), (Some(3), "pre\nrun\npost\n".repeat(2)));
    scratch.perfpipe("stat ./absent").run().assert_refusal(&["`./absent` was not found"]);
    scratch.perfpipe("stat --pre false true").run().assert_refusal(&["--pre has failed"]);
    scratch.perfpipe("stat --per-core true").run().assert_refusal(&["add -a or -C"]);
}

#[test]
fn a_timeout_ends_the_command_and_a_count_of_intervals_only_the_counting() {
    let scratch = Scratch::new();
    assert_eq!(counts(scratch.perfpipe("stat -x, -e cs --timeout 50 sleep 600")).len(), 1);
    let stat = scratch.perfpipe("stat -x, -e cs -o out -I 20 --interval-count 3 sh -c");
    let outcome = stat.arg("until [ $(grep -c ,cs out) = 3 ]; do sleep 0.02; done; sleep 0.1; exit 3").run();
    assert_eq!(outcome.status.code(), Some(3));
    assert_eq!(String::from_utf8(scratch.read("out")).unwrap().matches(",cs").count(), 3);
}

#[test]
fn neither_a_failed_hook_nor_a_closed_pipe_costs_a_result() {
    let scratch = Scratch::new();
    let outcome = scratch.perfpipe("stat -x, -e cs -r 3 --post false true").run();
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains(",cs"), "{outcome}");
    let (_, closed) = std::io::pipe().unwrap();
    let stat = scratch.perfpipe("stat -I 10 --log-fd 1 sh -c").arg("sleep 0.1; exit 7");
    assert_eq!(stat.stdout(closed).run().status.code(), Some(7));
}

#[test]
fn figures_alone_keep_their_columns_while_the_command_sleeps() {
    let scratch = Scratch::new();
    let flags = "stat --log-fd 1 -I 40 --metric-only -e task-clock,cpu-clock,major-faults,faults";
    let text = scratch.perfpipe(flags).arg("-x,").args(NAP).text();
    assert!(text.starts_with("time,CPUs utilized,CPUs utilized cpu-clock"), "{text}");
    assert!(text.lines().count() > 1 && text.lines().all(|line| line.matches(',').count() == 4), "{text}");
}

#[test]
fn the_user_time_of_an_interval_has_that_of_running_children() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    // The child never ends while it is counted.
    let stat = scratch.perfpipe("stat -x, -e user_time,system_time -I 500 --interval-count 1 sh -c");
    let said = stat.arg("timeout 1 ./app forever; true").succeeds().stderr;
    let times = said.lines().filter_map(|line| line.split(',').nth(1)?.parse::<u64>().ok());
    assert!(times.sum::<u64>() >= 20_000_000, "{said}");
}

#[test]
fn append_keeps_the_earlier_counts() {
    let scratch = Scratch::new();
    for (flags, lines) in [("", 1), ("--append", 2), ("", 1)] {
        scratch.perfpipe("stat -x, -e cs -o out").args(flags).args(NAP).succeeds();
        assert_eq!(String::from_utf8(scratch.read("out")).unwrap().matches(",cs").count(), lines);
    }
}

#[test]
fn control_turns_counting_on_and_off() {
    let scratch = Scratch::new();
    scratch.build("phases.c");
    scratch.job("mkfifo", "ctl ack").succeeds();
    let stat = "stat -x, -e page-faults:u -D -1 --control fifo:ctl,ack ./phases first enable second third disable first";
    assert!((2000..2050).contains(&faults(scratch.perfpipe(stat))));
}

#[test]
fn a_running_process_is_counted_until_it_ends() {
    let scratch = Scratch::new();
    scratch.build("phases.c");
    scratch.job("mkfifo", "ctl ack").succeeds();
    for flag in ["-p", "-t"] {
        let mut program = scratch.job("./phases", "first pause ping second fork third").spawn();
        program.await_message("ready");
        program.signal(Signal::USR1);
        // The program waits for the answer to its ping, which comes once the events are open.
        let stat = scratch.perfpipe("stat -x, -e page-faults:u --control fifo:ctl,ack").arg(flag);
        let stat = stat.arg(program.pid().to_string());
        let counted = std::thread::scope(|scope| {
            scope.spawn(|| program.finish());
            faults(stat)
        });
        assert!((2000..2100).contains(&counted), "{flag}: {counted}");
    }
}

#[test]
fn without_perf_events_there_are_still_the_times() {
    let scratch = Scratch::new();
    scratch.build("deny_perf_events.c");
    let stat = scratch.job("./deny_perf_events", "1").arg(Tool::perfpipe().path());
    let said = stat.args("stat true").succeeds().stderr;
    assert!(
        ["no event is counted", "<not counted>", "seconds user"].iter().all(|it| said.contains(it)),
        "{said}"
    );
}
