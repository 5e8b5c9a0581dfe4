//! The figures and shapes of the table, worked out by hand.

use perfpipe_common::abi::CpuMode;
use perfpipe_common::{BuildId, BuildIdEntry, ByteOrder, Pid};
use serde_json::json;

use crate::scene::{KERNEL, LIBRARY, PROGRAM, Scene, at};

/// Ten samples: 5 in main;parse;hash, 3 in main;eval;eval;hash on another CPU, and 2 in main;eval.
fn scene() -> Scene {
    let [main, parse, eval, hash] = [at(PROGRAM, 0), at(PROGRAM, 1), at(PROGRAM, 2), at(LIBRARY, 0)];
    let mut scene = Scene::new();
    scene.exec(7, "app").map(7, LIBRARY, "lib.so");
    for (count, cpu, stack) in
        [(5, 0, &[hash, parse, main][..]), (3, 1, &[hash, eval, eval, main]), (2, 0, &[eval, main])]
    {
        scene.cpu = cpu;
        (0..count).for_each(|_| _ = scene.sample(7, stack));
    }
    scene
}

fn rows(scene: &Scene, arguments: &str) -> Vec<String> {
    scene.show(&format!("-q -t , {arguments}")).lines().map(str::to_owned).collect()
}

#[test]
fn the_default_table_has_children_and_counts_recursion_once() {
    let expected = "\
#
# Total Lost Samples: 0
#
# Samples: 10  of event 'cpu-clock'
# Event count (approx.): 100
#
# Children      Self  Command  Shared Object  Symbol
# ........  ........  .......  .............  .........
#
   100.00%     0.00%  app      app            [.] main
    80.00%    80.00%  app      lib.so         [.] hash
    50.00%     0.00%  app      app            [.] parse
    50.00%    20.00%  app      app            [.] eval


";
    assert_eq!(scene().show("-g none"), expected);
}

#[test]
fn a_call_graph_forks_by_weight() {
    let expected = "    80.00%  app      lib.so         [.] hash
            |
            ---hash
               |
               |--50.00%--parse
               |          main
               |
                --30.00%--eval
                          eval
                          main

";
    assert_eq!(scene().show("-q --no-children --percent-limit 25"), expected);
}

#[test]
fn each_graph_mode_has_its_own_shares() {
    let scene = scene();
    let graph = |style: &str| scene.show(&format!("-q --no-children -s sym -S hash -g {style}"));
    assert!(graph("fractal").contains("|--62.50%--parse"));
    assert!(graph("folded,caller,count").ends_with("5 main;parse;hash\n3 main;eval;eval;hash\n"));
    assert!(
        graph("flat,40")
            .ends_with("50.00%\n                hash\n                parse\n                main\n\n")
    );
}

#[test]
fn keys_fields_and_filters_choose_the_rows() {
    let scene = scene();
    let flat = |arguments: &str| rows(&scene, &format!("--no-children -g none {arguments}"));
    assert_eq!(flat("-s dso -n"), ["80.00%,8,lib.so", "20.00%,2,app"]);
    assert_eq!(flat("-F period,cpu,pid"), ["70,000,7:app", "30,001,7:app"]);
    assert_eq!(flat("-s sym --cpu 0"), ["71.43%,[.] hash", "28.57%,[.] eval"]);
    assert_eq!(flat("-s sym --dsos app"), ["20.00%,[.] eval"]);
    assert_eq!(flat("-s sym --dsos app --percentage relative"), ["100.00%,[.] eval"]);
    assert_eq!(flat("-s sym --time 1.000012,"), ["100.00%,[.] eval"]);
    assert_eq!(flat("-s sym --time 0%-50% -n"), ["100.00%,5,[.] hash"]);
    assert_eq!(flat("-s parent -p ^parse"), ["50.00%,[other]", "50.00%,parse"]);
    assert!(flat("--pid 8").is_empty() && flat("--tid 8").is_empty() && flat("--comms other").is_empty());
    assert_eq!(
        rows(&scene, "-g none -s sym --max-stack 1"),
        ["80.00%,80.00%,[.] hash", "20.00%,20.00%,[.] eval"]
    );
}

#[test]
fn a_hierarchy_sums_each_level() {
    let expected = "   100.00%        app\n       80.00%        lib.so\n          80.00%        [.] hash\n       \
                    20.00%        app\n          20.00%        [.] eval\n";
    assert_eq!(scene().show("-q --hierarchy -g none"), expected);
}

