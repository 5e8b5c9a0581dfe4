//! Python's frames in every kind of process, recording and view.

use perfpipe_tests::{Counts, Known, Scratch, Tool, needs, parse_folded};
use rustix::process::Signal;

use super::RECORD;

fn with_tricks() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("tricks.py", include_str!("../../programs/runtimes/tricks.py"));
    scratch
}

/// The last that was installed, as the start of a command.
fn newest() -> Option<String> {
    Known::all(".py").pop().map(|known| format!("{} tricks.py", known.runtime.display()))
}

fn stacks(scratch: &Scratch, flags: &str) -> Counts<String> {
    parse_folded(&scratch.perfpipe("report --format folded").args(flags).text())
        .regroup(|stack| Some(stack.join(";")))
}

#[track_caller]
fn assert_has(stacks: &Counts<String>, part: &str) {
    assert!(
        stacks.keys().any(|stack| stack.contains(part)),
        "no {part} in {:#?}",
        Vec::from_iter(stacks.keys())
    );
}

#[test]
fn workers_callbacks_depth_and_reused_code_are_right() {
    for Known { runtime, .. } in Known::all(".py") {
        let scratch = with_tricks();
        scratch.job(&runtime, "-m venv --without-pip venv").succeeds();
        scratch
            .perfpipe(RECORD)
            .args("venv/bin/python tricks.py workers c_threads deep reused wide")
            .succeeds();
        let stacks = stacks(&scratch, "");
        let deep = format!("<module>;{}spin", "deep;".repeat(901));
        for part in
            ["in_forked;spin", "in_spawned;spin", "called_by_c;spin", &deep, ";made_1_", "größe_名前;spin"]
        {
            assert_has(&stacks, part);
        }
        let is_wrong = |stack: &&String| {
            [(";even;", ";made_1_"), (";odd;", ";made_0_"), ("c_threads", "called_by_c")]
                .iter()
                .any(|(one, other)| stack.contains(one) && stack.contains(other))
        };
        assert_eq!(stacks.keys().find(is_wrong), None, "{runtime:?}");
    }
}

#[test]
fn every_view_has_them_without_the_interpreter_at_hand() {
    let Some(python) = newest() else { return };
    let scratch = with_tricks();
    scratch.perfpipe(RECORD).args(&python).arg("naps").succeeds();
    scratch.perfpipe("report -o kept.profile").succeeds();
    for flags in ["", "-i kept.profile", "--symfs .", "--dsos tricks.py"] {
        assert_has(&stacks(&scratch, flags), ";<module>;naps;spin");
    }
    assert!(!stacks(&scratch, "-S spin").keys().any(|stack| stack.contains("_PyEval_EvalFrameDefault")));
    assert_has(&stacks(&scratch, "--all-frames"), "_PyEval_EvalFrameDefault;<module>;");
    for view in [
        "report --format json",
        "report --format firefox",
        "report --format svg",
        "script --format jsonl",
        "diff perf.data kept.profile",
    ] {
        assert!(scratch.perfpipe(view).text().contains("spin"), "{view}");
    }
    let listing = scratch.perfpipe("annotate spin").text();
    assert!(
        listing.contains("tricks.py:12  for _ in range(2000):") && listing.contains("def spin("),
        "{listing}"
    );
}

#[test]
fn waits_have_them() {
    let Some(python) = newest().filter(|_| needs::kernel_samples()) else { return };
    let scratch = with_tricks();
    scratch.perfpipe("record -N --off-cpu").args(&python).arg("naps").succeeds();
    assert_has(&stacks(&scratch, "--event offcpu-time"), ";naps;nap;");
}

#[test]
fn each_file_of_a_rotation_has_them_also_after_a_kill() {
    let Some(python) = newest() else { return };
    let scratch = with_tricks();
    let mut recorder = scratch.perfpipe(RECORD).arg("--switch-output").args(&python).arg("forever").spawn();
    recorder.await_message("ready");
    let has_them = |file: &str| {
        scratch.perfpipe("report --format folded -i").arg(file).run().text().contains(";forever;spin")
    };
    recorder.await_that(|| has_them("perf.data"));
    recorder.signal(Signal::USR2);
    recorder.await_that(|| scratch.files().len() > 2 && has_them("perf.data"));
    drop(recorder);
    assert!(scratch.files().iter().filter(|file| file.starts_with("perf.data")).all(|file| has_them(file)));
}

#[test]
fn they_need_no_privilege_and_come_from_containers_and_pipes() {
    let Some((python, options)) = newest().zip(needs::pid_namespace()).filter(|_| needs::root()) else {
        return;
    };
    let scratch = with_tricks();
    let bare = scratch.job("setpriv", "--bounding-set=-all --inh-caps=-all").arg(Tool::perfpipe().path());
    bare.args(RECORD).args(&python).arg("naps").succeeds();
    assert_has(&stacks(&scratch, ""), ";naps;spin");
    let contained = scratch.perfpipe(RECORD).args("-o - unshare").args(options).args(&python).arg("naps");
    assert!(contained.pipe(scratch.perfpipe("report -i - --format folded")).text().contains(";naps;spin"));
}

#[test]
fn a_recorder_on_another_cpu_keeps_only_what_it_can_trust() {
    let has_two = std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1);
    let Some(known) = Known::all(".py").pop().filter(|_| needs::holds(has_two, "two CPUs")) else { return };
    let scratch = Scratch::new();
    let command = known.build(scratch.folder());
    let recorder = scratch.job("taskset", "-c 0").arg(Tool::perfpipe().path()).args(RECORD);
    recorder.args("taskset -c 1").args(&command).arg("0.8").succeeds();
    let verdict = known.judge(&scratch.perfpipe("script -F tid,ip,sym,dso").text(), "");
    assert!(verdict.impossible.len() <= 1, "{}", verdict.impossible.join("\n\n"));
    let report = scratch.perfpipe("report -g none").succeeds();
    assert!(report.stderr.contains("have only native frames"), "{report}");
}
