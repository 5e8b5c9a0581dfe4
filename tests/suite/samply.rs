//! `samply import` reads what record writes by default.

use perfpipe_tests::{Scratch, Tool, needs};
use serde_json::Value;

#[test]
fn samply_finds_every_sample_and_its_callers() {
    let Some(samply) = needs::samply() else { return };
    let scratch = Scratch::new();
    scratch.build("app.c");
    for flags in ["", "-g"] {
        scratch.perfpipe("record").args(flags).arg("./app").succeeds();
        scratch
            .job(&samply, "import --save-only --unstable-presymbolicate -o profile.json perf.data")
            .succeeds();
        let profile: Value = serde_json::from_slice(&scratch.read("profile.json")).unwrap();
        let threads = profile["threads"].as_array().unwrap();
        assert!(threads.iter().any(|thread| thread["name"] == "app"), "no thread is named app");
        let samples: u64 = threads.iter().map(|thread| thread["samples"]["length"].as_u64().unwrap()).sum();
        assert_eq!(samples, scratch.samples(&Tool::perf(), "perf.data").total());

        // This file has the names of only those functions that some stack holds.
        let names = String::from_utf8(scratch.read("profile.syms.json")).unwrap();
        assert!(names.contains("\"leaf\""), "{names}");
        assert_eq!(names.contains("\"one_round\""), flags == "-g", "{names}");
    }
}
