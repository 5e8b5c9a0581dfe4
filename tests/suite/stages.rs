//! The pipeline run stage by stage: for the tests that look at its parts, and with each program alone.

use std::fs;

use perfpipe_tests::{Job, Running, Scratch, Tool, needs};

/// Starts `app`, and waits until all its maps are in place.
pub fn start_app(scratch: &Scratch) -> Running {
    scratch.build("app.c");
    let mut app = scratch.job(scratch.path("app"), "forever").spawn();
    app.await_message("ready");
    app
}

/// Makes a command last until `app` has had a tenth of a second more on a CPU, however busy the machine.
pub fn wait_for_work(scratch: &Scratch, app: &Running) -> &'static str {
    let script = format!(
        "ticks() {{ cut -d ' ' -f 14 /proc/{}/stat; }}
         end=$(($(ticks) + 10))
         while [ $(ticks) -lt $end ]; do sleep 0.05; done",
        app.pid()
    );
    scratch.write("wait.sh", script);
    "sh wait.sh"
}

/// Writes `raw.data`, `tasks.data` and `perf.data` for a process that was already running.
pub fn record_synth_and_merge(scratch: &Scratch) {
    let app = start_app(scratch);
    let (pid, wait) = (app.pid(), wait_for_work(scratch, &app));
    scratch.perfpipe(&format!("record --synth=no -g -p {pid} -o raw.data -- {wait}")).succeeds();
    scratch.perfpipe(&format!("synth -p {pid} -o tasks.data")).succeeds();
    scratch.perfpipe("merge -o perf.data tasks.data raw.data").succeeds();
}

/// Runs the first of `programs` from a folder that holds only those, with nothing on PATH.
fn apart(scratch: &Scratch, programs: &[&str], arguments: &str) -> Job {
    let folder = scratch.path(&programs.join("+"));
    if fs::create_dir(&folder).is_ok() {
        for program in programs {
            // Not copied here: another test's child could hold the file open, and then it cannot be run.
            scratch
                .job("cp", "")
                .arg(Tool::perfpipe().path().with_file_name(program))
                .arg(&folder)
                .succeeds();
        }
    }
    scratch.job(folder.join(programs[0]), arguments).env("PATH", "/nowhere")
}

#[test]
fn each_stage_does_its_part_with_no_other_present() {
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    let (pid, wait) = (app.pid(), wait_for_work(&scratch, &app));
    let record = format!(
        "--synth=no -e cpu-clock:u -g -p {pid} -o raw.data -- /usr/bin/env PATH=/usr/bin:/bin {wait}"
    );
    apart(&scratch, &["perfpipe-record"], &record).succeeds();
    apart(&scratch, &["perfpipe-synth"], &format!("-p {pid} -o tasks.data")).succeeds();
    apart(&scratch, &["perfpipe-merge"], "-o perf.data tasks.data raw.data").succeeds();
    let stacks = apart(&scratch, &["perfpipe-report"], "--format folded").text();
    assert!(stacks.contains("one_round;long_path;leaf"), "{stacks}");
}

#[test]
fn the_recorder_alone_profiles_a_command() {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let record = |flags| apart(&scratch, &["perfpipe-record"], flags).args("-e cpu-clock -g ./app");
    // Only a recording of the kernel needs a description of it.
    if needs::kernel_samples() {
        record("").run().assert_refusal(&["`perfpipe-synth`", "--synth=no"]);
        assert!(record("--synth=no").succeeds().stderr.contains("kernel samples will lack names"));
    }
    let recorded = record("--all-user").succeeds();
    assert!(
        recorded.stderr.contains("frame pointers only") && recorded.stderr.contains("`perfpipe-report`"),
        "{recorded}"
    );
    let stacks = scratch.perfpipe("report --format folded").text();
    assert!(stacks.contains("main;one_round;long_path;leaf"), "{stacks}");
}

#[test]
fn the_recorder_names_the_stage_that_it_lacks() {
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    let arguments = format!("-e cpu-clock -p {} /bin/true", app.pid());
    for (present, missing) in [("perfpipe-synth", "`perfpipe-merge`"), ("perfpipe-merge", "`perfpipe-synth`")]
    {
        apart(&scratch, &["perfpipe-record", present], &arguments)
            .run()
            .assert_refusal(&[missing, "--synth=no"]);
    }
}

#[test]
fn what_records_through_report_names_a_missing_recorder() {
    let scratch = Scratch::new();
    for command in
        ["top", "trace", "trace record", "sched record", "lock record", "kmem record", "kwork record"]
    {
        let job = apart(&scratch, &["perfpipe-report"], command).arg("/bin/true");
        job.run().assert_refusal(&["`perfpipe-record`", "PATH"]);
    }
}

#[test]
fn the_launcher_alone_has_help_and_names_the_stage_that_it_lacks() {
    let scratch = Scratch::new();
    assert!(apart(&scratch, &["perfpipe"], "--help").text().contains("Commands:"));
    let commands = [("list", "record"), ("script", "report")];
    for (command, stage) in
        ["record", "synth", "merge", "report"].map(|it| (it, it)).into_iter().chain(commands)
    {
        apart(&scratch, &["perfpipe"], command)
            .run()
            .assert_refusal(&[&format!("`perfpipe-{stage}`"), "PATH"]);
    }
}
