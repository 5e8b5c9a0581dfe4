//! Names with a host and a rank, and `perfpipe batch` on local cores. `slurm` has it on a cluster.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use perfpipe_tests::{Job, Scratch, Tool};

/// perfpipe in `bin` of the scratch folder, with `watched_report.sh` in front of its report.
pub fn install_watched(scratch: &Scratch) {
    let installed = Tool::perfpipe().path().with_file_name("");
    fs::create_dir(scratch.path("bin")).unwrap();
    // Programs look for their siblings beside the file itself, so a symbolic link would not do.
    let programs = ["perfpipe", "perfpipe-merge"].map(|name| installed.join(name));
    programs.iter().fold(scratch.job("cp", "-t bin"), Job::arg).succeeds();
    let watcher = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/watched_report.sh");
    symlink(watcher, scratch.path("bin/perfpipe-report")).unwrap();
    symlink(installed.join("perfpipe-report"), scratch.path("bin/real-report")).unwrap();
    for name in ["perfpipe-record", "perfpipe-synth"] {
        symlink(installed.join(name), scratch.path("bin").join(name)).unwrap();
    }
}

/// The recordings that report was run on since this was last asked, sorted.
pub fn take_calls(scratch: &Scratch) -> Vec<String> {
    let calls = fs::read(scratch.path("bin/calls")).unwrap_or_default();
    scratch.write("bin/calls", "");
    let mut calls: Vec<String> = String::from_utf8_lossy(&calls).lines().map(str::to_owned).collect();
    calls.sort();
    calls
}

/// The profile that one process makes of all these recordings.
pub fn in_one_process(scratch: &Scratch, recordings: &[impl AsRef<OsStr>], flags: &str) -> Vec<u8> {
    let report = scratch.perfpipe("report --format profile").args(flags);
    recordings.iter().fold(report, |report, recording| report.arg("-i").arg(recording)).succeeds().stdout
}

#[track_caller]
pub fn assert_says(said: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert!(said.contains(text), "expected `{text}` in:\n{said}"));
}

/// `record` without the variables of a cluster that the tests may be running on.
fn record_with(scratch: &Scratch, variables: &str, arguments: &str) -> Job {
    let env = scratch.job("env", "-i PATH=/usr/bin:/bin").args(variables);
    env.arg(Tool::perfpipe().path()).args("record -N -e cpu-clock:u").args(arguments)
}

fn watched_with(recordings: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    install_watched(&scratch);
    scratch.build("chain.c");
    fs::create_dir(scratch.path("run")).unwrap();
    recordings.iter().for_each(|name| record(&scratch, name, ""));
    scratch
}

fn record(scratch: &Scratch, name: impl AsRef<OsStr>, flags: &str) {
    record_with(scratch, "", flags).args("-g -o").arg(name).arg("./chain").succeeds();
}

fn batch(scratch: &Scratch, arguments: &str) -> Job {
    scratch.job(scratch.path("bin/perfpipe"), "batch run --local -o all.profile").args(arguments)
}

#[test]
fn a_name_takes_the_host_rank_job_and_process() {
    let scratch = Scratch::new();
    let slurm = "SLURMD_NODENAME=n7 SLURM_PROCID=3 SLURM_JOB_ID=55";
    record_with(&scratch, slurm, "-o run/%j/%h.%r.100%%.data true").succeeds();
    assert!(scratch.path("run/55/n7.3.100%.data").is_file());

    record_with(&scratch, slurm, "--directory -o folders/%r true").succeeds();
    assert!(scratch.path("folders/3/data.0").is_file());

    record_with(&scratch, slurm, "--switch-output=1G -o turns/%r.data true").succeeds();
    let turn = fs::read_dir(scratch.path("turns")).unwrap().next().unwrap().unwrap().file_name();
    assert!(turn.as_bytes().starts_with(b"3.data.2"), "{turn:?}");

    let recorder = record_with(&scratch, "", "-o %h.%p true").spawn();
    let name = format!("{}.{}", rustix::system::uname().nodename().to_string_lossy(), recorder.pid());
    recorder.finish().assert_success();
    assert!(scratch.path(&name).is_file(), "{:?}", scratch.files());
}

#[test]
fn an_unknown_rank_is_refused_and_other_percent_signs_are_kept() {
    let scratch = Scratch::new();
    record_with(&scratch, "", "-o run/%r.data touch ran").run().assert_refusal(&["%r", "SLURM_PROCID"]);
    record_with(&scratch, "", "-o run/%j.data touch ran").run().assert_refusal(&["%j", "SLURM_JOB_ID"]);
    assert!(scratch.files().is_empty());

    record_with(&scratch, "", "-o 50%.data% true").succeeds();
    assert_says(&record_with(&scratch, "", "-o %h.%x true").succeeds().stderr, &["taken as it is"]);
    assert_eq!(scratch.files(), ["%h.%x", "50%.data%"]);

    fs::create_dir(scratch.path("10%runs")).unwrap();
    record_with(&scratch, "PMI_RANK=2", "-o 10%runs/%r true").succeeds();
    assert!(scratch.path("10%runs/2").is_file());
}

