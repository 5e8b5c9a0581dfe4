//! `stacks` and `record --off-cpu` on processes that are stuck already.

use std::fs;

use perfpipe_tests::{Known, Running, Scratch, needs};
use serde_json::Value;

/// Starts a command that says "ready", and waits until at most `running` of its threads run.
fn stuck(scratch: &Scratch, command: &str, running: usize) -> Running {
    let mut program = scratch.job("env", command).spawn();
    program.await_message("ready");
    let tasks = format!("/proc/{}/task", program.pid());
    program.await_that(|| {
        let states = fs::read_dir(&tasks)
            .unwrap()
            .flatten()
            .flat_map(|task| fs::read_to_string(task.path().join("stat")));
        states.filter(|state| !state.contains(") S ")).count() <= running
    });
    program
}

/// For each group: how many threads, what they wait in, and their functions from the root.
fn groups(scratch: &Scratch, program: &Running) -> Vec<String> {
    let printed = scratch.perfpipe(&format!("stacks --format json {}", program.pid())).text();
    let json: Value = serde_json::from_str(&printed).unwrap();
    let describe = |group: &Value| {
        let names =
            group["frames"].as_array().unwrap().iter().rev().map(|frame| frame["sym"].as_str().unwrap());
        let (count, cause) = (group["threads"].as_array().unwrap().len(), group["waits_in"].as_str());
        format!("{count} in {}: {}", cause.unwrap_or("nothing"), Vec::from_iter(names).join(";"))
    };
    json["groups"].as_array().unwrap().iter().map(describe).collect()
}

#[track_caller]
fn assert_has(lines: &[String], parts: &[&str]) {
    let has = |line: &String| parts.iter().all(|part| line.contains(part)) && !line.contains("[cut stack]");
    assert!(lines.iter().any(has), "{parts:?} in {lines:#?}");
}

fn switches(program: &Running) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", program.pid())).unwrap().flatten();
    let status = String::from_iter(tasks.map(|task| fs::read_to_string(task.path().join("status")).unwrap()));
    status.lines().filter(|line| line.contains("ctxt_switches")).map(str::to_owned).collect()
}

#[test]
fn every_thread_has_its_whole_stack_and_none_is_woken() {
    for options in ["-O0", "-O2 -fomit-frame-pointer"] {
        let scratch = Scratch::new();
        scratch.build_as("stuck", "stuck.c", options);
        let program = stuck(&scratch, "./stuck", 0);
        let (before, groups) = (switches(&program), groups(&scratch, &program));
        assert_eq!(groups.len(), 4, "{groups:#?}");
        assert_has(&groups, &["5 in read of a pipe: ", ";worker;await_work;"]);
        assert_has(&groups, &[&format!("mutex that thread {} holds", program.pid()), ";locker;take_lock;"]);
        assert_has(&groups, &["1 in epoll_", &format!(";diver;{}await_events;", "descend;".repeat(901))]);
        assert_has(&groups, &[": _start;", ";main;await_events;"]);
        let text = scratch.perfpipe(&format!("stacks --fold-recursion {}", program.pid())).text();
        assert!(
            text.contains("5 threads waiting in read of a pipe: ") && text.contains("await_work  stuck.c:23"),
            "{text}"
        );
        assert_eq!(text.matches("descend").count(), 1, "{text}");

        scratch.perfpipe(&format!("record -N --off-cpu -p {} sleep 0.1", program.pid())).succeeds();
        let table = scratch.perfpipe("report -q --event offcpu-time --no-children -g none -s sym").text();
        let rows = Vec::from_iter(table.lines().filter_map(|line| Some(line.rsplit_once("] ")?.1.trim())));
        assert_eq!(rows, ["await_work", "await_events", "take_lock"], "{table}");
        assert_eq!(switches(&program), before);
    }
}

#[test]
fn a_thread_that_runs_is_shown_or_named() {
    let scratch = Scratch::new();
    scratch.build("stuck.c");
    let program = stuck(&scratch, "./stuck spinner", 1);
    let outcome = scratch.perfpipe(&format!("stacks {}", program.pid())).succeeds();
    // On a busy machine it may get no turn.
    let is_shown =
        outcome.text().contains("1 thread running: ") && outcome.text().contains("    spinner  stuck.c");
    assert_ne!(is_shown, outcome.stderr.contains("no stack of 1 thread"), "{outcome}");
}

fn shows_in_each(ending: &str, source: &str, flags: &str, stack: &str) {
    for known in Known::all(ending) {
        let scratch = Scratch::new();
        scratch.write(&format!("Stuck{ending}"), source);
        let program = stuck(&scratch, &format!("{} {flags} Stuck{ending}", known.runtime.display()), 0);
        assert_has(&groups(&scratch, &program), &Vec::from_iter(stack.split(' ')));
        scratch.perfpipe(&format!("record -N --off-cpu -p {} sleep 0.1", program.pid())).succeeds();
        let folded = scratch.perfpipe("report --event offcpu-time --format folded").text();
        assert_has(&Vec::from_iter(folded.lines().map(str::to_owned)), &Vec::from_iter(stack.split(' ')));
    }
}

#[test]
fn python_shows_where_it_hangs() {
    let source = "import sys, threading\nlock = threading.Lock()\nlock.acquire()\ndef inner(): lock.acquire()\ndef outer(): inner()\n\
                  threading.Thread(target=outer).start()\nprint('ready', file=sys.stderr)\nlock.acquire()\n";
    shows_in_each(".py", source, "", "futex ;outer;inner;");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn java_shows_where_it_hangs() {
    let source = "public class Stuck { static void inner() throws Exception { System.err.println(\"ready\"); Thread.sleep(999999); }
                  public static void main(String[] none) throws Exception { inner(); } }";
    shows_in_each(".java", source, "-Xshare:auto", "futex Stuck.main;Stuck.inner;");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn node_shows_where_it_hangs() {
    let source = "function inner() { console.error('ready'); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); }
                  function outer() { inner(); } outer();";
    shows_in_each(".js", source, "", "futex ;outer;inner;");
}

#[test]
fn the_stack_that_ended_a_wait_is_shown() {
    let Some(with_tracefs) = needs::tracefs() else { return };
    let scratch = Scratch::new();
    scratch.build("handoff.c");
    scratch
        .job(with_tracefs, "")
        .arg(perfpipe_tests::Tool::perfpipe().path())
        .args("record -N --off-cpu ./handoff")
        .succeeds();
    let folded = scratch.perfpipe("report --event offcpu-wakers --format folded").text();
    let lines = Vec::from_iter(folded.lines().map(str::to_owned));
    assert_has(&lines, &[";receive;", "[woken by sender]", "send_byte"]);
    assert_has(&lines, &[";enter;", "[woken by sender]", "leave"]);
}