#[test]
fn json_has_the_promised_keys_and_the_losses() {
    let mut scene = scene();
    let report: serde_json::Value = serde_json::from_str(&scene.lose(4).show("--format json")).unwrap();
    let event = &report["events"][0];
    assert_eq!(
        json!([event["name"], event["samples"], event["period"], event["lost"]]),
        json!(["cpu-clock", 10, 100, 4])
    );
    let hash = json!({"comm": "app", "dso": "lib.so", "sym": "hash", "samples": 8, "period": 80,
                      "children_samples": 8, "children_period": 80});
    assert_eq!(event["rows"][1], hash);
    assert!(report["warnings"][0].as_str().unwrap().starts_with("4 samples of cpu-clock were lost"));
}

#[test]
fn folded_stacks_show_one_event_and_say_which() {
    let mut scene = Scene::with(ByteOrder::NATIVE, &["cpu-clock", "task-clock:u"]);
    scene.exec(7, "app").sample(7, &[at(PROGRAM, 0)]).event = 1;
    scene.sample(7, &[at(PROGRAM, 1)]).sample(7, &[at(PROGRAM, 1)]).save();
    let (folded, warnings) = scene.outputs("--format folded");
    assert_eq!(folded, "app;parse 20\n");
    assert!(warnings.contains("this shows task-clock:u"), "{warnings}");
    assert_eq!(scene.show("--format folded --event cpu-clock"), "app;main 10\n");
    assert_eq!(
        rows(&scene, "--group --no-children -g none -s sym"),
        ["100.00% 0.00%,[.] main", "0.00% 100.00%,[.] parse"]
    );
}

#[test]
fn the_kinds_of_core_add_up_except_where_programs_read_them() {
    let mut scene = Scene::with(ByteOrder::NATIVE, &["cpu_atom/cycles/P", "cpu_core/cycles/P"]);
    scene.exec(7, "app").sample(7, &[at(PROGRAM, 1)]);
    scene.event = 1;
    scene.sample(7, &[at(PROGRAM, 1)]).sample(7, &[at(PROGRAM, 2)]).sample(7, &[at(PROGRAM, 2)]);
    assert_eq!(scene.stacks(), ["app;eval 2", "app;parse 2"]);
    assert_eq!(rows(&scene, "--no-children -g none -s sym")[..2], ["50.00%,[.] eval", "50.00%,[.] parse"]);
    assert_eq!(scene.show("--format folded --event cpu_atom/cycles/"), "app;parse 10\n");
    assert_eq!(scene.show("--format folded --event cycles"), "app;eval 20\napp;parse 20\n");
    assert!(scene.show("--format svg").contains("4 samples"));
    let parsed = |flags| serde_json::from_str::<serde_json::Value>(&scene.show(flags)).unwrap();
    assert_eq!(parsed("--format firefox")["threads"][0]["samples"]["length"], 4);
    let events = |flags| parsed(flags)["events"].as_array().unwrap().len();
    assert_eq!(["--format json", "--format json --hybrid-merge"].map(events), [2, 1]);
    scene.show("-o all.profile");
    assert_eq!(scene.show("-i all.profile --format folded"), scene.show("--format folded"));
}

#[test]
fn wide_letters_take_two_columns() {
    let mut scene = Scene::new();
    scene.exec(7, "app").name(7, 7, "宽宽宽宽宽".as_bytes(), false).sample(7, &[at(PROGRAM, 1)]);
    scene.exec(8, "app").sample(8, &[at(PROGRAM, 1)]);
    let text = scene.show("--no-children -g none -s comm,sym");
    assert!(text.contains("  宽宽宽宽宽  [.] parse") && text.contains("  app         [.] parse"), "{text}");
}

#[test]
fn a_kernel_that_the_table_of_ids_names_by_a_file_is_called_as_in_perf() {
    let mut scene = Scene::new();
    let entry = BuildIdEntry {
        mode: CpuMode::Kernel,
        machine: Pid::NONE,
        id: BuildId::new(&[7; 20]),
        path: b"/usr/lib/debug/boot/vmlinux-6.1.0".to_vec(),
    };
    scene.metadata.features.add_build_id(&entry);
    scene.exec(7, "app").sample(7, &[at(KERNEL, 1)]);
    let found = rows(&scene, "--no-children -g none -s dso,sym -d [kernel.vmlinux],app");
    assert_eq!(found[0], "100.00%,[kernel.vmlinux],[k] sys_read");
}
