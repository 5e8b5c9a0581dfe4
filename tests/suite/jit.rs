//! Names for the code that node generates.

use perfpipe_tests::{Counts, Scratch, Tool, needs, parse_script_stacks};

const NODE: &str = "node --no-turbo-inlining";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("hot.js", include_str!("../programs/hot.js"));
    scratch
}

/// The samples in each compiled form of the hot function.
fn in_leaf(script: &str) -> Counts<String> {
    let leaf = |stack: &Vec<String>| stack.last().filter(|name| name.contains("jitLeaf")).cloned();
    let counts = parse_script_stacks(script).regroup(leaf);
    assert!(counts.total() > 0, "no sample is in jitLeaf");
    counts
}

#[test]
fn a_perf_map_gives_the_names_that_perf_gives() {
    let scratch = scratch();
    scratch.record(&Tool::perfpipe(), &format!("-F 999 --call-graph fp {NODE} --perf-basic-prof hot.js"));
    let [ours, perfs] =
        [Tool::perfpipe(), Tool::perf()].map(|tool| scratch.tool(&tool, "script -F comm,ip,sym").run());
    std::fs::remove_file(format!("/tmp/perf-{}.map", String::from_utf8(scratch.read("pid")).unwrap()))
        .unwrap();
    in_leaf(&ours.text()).assert_equals(&in_leaf(&perfs.text()));
}

/// node keeps its dump in a buffer until it exits, so the reader of the pipe has to wait for it.
#[test]
fn a_jitdump_names_a_live_pipe_of_copied_stacks() {
    let scratch = scratch();
    let record = format!(
        "record -N -e cpu-clock -F 299 -k mono --call-graph dwarf,32768 -o - {NODE} --perf-prof hot.js"
    );
    let copy = scratch.perfpipe(&record).pipe(scratch.job("tee", "copy.data"));
    let live = copy.pipe(scratch.perfpipe("script -i - -F comm,ip,sym")).text();
    in_leaf(&live).assert_equals(&in_leaf(&scratch.perfpipe("script -i copy.data -F comm,ip,sym").text()));
    let is_whole = |stack: &&Vec<String>| stack[1] == "_start" && stack[stack.len() - 1].contains("jitLeaf");
    assert!(parse_script_stacks(&live).keys().any(|stack| is_whole(&stack)), "no stack reaches _start");
}

#[test]
fn a_running_container_has_its_own_map() {
    let Some(options) = needs::pid_namespace() else { return };
    let scratch = scratch();
    // The scratch folder may be beneath /tmp, where only the working directory still leads.
    scratch
        .write("inside", format!("mount -t tmpfs none /tmp && exec {NODE} --perf-basic-prof - stop <hot.js"));
    let pipeline = format!(
        r#""$0" record -N -e cpu-clock -F 299 -o - unshare {options} sh inside | "$0" script -i - -F ip,sym >&2"#
    );
    let mut running = scratch.job("sh", "-c").arg(pipeline).arg(Tool::perfpipe().path()).spawn();
    running.await_message("jitLeaf");
    scratch.write("stop", "");
    running.finish().assert_success();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn stacks_that_end_in_generated_code_get_advice_for_a_jit() {
    let scratch = Scratch::new();
    scratch.build("generated.c");
    scratch.record(&Tool::perfpipe(), "-F 999 --call-graph dwarf,8192 ./generated");
    let report = scratch.perfpipe("report").succeeds();
    assert!(report.stderr.contains("-XX:+PreserveFramePointer"), "{report}");
    assert!(report.stderr.contains("left no such file"), "{report}");
    let unwound = scratch.perfpipe("unwind -i perf.data -o unwound.data").succeeds();
    assert!(!unwound.stderr.contains("left no such file"), "{unwound}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_jitdump_gives_lines_and_unwind_rules_whether_or_not_perf_has_injected_it() {
    let scratch = Scratch::new();
    scratch.build_as("jit", "jit.c", "-fomit-frame-pointer");
    let check = |file: &str| {
        let stacks = scratch.perfpipe("report --format folded --no-inline -i").arg(file).text();
        let in_work = Vec::from_iter(stacks.lines().filter(|line| line.contains(";work")));
        let is_whole =
            |line: &&str| line.contains(";_start;") && line.contains(";main;with_dump;made_up;work");
        assert!(!in_work.is_empty() && in_work.iter().all(is_whole), "{file}\n{stacks}");
    };
    scratch.record(&Tool::perf(), "-F 499 -k mono --call-graph dwarf,8192 ./jit dump");
    scratch.perf("inject --jit -i perf.data -o injected.data").succeeds();
    scratch.record(&Tool::perfpipe(), "-k mono -g -o whole.data ./jit dump");
    ["perf.data", "injected.data", "whole.data"].into_iter().for_each(check);
    assert!(scratch.perfpipe("script -F ip,sym,srcline").text().contains("rule.py:11"));
}

#[cfg(target_arch = "x86_64")]
fn remove_map(said: &str) {
    std::fs::remove_file(said.lines().find_map(|line| line.strip_prefix("map ")).unwrap()).unwrap();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_live_report_has_every_name_of_a_buffered_map() {
    let scratch = Scratch::new();
    scratch.build("jit.c");
    let pipeline = r#""$0" record -N -e cpu-clock:u -g -o - ./jit map | tee copy.data | "$0" report -i - --format folded"#;
    let live = scratch.job("sh", "-c").arg(pipeline).arg(Tool::perfpipe().path()).succeeds();
    let later = scratch.perfpipe("report -i copy.data --format folded").text();
    remove_map(&live.stderr);
    assert!(later.contains("made_up_299;") && later == live.text(), "{live}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_map_may_belong_to_the_sampled_user_but_to_no_third() {
    if !needs::root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.build("jit.c");
    let said = scratch.perfpipe("record -N -e cpu-clock:u -g ./jit map 4321").succeeds().stderr;
    let has_names = || scratch.perfpipe("report --format folded").text().contains("made_up_1");
    let of_its_user = has_names();
    let map = said.lines().find_map(|line| line.strip_prefix("map ")).unwrap();
    std::os::unix::fs::chown(map, Some(1234), None).unwrap();
    let of_a_third = has_names();
    remove_map(&said);
    assert!(of_its_user && !of_a_third);
}
