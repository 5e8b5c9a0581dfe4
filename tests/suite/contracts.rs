//! The commands and formats that the documentation promises.

use std::io;

use perfpipe_tests::{Counts, Scratch, Table, Tool, needs, parse_folded, tolerated};
use serde_json::Value;

use crate::stages::{record_synth_and_merge, start_app, wait_for_work};

const LEAF: &[&str] = &["app", "app", "leaf"];

fn recorded_app() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.record(&Tool::perfpipe(), "-g ./app");
    scratch
}

fn json_event(scratch: &Scratch, options: &str) -> Value {
    let text = scratch.perfpipe("report --format json").args(options).text();
    serde_json::from_str::<Value>(&text).expect("the output is JSON")["events"][0].take()
}

#[test]
fn record_then_report_needs_no_options() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let record = scratch.perfpipe("record -g ./app").succeeds();
    assert!(record.stdout.is_empty() && record.stderr.contains("perf.data"), "{record}");
    assert_eq!(scratch.files(), [".debug", "app", "perf.data"]);

    let report = scratch.perfpipe("report").succeeds();
    let text = report.text();
    let heading = ["#", "Children", "Self", "Command", "Shared", "Object", "Symbol"];
    assert!(text.lines().any(|line| line.split_whitespace().eq(heading)), "{text}");
    assert!(text.contains("[.] leaf") && text.contains("%--long_path"), "{text}");
}

#[test]
fn record_pipes_into_report() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let pipeline = scratch.perfpipe("record -g -o - ./app").pipe(scratch.perfpipe("report -i -"));
    Table::of(pipeline).samples().assert_has(LEAF);
    assert_eq!(scratch.files(), [".debug", "app"]);
}

#[test]
fn what_the_workload_prints_stays_out_of_a_piped_recording() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let record = scratch.perfpipe("record -o - sh -c").arg("echo noise; ./app");
    Table::of(record.pipe(scratch.perfpipe("report -i -"))).samples().assert_has(LEAF);
}

#[test]
fn the_stages_one_by_one_name_what_the_raw_part_cannot() {
    let scratch = Scratch::new();
    record_synth_and_merge(&scratch);
    let [raw, merged] = ["raw.data", "perf.data"].map(|file| scratch.samples(&Tool::perfpipe(), file));
    merged.assert_has(LEAF);
    assert_eq!(merged.total(), raw.total());
    assert!(!raw.keys().flatten().any(|name| name == "leaf"), "--synth=no described the process");

    let piped = scratch.perfpipe("merge -o - raw.data tasks.data").pipe(scratch.perfpipe("report -i -"));
    Table::of(piped).samples().assert_equals(&merged);
}

#[test]
fn attaching_describes_the_process_or_thread() {
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    for flag in ["-p", "-t"] {
        scratch
            .record(&Tool::perfpipe(), &format!("{flag} {} -- {}", app.pid(), wait_for_work(&scratch, &app)));
        let samples = scratch.samples(&Tool::perfpipe(), "perf.data");
        samples.assert_has(LEAF);
        assert!(samples.keys().all(|key| key[1] == "app"), "the timing command was sampled: {samples:#?}");
    }
}

#[test]
fn synth_describes_every_process_with_any_number_of_workers() {
    let Some(namespace) = needs::pid_namespace() else { return };
    let scratch = Scratch::new();
    scratch.build("app.c");
    let script = "mkfifo said
        for app in 1 2 3; do ./app forever 2>said & read ready <said; kill -STOP $!; done
        for jobs in 1 4; do \"$0\" synth -a -j $jobs -o $jobs.data || exit; done";
    scratch.job("unshare", namespace).args("sh -c").arg(script).arg(Tool::perfpipe().path()).succeeds();
    let [one, four] = ["1.data", "4.data"].map(|file| -> Counts<String> {
        let text = scratch.perf("script --show-task-events --show-mmap-events -i").arg(file).text();
        let records = text.lines().filter_map(|line| Some(line.split_once("PERF_RECORD_")?.1));
        let of_apps = records.filter(|record| record.starts_with("COMM: app:") || record.ends_with("/app"));
        of_apps.map(|record| (record.to_owned(), 1)).collect()
    });
    assert_eq!(one.total(), 6, "expected a name and a map for each of three: {one:#?}");
    four.assert_equals(&one);
}

