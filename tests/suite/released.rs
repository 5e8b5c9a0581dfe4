//! What earlier versions wrote still opens, and reads as it did. `tests/released` has a folder for each version,
//! with files of every form, and beside each a transcript of what that version's own commands printed for it.

use std::fs;
use std::path::Path;

use perfpipe_tests::tolerated::{address_space_of_frames, is_same_call};
use perfpipe_tests::{Job, Scratch, Tool, released};

/// Its stacks have three frames at most. Since then, the changelog says, a cut stack has a marker.
const WITH_CUT_STACKS: &str = "ab24f0b/shallow.data";
const MARKER: &str = "[cut stack]";
/// `ask` makes its system call without a frame, so the kernel's chain skips `outer`. Since then, the changelog says,
/// that caller is found.
const WITH_SKIPPED_CALLER: &str = "ab24f0b/tracepoints.data";

/// The arguments of each command, and what it printed.
fn transcript(file: &Path) -> Vec<(String, String)> {
    let text = fs::read_to_string(file.with_added_extension("txt")).unwrap();
    let steps = format!("\n{text}");
    let step = |step: &str| step.split_once('\n').map(|(command, output)| (command.into(), output.into()));
    let steps: Vec<_> = steps.split("\n$ ").skip(1).map(|text| step(text).unwrap()).collect();
    assert!(!steps.is_empty(), "{} has no commands", file.display());
    steps
}

/// With the program and the kernel's symbols that are stored beside `file`, and none of the reader's machine.
fn reading(command: Job, input: &Path, file: &Path) -> Job {
    let folder = file.parent().unwrap();
    command
        .arg("-f")
        .arg("-i")
        .arg(input)
        .arg("--symfs")
        .arg(folder)
        .arg("--kallsyms")
        .arg(folder.join("kallsyms"))
}

fn words(text: &str) -> Vec<Vec<&str>> {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    lines.filter(|words| !words.is_empty()).collect()
}

/// `input` is `file`, or something that must read the same.
#[track_caller]
fn assert_reads_as_it_did(scratch: &Scratch, input: &Path, file: &Path) {
    for (command, mut expected) in transcript(file) {
        if file.ends_with(WITH_SKIPPED_CALLER) {
            expected =
                expected.replace(";main;ask", ";main;outer;ask").replace(" ask\n", " ask\n1c7 outer\n");
        }
        let mut found = reading(scratch.perfpipe(&command), input, file).text();
        if file.ends_with(WITH_CUT_STACKS) {
            found = without_markers(&found);
        }
        assert_eq!(words(&found), words(&expected), "`{command}` on {}", file.display());
    }
}

fn without_markers(text: &str) -> String {
    assert!(text.contains(MARKER), "no stack is marked as cut:\n{text}");
    let folded = text.replace(&format!(";{MARKER};"), ";");
    folded.lines().filter(|line| !line.ends_with(MARKER)).collect::<Vec<_>>().join("\n")
}

#[test]
fn every_file_reads_as_it_did() {
    let scratch = Scratch::new();
    released::files().iter().for_each(|file| assert_reads_as_it_did(&scratch, file, file));
}

#[test]
fn every_file_reads_as_it_did_after_merge() {
    for file in released::files() {
        let scratch = Scratch::new();
        let merged = scratch.path("merged").with_extension(file.extension().unwrap());
        scratch.perfpipe("merge -f -o").arg(&merged).arg(&file).succeeds();
        assert_reads_as_it_did(&scratch, &merged, &file);
    }
}

/// A pipe that breaks off now fails, and an old one must not be taken for that.
#[test]
fn a_stored_stream_is_whole_when_it_comes_through_a_pipe() {
    let scratch = Scratch::new();
    let streams: Vec<_> =
        released::recordings().filter(|file| file.to_string_lossy().ends_with("pipe.data")).collect();
    assert!(!streams.is_empty());
    for file in streams {
        for (command, expected) in transcript(&file) {
            let reader = reading(scratch.perfpipe(&command), "-".as_ref(), &file);
            let found = scratch.job("cat", "").arg(&file).pipe(reader).text();
            assert_eq!(words(&found), words(&expected), "`{command}` on {}", file.display());
        }
    }
}

/// So the transcripts are right, and not merely what a version printed. perf 6.1 unwinds none of the copied stacks.
#[test]
fn perf_finds_the_records_of_each_transcript() {
    let Some(perf) = Tool::new_perf() else { return };
    for file in released::recordings() {
        let (scratch, (command, expected)) = (Scratch::new(), transcript(&file).pop().unwrap());
        // perf's unwinder looks for a program in this cache, and not under `--symfs`.
        scratch.perf("buildid-cache --add").arg(file.with_file_name("bin/tiny")).succeeds();
        let script = scratch.tool(&perf, &command).args("-f -i").arg(&file);
        let found = script.arg("--kallsyms").arg(file.with_file_name("kallsyms")).text();
        let (found, expected) = (words(&found), words(&expected));
        assert!(!expected.is_empty() && found.len() == expected.len(), "{}: {found:?}", file.display());
        for (found, expected) in found.iter().zip(&expected) {
            assert!(is_same_line(expected, found), "{}: perf has {found:?} for {expected:?}", file.display());
        }
    }
}

fn is_same_line(ours: &[&str], perfs: &[&str]) -> bool {
    match (ours, perfs) {
        ([address, name], [perfs_address, perfs_name]) => {
            let addresses = [address, perfs_address].map(|address| address_space_of_frames(address));
            name == perfs_name && is_same_call(&addresses[0], &addresses[1])
        }
        // Before a record of synth, perf prints zeros for the CPU and the time that it lacks.
        ([comm, record @ ..], _) if record[0].starts_with("PERF_RECORD_") => {
            *comm == perfs[0] && perfs.ends_with(record)
        }
        _ => ours == perfs,
    }
}
