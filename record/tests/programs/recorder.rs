//! `perfpipe-record` on the running kernel. It samples page faults, which every exec causes, so no
//! test depends on how long anything takes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use foldhash::HashSet;
use perfpipe_common::abi::RecordType;
use perfpipe_common::{Pid, Recording};
use rustix::process::{self, Signal};

use crate::{Sandbox, assert_one_error};

const FAULTS: [&str; 5] = ["-q", "-e", "page-faults:u", "-c", "1"];

fn recorder() -> Sandbox {
    Sandbox::with(env!("CARGO_BIN_EXE_perfpipe-record"))
}

fn record_script(sandbox: &Sandbox, flags: &[&str], script: &str) -> Command {
    sandbox.command(&[&FAULTS, flags, &["/bin/sh", "-c", script]].concat())
}

/// Returns once the workload runs. It then waits for the end of its input.
fn start_waiting(sandbox: &Sandbox, flags: &[&str]) -> Child {
    let mut command = record_script(sandbox, flags, "echo ready; read line");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    child
}

/// Unlike `Child::wait`, it leaves the workload's input open.
fn signal_and_code(mut child: Child) -> (Option<i32>, Option<i32>) {
    let _input = child.stdin.take();
    let status = child.wait().unwrap();
    (status.signal(), status.code())
}

/// Gives `None` unless the whole recording is sound.
fn sampled_processes(path: &Path) -> Option<HashSet<Pid>> {
    let Recording { metadata, body, .. } = Recording::from_file(File::open(path).ok()?).ok()?;
    let mut pids = HashSet::default();
    for block in body.into_blocks(&metadata) {
        for record in block.ok()?.records(metadata.order()) {
            let record = record.ok()?;
            if record.kind == RecordType::SAMPLE {
                pids.insert(metadata.events.sample(&record).ok()?.1.origin.task?.0);
            }
        }
    }
    Some(pids)
}

#[test]
fn children_are_followed_and_the_status_is_passed_on() {
    let sandbox = recorder();
    let output = record_script(&sandbox, &[], "/bin/sh -c :; /bin/sh -c :; exit 42").output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(42), &b""[..]));
    assert_eq!(sampled_processes(&sandbox.path("perf.data")).unwrap().len(), 3);
    let killed = record_script(&sandbox, &[], "kill -KILL $$").status().unwrap();
    assert_eq!(killed.code(), Some(128 + libc::SIGKILL));
}

#[test]
fn rings_that_follow_a_thread_leave_its_children_out() {
    let sandbox = recorder();
    assert!(record_script(&sandbox, &["--per-thread"], "/bin/sh -c :; :").status().unwrap().success());
    assert_eq!(sampled_processes(&sandbox.path("perf.data")).unwrap().len(), 1);
}

#[test]
fn the_output_is_private_and_an_older_one_is_kept() {
    let sandbox = recorder();
    fs::write(sandbox.path("perf.data"), "older").unwrap();
    assert!(record_script(&sandbox, &[], ":").status().unwrap().success());
    assert_eq!(fs::read(sandbox.path("perf.data.old")).unwrap(), b"older");
    assert_eq!(fs::metadata(sandbox.path("perf.data")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_workloads_output_stays_out_of_a_piped_recording() {
    let sandbox = recorder();
    let output = record_script(&sandbox, &["-o", "-"], "echo noise").output().unwrap();
    assert_eq!(output.stderr, b"noise\n");
    fs::write(sandbox.path("piped"), output.stdout).unwrap();
    assert_eq!(sampled_processes(&sandbox.path("piped")).unwrap().len(), 1);
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = record_script(&recorder(), &["-o", "-"], ":").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn an_interrupt_finishes_the_file() {
    let sandbox = recorder();
    let child = start_waiting(&sandbox, &[]);
    process::kill_process(process::Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(signal_and_code(child), (Some(libc::SIGINT), None));
    let path = sandbox.path("perf.data");
    assert_eq!(sampled_processes(&path).unwrap().len(), 1);
    assert!(Recording::from_file(File::open(path).unwrap()).unwrap().metadata.features.iter().count() > 0);
}

#[test]
fn samples_reach_the_disk_while_recording_and_survive_a_kill() {
    let sandbox = recorder();
    let (mut child, path) = (start_waiting(&sandbox, &[]), sandbox.path("perf.data"));
    while sampled_processes(&path).is_none_or(|pids| pids.is_empty()) {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(sampled_processes(&path).unwrap().len(), 1);
}

#[test]
fn the_end_of_an_attached_process_ends_the_recording_with_success() {
    let sandbox = recorder();
    let script = "read line; /bin/sh -c :; exec /bin/sh -c :";
    let mut target = Command::new("/bin/sh").args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap();
    let child = start_waiting(&sandbox, &["--synth=no", "-p", &target.id().to_string()]);
    target.wait().unwrap();
    assert_eq!(signal_and_code(child), (None, Some(0)));
    assert_eq!(sampled_processes(&sandbox.path("perf.data")).unwrap().len(), 2);
}

#[test]
fn a_failed_start_gives_one_message_and_harms_nothing() {
    let (sandbox, this_process) = (recorder(), std::process::id().to_string());
    fs::write(sandbox.path("perf.data"), "older").unwrap();
    for (args, part) in [
        (&["-e", "cylces", "/bin/sh"][..], "unknown event `cylces`"),
        (&["-p", "2147483647"], "no process 2147483647 is running"),
        (&["-t", "2147483647"], "no thread 2147483647 is running"),
        (&["no-such-command"], "`no-such-command` was not found"),
        (&["./perf.data"], "cannot run `./perf.data`"),
        (&["-o", "missing/perf.data", "/bin/sh"], "cannot create missing/perf.data"),
        (&["-o", ".", "/bin/sh"], "is a folder"),
        (&["-p", &this_process], "or record with --synth=no"),
    ] {
        assert_one_error(&sandbox.run(&[&FAULTS, args].concat()), part);
        assert_eq!(fs::read(sandbox.path("perf.data")).unwrap(), b"older");
        assert!(!sandbox.path("perf.data.old").exists());
    }
}

#[test]
fn a_failing_synth_is_reported_and_leaves_a_sound_file() {
    let (sandbox, this_thread) = (recorder(), rustix::thread::gettid().as_raw_pid().to_string());
    for stage in ["perfpipe-synth", "perfpipe-merge"] {
        symlink("/bin/false", sandbox.path(stage)).unwrap();
    }
    let output = record_script(&sandbox, &["-t", &this_thread], ":").output().unwrap();
    assert_one_error(&output, "perf.data lacks the names and maps");
    assert!(sampled_processes(&sandbox.path("perf.data")).is_some());
}

#[test]
fn without_synth_the_recorder_needs_no_other_stage() {
    let sandbox = recorder();
    let output = sandbox.run(&["--synth=no", "-e", "faults", "-c", "1", "/bin/sh", "-c", ":"]);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(sampled_processes(&sandbox.path("perf.data")).unwrap().len(), 1);
}