#[test]
fn json_holds_the_table_with_the_heaviest_row_first() {
    let scratch = recorded_app();
    let number = |value: &Value| value.as_u64().unwrap();
    let event = json_event(&scratch, "--no-children");
    let rows = event["rows"].as_array().unwrap();
    assert!(event["name"].as_str().unwrap().starts_with("cpu-clock"));
    assert_eq!(event["lost"], 0);
    for figure in ["samples", "period"] {
        assert_eq!(rows.iter().map(|row| number(&row[figure])).sum::<u64>(), number(&event[figure]));
    }
    assert!(rows.iter().rev().is_sorted_by_key(|row| number(&row["period"])));
    assert!(rows.iter().all(|row| row.get("children_period").is_none()));

    let name = |row: &Value| ["comm", "dso", "sym"].map(|key| row[key].as_str().unwrap().to_owned()).to_vec();
    let samples = rows.iter().map(|row| (name(row), number(&row["samples"]))).collect();
    let table = scratch.samples(&Tool::perf(), "perf.data").regroup(|key| Some(key[1..].to_vec()));
    tolerated::assert_same_symbols(&samples, &table);

    let with_children = json_event(&scratch, "--sort sym");
    let rows = with_children["rows"].as_array().unwrap();
    assert!(rows.iter().rev().is_sorted_by_key(|row| number(&row["children_period"])));
    let caller = rows.iter().find(|row| row["sym"] == "long_path").unwrap();
    assert!(number(&caller["children_period"]) > number(&caller["period"]));
    assert!(caller.get("comm").is_none() && caller.get("dso").is_none());
}

#[test]
fn folded_stacks_are_sorted_distinct_and_add_up() {
    let scratch = recorded_app();
    let event = json_event(&scratch, "");
    for (options, figure) in [("", "period"), ("--weight samples", "samples")] {
        let text = scratch.perfpipe("report --format folded").args(options).text();
        let stacks = parse_folded(&text);
        assert!(
            text.lines().map(|line| line.rsplit_once(' ').unwrap().0).is_sorted_by(|a, b| a < b),
            "{text}"
        );
        assert_eq!(event[figure], stacks.total());
        stacks.assert_has(&["main", "one_round", "short_path", "leaf"]);
    }
}

#[test]
fn of_several_events_folded_shows_the_busiest_and_says_so() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe("record -g -e page-faults,cpu-clock ./app").succeeds();
    let folded = |options| scratch.perfpipe("report --format folded").args(options).succeeds();
    let unasked = folded("");
    assert!(unasked.stderr.contains("cpu-clock") && unasked.stderr.contains("--event"), "{unasked}");
    assert_eq!(unasked.text(), folded("--event cpu-clock").text());
    assert_ne!(unasked.text(), folded("--event page-faults").text());
}

#[test]
fn the_ending_of_the_output_picks_the_format_and_workers_change_nothing() {
    let scratch = recorded_app();
    for (format, file) in [("text", "out.txt"), ("json", "out.json"), ("folded", "out.folded")] {
        let printed = scratch.perfpipe("report -i perf.data -j 1 --format").arg(format).text();
        assert!(printed.contains("long_path"));
        assert_eq!(scratch.perfpipe("report -i perf.data -j 5 -o").arg(file).text(), "");
        assert_eq!(String::from_utf8(scratch.read(file)).unwrap(), printed);
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let scratch = recorded_app();
    let synth = format!("synth -o - -p {}", std::process::id());
    for command in ["report", "report --format json", "merge -o - perf.data", &synth, "record -q -o - ./app"]
    {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let outcome = scratch.perfpipe(command).stdout(writer).succeeds();
        assert!(!outcome.stderr.to_lowercase().contains("broken pipe"), "{outcome}");
    }
}

#[test]
fn a_flag_of_perf_that_is_not_supported_is_refused_by_name() {
    let scratch = recorded_app();
    for (command, flag) in [("record --kcore true", "--kcore"), ("report --gtk", "--gtk")] {
        let outcome = scratch.perfpipe(command).run();
        assert!(!outcome.status.success() && outcome.stderr.contains(flag), "{outcome}");
    }
}
