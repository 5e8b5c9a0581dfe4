//! Recordings from other machines, years and tools, which are kept outside the project.

use std::fs;
use std::path::{Path, PathBuf};

use perfpipe_tests::{Scratch, Tool, needs};
use serde_json::Value;

fn recordings() -> Vec<PathBuf> {
    let Some(folder) = needs::testdata("corpus/files") else { return Vec::new() };
    let recordings: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!recordings.is_empty());
    recordings
}

/// The events and their rows, without any of this machine's symbols.
fn events(scratch: &Scratch, recording: &Path) -> Value {
    let report = scratch.perfpipe("report -f --format json --no-itrace --symfs . -i").arg(recording);
    serde_json::from_str::<Value>(&report.text()).unwrap()["events"].take()
}

#[test]
fn every_recording_gives_the_expected_figures() {
    let Some(check) = needs::testdata("corpus/check") else { return };
    let outcome = Scratch::new().job("python3", "").arg(check).arg(Tool::perfpipe().path()).run();
    assert!(outcome.status.success(), "{outcome}{}", outcome.text());
    assert!(outcome.text().starts_with(&format!("{0} of {0} ", recordings().len())), "{}", outcome.text());
}

#[test]
fn merge_keeps_the_report_of_every_recording() {
    let scratch = Scratch::new();
    for recording in recordings() {
        let expected = events(&scratch, &recording);
        assert!(expected.is_array());
        scratch.perfpipe("merge -o file.data").arg(&recording).succeeds();
        scratch.write("pipe.data", scratch.perfpipe("merge -o -").arg(&recording).succeeds().stdout);
        for merged in ["file.data", "pipe.data"] {
            assert!(events(&scratch, merged.as_ref()) == expected, "{merged} of {}", recording.display());
        }
    }
}

#[test]
fn script_prints_as_many_samples_as_report_counts() {
    let scratch = Scratch::new();
    for recording in recordings() {
        let events = events(&scratch, &recording);
        let counted: u64 =
            events.as_array().unwrap().iter().map(|event| event["samples"].as_u64().unwrap()).sum();
        let script = scratch.perfpipe("script -f --format jsonl --no-itrace --symfs . -i").arg(&recording);
        assert_eq!(script.text().lines().count() as u64, counted, "{}", recording.display());
    }
}
