//! `stat --compare`.

use perfpipe_tests::Scratch;
use serde_json::Value;

const COMMANDS: [&str; 2] = ["./phases first", "./phases first second third"];

#[test]
fn commands_take_turns_after_a_warm_up() {
    let scratch = Scratch::new();
    scratch.perfpipe("stat --compare -r 3").arg("printf a >>log").arg("printf b >>log").succeeds();
    assert_eq!(scratch.read("log"), b"abbaabba");
}

#[test]
fn each_row_has_its_change_and_the_gate_judges_the_named_one() {
    let scratch = Scratch::new();
    scratch.build("phases.c");
    let compare = |[base, other]: [&str; 2], flags: &str| {
        scratch.perfpipe("stat --compare").arg(base).arg(other).args("-r 4 -j --log-fd 1").args(flags).run()
    };
    let outcome = compare(COMMANDS, "--fail-above 100 --gate page-faults");
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("is exceeded"), "{outcome}");
    let rows =
        Vec::from_iter(outcome.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let row = |event: &str| rows.iter().rfind(|row| row["event"] == event).unwrap();
    let faults = row("page-faults");
    assert!(
        (170.0..200.0).contains(&faults["change"].as_f64().unwrap()) && faults["noise"] == false,
        "{faults}"
    );
    for event in ["duration_time", "peak_memory", "context-switches"] {
        assert!(row(event)["counter-value"].as_str().unwrap().parse::<f64>().unwrap() > 0.0, "{event}");
    }
    compare(COMMANDS, "--fail-above 300 --gate page-faults").assert_success();
    compare([COMMANDS[1], COMMANDS[0]], "--fail-above 0 --gate page-faults").assert_success();
    for (commands, flags) in [(COMMANDS, "--fail-above 5 --gate nothing"), (["true", "false"], "")] {
        assert_eq!(compare(commands, flags).status.code(), Some(2));
    }
}

#[test]
fn every_run_reads_the_whole_input() {
    let scratch = Scratch::new();
    scratch.write("input", "ab");
    let line = r#""$0" stat --compare -r 2 'cat >>log' 'cat >>log' <input"#;
    scratch.job("sh", "-c").arg(line).arg(perfpipe_tests::Tool::perfpipe().path()).succeeds();
    assert_eq!(scratch.read("log"), b"ab".repeat(6));
}
