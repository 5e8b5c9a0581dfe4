//! Metrics, beside the newer perf's on the same made-up counts.

use std::collections::BTreeMap;

use perfpipe_tests::Job;

use crate::processors::*;

/// Cycles and slots, by each of their codes, are several times as many as the other events.
const OF_INTEL: &str = "0:0=4000,4:3c=4000,4:200=4000,4:20003c=4400,4:13c=1500,4:23c=1500,4:400=60000";
const OF_AMD: &str = "0:0=1300,4:76=1300,4:7aa=2500";
const OF_ARM: &str = "0:0=900,8:11=900,8:10=20,8:8162=30,8:3b=2200,8:3f=3000";

fn metrics(job: Job, made_up: &str) -> BTreeMap<String, f64> {
    let metric = |fields: Vec<String>| {
        let [.., value, unit] = &fields[..] else { return None };
        Some((unit.split_whitespace().last()?.to_owned(), value.parse().ok()?))
    };
    stat(job, made_up).into_iter().filter_map(metric).collect()
}

fn compare(processor: Processor, perfs_group: &str, made_up: &str) -> Option<()> {
    let machine = Machine::with(processor)?;
    let ours = metrics(machine.perfpipe("stat -M TopdownL1")?, made_up);
    let theirs = metrics(machine.perf("stat --metric-no-threshold -M")?.arg(perfs_group), made_up);
    assert!(ours.len() >= 4, "{ours:?}");
    for (name, value) in &ours {
        assert!(
            theirs.get(name).is_some_and(|other| (value - other).abs() < 0.11),
            "{ours:?}, perf: {theirs:?}"
        );
    }
    Some(())
}

macro_rules! processors {
    ($($test:ident: $processor:ident, $group:literal, $counts:ident;)*) => {$(
        #[test]
        fn $test() {
            compare($processor, $group, $counts);
        }
    )*};
}

processors! {
    skylake_has_perfs_shares: SKYLAKE_SERVER, "TopdownL1", OF_INTEL;
    ice_lake_has_perfs_shares: ICE_LAKE_SERVER, "TopdownL1", OF_INTEL;
    sapphire_rapids_has_perfs_shares: SAPPHIRE_RAPIDS, "TopdownL1", OF_INTEL;
    granite_rapids_has_perfs_shares: GRANITE_RAPIDS, "TopdownL1", OF_INTEL;
    zen_4_has_perfs_shares: ZEN_4, "PipelineL1", OF_AMD;
    zen_5_has_perfs_shares: ZEN_5, "PipelineL1", OF_AMD;
    neoverse_v1_has_perfs_shares: NEOVERSE_V1, "TopdownL1", OF_ARM;
    neoverse_n2_has_perfs_shares: NEOVERSE_N2, "TopdownL1", OF_ARM;
    neoverse_v2_has_perfs_shares: NEOVERSE_V2, "TopdownL1", OF_ARM;
}

#[test]
fn the_last_sentence_names_the_bound_and_a_command_that_finds_it() {
    let Some(machine) = Machine::with(SAPPHIRE_RAPIDS) else { return };
    for (event, bound, finder) in [
        ("8300", "backend_bound", "topdown.backend_bound_slots"),
        ("8100", "bad_speculation", "branch-misses"),
    ] {
        let job = machine.perfpipe("stat --topdown --log-fd 1 sh -c").unwrap().arg("exit 0");
        let text = job.env("MADE_UP", format!("{OF_INTEL},4:{event}=9000")).text();
        let command = format!("perfpipe record -g -e {finder} -- sh -c 'exit 0'");
        assert!(text.contains(&format!("share is {bound}")) && text.trim_end().ends_with(&command), "{text}");
    }
}

#[test]
fn the_files_of_intel_and_of_arm_add_events_and_metrics() {
    let Some(machine) = Machine::with(SAPPHIRE_RAPIDS) else { return };
    std::fs::create_dir(machine.scratch.path("files")).unwrap();
    let events = r#"{"Events": [{"EventName": "NEW.THING", "EventCode": "0xEE", "UMask": "0x02", "CounterMask": "1"}]}"#;
    let of_intel = r#"{"Metrics": [{"MetricName": "things", "MetricGroup": "Ours", "UnitOfMeasure": "percent",
        "Formula": "100 * a / b", "Events": [{"Name": "NEW.THING", "Alias": "a"}, {"Name": "NEW.THING:c2", "Alias": "b"}]}]}"#;
    let of_arm = r#"{"events": {"OTHER": {"code": "0x00EF"}}, "groups": {"metrics": {"Ours": {"metrics": ["others"]}}},
        "metrics": {"others": {"formula": "OTHER / 4", "units": "per quarter"}}}"#;
    for (name, text) in [("a", events), ("b", of_intel), ("c", of_arm)] {
        machine
            .scratch
            .write(&format!("files/{name}.json"), format!("\u{feff}{}", text.replace('\n', "\r\n")));
    }
    let job = machine.perfpipe("stat -M ours").unwrap().env("PERFPIPE_VENDOR_FILES", "files");
    let found = metrics(job, "4:10002ee=30,4:20002ee=120,4:ef=10");
    assert_eq!(found, BTreeMap::from([("others".to_owned(), 2.5), ("things".to_owned(), 25.0)]));
}