#[test]
fn every_form_of_recording_counts_once() {
    let scratch = watched_with(&["run/twice.data", "run/twice.data"]);
    let awkward = OsStr::from_bytes(b"run/-it's \"$(odd)\" \xff");
    record(&scratch, awkward, "-z");
    fs::create_dir(scratch.path("run/deep")).unwrap();
    (0..2).for_each(|_| record(&scratch, "run/deep/threads", "--directory"));
    symlink("twice.data", scratch.path("run/x-latest")).unwrap();
    symlink("..", scratch.path("run/deep/circle")).unwrap();
    scratch.write("run/notes.txt", "no recording");
    scratch.job("mkfifo", "run/fifo").succeeds();

    let whole =
        in_one_process(&scratch, &[awkward, "run/twice.data".as_ref(), "run/deep/threads".as_ref()], "");
    let said = batch(&scratch, "").succeeds().stderr;
    assert_says(
        &said,
        &["2 recordings ending in .old", "run/x-latest", "wrote all.profile from 3 recordings"],
    );
    assert!(scratch.read("all.profile") == whole);

    assert_says(&batch(&scratch, "--shards 2").succeeds().stderr, &["6 of 6 tasks"]);
    assert!(scratch.read("all.profile") == whole);
    let parts = fs::read_dir(scratch.path("all.profile.parts")).unwrap().flatten();
    assert_eq!(parts.filter(|part| part.file_name().as_bytes().ends_with(b".profile")).count(), 6);
}

#[test]
fn a_second_run_does_only_what_is_missing_or_has_changed() {
    let both = ["run/a.data", "run/b.data"];
    let scratch = watched_with(&both);
    scratch.write("bin/kill", "run/b.data");
    let lost = batch(&scratch, "-q").run();
    lost.assert_refusal(&[
        "all.profile was not written",
        "1 of 2",
        "run/b.data: report was killed by signal 9",
    ]);
    assert!(!scratch.path("all.profile").exists());
    assert_eq!(take_calls(&scratch), both);

    scratch.write("bin/kill", "");
    for calls in [&both[1..], &[]] {
        batch(&scratch, "").succeeds();
        assert_eq!(take_calls(&scratch), calls);
    }
    assert!(scratch.read("all.profile") == in_one_process(&scratch, &both, ""));

    record(&scratch, "run/a.data", "");
    batch(&scratch, "").succeeds();
    assert_eq!(take_calls(&scratch), ["run/a.data"]);
    assert!(scratch.read("all.profile") == in_one_process(&scratch, &both, ""));

    batch(&scratch, "-- --label build=42").succeeds();
    assert_eq!(take_calls(&scratch), both);
    assert!(scratch.read("all.profile") == in_one_process(&scratch, &both, "--label build=42"));

    fs::remove_file(scratch.path("run/a.data")).unwrap();
    batch(&scratch, "-- --label build=42").succeeds();
    assert!(scratch.read("all.profile") == in_one_process(&scratch, &both[1..], "--label build=42"));
}

#[test]
fn an_incomplete_sum_never_looks_whole() {
    let scratch = watched_with(&["run/a.data"]);
    // With no Slurm on PATH, `--local` is not needed.
    let plain = scratch.perfpipe("batch run -o all.profile").env("PATH", scratch.path("run"));
    assert_says(&plain.succeeds().stderr, &["no Slurm"]);
    let earlier = scratch.read("all.profile");

    record(&scratch, "run/growing.data", "");
    scratch.write("bin/touch", "run/growing.data");
    scratch.write("run/empty.data", "");
    let reasons = ["2 of 3", "run/growing.data: it has changed", "run/empty.data: cannot", "is empty"];
    batch(&scratch, "-q").run().assert_refusal(&reasons);
    assert!(!scratch.path("all.profile").exists() && scratch.read("all.profile.old") == earlier);

    fs::remove_file(scratch.path("run/empty.data")).unwrap();
    fs::copy(scratch.path("run/a.data"), scratch.path("run/growing.data")).unwrap();
    scratch.write("bin/touch", "");
    batch(&scratch, "-q").run().assert_refusal(&["a.data", "growing.data", "twice"]);
    assert!(!scratch.path("all.profile").exists());
}

#[test]
fn mistakes_are_refused_before_any_work() {
    let scratch = watched_with(&[]);
    batch(&scratch, "").run().assert_refusal(&["run holds no recording"]);
    record(&scratch, "run/a", "");
    batch(&scratch, "-- --no-such-flag").run().assert_refusal(&["--no-such-flag"]);
    batch(&scratch, "-- --max-stack many").run().assert_refusal(&["--max-stack"]);
    batch(&scratch, "-- -i run/a").run().assert_refusal(&["-i"]);
    for (output, word) in [("run/a", "recording"), ("-", "file"), ("run", "file")] {
        scratch.perfpipe("batch run --local -o").arg(output).run().assert_refusal(&[word]);
    }

    fs::create_dir(scratch.path("all.profile.parts")).unwrap();
    let lock = fs::File::create(scratch.path("all.profile.parts/lock")).unwrap();
    lock.lock().unwrap();
    batch(&scratch, "").run().assert_refusal(&["another `perfpipe batch`"]);
    assert!(take_calls(&scratch).is_empty());

    fs::remove_file(scratch.path("bin/perfpipe-report")).unwrap();
    batch(&scratch, "").env("PATH", scratch.path("run")).run().assert_refusal(&["perfpipe-report"]);
}

#[test]
fn only_sound_parts_are_kept() {
    let scratch = watched_with(&["run/a.data"]);
    batch(&scratch, "-q -- --stats").run().assert_refusal(&["run/a.data"]);
    batch(&scratch, "").succeeds();
    let whole = scratch.read("all.profile");
    let mut parts = fs::read_dir(scratch.path("all.profile.parts")).unwrap().map(|part| part.unwrap().path());
    fs::write(parts.find(|part| part.extension() == Some("profile".as_ref())).unwrap(), &whole[..40])
        .unwrap();
    batch(&scratch, "").run().assert_refusal(&["1 part had been damaged"]);
    batch(&scratch, "").succeeds();
    assert!(scratch.read("all.profile") == whole);
}
