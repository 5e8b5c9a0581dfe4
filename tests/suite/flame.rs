//! The flame graph's page in real browsers. One launch of each serves all the checks, which are in `flame/`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use perfpipe_common::abi::SampleFormat as F;
use perfpipe_common::records::SampleTail;
use perfpipe_common::{EventAttr, Timestamp};
use perfpipe_tests::{Scratch, needs};

use crate::made_up::MadeUp;

const MS: u64 = 1_000_000;
/// The kind of event whose first is `cpu-clock`.
const SOFTWARE: u32 = 1;
/// The text that the page's table is compared with.
const TABLE: &str = "report --stdio -q -n --children -g none -s sym";

/// A line with one name shows that the stacks do not begin with commands.
const BEFORE: &str = "main 0\nmain;parse 1000\nmain;parse;hash 5000\nmain;eval 1000\nmain;eval;eval;hash 2000\nmain;old() 1000\n";
const AFTER: &str = "main;parse 1000\nmain;parse;hash 5050\nmain;eval 1950\nmain;eval;eval;hash 2000\n";
const NAMES: [&str; 9] = [
    "</script>",
    "<!--",
    "<script>",
    "]]>",
    "#hash",
    "__proto__",
    "constructor",
    "<img src=x onerror=alert(1)>",
    "\"'`${x}&amp",
];

fn write_made_up_pages(scratch: &Scratch) {
    scratch.write("before.folded", BEFORE);
    scratch.write("after.folded", AFTER);
    scratch.write("deep.folded", format!("{}tip 7\n", "ping;pong;".repeat(10_000)));
    scratch.write("names.folded", NAMES.map(|name| format!("{name};{name} 1\n")).concat());
    scratch.write("names.txt", NAMES.join("\n"));
    let long = "very_long_".repeat(90);
    scratch.write(
        "search.folded",
        format!("main;{long} 1000000\nmain;needle 30\nmain;a;b;needle 900\nmain;c;d;needle 1\n"),
    );
    scratch.perfpipe("report -i search.folded -o search.html").succeeds();
    scratch.perfpipe("report -i before.folded -o before.html").succeeds();
    scratch.perfpipe("report -i deep.folded -o deep.html").succeeds();
    scratch.perfpipe("report -i names.folded -o names.html --title").arg(NAMES.join(" ")).succeeds();
    scratch.perfpipe("diff before.folded after.folded -o difference.html").succeeds();
}

fn write_real_pages(scratch: &Scratch) {
    scratch.build("threads.c");
    for renaming in [&b"in_plain_thread=</script><!--a;b"[..], b"in_main_thread=\x1b[31m\xff#hash"] {
        scratch.job("objcopy", "threads --redefine-sym").arg(OsStr::from_bytes(renaming)).succeeds();
    }
    scratch.perfpipe("record -N -g -e cpu-clock:u,task-clock:u -c 1000000 ./threads").succeeds();
    for arguments in [
        "-o real.html",
        "-o functions.json -s dso,sym",
        "-o commands.json -s comm",
        "-o empty.html -c nobody",
    ] {
        scratch.perfpipe("report").args(arguments).succeeds();
    }
}

fn write_page_of_ratios(scratch: &Scratch) {
    crate::ratios::record(scratch);
    scratch.perfpipe("report -o ratios.html").succeeds();
    scratch.perfpipe("report -s sym -o ratios.json").succeeds();
}

fn write_pages_of_long_names(scratch: &Scratch) {
    scratch.build("long_names.cc");
    scratch.perfpipe("record -N --call-graph fp -e page-faults:u -c 1 ./long_names").succeeds();
    scratch.perfpipe("report -o long.html").succeeds();
    scratch.perfpipe("report -o filtered.html --hide shop::walk").succeeds();
    for (name, flags) in [
        ("long", ""),
        ("inlined-self", "--inlined-self"),
        ("focus", "--focus shop::walk"),
        ("hide", "--hide shop::walk"),
        ("collapse", "--collapse main"),
        ("library", "--hide dso:long_names"),
        ("pattern", "--hide /Table.*insert/"),
    ] {
        scratch.write(&format!("{name}.txt"), scratch.perfpipe(TABLE).args(flags).text());
    }
}

/// For ten minutes, four threads have a sample each in every 50 ms. One of them is once busy for 50 ms.
fn write_pages_of_time(scratch: &Scratch) {
    scratch.build_as("program", "threads.c", "-static -no-pie");
    let symbols = scratch.job("nm", "program").text();
    let address = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(name)).unwrap();
        u64::from_str_radix(&line[..16], 16).unwrap()
    };
    let [main, steady, burst] = [" in_main_thread", " in_plain_thread", " in_renamed_thread"].map(address);
    let attr = EventAttr { sample_type: F::IP | F::TID | F::TIME, sample_period: MS, ..EventAttr::default() };
    let mut recording = MadeUp::new(scratch, "x86_64", EventAttr { kind: SOFTWARE, ..attr });
    let threads = [(1, "server"), (2, "worker-1"), (3, "worker-2"), (4, "worker-3")]
        .map(|(tid, name)| recording.thread(tid, name));
    for time in 0..600_000 {
        let turn = (time % 50 < 40 && time % 10 == 0).then_some(time as usize % 50 / 10);
        let regular = turn.map(|thread| (thread, if thread == 0 { main } else { steady }));
        for (thread, address) in
            regular.into_iter().chain((412_300..412_350).contains(&time).then_some((2, burst)))
        {
            (recording.origin.task, recording.origin.time) =
                (Some(threads[thread]), Some(Timestamp((7000 + time) * MS)));
            recording.sample(address, &[], &SampleTail::default());
        }
    }
    recording.save();
    scratch.perfpipe("report -o spike.html").succeeds();
    scratch.write("range.txt", scratch.perfpipe(TABLE).args("--time 412s,412.32s").text());

    scratch.build("waits.c");
    scratch.perfpipe("record -N -g --off-cpu ./waits").succeeds();
    scratch.perfpipe("report -o waits.html").succeeds();
}

fn the_page_works_in(browser: &str) {
    let modules = needs::path_in("PERFPIPE_NODE_MODULES");
    needs::holds(modules.is_some(), "PERFPIPE_NODE_MODULES to name a folder with puppeteer-core");
    let Some(modules) = modules else { return };
    let scratch = Scratch::new();
    for write in [
        write_made_up_pages,
        write_real_pages,
        write_page_of_ratios,
        write_pages_of_long_names,
        write_pages_of_time,
    ] {
        write(&scratch);
    }
    let checks = concat!(env!("CARGO_MANIFEST_DIR"), "/suite/flame/checks.mjs");
    let driver = scratch.job("node", "").arg(checks).arg(browser).env("NODE_PATH", modules);
    let said = driver.patience(Duration::from_secs(400)).text();
    assert!(said == "all checks have run\n", "{said}");
}

#[test]
fn the_page_works_in_chromium() {
    the_page_works_in("chromium");
}

#[test]
fn the_page_works_in_firefox() {
    the_page_works_in("firefox-esr");
}
