//! The flame graph's page in a real browser. One launch serves all the checks, which are in `flame/`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use perfpipe_tests::{Scratch, needs};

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

#[test]
fn the_page_works_in_chromium() {
    let chromium = std::env::var_os("PERFPIPE_CHROMIUM");
    needs::holds(chromium.is_some(), "PERFPIPE_CHROMIUM to name chromium");
    let Some(chromium) = chromium else { return };
    let scratch = Scratch::new();
    write_made_up_pages(&scratch);
    write_real_pages(&scratch);
    let checks = concat!(env!("CARGO_MANIFEST_DIR"), "/suite/flame/checks.mjs");
    let driver = scratch.job("node", "").arg(checks).arg(chromium).patience(Duration::from_secs(400));
    assert_eq!(driver.text(), "all checks passed\n");
}
