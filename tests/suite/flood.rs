//! A known number of events, far faster than small rings take them: each is kept once, or counted as lost.

use std::collections::BTreeSet;

use perfpipe_tests::{Scratch, Tool, needs};

const RECORD: &str = "record -N -e syscalls:sys_enter_getppid -m 2";
const CALLS_PER_THREAD: u64 = 50_000;

#[derive(Debug, PartialEq)]
struct Account {
    kept: u64,
    lost: u64,
}

/// What the messages of record say, over all its files.
fn printed(messages: &str) -> Account {
    let sum = |verb: &str| {
        let counts = messages.lines().filter_map(|line| line.split_once(verb)?.1.split_once(" sample"));
        counts.filter_map(|(count, _)| count.parse::<u64>().ok()).sum()
    };
    Account { kept: sum(": wrote "), lost: sum(": lost ") }
}

/// What `report --stats` finds of the tracepoint.
fn stored(scratch: &Scratch, tool: &Tool, files: &[String]) -> Account {
    let stats: Vec<_> =
        files.iter().map(|file| scratch.tool(tool, "report --stats -i").arg(file).text()).collect();
    let sum = |label: &str| {
        let of_event = stats.iter().filter_map(|text| text.split_once("sys_enter_getppid stats:\n"));
        let lines = of_event.flat_map(|(_, rest)| rest.lines().take_while(|line| line.starts_with(' ')));
        lines.filter_map(|line| line.trim().strip_prefix(label)?.trim().parse::<u64>().ok()).sum()
    };
    Account { kept: sum("SAMPLE events:"), lost: sum("LOST_SAMPLES events:") }
}

/// Runs `script`, in which `flood` makes the calls or `half` half of them, and checks that every call is accounted for.
fn account_for(flags: &str, script: &str) -> Option<Account> {
    let (with_tracefs, scratch) = (needs::tracefs()?, Scratch::new());
    scratch.build("flood.c");
    scratch.job("mkfifo", "ctl ack").succeeds();
    let record = scratch.job(with_tracefs, "").arg(Tool::perfpipe().path()).args(RECORD).args(flags);
    let flood = |calls| format!("./flood {calls}");
    let script =
        script.replace("flood", &flood(CALLS_PER_THREAD)).replace("half", &flood(CALLS_PER_THREAD / 2));
    let outcome = record.args("-- sh -c").arg(script).succeeds();
    let account = printed(&outcome.stderr);

    let files: Vec<_> = scratch.files().into_iter().filter(|name| name.starts_with("perf.data")).collect();
    for tool in [Tool::perf(), Tool::perfpipe()] {
        assert_eq!(stored(&scratch, &tool, &files), account, "according to {tool:?}: {outcome}");
    }
    // No thread makes two calls in one nanosecond, so equal lines are one sample twice.
    let list = |file| scratch.perf("script --ns -F comm,tid,time -i").arg(file).text();
    let samples: String = files.iter().map(list).collect();
    assert_eq!(samples.lines().collect::<BTreeSet<_>>().len() as u64, account.kept, "{outcome}");
    // The shell makes the call too, before any ring is full.
    let of_shell = samples.lines().filter(|line| line.trim_start().starts_with("sh ")).count() as u64;
    assert_eq!(account.kept + account.lost, 2 * CALLS_PER_THREAD + of_shell, "{outcome}");
    Some(account)
}

#[test]
fn kept_plus_lost_is_the_number_of_calls() {
    for flags in ["", "--threads=cpu", "--threads=cpu -z", "--threads=cpu --directory"] {
        account_for(flags, "flood");
    }
}

#[test]
fn rotation_counts_each_sample_and_each_loss_in_one_file() {
    account_for("--threads=cpu --switch-output=200K", "flood");
    // Here a loss is certain, and the kernel tells of it only in the second file.
    let halves = "kill -STOP $PPID; half; kill -CONT $PPID; echo snapshot >ctl; read _ <ack; half";
    account_for("--switch-output --control fifo:ctl,ack", halves);
}

/// The kernel reports a loss only in front of the next record, and here none comes.
#[test]
fn a_loss_at_the_very_end_is_counted() {
    if let Some(account) = account_for("", "kill -STOP $PPID; flood; kill -CONT $PPID") {
        assert!(account.lost > CALLS_PER_THREAD, "{account:?}");
    }
}
