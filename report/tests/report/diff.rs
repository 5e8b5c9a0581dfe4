//! Comparisons, worked out by hand.

use std::fs;
use std::process::Command;

use perfpipe_common::ByteOrder;
use serde_json::{Value, json};

use crate::scene::{PROGRAM, Scene, at};

fn of_folded(before: &str, after: &str) -> Scene {
    let scene = Scene::new();
    fs::write(scene.path("a"), before).unwrap();
    fs::write(scene.path("b"), after).unwrap();
    scene
}

fn rows(scene: &Scene, arguments: &str) -> Vec<String> {
    scene.outputs(&format!("diff a b -q -t , {arguments}")).0.lines().map(str::to_owned).collect()
}

/// Saves a recording in which `main` calls each other function so many times.
fn record(scene: &mut Scene, file: &str, program: &str, functions: &[(&str, u32)]) {
    let names: Vec<&str> = ["main"].into_iter().chain(functions.iter().map(|function| function.0)).collect();
    scene.records.clear();
    scene.program(program, &names).exec(7, program);
    for (number, (_, count)) in (1..).zip(functions) {
        (0..*count).for_each(|_| _ = scene.sample(7, &[at(PROGRAM, number), at(PROGRAM, 0)]));
    }
    fs::rename(scene.save().path("perf.data"), scene.path(file)).unwrap();
}

const BEFORE: &str = "app;main;parse 500\napp;main;eval 400\napp;main;old 100\n";
const AFTER: &str = "app;main;parse 1400\napp;main;eval 590\napp;main;eval;eval;fresh 10\n";

#[test]
fn the_table_has_the_largest_change_first() {
    let expected = "\
# Event 'folded'
# Before: 1000 samples, event count 1000, in a
# After:  2000 samples, event count 2000 (+100.0%), in b
# Ratio is a row's cost, after over before, and ~ marks one within sampling noise. Delta is the change in share.
#
# Baseline   After    Delta  Noise  Ratio  Symbol
# ........  ......  .......  .....  .....  ......
    50.00%  70.00%  +20.00%         2.80x  parse
    40.00%  29.50%  -10.50%         1.48x  eval
    10.00%          -10.00%          gone  old
             0.50%   +0.50%           new  fresh
";
    assert_eq!(of_folded(BEFORE, AFTER).outputs("diff a b").0, expected);
}

