//! `inject`, as scripts call it.

use std::fs::File;

use perfpipe_tests::{Scratch, Tool};

const SAMPLES: &str = "script -F tid,time,ip,sym,dso -i";

#[test]
fn a_copy_has_the_same_samples_in_either_form() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe("record -N -e cpu-clock:u --call-graph dwarf,2048 ./app").succeeds();
    let samples = scratch.perfpipe(SAMPLES).arg("perf.data").text();
    assert!(samples.contains("one_round"), "{samples}");
    for (flags, has_copies) in
        [("", true), ("--jit", true), ("-j", true), ("-b", true), ("--convert-callchain", false)]
    {
        let piped = scratch.perfpipe("inject -i perf.data").args(flags);
        piped.pipe(scratch.perfpipe("inject -o copy.data")).succeeds();
        assert_eq!(scratch.perfpipe(SAMPLES).arg("copy.data").text(), samples, "{flags}");
        assert_eq!(
            scratch.perf("evlist -v -i copy.data").text().contains("STACK_USER"),
            has_copies,
            "{flags}"
        );
        assert!(scratch.perf(SAMPLES).arg("copy.data").text().contains("one_round"), "{flags}");
    }
}

#[test]
fn build_ids_are_added_to_perfs_pipe_but_not_those_of_a_rebuilt_program() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let record = scratch.tool(&Tool::perf(), "record --no-bpf-event -e cpu-clock:u -o - ./app");
    record.stdout(File::create(scratch.path("piped.data")).unwrap()).succeeds();
    let lists_it = |flags: &str, is_piped: bool| {
        let (inject, id) = (
            scratch.perfpipe("inject -i piped.data").args(flags),
            scratch.perfpipe("buildid-list -i app").text(),
        );
        match is_piped {
            true => inject.pipe(scratch.perfpipe("inject -o copy.data")).succeeds(),
            false => inject.args("-o copy.data").succeeds(),
        };
        scratch.perf("buildid-list -i copy.data").text().contains(id.trim())
    };
    for flags in ["-b", "--buildid-all", "-B", "--mmap2-buildid-all"] {
        assert!(lists_it(flags, false) && lists_it(flags, true), "{flags}");
    }
    scratch.build_as("rebuilt", "app.c", "-O0");
    std::fs::rename(scratch.path("rebuilt"), scratch.path("app")).unwrap();
    assert!(!lists_it("-b", false));
}
