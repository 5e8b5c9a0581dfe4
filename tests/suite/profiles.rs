//! Profiles of real programs show what their recordings do, and add up.

use std::fs;

use perfpipe_tests::Scratch;
use serde_json::Value;

/// `a` and `b` are runs of one program at different rates, each as `.data` and as a `.profile` with labels.
fn two_hosts() -> Scratch {
    let scratch = Scratch::new();
    scratch.build_as("app", "versions.c", "-DPARSE=50");
    for (host, event) in [("a", "cpu-clock/period=200000/u"), ("b", "cpu-clock/period=700000/u")] {
        scratch.perfpipe(&format!("record -g -e {event} -o {host}.data ./app")).succeeds();
        scratch
            .perfpipe(&format!("report -i {host}.data --label host={host} --label zone=z -o {host}.profile"))
            .succeeds();
    }
    scratch
}

fn table(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str::<Value>(&scratch.perfpipe("report --format json").args(arguments).text()).unwrap()["events"].take()
}

/// Elsewhere, a profile joins the addresses in no map, and the functions of one name.
fn rows_of_app(events: &Value) -> Vec<&Value> {
    let rows: Vec<_> =
        events[0]["rows"].as_array().unwrap().iter().filter(|row| row["dso"] == "app").collect();
    assert!(rows.len() > 2);
    rows
}

#[track_caller]
fn refuses(scratch: &Scratch, command: &str, message: &str) {
    let outcome = scratch.perfpipe(command).run();
    assert!(!outcome.status.success() && outcome.stderr.contains(message), "{outcome}");
    assert!(!scratch.path("out.profile").exists());
}

#[test]
fn every_view_takes_a_sum_with_no_binaries_at_hand() {
    let scratch = two_hosts();
    let [a, b] = ["a", "b"].map(|host| table(&scratch, &format!("-i {host}.data")));
    let folded = scratch.perfpipe("report -i a.data --format folded").text();
    let of_recordings = table(&scratch, "-i a.data b.data");
    fs::remove_file(scratch.path("app")).unwrap();
    fs::remove_dir_all(scratch.path(".debug")).ok();

    assert_eq!(rows_of_app(&table(&scratch, "-i a.profile")), rows_of_app(&a));
    assert_eq!(scratch.perfpipe("report -i a.profile --format folded").text(), folded);
    scratch.perfpipe("merge -o all.profile a.profile b.profile").succeeds();
    let all = table(&scratch, "-i all.profile");
    assert_eq!((all.as_array().unwrap().len(), &all[0]["name"]), (1, &"cpu-clock:u".into()));
    assert_eq!(all[0]["period"], a[0]["period"].as_u64().unwrap() + b[0]["period"].as_u64().unwrap());
    assert_eq!((&of_recordings, &table(&scratch, "-i a.profile -i b.profile")), (&all, &all));

    let by_host = table(&scratch, "-i all.profile -s zone,host --no-children");
    let of_b = by_host[0]["rows"].as_array().unwrap().iter().find(|row| row["host"] == "b").unwrap();
    assert_eq!((&of_b["period"], &of_b["zone"]), (&b[0]["period"], &"z".into()));
    assert_eq!(rows_of_app(&table(&scratch, "-i all.profile --where host=b")), rows_of_app(&b));
    assert_eq!(scratch.perfpipe("report -i all.profile --label host=a --format folded").text(), folded);
    for view in
        ["report -i all.profile", "report -i all.profile --format svg", "diff a.profile b.profile --children"]
    {
        assert!(scratch.perfpipe(view).text().contains("parse"), "{view}");
    }
    for output in ["all.html", "all.pb.gz"] {
        scratch.perfpipe("report -i all.profile -o").arg(output).succeeds();
    }
}

#[test]
fn arguments_a_list_and_a_pipe_give_the_same_bytes() {
    let scratch = two_hosts();
    let all = scratch.perfpipe("merge -o - a.profile b.profile").succeeds().stdout;
    scratch.write("list.txt", "\u{feff}# hosts\r\n b.profile \r\n\r\na.profile");
    assert!(scratch.perfpipe("merge -j1 -o - --list list.txt").succeeds().stdout == all);
    let joined = || scratch.job("cat", "b.profile a.profile");
    assert!(joined().pipe(scratch.perfpipe("merge -j3 -o - -")).succeeds().stdout == all);
    assert!(joined().pipe(scratch.perfpipe("report --format profile")).succeeds().stdout == all);

    scratch.perfpipe("merge -o zone.profile --drop-label host a.profile b.profile").succeeds();
    assert_eq!(table(&scratch, "-i zone.profile"), table(&scratch, "-i a.profile b.profile"));
    refuses(&scratch, "report -i zone.profile --where host=a", "no label `host`; it has zone");
}

