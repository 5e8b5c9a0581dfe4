//! The stacks of a stripped Go program, which are whole, or else marked as cut at a switch of stacks.

use std::time::Duration;

use perfpipe_tests::{Counts, Scratch, Tool, needs, parse_folded};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/go");
const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/go");
const MAIN: &str = "runtime.goexit;runtime.main;main.main";
const CUT: &str = "[cut stack]";

/// Without the command.
fn stacks(files: &str) -> Counts<String> {
    let scratch = Scratch::new();
    let mut build = scratch.job("go", "build -ldflags=-s -o app").env("GOCACHE", CACHE);
    for file in files.split(' ') {
        build = build.arg(format!("{SOURCES}/{file}"));
    }
    build.succeeds();
    scratch.record(&Tool::perfpipe(), "-F 2000 --all-user --call-graph dwarf,65528 ./app");
    let stacks = parse_folded(&scratch.perfpipe("report --format folded --weight samples").text());
    stacks.regroup(|stack| Some(stack[1..].join(";")))
}

/// Checks that most samples in `function` have the right callers. A signal cuts the others.
#[track_caller]
fn assert_callers(stacks: &Counts<String>, function: &str, is_right: impl Fn(&str) -> bool) {
    let callers = stacks.regroup(|stack| Some(stack.split_once(&format!(";{function}"))?.0.to_owned()));
    let wrong: Vec<_> = callers.keys().filter(|callers| *callers != CUT && !is_right(callers)).collect();
    assert!(wrong.is_empty(), "{function} has wrong callers: {wrong:?}");
    let cut = callers.regroup(|callers| (callers == CUT).then_some(())).total();
    assert!(callers.total() > 10 * cut, "{cut} of {} stacks of {function} are cut", callers.total());
}

#[test]
fn stacks_are_whole_and_none_is_invented() {
    let stacks = stacks("work.go");
    let known = [format!("{MAIN};main.report"), format!("{MAIN};main.recurse{}", ";main.descend".repeat(91))];
    assert_callers(&stacks, "main.checksum", |callers| known.iter().any(|known| known == callers));
    for callers in &known {
        let inlined = format!("{callers};main.checksum;main.round;main.mix");
        assert!(stacks.keys().any(|stack| *stack == inlined), "no {inlined}");
    }
    assert_callers(&stacks, "runtime.park_m", |callers| callers == "runtime.mcall");

    const ROOTS: [&str; 5] = ["goexit", "mstart", "rt0_go", "mcall", "morestack"];
    let is_whole = |stack: &str| ROOTS.iter().any(|root| stack.starts_with(&format!("runtime.{root}")));
    // Before Go 1.21, systemstack leaves no record of its caller.
    let is_at_switch = |stack: &str| stack.starts_with(&format!("{CUT};runtime.systemstack"));
    let others = stacks.regroup(|stack| (!is_whole(stack) && !is_at_switch(stack)).then(|| stack.clone()));
    assert!(20 * others.total() < stacks.total(), "{:?}", Vec::from_iter(others.keys()));
    // There the kernel's chain skips the function that asked for the switch.
    assert!(!stacks.keys().any(|stack| stack.contains("runtime.goexit;runtime.systemstack")));
}

#[test]
fn stacks_go_through_cgo() {
    let stacks = stacks("work.go calls_c.go");
    // Before Go 1.21, asmcgocall leaves no record of its caller.
    let whole = format!("{MAIN};main.callC;main._Cfunc_enter_c;runtime.cgocall");
    let is_in_spin = |stack: &String| {
        let Some((callers, in_c)) = stack.split_once(";runtime.asmcgocall;") else { return false };
        let made_up = in_c.split(';').map(|name| name.starts_with("app@0x"));
        [CUT, &whole].contains(&callers) && made_up.skip(1).eq([true; 2])
    };
    assert!(stacks.keys().any(is_in_spin), "{:?}", Vec::from_iter(stacks.keys()));
    assert_callers(&stacks, "main.calledBack", |callers| {
        callers.contains(";crosscall2;runtime.cgocallback;runtime.cgocallbackg;")
    });
}

#[test]
fn a_rebuild_in_place_leaves_the_old_names() {
    let scratch = Scratch::new();
    let build = |name: &str| {
        scratch.write("sum.go", include_str!("../programs/go/sum.go").replace("checksum", name));
        scratch.job("go", "build -o app sum.go").env("GOCACHE", CACHE).succeeds();
    };
    build("checksum");
    scratch.perfpipe("record -e cpu-clock:u -g ./app").succeeds();
    build("renamed");
    let stacks = scratch.perfpipe("report --format folded").text();
    assert!(stacks.contains("main.main;main.checksum") && !stacks.contains("renamed"), "{stacks}");
}

#[test]
fn the_profile_guided_build_takes_our_pprof() {
    let Some(go) = needs::new_go() else { return };
    let scratch = Scratch::new();
    scratch.write("sum.go", include_str!("../programs/go/sum.go"));
    let build = |flags: &str| {
        let build = scratch.job(&go, "build -gcflags=-m -o app").args(flags).arg("sum.go");
        build.env("GOCACHE", CACHE).patience(Duration::from_secs(600)).succeeds().stderr
    };
    assert!(!build("-pgo=off -ldflags=-s").contains("inlining call to checksum"));
    scratch.record(&Tool::perfpipe(), "--all-user -g ./app");
    scratch.perfpipe("report --format pprof -o default.pgo").succeeds();
    assert!(build("-pgo=default.pgo").contains("inlining call to checksum"));
}
