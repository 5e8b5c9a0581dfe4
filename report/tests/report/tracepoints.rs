//! The fields of made-up tracepoints in `script` and in the table.

use perfpipe_common::{ByteOrder, FeatureId};
use serde_json::{Value as Json, json};

use crate::scene::{KERNEL, Scene};
use crate::tracing::Value::{Bytes, Number};
use crate::tracing::{Declaration, Traced};

const EVENTS: [Declaration; 2] = [
    (
        "pool:take",
        "unsigned long site; int size; int mode; __data_loc char[] comm; bool ok; u8 key[2]",
        r#""site=%pS size=%d mode=%s, by=%s", (void *)REC->site, REC->size, __print_flags(REC->mode, "|", {1, "R"}, {2, "W"}), __get_str(comm)"#,
    ),
    ("pool:give", "int size; __rel_loc char[] why", r#""age=%lu", jiffies - REC->size"#),
];

fn scene(order: ByteOrder) -> Scene {
    let mut traced = Traced::new(order, &EVENTS);
    for (size, mode) in [(-8, 3), (16, 1), (16, 1), (16, 2)] {
        let site = Number(KERNEL as i64 + 0x104);
        traced.fire(
            "pool:take",
            7,
            &[site, Number(size), Number(mode), Bytes(b"a \"b\n\0"), Number(1), Bytes(&[1, 200])],
            &[],
        );
    }
    traced.fire("pool:give", 7, &[Number(16), Bytes(b"done\0")], &[]);
    traced.scene
}

fn lines(text: &str) -> Vec<String> {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}

#[test]
fn script_prints_by_the_format_or_else_the_fields_in_either_byte_order() {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let scene = scene(order);
        let shown = lines(&scene.show("script -F event,trace"));
        assert_eq!(shown[0], r#"pool:take: site=sys_read+0x4 size=-8 mode=R|W, by=a "b\x0a"#);
        assert_eq!(shown[4], "pool:give: size=16 why=done");
        assert!(
            scene.show("script").contains("mode=R|W") && !scene.show("script -F -trace").contains("mode=")
        );

        let first: Json =
            serde_json::from_str(scene.show("script --format jsonl").lines().next().unwrap()).unwrap();
        let fields = json!({"site": "0xffffffff81000104", "size": -8, "mode": 3, "comm": r#"a "b\x0a"#, "ok": true, "key": [1, 200]});
        assert_eq!(first["fields"], fields);
        assert_eq!(first["trace"], shown[0]["pool:take: ".len()..]);
    }
}

#[test]
fn a_missing_format_is_named() {
    let mut scene = scene(ByteOrder::Little);
    scene.metadata.features.set_bytes(FeatureId::TRACING_DATA, b"damaged");
    let (text, warnings) = scene.save().outputs("script -F event,trace");
    assert_eq!(lines(&text).len(), 5);
    assert!(warnings.contains("no format for pool:take, pool:give"), "{warnings}");
}

#[test]
fn each_table_has_the_fields_of_its_own_event() {
    let scene = scene(ByteOrder::Big);
    let rows = |flags: &str| lines(&scene.show(&format!("-q --no-children -g none {flags}")));
    assert_eq!(rows("-s size"), ["75.00% 16", "25.00% -8", "100.00% 16"]);
    assert_eq!(rows("-s take.mode,why"), ["50.00% R", "25.00% R|W", "25.00% W", "100.00% done"]);
    assert_eq!(rows("-s mode/raw,%2.size"), ["50.00% 1", "25.00% 2", "25.00% 3", "100.00% 16"]);
    assert_eq!(rows("-H -s why,size"), ["75.00% 16", "25.00% -8", "100.00% done", "100.00% 16"]);
    assert_eq!(rows("-F sample,pool:give.*"), ["4", "1 16 done"]);
    assert_eq!(rows("")[0], r#"50.00% site=sys_read+0x4 size=16 mode=R, by=a "b\x0a"#);
    assert_eq!(rows("--raw-trace"), rows("--raw-trace -s trace_fields"));
    assert_eq!(rows("-j1 -s trace_fields"), rows("-j4 -s trace_fields"));
    let headings: Vec<_> = lines(&scene.show("--no-children -g none -s site,why"))
        .into_iter()
        .filter(|line| line.contains("Overhead"))
        .collect();
    assert_eq!(headings, ["# Overhead site", "# Overhead why"]);
}

#[test]
fn json_keeps_its_default_keys_and_sets_fields_apart() {
    let scene = scene(ByteOrder::Little);
    let row = |flags: &str| {
        let report: Json = serde_json::from_str(&scene.show(&format!("--format json {flags}"))).unwrap();
        report["events"][0]["rows"][0].clone()
    };
    assert!(row("")["sym"].is_string() && row("").get("trace").is_none());
    let row = row("-s comm,take.comm,why,trace");
    assert_eq!((&row["fields"], &row["samples"]), (&json!({"comm": r#"a "b\x0a"#}), &json!(2)));
    assert!(row["trace"].as_str().unwrap().contains("mode=R,") && row["comm"] != row["fields"]["comm"]);
}

#[test]
fn an_unknown_field_or_event_is_answered_with_those_that_exist() {
    let (traced, plain) = (scene(ByteOrder::Little), Scene::new());
    for (scene, key, hint) in [
        (&traced, "bytes", "the fields comm, key, mode, ok, site, size, why"),
        (&traced, "give.mode", "the fields size, why"),
        (&traced, "pool.size", "the recording has pool:give, pool:take"),
        (&plain, "trace", "needs the fields of tracepoints"),
    ] {
        let output = scene.save().run(&format!("-s {key}"));
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(hint), "{message}");
    }
}
