//! Reader threads, compression, control, rotation and the flight recorder, on a program that makes a known
//! number of page faults in each of its phases.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use perfpipe_tests::{Job, Scratch, Tool};
use rustix::process::Signal;

const RECORD: &str = "record -N -e page-faults:u -c 1 --control fifo:ctl,ack";
const FAULTS: usize = 1000;

fn bench() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("phases.c");
    scratch.job("mkfifo", "ctl ack").succeeds();
    scratch
}

fn record(scratch: &Scratch, flags: &str, steps: &str) -> Job {
    scratch.perfpipe(RECORD).args(flags).arg("--").arg("./phases").args(steps)
}

fn count(script: &str) -> [usize; 3] {
    ["first", "second", "third"].map(|phase| {
        let is_its = |line: &&str| line.trim().starts_with("phases ") && line.ends_with(&format!(" {phase}"));
        script.lines().filter(is_its).count()
    })
}

/// The samples of each phase, on which perfpipe and both perfs must agree.
#[track_caller]
fn phases(scratch: &Scratch, file: &str) -> [usize; 3] {
    let read = |tool: &Tool| count(&scratch.tool(tool, "script -F comm,ip,sym -i").arg(file).text());
    let ours = read(&Tool::perfpipe());
    for perf in [Tool::perf()].into_iter().chain(Tool::new_perf()) {
        assert_eq!(read(&perf), ours, "{perf:?} on {file}");
    }
    ours
}

fn rotated(scratch: &Scratch) -> Vec<String> {
    let names = scratch.files().into_iter().filter(|name| name.starts_with("perf.data"));
    names.inspect(|name| assert_eq!(name.len(), "perf.data.2026010112000000".len(), "{name}")).collect()
}

#[test]
fn every_layout_and_form_holds_every_sample() {
    let scratch = bench();
    for flags in [
        "--threads",
        "--threads=core -z",
        "--threads=0/0 -z=9",
        "--threads --directory",
        "--threads=numa --directory -z",
    ] {
        let output = if flags.contains("directory") { "folder" } else { "file" };
        record(&scratch, &format!("{flags} -o {output}"), "first fork second").succeeds();
        assert_eq!(phases(&scratch, output), [FAULTS, FAULTS, 0], "{flags}");
    }
    assert!(scratch.path("folder.old/data.0").exists());
    assert_eq!(fs::metadata(scratch.path("folder")).unwrap().permissions().mode() & 0o777, 0o700);
    for flags in ["--threads", "--threads -z"] {
        for reader in [Tool::perfpipe(), Tool::perf()] {
            let script = scratch.tool(&reader, "script -F comm,ip,sym -i -");
            let pipe = record(&scratch, &format!("{flags} -o -"), "first second").pipe(script);
            assert_eq!(count(&pipe.text()), [FAULTS, FAULTS, 0], "{flags} into {reader:?}");
        }
    }
}

#[test]
fn compression_spans_records_and_shrinks_the_file() {
    let scratch = bench();
    let size = |flags: &str| {
        record(&scratch, &format!("--call-graph dwarf,2048 -m 16M {flags}"), "first").succeeds();
        let script = scratch.perf("script -G -F comm,ip,sym").text();
        assert_eq!(count(&script), [FAULTS, 0, 0]);
        scratch.read("perf.data").len()
    };
    assert!(size("") > 5 * size("-z"));
}

#[test]
fn each_readers_counts_are_shown() {
    let said = record(&bench(), "-v --threads=cpu", "first").succeeds().stderr;
    let number_before = |line: &str, word: &str| -> usize {
        line.split_once(word).unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let readers: Vec<&str> = said.lines().filter(|line| line.contains(": maps ")).collect();
    assert!(readers[0].contains("reader 0: maps 0, affinity "), "{said}");
    let total = number_before(said.lines().find(|line| line.contains("wrote")).unwrap(), " sample");
    assert_eq!(readers.iter().map(|line| number_before(line, " sample")).sum::<usize>(), total);
}

#[test]
fn commands_take_effect_before_they_are_acknowledged() {
    let scratch = bench();
    let said = record(&scratch, "-D -1 --threads", "first ping enable second evlist disable third nonsense")
        .succeeds()
        .stderr;
    assert_eq!(phases(&scratch, "perf.data"), [0, FAULTS, 0]);
    assert!(said.contains("\npage-faults:u\n") && said.contains("`nonsense` is no command"), "{said}");

    let by_name =
        record(&scratch, "", "first").arg("disable page-faults:u").arg("second").arg("enable page-faults");
    by_name.arg("third").succeeds();
    assert_eq!(phases(&scratch, "perf.data"), [FAULTS, 0, FAULTS]);
}

#[test]
fn descriptors_serve_as_the_channel_and_stop_finishes_the_file() {
    let scratch = bench();
    let script = r#"exec 8<>ctl 9<>ack; "$0" record -N -e page-faults:u -c 1 --control fd:8,9 ./phases first stop pause"#;
    scratch.job("sh", "-c").arg(script).arg(Tool::perfpipe().path()).succeeds();
    assert_eq!(phases(&scratch, "perf.data"), [FAULTS, 0, 0]);
}

#[test]
fn a_delay_passes_by_itself() {
    let scratch = bench();
    record(&scratch, "-D 100000", "first").succeeds();
    assert_eq!(phases(&scratch, "perf.data"), [0; 3]);
    let mut running = record(&scratch, "-D 1-2,50-60", "pause").spawn();
    running.await_message("Events enabled");
    running.press_ctrl_c();
    running.finish();
}

#[test]
fn a_flight_recorder_keeps_the_newest_samples_once() {
    let scratch = bench();
    record(&scratch, "--overwrite", "first snapshot second snapshot snapshot third").succeeds();
    assert_eq!(phases(&scratch, "perf.data"), [FAULTS; 3]);
    // On one CPU, whose ring holds about 400 samples.
    let pinned = scratch.perfpipe(RECORD).args("--overwrite -m 16K -- taskset -c").arg(first_cpu());
    pinned.args("./phases first second snapshot third").succeeds();
    let [first, second, third] = phases(&scratch, "perf.data");
    assert!(
        first == 0 && (300..410).contains(&second) && (300..410).contains(&third),
        "{first} {second} {third}"
    );
}

fn first_cpu() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    list.trim().split(['-', ',']).next().unwrap().to_owned()
}

