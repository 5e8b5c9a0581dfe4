//! The exports of made-up recordings. The real readers judge them in the suite.

use std::io::Read;

use parquet::file::reader::{FileReader, SerializedFileReader};
use perfpipe_common::ByteOrder;
use perfpipe_common::abi::{Misc, RecordType};
use perfpipe_common::records::{Trailer, encode_record};
use serde_json::{Value, json};

use crate::scene::{KERNEL, LIBRARY, PROGRAM, Scene, at};

const FORMATS: [&str; 3] = ["pprof", "firefox", "parquet"];

/// The file, and the warnings.
fn export(scene: &Scene, format: &str, flags: &str) -> (Vec<u8>, String) {
    let warnings = scene.outputs(&format!("--format {format} -o export {flags}")).1;
    (std::fs::read(scene.path("export")).unwrap(), warnings)
}

fn gunzip(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
}

fn firefox(scene: &Scene, flags: &str) -> Value {
    serde_json::from_slice(&export(scene.save(), "firefox", flags).0).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The frames of a row of Firefox's table of stacks, outermost first, each with its category.
fn frames(profile: &Value, stack: &Value) -> String {
    let shared = &profile["shared"];
    let cell =
        |table: &str, column: &str, row: &Value| &shared[table][column][row.as_u64().unwrap() as usize];
    let outward = std::iter::successors(Some(stack), |stack| {
        Some(cell("stackTable", "prefix", stack)).filter(|prefix| !prefix.is_null())
    });
    let describe = |stack| {
        let frame = cell("stackTable", "frame", stack);
        let name = cell("funcTable", "name", cell("frameTable", "func", frame)).as_u64().unwrap();
        let category = cell("frameTable", "category", frame).as_u64().unwrap();
        let texts = [
            &shared["stringArray"][name as usize],
            &profile["meta"]["categories"][category as usize]["name"],
        ];
        texts.map(|text| text.as_str().unwrap()).join("/")
    };
    let mut frames: Vec<String> = outward.map(describe).collect();
    frames.reverse();
    frames.join(" ")
}

fn marker_names<'a>(profile: &'a Value, thread: &Value) -> Vec<&'a str> {
    let name =
        |name: &Value| profile["shared"]["stringArray"][name.as_u64().unwrap() as usize].as_str().unwrap();
    list(&thread["markers"]["name"]).iter().map(name).collect()
}

fn parquet(scene: &Scene, flags: &str) -> SerializedFileReader<bytes::Bytes> {
    SerializedFileReader::new(export(scene, "parquet", flags).0.into()).unwrap()
}

/// Several processes, events and binaries, and so many samples that every worker gets some.
fn crowd(samples: u64) -> Scene {
    let mut scene = Scene::with(ByteOrder::NATIVE, &["cpu-clock", "task-clock", "page-faults"]);
    scene.exec(1, "app").map(1, LIBRARY, "lib.so").fork(1, 2).fork(1, 3).name(3, 3, b"helper", false);
    for number in 0..samples {
        let bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
        let base = [KERNEL, LIBRARY, PROGRAM][bits as usize % 3];
        let stack = [at(base, bits >> 4 & 3), at(PROGRAM, bits >> 6 & 3), at(PROGRAM, bits >> 8 & 1)];
        (scene.event, scene.cpu, scene.period) = ((bits >> 10) as usize % 3, number as u32 % 2, 1 + bits % 7);
        scene.sample(1 + (bits >> 16) as i32 % 3, &stack[..1 + (bits >> 20) as usize % 3]);
        if number % 1000 == 0 {
            scene.round();
        }
    }
    scene.save();
    scene
}

#[test]
fn the_bytes_depend_neither_on_the_workers_nor_on_the_form_of_the_input() {
    let scene = crowd(15_000);
    for format in FORMATS {
        let alone = export(&scene, format, "-j 1");
        assert!(alone == export(&scene, format, "-j 5"), "{format}");
        assert!(alone == export(&scene, format, "-j 3 -i pipe.data"), "{format}");
    }
}

#[test]
fn parquet_cuts_its_rows_into_groups_that_follow_each_other_in_time() {
    let scene = crowd(66_000);
    let file = parquet(&scene, "-j 1");
    let groups = file.metadata().row_groups().iter().map(|group| {
        let times = group.column(1).statistics().unwrap();
        let time = |bytes: Option<&[u8]>| i64::from_le_bytes(bytes.unwrap().try_into().unwrap());
        (group.num_rows(), (time(times.max_bytes_opt()) - time(times.min_bytes_opt())) / 1000 + 1)
    });
    assert_eq!(Vec::from_iter(groups), [(65_536, 65_536), (464, 464)]);
}