#[test]
fn flags_choose_and_order_the_rows() {
    let scene = of_folded(BEFORE, AFTER);
    let names = |flags| {
        rows(&scene, flags).iter().map(|row| row.rsplit(',').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names("-c delta"), "parse fresh old eval");
    assert_eq!(names("-c ratio"), "fresh parse eval old");
    assert_eq!(names("--order 0 -b"), "parse eval old");
    assert_eq!(names("--percent-limit 35"), "parse eval");
    assert_eq!(names("-S old,eval -C app"), "eval old");
    assert_eq!(rows(&scene, "-p -s comm"), ["100.00%,100.00%,+0.00%,,2.00x,1000,2000,app"]);
    assert!(rows(&scene, "--children").contains(&"40.00%,30.00%,-10.00%,,1.50x,eval".to_owned()));
}

#[test]
fn the_same_change_is_noise_in_few_samples_and_real_in_many() {
    // Three times the root of 55 + 55, and of 55 × 45 × (1/100 + 1/100).
    let sizes = [(1, true, 0), (100, false, 1)].into_iter();
    for ((scale, is_noise, status), (flag, margin)) in
        sizes.flat_map(|size| [(size, ("", 31.464)), (size, ("--shares", 21.107))])
    {
        let text = |f: u32, g: u32| format!("app;f {}\napp;g {}\n", f * scale, g * scale);
        let output = of_folded(&text(50, 50), &text(60, 40))
            .run(&format!("diff a b --format json --fail-above 5 {flag}"));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        let row = &answer["events"][0]["rows"][0];
        assert_eq!(
            (&row["sym"], &row["noise"], output.status.code()),
            (&json!("f"), &json!(is_noise), Some(status))
        );
        assert!((row["margin"].as_f64().unwrap() * f64::from(scale).sqrt() - margin).abs() < 0.001, "{row}");
        assert_eq!(answer["warnings"].to_string().contains("within sampling noise"), is_noise);
    }
}

#[test]
fn the_gate_tells_growth_from_trouble() {
    let scene = of_folded(BEFORE, AFTER);
    let status = |arguments: &str| scene.run(&format!("diff {arguments}")).status.code().unwrap();
    assert_eq!(
        ["a b --fail-above 99.9", "a b --fail-above 100%", "a b", "b a --fail-above 5.1"].map(status),
        [1, 0, 0, 0]
    );
    assert_eq!(["a b --shares --fail-above 19.9", "a b --shares --fail-above 20"].map(status), [1, 0]);
    assert_eq!(status("a b --fail-above 5 --percent-limit 99 -o out.json"), 1);
    assert!(
        fs::read_to_string(scene.path("out.json"))
            .unwrap()
            .contains("parse grew to 2.80x its cost, which adds 90.00%")
    );
    let troubles = [
        "a missing",
        "a b -S nothing --fail-above 1",
        "a b -o b",
        "a b -o 1",
        "- -",
        "a b -s dso",
        "a b -o c.pprof",
    ];
    assert_eq!(troubles.map(status), [2; 7]);
    assert_eq!(fs::read_to_string(scene.path("b")).unwrap(), AFTER);
}

#[test]
fn a_closed_pipe_does_not_open_the_gate() {
    let scene = of_folded(BEFORE, AFTER);
    for (limit, status) in [("5", 1), ("150", 0)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_perfpipe-report"));
        command
            .args(["diff", "a", "b", "--fail-above", limit])
            .current_dir(scene.folder.path())
            .stdout(closed);
        assert_eq!(command.output().unwrap().status.code(), Some(status));
    }
}

#[test]
fn functions_match_across_names_addresses_and_compilers_copies() {
    let mut scene = Scene::new();
    record(&mut scene, "a", "app-1", &[("parse.constprop.0", 30), ("parse.cold", 10), ("eval.llvm.123", 60)]);
    scene.period = 20;
    record(&mut scene, "b", "app-2", &[("eval", 10), ("parse.isra.0.part.1", 40)]);
    let expected =
        ["60.00%,20.00%,-40.00%,,0.33x,app-2,app-2,eval", "40.00%,80.00%,+40.00%,~,2.00x,app-2,app-2,parse"];
    assert_eq!(rows(&scene, "-s comm,dso,sym --order 0"), expected);
    assert!(scene.outputs("diff a b").1.contains("app-1 is taken for an earlier build of app-2"));
}

#[test]
fn unrelated_binaries_stay_apart() {
    let mut scene = Scene::new();
    record(&mut scene, "a", "cat", &[("copy", 1), ("flush", 1), ("usage", 1)]);
    record(&mut scene, "b", "ls", &[("list", 1), ("sort", 1), ("usage", 1)]);
    assert_eq!(rows(&scene, "-s dso"), ["100.00%,,-100.00%,~,gone,cat", ",100.00%,+100.00%,~,new,ls"]);
}

#[test]
fn a_recording_equals_its_own_folded_stacks() {
    let mut scene = Scene::new();
    record(&mut scene, "a", "app", &[("parse<[u8;4]>", 3), ("eval", 1)]);
    scene.outputs("-i a --format folded -o b");
    assert_eq!(
        rows(&scene, ""),
        ["25.00%,25.00%,+0.00%,~,1.00x,eval", "75.00%,75.00%,+0.00%,~,1.00x,parse<[u8:4]>"]
    );
}

#[test]
fn folded_weights_are_taken_for_periods_or_for_counts_as_they_are() {
    let stacks = |unit: u32, first: u32| {
        String::from_iter((1..=12).map(|leaf| {
            format!("app;f{leaf} {}\n", if leaf == 1 { first * unit } else { unit } + leaf * (unit / 1000))
        }))
    };
    let mut scene = of_folded(&stacks(250_000, 30), &stacks(1, 30));
    fs::write(scene.path("d"), stacks(250_000, 33)).unwrap();
    scene.period = 250_000;
    record(&mut scene, "c", "app", &[("f1", 30)]);
    let row = |inputs: &str| {
        let text = scene.outputs(&format!("diff -q -t , {inputs}")).0;
        text.lines()
            .find(|line| line.ends_with(",f1"))
            .unwrap()
            .split(',')
            .skip(3)
            .collect::<Vec<_>>()
            .join(",")
    };
    assert_eq!(["c a", "c b", "a d"].map(row), ["~,1.00x,f1", "~,1.00x,f1", "~,1.10x,f1"]);
    assert!(scene.outputs("diff b c").1.contains("in b count samples"));
}

#[test]
fn the_gate_names_the_event_where_there_are_several() {
    let [before, after] = [1, 2].map(|function| {
        let mut scene = Scene::with(ByteOrder::NATIVE, &["cycles", "faults"]);
        scene.program("app", &["main", "old", "new"]).exec(7, "app").sample(7, &[at(PROGRAM, 0)]);
        scene.event = 1;
        (0..20).for_each(|_| _ = scene.sample(7, &[at(PROGRAM, function)]));
        scene.save();
        scene
    });
    fs::copy(before.path("perf.data"), after.path("perf.data.old")).unwrap();
    let said = String::from_utf8(after.run("diff --fail-above 5 --symfs .").stderr).unwrap();
    assert!(said.contains("new is new, and adds 100.00% to the baseline of faults"), "{said}");
}

#[test]
fn events_pair_by_name_whatever_their_modifiers() {
    let save = |events: &[&str]| {
        let mut scene = Scene::with(ByteOrder::NATIVE, events);
        scene.exec(7, "app");
        for event in 0..events.len() {
            scene.event = event;
            scene.sample(7, &[at(PROGRAM, 1)]);
        }
        scene.save();
        scene
    };
    let (before, after) =
        (save(&["faults", "cycles:u", "sched:a"]), save(&["cycles:ppp", "sched:b", "faults"]));
    let (text, warnings) =
        after.outputs(&format!("diff {} --format json", before.path("perf.data").display()));
    let answer: Value = serde_json::from_str(&text).unwrap();
    let pairs = answer["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| json!([event["before"]["name"], event["after"]["name"]]));
    assert_eq!(pairs.collect::<Value>(), json!([["faults", "faults"], ["cycles:u", "cycles:ppp"]]));
    assert!(warnings.contains("samples of sched:a") && warnings.contains("samples of sched:b"), "{warnings}");
}

#[test]
fn the_gate_trusts_exact_counts_and_refuses_what_is_incomplete_or_unlike() {
    let save = |event: &str, period, samples, lost| {
        let mut scene = Scene::with(ByteOrder::NATIVE, &[event]);
        scene.period = period;
        scene.exec(7, "app").lose(lost);
        (0..samples).for_each(|_| _ = scene.sample(7, &[at(PROGRAM, 1)]));
        scene.save();
        scene
    };
    let status = |before: Scene, after: Scene| {
        after
            .run(&format!("diff --fail-above 5 --symfs . {} perf.data", before.path("perf.data").display()))
            .status
            .code()
            .unwrap()
    };
    assert_eq!(status(save("calls", 1, 100, 0), save("calls", 1, 120, 0)), 1);
    assert_eq!(status(save("calls", 9, 100, 0), save("calls", 9, 120, 0)), 0);
    assert_eq!(status(save("calls", 9, 100, 0), save("calls", 9, 100, 100)), 2);
    assert_eq!(status(save("cycles:u", 9, 100, 0), save("cycles:P", 9, 100, 0)), 2);
    let few = of_folded("app;f 750000\napp;g 500000\n", "app;f 1000000\napp;g 750000\n");
    assert!(few.run("diff a b --fail-above 5").status.success());
}