#[test]
fn every_rotated_file_stands_alone() {
    for flags in ["", "--threads -z", "--overwrite", "--directory"] {
        let scratch = bench();
        record(&scratch, &format!("--switch-output {flags}"), "first fork snapshot second snapshot third")
            .succeeds();
        let found: Vec<_> = rotated(&scratch).iter().map(|file| phases(&scratch, file)).collect();
        assert_eq!(found, [[FAULTS, 0, 0], [0, FAULTS, 0], [0, 0, FAULTS]], "{flags}");
    }
}

#[test]
fn no_sample_falls_between_two_files() {
    let scratch = bench();
    record(&scratch, "--switch-output=64K --threads -m 8M", &"first second third ping ".repeat(20))
        .succeeds();
    let files = rotated(&scratch);
    let script = |file: &String| scratch.perfpipe("script -F comm,ip,sym -i").arg(file).text();
    assert_eq!(count(&files.iter().map(script).collect::<String>()), [20 * FAULTS; 3]);
    assert!(files.len() >= 10, "{files:?}");
}

#[test]
fn a_signal_or_the_clock_switches_and_only_the_newest_files_stay() {
    let scratch = bench();
    record(&scratch, "--switch-output --switch-max-files 2", "first snapshot second snapshot third")
        .succeeds();
    let found: Vec<_> = rotated(&scratch).iter().map(|file| phases(&scratch, file)).collect();
    assert_eq!(found, [[0, FAULTS, 0], [0, 0, FAULTS]]);

    for flags in ["--switch-output=signal", "--switch-output=1s"] {
        let scratch = bench();
        let mut running = record(&scratch, flags, "first pause").spawn();
        running.await_message("ready");
        if flags.ends_with("signal") {
            running.signal(Signal::USR2);
        }
        running.await_message("to perf.data.");
        running.press_ctrl_c();
        running.finish();
        let files = rotated(&scratch);
        assert!(
            files.len() >= 2 && files.iter().map(|file| phases(&scratch, file)[0]).sum::<usize>() == FAULTS
        );
    }
}

#[test]
fn a_size_limit_ends_the_recording() {
    let scratch = bench();
    let said = record(&scratch, "--max-size 30K", "first pause").succeeds().stderr;
    assert!(said.contains("stopping at the --max-size of 30 KiB"), "{said}");
    assert!(phases(&scratch, "perf.data")[0] > FAULTS / 2);
}

#[test]
fn a_kill_leaves_all_that_was_flushed() {
    for flags in ["--threads", "-z", "--directory"] {
        let scratch = bench();
        let mut running = record(&scratch, flags, "first ping second ping pause").spawn();
        running.await_message("ready");
        drop(running);
        assert_eq!(phases(&scratch, "perf.data"), [FAULTS, FAULTS, 0], "{flags}");
        assert!(scratch.perfpipe("report").succeeds().stderr.contains("repairs the file"), "{flags}");
    }
}

#[test]
fn perf_reads_a_large_group() {
    let scratch = Scratch::new();
    for size in [33, 40, 70] {
        scratch
            .perfpipe("record -N -e")
            .arg(format!("{{{}}}", vec!["cs:u"; size].join(",")))
            .arg("true")
            .succeeds();
        assert_eq!(scratch.perf("evlist").text().matches("cs:u").count(), size);
    }
}

#[test]
fn samples_reach_the_file_unasked() {
    let scratch = bench();
    let mut running = record(&scratch, "", "first pause").spawn();
    running.await_growth(&scratch.path("perf.data"), 40 * FAULTS as u64);
    while count(&scratch.perfpipe("script -F comm,ip,sym").text())[0] < FAULTS {
        running.await_growth(&scratch.path("perf.data"), 0);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_full_disk_leaves_a_valid_file() {
    for flags in ["", "--threads --directory", "-z -d"] {
        let scratch = bench();
        let script = format!(
            r#"ulimit -f 200; "$0" {RECORD} {flags} ./phases first ping {} pause"#,
            "second ping ".repeat(60)
        );
        let outcome = scratch.job("sh", "-c").arg(script).arg(Tool::perfpipe().path()).run();
        assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("make room"), "{outcome}");
        let [first, second, _] = phases(&scratch, "perf.data");
        assert!(first == FAULTS && second > FAULTS / 2 && outcome.stderr.contains(" were lost"), "{outcome}");
    }
}

#[test]
fn what_cannot_work_is_refused() {
    let scratch = bench();
    fs::create_dir(scratch.path("mine")).unwrap();
    scratch.write("mine/notes", "");
    for (flags, words) in [
        ("--control fifo:absent", "mkfifo absent"),
        ("--control fd:77", "descriptor 77"),
        ("--overwrite -e {cs,faults}:S", "`:S` cannot go with"),
        ("-D -1", "needs --control"),
        ("--switch-output -o -", "need files"),
        ("--directory -o mine", "holds other things"),
    ] {
        scratch.perfpipe("record").args(flags).arg("true").run().assert_refusal(&[words]);
    }
}