#[test]
fn what_cannot_be_added_or_shown_is_refused_by_name() {
    let scratch = two_hosts();
    let a = scratch.read("a.profile");
    scratch.write("copy.profile", &a);
    scratch.write("cut.profile", &a[..a.len() - 1]);
    scratch.write("newer.profile", [&a[..8], &[9], &a[9..]].concat());
    scratch.perfpipe("merge -o all.profile a.profile b.profile").succeeds();
    scratch.write("again.data", scratch.read("a.data"));
    for (inputs, message) in [
        ("a.profile copy.profile", "a.profile and copy.profile hold the same samples"),
        ("all.profile b.profile", "all.profile and b.profile hold the same samples"),
        ("b.profile cut.profile", "cut.profile: the profile is cut short"),
        ("newer.profile", "newer.profile: it is a profile of version 9"),
    ] {
        refuses(&scratch, &format!("merge -o out.profile {inputs}"), message);
        refuses(&scratch, &format!("report -o out.profile -i {inputs}"), message);
    }
    refuses(&scratch, "merge -o out.profile a.profile b.data", "b.data: it is not a profile");
    refuses(&scratch, "report -i a.data again.data", "hold the same samples");
    refuses(&scratch, "report -i a.profile -s pid", "has no threads");
    refuses(&scratch, "report -i a.profile -s srcline", "make it with --sort srcline");
    refuses(&scratch, "script -i a.profile", "it is a profile");
}

#[test]
fn the_shards_of_copied_stacks_merge_to_the_bytes_of_the_whole() {
    let scratch = Scratch::new();
    scratch.build_as("app", "versions.c", "-DPARSE=50");
    scratch.perfpipe("record --call-graph dwarf,256 -e cpu-clock:u ./app").succeeds();
    let make = |flags: &str| scratch.perfpipe("report -s srcline --no-inline").args(flags).succeeds();
    make("-o whole.profile");
    (1..=3).for_each(|shard| _ = make(&format!("--shard {shard}/3 -j{shard} -o {shard}.profile")));
    assert!(
        scratch.perfpipe("merge -o - 3.profile 1.profile 2.profile").succeeds().stdout
            == scratch.read("whole.profile")
    );
    assert!(
        scratch
            .perfpipe("merge -o part.profile 1.profile 3.profile")
            .succeeds()
            .stderr
            .contains("only 66.7% of 1 recording")
    );
    let shown = scratch.perfpipe("report -i whole.profile -s srcline").succeeds();
    assert!(
        shown.text().contains("versions.c:") && shown.stderr.contains("were cut at 256 bytes"),
        "{shown}"
    );
}

#[test]
fn waits_inlined_frames_and_doubled_events_are_as_in_the_recording() {
    let scratch = Scratch::new();
    scratch.build_as("app", "hot_line.c", "-O2");
    scratch.perfpipe("record --off-cpu -o waits.data sh -c").arg("./app; sleep 0.02").succeeds();
    for (making, showing) in [
        ("", "--event offcpu-time"),
        ("--wall-clock", ""),
        ("", "--event cpu-clock --no-inline"),
        ("", "--event cpu-clock --max-stack 2"),
    ] {
        scratch.perfpipe("report -i waits.data -o waits.profile").args(making).succeeds();
        let folded =
            |input: &str| scratch.perfpipe("report --format folded -i").args(input).args(showing).text();
        assert_eq!(folded("waits.profile"), folded(&format!("waits.data {making}")), "{making} {showing}");
    }
    scratch.perfpipe("record -e cpu-clock/freq=500/u,cpu-clock/freq=900/u ./app").succeeds();
    scratch.perfpipe("report -o two.profile").succeeds();
    assert_eq!(table(&scratch, "-i two.profile").as_array().unwrap().len(), 2);
    scratch.perfpipe("report -o again.profile --label run=2").succeeds();
    assert!(
        scratch
            .perfpipe("merge -o sum.profile two.profile again.profile")
            .succeeds()
            .stderr
            .contains("may count twice")
    );
}

#[test]
fn copies_and_slips_of_the_hand_are_noticed() {
    let scratch = Scratch::new();
    scratch.build("chain.c");
    scratch.perfpipe("record -N -e cpu-clock:u --call-graph dwarf,8192 ./chain").succeeds();
    scratch.perfpipe("unwind -o unwound.data").succeeds();
    let said = |arguments| scratch.perfpipe(arguments).succeeds().stderr;
    said("report -o a.profile");
    said("report -i unwound.data -o b.profile");
    assert!(said("merge -o sum.profile a.profile b.profile").contains("may count twice"));

    said("report --shard 1/2 --label half=1 -o a.profile");
    said("report --shard 2/2 --label half=2 -o b.profile");
    let of_halves = said("merge --drop-label half,hosst -o sum.profile a.profile b.profile");
    assert!(!of_halves.contains("may count twice") && !of_halves.contains("`half`"), "{of_halves}");
    assert!(of_halves.contains("no profile has a label `hosst`"), "{of_halves}");

    for writer in ["merge a.profile", "report", "report --format profile", "script"] {
        scratch.perfpipe(writer).args("-o unwound.data").run().assert_refusal(&["is a recording"]);
    }
}
