//! Running processes keep their names and maps, whatever gets in the way of describing them.

use std::fs;

use perfpipe_tests::{Scratch, Tool, needs, parse_folded};
use rustix::process::Signal;

use crate::stages::{start_app, wait_for_work};

const RECORD: &str = "record -N -e cpu-clock:u";

fn functions(scratch: &Scratch, file: &str) -> String {
    scratch.perfpipe("report --no-children -g none -s comm,dso,sym -i").arg(file).text()
}

#[test]
fn attaching_takes_the_workers_that_run_already() {
    let scratch = Scratch::new();
    scratch.build("workers.c");
    let mut server = scratch.job(scratch.path("workers"), "").spawn();
    server.await_message("ready");
    let target = format!("-p {} -- {}", server.pid(), wait_for_work(&scratch, &server));
    for (flags, has_workers) in [("", true), ("-g", true), ("--no-descendants", false), ("-i", false)] {
        scratch.perfpipe(RECORD).args(flags).args(&target).succeeds();
        let table = functions(&scratch, "perf.data");
        let found = ["in_server", "in_worker", "in_grandchild"].map(|name| table.contains(name));
        assert_eq!(found, [true, has_workers, has_workers], "{flags}\n{table}");
    }
}

#[test]
fn a_snapshot_that_is_asked_for_while_synth_runs_waits_for_it() {
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    let (stages, wait) = (Tool::perfpipe().path().with_file_name(""), wait_for_work(&scratch, &app));
    for stage in ["perfpipe-record", "perfpipe-merge", "perfpipe-report"] {
        fs::copy(stages.join(stage), scratch.path(stage)).unwrap();
    }
    // The signal goes to the recorder's whole group, as that of a shell's `kill %1` does.
    let slow =
        format!("#!/bin/sh\n{wait}; touch asking; sleep 0.3; exec {}perfpipe-synth \"$@\"", stages.display());
    scratch.write("perfpipe-synth", slow);
    scratch.job("chmod", "+x perfpipe-synth").succeeds();
    for (flags, name) in [("", "plain"), ("-g", "whole")] {
        let flags =
            format!("-N -e cpu-clock:u {flags} --overwrite --switch-output -o {name} -p {}", app.pid());
        let mut recorder = scratch.job(scratch.path("perfpipe-record"), &flags).spawn();
        recorder.await_that(|| fs::remove_file(scratch.path("asking")).is_ok());
        scratch.job("kill", &format!("-USR2 -- -{}", recorder.pid())).succeeds();
        let first = || scratch.files().into_iter().find(|file| file.starts_with(&format!("{name}.2")));
        recorder.await_that(|| first().is_some());
        let table = functions(&scratch, &first().unwrap());
        assert!(table.contains("] leaf") && !table.contains("[unknown]"), "{table}");
        recorder.signal(Signal::TERM);
        assert!(!recorder.finish().stderr.contains("synth"));
    }
}

#[test]
fn a_full_temporary_folder_costs_no_name() {
    if !needs::root() {
        return;
    }
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    let script = format!(
        "mkdir full && mount -t tmpfs -o size=4k none full && head -c 4096 /dev/zero >full/filler &&
         TMPDIR=full exec \"$0\" {RECORD} -p {} -- {}",
        app.pid(),
        wait_for_work(&scratch, &app)
    );
    scratch.job("unshare", "--mount sh -c").arg(script).arg(Tool::perfpipe().path()).succeeds();
    assert!(functions(&scratch, "perf.data").contains("] leaf"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_process_is_described_again_after_its_maps_were_lost() {
    let scratch = Scratch::new();
    scratch.build("jit.c");
    let pipeline =
        format!(r#""$0" {RECORD} -o - ./jit late | tee perf.data | "$0" script -i - -F ip,dso >&2"#);
    let mut running = scratch.job("sh", "-c").arg(pipeline).arg(Tool::perfpipe().path()).spawn();
    running.await_message("libm.so");
    scratch.write("stop", "");
    running.finish().assert_success();
    let report = scratch.perfpipe("report --format folded").succeeds();
    assert!(report.stderr.contains("maps") && !report.stderr.contains("samples were lost"), "{report}");
    assert!(parse_folded(&report.text()).keys().any(|stack| stack[1].contains("cbrt")), "{report}");
}

#[test]
fn the_vdso_of_a_32_bit_program_has_names() {
    if !needs::x86_32_bit() {
        return;
    }
    let scratch = Scratch::new();
    scratch
        .write("ask.c", "#include <time.h>\nint main(void) { for (int i = 0; i < 30000000; i++) time(0); }");
    scratch.job("cc", "-m32 -idirafter /usr/include/x86_64-linux-gnu ask.c -o ask").succeeds();
    for flags in ["", "-N"] {
        scratch.perfpipe("record -e cpu-clock:u").args(flags).arg("./ask").succeeds();
        let table = functions(&scratch, "perf.data");
        assert!(table.lines().any(|row| row.contains("[vdso]") && row.contains("] __vdso_")), "{table}");
    }
}
