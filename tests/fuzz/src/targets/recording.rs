//! perf.data through report and merge, and with CoreSight trace through the decoder.

use std::fs;
use std::path::{Path, PathBuf};

use perfpipe_tests::{Scratch, needs};

use super::{report, testdata};

/// Larger ones would slow the search, and hold nothing new.
const LARGEST_SEED: usize = 32 << 10;

fn small(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Vec<u8>> {
    let is_recording = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "data");
    paths
        .into_iter()
        .filter(is_recording)
        .flat_map(fs::read)
        .filter(|bytes| bytes.len() <= LARGEST_SEED)
        .collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folded = b"app;main;parse 30\r\n\r\napp;main;read_[k] 1.5\n".to_vec();
    [small(testdata("corpus/files")), vec![folded]].concat()
}

pub fn feed(input: &[u8], scratch: &Scratch) -> bool {
    const COMMANDS: [&str; 12] = [
        "--stdio --header -I",
        "--stdio -s pid,cpu,time,parent -H",
        "--stdio -D",
        "--format folded",
        "--format json",
        "--format svg",
        "--format pprof",
        "--format firefox",
        "--format profile",
        "script --show-mmap-events --show-task-events --show-switch-events --show-lost-events",
        "script --format jsonl",
        "unwind",
    ];
    let is_read = report(&COMMANDS, input, scratch.folder(), scratch);
    _ = perfpipe_merge::merge(&[scratch.path("input")], Path::new("/dev/null"));
    is_read
}

pub fn trace_seeds() -> Vec<Vec<u8>> {
    let cases = ["ete-cid", "ete-speculation", "ete-timestamps", "simpleperf", "synthetic"];
    small(cases.into_iter().flat_map(|case| testdata(&format!("coresight/{case}"))))
}

pub fn feed_trace(input: &[u8], scratch: &Scratch) -> bool {
    const COMMANDS: [&str; 3] =
        ["--format folded --itrace=i1000ig", "script --itrace=ce", "inject --itrace=i5000ilT"];
    let images = needs::testdata("coresight/ete-cid/symfs");
    report(&COMMANDS, input, images.as_deref().unwrap_or(scratch.folder()), scratch)
}
