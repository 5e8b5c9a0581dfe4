//! More events than the limit on descriptors allows, and the targets that lead to them.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use perfpipe_tests::{Job, Scratch, Tool, needs};
use rustix::process::Signal;

fn cpus() -> usize {
    fs::read_to_string("/proc/stat").unwrap().lines().filter(|line| line.starts_with("cpu")).count() - 1
}

/// A shell script that records under a hard limit which, besides the rings, is about 60.
fn limited() -> String {
    format!("ulimit -n {} && exec \"$0\" record -N \"$@\"", 58 + 3 * cpus())
}

fn record_limited(scratch: &Scratch, arguments: &str) -> Job {
    scratch.job("sh", "-c").arg(limited()).arg(Tool::perfpipe().path()).args(arguments)
}

/// Attaches to `crowd`, and checks with `judge` that each of its threads has its three faults.
fn attach_to_crowd(threads: usize, as_pipe: bool, judge: &Tool) {
    let scratch = Scratch::new();
    scratch.build("crowd.c");
    let mut crowd = scratch.job("./crowd", &threads.to_string()).spawn();
    crowd.await_message("ready");
    let record = record_limited(&scratch, &format!("-e page-faults:u -c 1 -p {}", crowd.pid()));
    let mut record = match as_pipe {
        true => record.args("-o -").stdout(File::create(scratch.path("perf.data")).unwrap()).spawn(),
        false => record.spawn(),
    };
    record.await_message("until the target ends");
    // Synth must see the maps before the program ends, and its records are the first to name the program.
    let is_described = || scratch.read("perf.data").windows(7).any(|bytes| bytes == b"/crowd\0");
    record.await_that(is_described);
    crowd.signal(Signal::USR1);
    let touched: usize = crowd.finish().assert_success().text().trim().parse().unwrap();
    record.finish().assert_success();

    let mut faults = BTreeMap::new();
    let script = scratch.tool(judge, "script -i perf.data -F tid,ip,sym").text();
    for line in script.lines().filter(|line| line.ends_with(" touch")) {
        *faults.entry(line.split_whitespace().next().unwrap()).or_insert(0) += 1;
    }
    assert_eq!(faults.iter().find(|&(_, &count)| count != 3), None);
    assert!(faults.len() == touched && touched > threads, "{} of {touched} threads", faults.len());
}

#[test]
fn no_thread_of_thousands_is_missed_or_sampled_twice() {
    attach_to_crowd(3000, false, &Tool::perfpipe());
}

with_each_perf!(a_pipe_takes_more_ids_than_a_record_holds);
fn a_pipe_takes_more_ids_than_a_record_holds(perf: &Tool) {
    attach_to_crowd(8400 / cpus(), true, perf);
}

/// Each event's samples and losses.
fn counts(scratch: &Scratch) -> Vec<(u64, u64)> {
    let report = scratch.perfpipe("report --format json --sort comm").text();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let count =
        |event: &serde_json::Value| (event["samples"].as_u64().unwrap(), event["lost"].as_u64().unwrap());
    report["events"].as_array().unwrap().iter().map(count).collect()
}

#[test]
fn every_member_of_a_large_group_is_sampled_or_counted_as_lost() {
    let scratch = Scratch::new();
    let group = format!("{{{}}}", ["page-faults:u"; 150].join(","));
    record_limited(&scratch, &format!("-e {group} -c 1 -m 1 true")).succeeds();
    let counts = counts(&scratch);
    let faults = counts[0].0 + counts[0].1;
    assert!(faults > 10 && counts[149].1 > 0, "{counts:?}");
    assert!(counts[..150].iter().all(|(kept, lost)| kept + lost == faults), "{counts:?}");
}

#[test]
fn every_event_keeps_its_own_filter() {
    let mount = "(test -e /sys/kernel/tracing/events || mount -t tracefs none /sys/kernel/tracing)";
    let scratch = Scratch::new();
    let trial = format!("{mount} && test -e /sys/kernel/tracing/events/syscalls");
    let can_trace = scratch.job("unshare", "--mount sh -c").arg(trial).run().status.success();
    if !needs::holds(can_trace, "root, and the tracepoints of system calls") {
        return;
    }
    scratch.build("closer.c");
    // The same tracepoint each time, because the kernel is slow to remove each distinct one.
    let events = (1000..1100).map(|fd| format!("-e syscalls:sys_enter_close --filter fd=={fd} "));
    let record = scratch.job("unshare", "--mount sh -c").arg(format!("{mount} && {}", limited()));
    record.arg(Tool::perfpipe().path()).args(&events.collect::<String>()).arg("./closer").succeeds();
    assert_eq!(counts(&scratch)[..100], [(1, 0); 100]);
}

#[test]
fn keepers_take_no_signal_and_hold_nothing_but_events() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let events = ["cpu-clock:u"; 100].join(",");
    let mut record = record_limited(&scratch, &format!("-F 10 -e {events} ./app forever")).spawn();
    record.await_message("ready");
    let tasks =
        fs::read_dir(format!("/proc/{}/task", record.pid())).unwrap().flatten().map(|task| task.path());
    let keepers: Vec<_> = tasks
        .filter(|task| fs::read(task.join("comm")).is_ok_and(|name| name == b"perfpipe-events\n"))
        .collect();
    assert!(!keepers.is_empty());
    for keeper in keepers {
        for descriptor in fs::read_dir(keeper.join("fd")).unwrap().flatten() {
            assert_eq!(fs::read_link(descriptor.path()).unwrap().to_str(), Some("anon_inode:[perf_event]"));
        }
        let status = fs::read_to_string(keeper.join("status")).unwrap();
        let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        assert_ne!(u64::from_str_radix(blocked, 16).unwrap() & 1 << (libc::SIGTERM - 1), 0);
    }
    record.signal(Signal::TERM);
    assert_eq!(record.finish().status.signal(), Some(libc::SIGTERM));
}

#[test]
fn a_limit_below_the_rings_is_refused() {
    let scratch = Scratch::new();
    let record = scratch.job("sh", "-c").arg("ulimit -n 12 && exec \"$0\" record true");
    record.arg(Tool::perfpipe().path()).run().assert_refusal(&["the limit is 12", "ulimit -Hn"]);
}

#[test]
fn a_user_is_sampled_and_no_other() {
    if !needs::holds(rustix::process::geteuid().is_root(), "root") {
        return;
    }
    let scratch = Scratch::new();
    fs::set_permissions(scratch.folder(), Permissions::from_mode(0o755)).unwrap();
    let uid = 50_000 + std::process::id() % 10_000;
    let _running = [("app", uid), ("other", uid + 1)].map(|(name, uid)| {
        scratch.build_as(name, "app.c", "");
        let mut running = scratch.job("setpriv", &format!("--reuid {uid} ./{name} forever")).spawn();
        running.await_message("ready");
        running
    });
    scratch.perfpipe(&format!("record -N -u {uid} sleep 0.3")).succeeds();
    scratch.samples(&Tool::perf(), "perf.data").assert_has(&["app", "app", "leaf"]);
    assert!(!scratch.perf("script --show-task-events -F comm,tid").text().contains("other"));
}

#[test]
fn unknown_users_and_cgroups_are_named() {
    let scratch = Scratch::new();
    let record = scratch.perfpipe("record -u no-such-user true").run();
    assert!(!record.status.success() && record.stderr.contains("no such user"), "{record}");
    scratch.perfpipe("record -e cs -G no-such-group true").run().assert_refusal(&["no cgroup"]);
}
