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
    let rows = answer["events"][0]["rows"].as_array().unwrap().iter().filter(|row| row["noise"] == false);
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
    scratch.perfpipe("diff --fail-above 60").succeeds();
    scratch.perfpipe("diff --fail-above 0 perf.data perf.data").succeeds();
}
