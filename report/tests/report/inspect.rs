//! The commands that show a recording itself.

use std::fs;

use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::features::Group;
use perfpipe_common::{BuildId, BuildIdEntry, ByteOrder, EventIndex, FeatureId, Pid};

use crate::scene::{LIBRARY, PROGRAM, Scene, at};

fn text(scene: &Scene, arguments: &str) -> String {
    let output = scene.run(arguments);
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` at its place in:\n{text}")).1;
    }
}

fn in_every_form(events: &[&str], fill: impl Fn(&mut Scene), check: impl Fn(&dyn Fn(&str) -> String)) {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let mut scene = Scene::with(order, events);
        fill(&mut scene);
        scene.save();
        fs::create_dir(scene.path("folder")).unwrap();
        fs::copy(scene.path("perf.data"), scene.path("folder/data")).unwrap();
        for input in ["perf.data", "pipe.data", "folder"] {
            check(&|arguments| text(&scene, &format!("{arguments} -i {input}")));
        }
    }
}

#[test]
fn the_dump_shows_each_record_and_the_counts() {
    let fill = |scene: &mut Scene| {
        scene.exec(7, "app").name(7, 7, b"a\x1bb", false).sample(7, &[at(PROGRAM, 0)]).lose(3);
        scene.fork(7, 8).task(RecordType::EXIT, 7, 8, 8);
    };
    in_every_form(&["cpu-clock"], fill, |run| {
        let (dump, stats) = (run("-D"), run("--stats"));
        assert_in_order(
            &dump,
            &[
                "0 1000001000 0x",
                "PERF_RECORD_COMM exec: app:7/7\n",
                "PERF_RECORD_MMAP 7/7: [0x400000(0x1000) @ ",
                "]: x /app\n",
                "PERF_RECORD_COMM: a\\x1bb:7/7\n",
                "PERF_RECORD_SAMPLE(IP, 0x2): 7/7: 0x400010 period: 10 addr: 0\n... FP chain: nr:2\n",
                ".....  1: 0000000000400010\n ... thread: a\\x1bb:7\n ...... dso: /app\n",
                "PERF_RECORD_LOST: id:1: lost:3\n",
                "PERF_RECORD_FORK(8:8):(7:7)\n",
                "PERF_RECORD_EXIT(8:8):(7:7)\n",
            ],
        );
        assert!(dump.ends_with(&stats));
        let total = format!("TOTAL events: {:10}\n", dump.matches("PERF_RECORD_").count());
        let samples = "cpu-clock stats:\n          SAMPLE events:          1\n";
        assert_in_order(&stats, &[&total, "COMM events:          2  (", samples]);
    });
}

#[test]
fn the_header_shows_topology_on_request_and_outlives_a_damaged_section() {
    let fill = |scene: &mut Scene| {
        let features = &mut scene.metadata.features;
        features
            .set(FeatureId::NUMA_TOPOLOGY, |out| _ = out.u32(1).u32(3).u64(20).u64(5).counted_string(b"0-1"));
        features.set(FeatureId::PMU_MAPPINGS, |out| _ = out.u32(u32::MAX).u32(1));
        features.set(FeatureId::MEM_TOPOLOGY, |out| {
            out.u64(1).u64(1 << 30).u64(1).u64(0).u64(66).u64(66).u64(1 << 63 | 0b101).u64(0b11);
        });
        scene.exec(7, "app").sample(7, &[at(PROGRAM, 0)]);
    };
    in_every_form(&["cpu-clock"], fill, |run| {
        let brief = run("--header-only");
        let event = "# event : name = cpu-clock, , id = { 1 }, type = 1, size = ";
        assert_in_order(
            &brief,
            &["# hostname : scene\n", event, "# NUMA_TOPOLOGY info", "# PMU_MAPPINGS is damaged"],
        );
        assert!(!brief.contains("node3") && !brief.contains("# Samples"));
        let node = "# node3 meminfo  : total = 20 kB, free = 5 kB\n# node3 cpu list : 0-1\n";
        assert_in_order(&run("--header -I"), &[node, "#    0 [5G]: 0,2,63-65\n", "# Samples: 1"]);
    });
}

#[test]
fn the_header_does_not_spoil_json() {
    let output = Scene::new().save().run("--header --format json");
    assert!(!output.status.success() && output.stdout.is_empty());
}

#[test]
fn evlist_shows_rates_attributes_and_groups() {
    let fill = |scene: &mut Scene| {
        let name = b"{anon_group}".to_vec();
        scene.metadata.features.set_groups(&[Group { name, leader: EventIndex(0), members: 2 }]);
        scene.exec(7, "app");
    };
    in_every_form(&["one", "two", "three"], fill, |run| {
        assert_eq!(run("evlist"), "one\ntwo\nthree\n");
        assert_eq!(run("evlist -g -F"), "{one,two}: sample_period=0\nthree: sample_period=0\n");
        let fields =
            "config: 0x2, sample_type: IP|TID|TIME|CALLCHAIN|CPU|PERIOD|IDENTIFIER, sample_id_all: 1\n";
        assert_in_order(&run("evlist -v"), &["three: type: 1, size: ", fields]);
    });
}

#[test]
fn buildid_list_shows_the_table_or_what_was_hit() {
    let fill = |scene: &mut Scene| {
        for (path, byte) in [("/lib.so", 0x11), ("/app", 0x22)] {
            let id = BuildId::new(&[byte; 20]);
            let entry = BuildIdEntry { mode: CpuMode::User, machine: Pid::NONE, path: path.into(), id };
            scene.metadata.features.add_build_id(&entry);
        }
        scene.exec(7, "app").map(7, LIBRARY, "lib.so").sample(7, &[at(PROGRAM, 0)]);
    };
    in_every_form(&["cpu-clock"], fill, |run| {
        let app = format!("{} /app\n", "2".repeat(40));
        assert_eq!(run("buildid-list"), format!("{} /lib.so\n{app}", "1".repeat(40)));
        assert_eq!(run("buildid-list -H"), app);
    });
}

#[test]
fn a_program_without_a_build_id_is_refused() {
    let output = Scene::new().run("buildid-list -i app");
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("has no build id"));
}

#[test]
fn a_cut_recording_is_dumped_as_far_as_it_goes() {
    let mut scene = Scene::new();
    scene.exec(7, "app").sample(7, &[at(PROGRAM, 0)]).sample(7, &[at(PROGRAM, 1)]).save();
    let (whole, last) =
        (fs::read(scene.path("perf.data")).unwrap(), &scene.records[scene.records.len() - 40..]);
    let cut = whole.windows(last.len()).position(|bytes| bytes == last).unwrap();
    fs::write(scene.path("perf.data"), &whole[..cut]).unwrap();
    let (dump, warnings) = scene.outputs("-D");
    assert_eq!(dump.matches("PERF_RECORD_SAMPLE").count(), 1);
    assert!(warnings.contains("cut short"), "{warnings}");
}
