//! The commands that show a recording itself say what perf says.

use std::fs;
use std::path::PathBuf;

use perfpipe_tests::{Scratch, Tool, needs, released};

/// Checks that both tools print the same of the lines that `wanted` keeps, in any order, and that
/// `expected` is among them.
#[track_caller]
fn agree(scratch: &Scratch, arguments: &str, expected: &str, wanted: impl Fn(&str) -> bool) {
    let lines = |tool: Tool| {
        let text = scratch.tool(&tool, arguments).text();
        // perf says this of the records that its report has no use for.
        let mut lines: Vec<_> =
            text.replace(": unhandled!", "").lines().filter(|line| wanted(line)).map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let ours = lines(Tool::perfpipe());
    assert_eq!(ours, lines(Tool::perf()), "{arguments}");
    assert!(ours.iter().any(|line| line.contains(expected)), "{arguments} lacks {expected}");
}

fn recorded(tool: &Tool, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build("family.c");
    scratch.record(tool, &format!("{flags} ./family /bin/true"));
    scratch
}

#[test]
fn a_file_by_either_recorder() {
    for tool in [Tool::perf(), Tool::perfpipe()] {
        let scratch = recorded(&tool, "-g -e task-clock:u");
        let is_about_bpf = |line: &str| line.contains("bpf_prog") || line.contains("sub_prog");
        agree(&scratch, "report -i perf.data --header-only -I", "# hostname", |line| !is_about_bpf(line));
        agree(&scratch, "report -i perf.data --stats", "task-clock:u stats:", |_| true);
        for flags in ["", "-F", "-g", "-v"] {
            agree(&scratch, &format!("evlist -i perf.data {flags}"), "task-clock:u", |_| true);
        }
        agree(&scratch, "buildid-list -i perf.data", "/family", |_| true);
        agree(&scratch, "buildid-list -i perf.data -H", "/family", |line| !line.contains("vdso"));
        let of_tasks = ["_SAMPLE(", "_MMAP", "_COMM", "_FORK", "_EXIT", "FP chain", "..... "];
        agree(&scratch, "report -i perf.data -D", "PERF_RECORD_SAMPLE(", |line| {
            !line.starts_with(".  ") && of_tasks.iter().any(|part| line.contains(part))
        });
    }
}

#[test]
fn the_counts_of_compressed_and_split_recordings() {
    for (flag, expected) in [("-z", "COMPRESSED"), ("--threads", "SAMPLE")] {
        let scratch = recorded(&Tool::perf(), flag);
        agree(&scratch, "report -i perf.data --stats", expected, |_| true);
    }
}

#[test]
fn the_build_ids_of_a_program_and_of_the_kernel() {
    let scratch = Scratch::new();
    scratch.build("family.c");
    for arguments in ["buildid-list -i family", "buildid-list -k"] {
        agree(&scratch, arguments, "", |line| !line.is_empty());
    }
}

#[test]
fn every_recording_of_the_corpus_is_shown() {
    let Some(folder) = needs::testdata("corpus/files") else { return };
    assert_shown(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
}

#[test]
fn every_recording_of_an_earlier_version_is_shown() {
    assert_shown(released::recordings());
}

fn assert_shown(recordings: impl Iterator<Item = PathBuf>) {
    let scratch = Scratch::new();
    for recording in recordings {
        let run = |command: &str| scratch.perfpipe(command).args("-f -i").arg(&recording).text();
        let (events, dump) = (run("evlist"), run("report -I -D"));
        assert!(!dump.contains("is damaged") && !dump.contains("too short"), "{}", recording.display());
        assert_eq!(dump.matches("\n# event : ").count(), events.lines().count(), "{}", recording.display());
    }
}

#[test]
fn the_list_of_tasks_is_perfs() {
    let scratch = Scratch::new();
    scratch.build("threads.c");
    scratch.perfpipe("record -N -e cpu-clock:u ./threads").succeeds();
    let [ours, perfs] = [scratch.perfpipe("report --tasks"), scratch.perf("report --tasks")].map(|job| {
        let lines = job.text().replace('|', " ");
        let words = lines.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        std::collections::BTreeSet::from_iter(words.filter(|line| !line.ends_with("swapper")))
    });
    assert!(ours == perfs && ours.len() == 4, "{ours:?} {perfs:?}");
}
