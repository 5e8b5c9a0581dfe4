//! `script` on made-up recordings.

use perfpipe_common::ByteOrder;
use serde_json::{Value, json};

use crate::scene::{KERNEL, LIBRARY, PROGRAM, Scene, at};

fn scene() -> Scene {
    let mut scene = Scene::new();
    scene.exec(7, "app").map(7, LIBRARY, "lib.so");
    scene.sample(7, &[KERNEL + 0x110, at(LIBRARY, 1), at(PROGRAM, 0), 0x99]);
    scene.lose(3).name(7, 8, b"a\"\x1b\xff", false).sample_thread(7, 8, &[at(PROGRAM, 1)]);
    scene
}

#[test]
fn the_default_text_is_perfs() {
    let text = "\
app     7 [000]     1.000004:         10 cpu-clock: \n\
\tffffffff81000110 sys_read+0x10 ([kernel.kallsyms])\n\
\t            1110 ns::sort+0x10 (/lib.so)\n\
\t            1010 main+0x10 (/app)\n\
\t              99 [unknown] ([unknown])\n\n\
a\"\\x1b\\xff     8 [000]     1.000007:         10 cpu-clock: \n\
\t            1110 parse+0x10 (/app)\n\n";
    assert_eq!(scene().show("script"), text);
}

#[test]
fn fields_are_chosen_added_and_removed() {
    let first = |flags: &str| scene().show(&format!("script {flags}")).lines().next().unwrap().to_owned();
    assert_eq!(first("-F Time,pid,tid --ns"), "    7/7         1.000004000: ");
    assert_eq!(
        first("-G -F -cpu,-time,-dso -F -period,+misc"),
        "             app     7 K     cpu-clock:  ffffffff81000110 sys_read+0x10"
    );
    assert_eq!(first("-F comm -F sw:event -F hw:cpu"), "cpu-clock: ");
    assert_eq!(scene().show("script -F sw:"), "");
    assert_eq!(scene().show("script -F time --reltime"), "    0.000000: \n    0.000003: \n");
}

#[test]
fn a_field_that_cannot_be_shown_is_refused_by_name() {
    for (flags, cause) in [
        ("-F +addr", "have no addr: record with -d"),
        ("-F insn", "`insn` is not supported"),
        ("-F comm,+pid", "put + or - before each"),
        ("-F comm --format jsonl", "-F is for text only"),
    ] {
        let output = scene().save().run(&format!("script {flags}"));
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(String::from_utf8(output.stderr).unwrap().contains(cause), "{flags}");
    }
}

#[test]
fn other_records_take_their_place_in_time() {
    let text = scene().show("script -F tid --show-task-events --show-lost-events");
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let lost = "0 PERF_RECORD_LOST lost 3";
    assert_eq!(
        lines,
        ["7 PERF_RECORD_COMM exec: app:7/7", "7", lost, "8 PERF_RECORD_COMM: a\"\\x1b\\xff:7/8", "8"]
    );
}

#[test]
fn filters_drop_samples() {
    for filter in ["--tid 8", "-S parse", "-d app", "--time 1.000005,"] {
        assert_eq!(scene().show(&format!("script -F tid {filter}")).trim(), "8", "{filter}");
    }
    assert_eq!(scene().show("script -F tid -c app").trim(), "7");
}

#[test]
fn json_lines_hold_the_resolved_callchain() {
    let text = scene().show("script --format jsonl");
    let samples: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let frames = samples[0]["callchain"].as_array().unwrap();
    let names: Vec<_> = frames.iter().map(|frame| frame["sym"].as_str()).collect();
    assert_eq!(names, [Some("sys_read"), Some("ns::sort"), Some("main"), None]);
    let parse = json!({"sym": "parse", "symoff": 16, "dso": "app", "path": "/app", "dsoff": "0x1110"});
    let second = json!({
        "type": "sample", "comm": "a\"\\x1b\\xff", "pid": 7, "tid": 8, "cpu": 0, "time": 1_000_007_000,
        "event": "cpu-clock", "period": 10, "mode": "user", "ip": "0x400110", "sym": "parse", "symoff": 16,
        "dso": "app", "path": "/app", "dsoff": "0x1110", "callchain": [parse],
    });
    assert_eq!(samples[1], second);
}

#[test]
fn rings_that_overlap_in_time_come_out_in_order_at_any_number_of_workers() {
    const PER_RING: u64 = 700;
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let mut scene = Scene::with(order, &["cpu-clock"]);
        scene.exec(7, "app");
        let start = scene.time;
        for (round, cpu) in (0..12).flat_map(|round| (0..3).map(move |cpu| (round, cpu))) {
            for number in 0..PER_RING {
                scene.time = start + ((round * PER_RING + number) * 3 + cpu) * 1000;
                scene.period = (round * PER_RING + number) * 3 + cpu;
                scene.sample(7, &[at(PROGRAM, 1)]);
            }
            if cpu == 2 {
                scene.round();
            }
        }
        scene.save();
        let right: String = (0..36 * PER_RING).map(|period| format!("{period:10} \n")).collect();
        for flags in ["-j1", "-j5", "-j1 -i pipe.data", "-j3 -i pipe.data"] {
            assert!(scene.outputs(&format!("script -F period {flags}")).0 == right, "{flags}");
        }
    }
}
