//! Probes count every call, go by the names that reports show, and leave nothing behind.

use std::path::Path;

use perfpipe_tests::{Counts, Scratch, needs, parse_folded};
use rustix::process::Signal;

fn scratch() -> Option<Scratch> {
    let has_probes = Path::new("/sys/bus/event_source/devices/uprobe").exists();
    (needs::root() && needs::holds(has_probes, "uprobes")).then(Scratch::new)
}

/// By so many of the innermost functions.
fn calls(scratch: &Scratch, depth: usize) -> Counts<String> {
    let stacks = parse_folded(&scratch.perfpipe("report --format folded --weight samples").text());
    stacks.regroup(|stack| Some(stack[stack.len().saturating_sub(depth)..].join(";")))
}

#[test]
fn later_threads_and_children_are_counted() {
    let Some(scratch) = scratch() else { return };
    scratch.build("late_threads.c");
    for (flags, count) in [("-g", 4010), ("--call-graph fp", 4010), ("-g -i", 10)] {
        scratch
            .perfpipe("record -N -e uprobe:./late_threads:handle")
            .args(flags)
            .arg("./late_threads")
            .succeeds();
        calls(&scratch, 2).assert_equals(&[("serve;handle".to_owned(), count)].into_iter().collect());
    }
}

#[test]
fn a_process_stays_probed_when_threads_that_took_turns_with_it_exit() {
    let Some(scratch) = scratch() else { return };
    scratch.build("taking_turns.c");
    let check = |command: &str| {
        scratch.perfpipe("record -N -e uprobe:./taking_turns:handle").args(command).succeeds();
        calls(&scratch, 1).assert_equals(&[("handle".to_owned(), 2000)].into_iter().collect());
        let counted =
            scratch.perfpipe("stat -x, --log-fd 1 -e uprobe:./taking_turns:handle").args(command).text();
        assert!(counted.starts_with("2000,"), "{counted}");
    };
    check("./taking_turns");
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version = Vec::from_iter(release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()));
    if needs::holds(version >= vec![6, 12], "Linux 6.12") {
        check("./taking_turns grandchild");
    }
}

#[test]
fn a_function_goes_by_its_readable_name() {
    let Some(scratch) = scratch() else { return };
    scratch.build("cpp_names.cc");
    scratch.build("rust_names.rs");
    for (program, function, part) in [
        ("cpp_names", "shapes::Grid<double, 3>::fill", "fill"),
        ("cpp_names", "shapes::Grid::fill", "fill"),
        ("cpp_names", "shapes::Circle::operator+=", "operator+="),
        ("cpp_names", "(anonymous namespace)::hidden", "hidden"),
        ("rust_names", "rust_names::shapes::measure", "measure"),
        ("rust_names", "<rust_names::shapes::Circle as rust_names::shapes::Draw>::draw", "draw"),
    ] {
        let record = scratch.perfpipe("record -N -e").arg(format!("uprobe:./{program}:{function}"));
        record.arg(format!("./{program}")).succeeds();
        let calls = calls(&scratch, 1);
        assert!(calls.total() == 1 && calls.keys().all(|name| name.contains(part)), "{function}: {calls:?}");
    }
}

#[test]
fn no_probe_outlives_its_recorder() {
    let Some((scratch, with_tracefs)) = scratch().zip(needs::tracefs()) else { return };
    scratch.build("app.c");
    for ending in [Signal::TERM, Signal::KILL] {
        let mut recorder = scratch.perfpipe("record -N -e uprobe:./app:one_round ./app forever").spawn();
        recorder.await_message("ready");
        let group = format!("perfpipe_{}_", recorder.pid());
        let is_defined =
            || scratch.job(with_tracefs, "cat /sys/kernel/tracing/dynamic_events").text().contains(&group);
        assert!(is_defined());
        recorder.signal(ending);
        // This kills the whole group.
        drop(recorder);
        scratch.job("sleep", "1000").spawn().await_that(|| !is_defined());
    }
}

#[test]
fn the_overloads_of_a_function_add_up() {
    let Some(scratch) = scratch() else { return };
    scratch.write(
        "twice.cc",
        "void take(int) {} void take(double) {} int main() { take(1), take(2), take(0.5); }",
    );
    scratch.job("c++", "twice.cc -o twice").succeeds();
    scratch.perfpipe("record -N -e uprobe:./twice:take ./twice").succeeds();
    assert_eq!(calls(&scratch, 1).total(), 3);
    scratch
        .perfpipe("record -e uprobe:./twice:take(int) ./twice")
        .run()
        .assert_refusal(&["leave out the parameters"]);
}
