//! diff on real programs, beside perf's.

use std::collections::BTreeMap;

use perfpipe_tests::{Scratch, Tool};
use serde_json::Value;

/// Records `before` and `after`, two builds of which the second spends four times as long in `parse`.
fn two_builds(names: [&str; 2]) -> Scratch {
    let scratch = Scratch::new();
    for (name, data, options) in
        [(names[0], "perf.data.old", "-DPARSE=50"), (names[1], "perf.data", "-DPARSE=200 -O2 -no-pie")]
    {
        scratch.build_as(name, "versions.c", options);
        scratch.perfpipe(&format!("record -g -e cpu-clock -o {data} ./{name}")).succeeds();
    }
    scratch
}

fn deltas(scratch: &Scratch) -> BTreeMap<String, (String, f64)> {
    let answer: Value = serde_json::from_str(&scratch.perfpipe("diff --format json").text()).unwrap();
    let rows = answer["events"][0]["rows"].as_array().unwrap().iter().filter(|row| row["sym"].is_string());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    rows.map(|row| (text(&row["sym"]), (text(&row["dso"]), row["delta"].as_f64().unwrap()))).collect()
}

#[test]
fn a_binary_rebuilt_in_place_gives_perfs_deltas() {
    let scratch = two_builds(["app", "app"]);
    let (ours, theirs) = (deltas(&scratch), scratch.tool(&Tool::perf(), "diff").text());
    for function in ["parse", "render"] {
        let line = theirs.lines().find(|line| line.ends_with(&format!("[.] {function}"))).unwrap();
        let delta: f64 = line.split_whitespace().nth(1).unwrap().trim_end_matches('%').parse().unwrap();
        assert!((ours[function].1 - delta).abs() < 0.011, "{ours:?}\n{theirs}");
    }
}

#[test]
fn the_gate_names_the_function_that_grew_in_a_renamed_binary() {
    let scratch = two_builds(["app-1.0", "app-1.1"]);
    let (binary, growth) = &deltas(&scratch)["parse"];
    assert!(binary == "app-1.1" && *growth > 15.0, "{binary} {growth}");
    let failed = scratch.perfpipe("diff --fail-above 10").run();
    assert!(failed.status.code() == Some(1) && failed.stderr.contains("app-1.1 parse grew"), "{failed}");
    scratch.perfpipe("diff --fail-above 120").succeeds();
    scratch.perfpipe("diff --fail-above 0 perf.data perf.data").succeeds();
}

#[test]
fn the_gate_passes_a_faster_program_and_fails_one_that_is_evenly_slower() {
    let scratch = Scratch::new();
    for (name, options) in [("usual", "-DPARSE=150"), ("faster", "-DPARSE=30")] {
        scratch.build_as("app", "versions.c", options);
        scratch.perfpipe(&format!("record -e cpu-clock -o {name} ./app")).succeeds();
        scratch
            .perfpipe(&format!("record -e cpu-clock -o {name}-twice sh -c"))
            .arg("./app; ./app")
            .succeeds();
    }
    let status = |inputs| scratch.perfpipe("diff --fail-above 15").args(inputs).run().status.code().unwrap();
    assert_eq!(["usual faster", "usual usual-twice"].map(status), [0, 1]);
    assert_eq!(["usual faster --shares", "usual usual-twice --shares"].map(status), [1, 0]);
}

#[test]
fn a_few_waits_that_got_longer_fail_the_gate() {
    let scratch = Scratch::new();
    for (name, seconds) in [("perf.data.old", "0.1"), ("perf.data", "1.5")] {
        scratch.perfpipe(&format!("record --off-cpu -o {name} sleep {seconds}")).succeeds();
    }
    assert_eq!(scratch.perfpipe("diff --wall-clock --fail-above 5").run().status.code(), Some(1));
}