#[test]
fn every_filter_leaves_the_samples_that_it_leaves_in_a_table() {
    let scene = crowd(300);
    let filters =
        "--comms helper|--pid 2|--tid 1|--dsos lib.so|-S parse|--cpu 1|--time 0%-30%|--event page-faults|-U";
    for filter in filters.split('|') {
        let table: Value =
            serde_json::from_str(&scene.outputs(&format!("--format json --no-children {filter}")).0).unwrap();
        let rows = list(&table["events"]).iter().flat_map(|event| list(&event["rows"]));
        let expected: u64 = rows.map(|row| row["samples"].as_u64().unwrap()).sum();
        assert!((1..300).contains(&expected), "{filter}");
        assert_eq!(
            parquet(&scene, filter).metadata().file_metadata().num_rows() as u64,
            expected,
            "{filter}"
        );
        let profile = firefox(&scene, filter);
        let count = |thread: &Value| {
            let markers = list(&thread["markers"]["data"]).iter().filter(|data| data["type"] == "Sample");
            list(&thread["samples"]["stack"]).len() + markers.count()
        };
        assert_eq!(list(&profile["threads"]).iter().map(count).sum::<usize>() as u64, expected, "{filter}");
    }
    let cut = firefox(&scene, "--max-stack 1");
    assert!(list(&cut["shared"]["stackTable"]["prefix"]).iter().all(Value::is_null));
}

#[test]
fn firefox_tells_the_owners_of_one_pid_apart_and_knows_their_lifetimes() {
    let mut scene = Scene::new();
    scene.exec(1, "app").sample(1, &[at(KERNEL, 1), at(PROGRAM, 1), at(PROGRAM, 0)]);
    for name in [&b"first"[..], b"second"] {
        scene.fork(1, 2).name(2, 2, name, false).task(RecordType::FORK, 2, 2, 3);
        scene.sample_thread(2, 3, &[at(PROGRAM, 2)]);
        scene.task(RecordType::EXIT, 1, 2, 2).task(RecordType::EXIT, 1, 2, 3);
    }
    let profile = firefox(&scene, "");
    let keys = "processName pid tid processStartupTime registerTime unregisterTime processShutdownTime";
    let life = |thread: &Value| Value::from_iter(keys.split(' ').map(|key| thread[key].clone()));
    assert_eq!(
        Value::from_iter(list(&profile["threads"]).iter().map(life)),
        json!([
            ["app", "1", "1", 0.0, 0.0, null, null],
            ["first", "2", "3", 0.001, 0.003, 0.006, 0.006],
            ["second", "2.1", "3.1", 0.007, 0.009, 0.012, 0.012],
        ])
    );
    let stack = &profile["threads"][0]["samples"]["stack"][0];
    assert_eq!(frames(&profile, stack), "main/User parse/User sys_read/Kernel");
}

#[test]
fn firefox_weighs_the_clock_and_makes_markers_of_all_else() {
    let mut scene = Scene::with(ByteOrder::NATIVE, &["cpu-clock", "task-clock", "page-faults"]);
    scene.exec(1, "app");
    for (event, period) in [(0, 100), (2, 1), (2, 1), (2, 1), (0, 300)] {
        (scene.event, scene.period) = (event, period);
        scene.sample(1, &[at(PROGRAM, event as u64)]);
    }
    for misc in [Misc::default().with(Misc::SWITCH_OUT, true), Misc::default()] {
        scene.add(1, 1, |attr, origin, out| {
            encode_record(out, RecordType::SWITCH, misc, |out| Trailer::Of(attr, origin).encode(out)).unwrap()
        });
    }
    let profile = firefox(scene.lose(7), "");
    let thread = &profile["threads"][0];
    let (samples, markers) = (&thread["samples"], &thread["markers"]);
    assert_eq!(
        json!([samples["time"], samples["weight"], samples["threadCPUDelta"]]),
        json!([[0.0, 0.004], [0.5, 1.5], [100, 300]])
    );
    let faults = "page-faults";
    assert_eq!(marker_names(&profile, thread), ["Exec", faults, faults, faults, "Blocked", "Lost samples"]);
    assert_eq!(frames(&profile, &markers["data"][1]["cause"]["stack"]), "eval/User");
    assert_eq!(json!([markers["startTime"][4], markers["endTime"][4]]), json!([0.005, 0.006]));
    assert_eq!(markers["data"][5]["count"], 7);
    assert!(profile["meta"]["profilingEndTime"].as_f64() > markers["startTime"][5].as_f64());
}

#[test]
fn every_format_carries_its_warnings() {
    let mut scene = Scene::new();
    scene.exec(1, "app").sample(1, &[at(PROGRAM, 0)]).lose(7).save();
    for format in FORMATS {
        let (bytes, warnings) = export(&scene, format, "");
        let text =
            String::from_utf8_lossy(&if format == "pprof" { gunzip(&bytes) } else { bytes }).into_owned();
        for said in [text, warnings] {
            assert!(said.contains("7 samples of cpu-clock were lost"), "{format}");
        }
        assert!(export(&scene, format, "--pid 9").1.contains("no sample passes the filters"), "{format}");
    }
}

#[test]
fn firefox_is_gzipped_by_the_ending_of_its_name() {
    let scene = crowd(20);
    scene.outputs("-o profile.json.gz");
    let packed = std::fs::read(scene.path("profile.json.gz")).unwrap();
    assert!(gunzip(&packed) == export(&scene, "firefox", "").0);
}
