//! `record -g` on programs without frame pointers: whole stacks in every mode, and no wrong one at any price.

use std::fs;

use perfpipe_tests::{Job, Running, Scratch, Tool, needs, parse_folded, parse_script_stacks};
use rustix::process::{Pid, Signal, kill_process};

use crate::stages::wait_for_work;
use crate::unwinding::{NO_FRAME_POINTERS, Stacks};

const RECORD: &str = "record -e cpu-clock:u";
const CUT: &str = "[cut stack]";

with_each_perf!(perf_finds_the_same_stacks_and_passes_over_the_reasons);

fn with_program(source: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build_as(source.trim_end_matches(".c"), source, NO_FRAME_POINTERS);
    scratch
}

fn stacks(scratch: &Scratch, flags: &str) -> Stacks {
    parse_folded(&scratch.perfpipe("report --no-inline --format folded --weight samples").args(flags).text())
}

fn has(stack: &[String], function: &str) -> bool {
    stack.iter().any(|frame| frame == function)
}

fn count(stacks: &Stacks, is_meant: impl Fn(&[String]) -> bool) -> u64 {
    stacks.regroup(|stack| is_meant(stack).then_some(())).total()
}

/// There are samples in `app`'s leaf, and each has the known chain from the program's start.
#[track_caller]
fn assert_whole(stacks: &Stacks) {
    let of_leaf = stacks.regroup(|stack| has(stack, "leaf").then(|| stack.clone()));
    of_leaf.assert_has(&["one_round", "long_path", "leaf"]);
    for stack in of_leaf.keys() {
        let own: Vec<&str> = stack.iter().map(String::as_str).skip_while(|&frame| frame != "main").collect();
        let own = own.join(" ").replace("go_on ", "").replace("short_", "long_");
        assert!(stack[1] == "_start" && own.starts_with("main one_round long_path leaf"), "{stack:?}");
    }
}

fn start_app(scratch: &Scratch) -> Running {
    let mut app = scratch.job("./app", "forever").spawn();
    app.await_message("ready");
    app
}

#[test]
fn stacks_are_whole_in_every_form_of_output() {
    let scratch = with_program("app.c");
    for flags in ["-g", "--call-graph dwarf", "-g -z", "-g --threads", "-g --per-thread", "-g --overwrite"] {
        scratch.perfpipe(RECORD).args(flags).arg("./app").succeeds();
        assert_whole(&stacks(&scratch, ""));
    }
    scratch.perfpipe(RECORD).args("-g --threads --directory -o folder ./app").succeeds();
    assert_whole(&stacks(&scratch, "-i folder"));
    let report = scratch.perfpipe("report --no-inline --format folded -i -");
    assert_whole(&parse_folded(&scratch.perfpipe(RECORD).args("-g -o - ./app").pipe(report).text()));
}

#[test]
fn each_file_of_a_rotation_has_whole_stacks() {
    let scratch = with_program("app.c");
    scratch.job("mkfifo", "ctl ack").succeeds();
    let record = scratch.perfpipe(RECORD).args("-g --switch-output --control fifo:ctl,ack sh -c");
    record.arg("./app; echo snapshot >ctl; read _ <ack; ./app").succeeds();
    let files: Vec<_> = scratch.files().into_iter().filter(|name| name.starts_with("perf.data.")).collect();
    assert_eq!(files.len(), 2);
    files.iter().for_each(|file| assert_whole(&stacks(&scratch, &format!("-i {file}"))));
}

#[test]
fn a_running_process_has_whole_stacks_also_if_its_maps_are_left_out_of_the_file() {
    let scratch = with_program("app.c");
    let app = start_app(&scratch);
    let target = format!("-g -p {} -- {}", app.pid(), wait_for_work(&scratch, &app));
    scratch.perfpipe(RECORD).args(&target).succeeds();
    assert_whole(&stacks(&scratch, ""));

    scratch.perfpipe(RECORD).args("--synth=no -o raw.data").args(&target).succeeds();
    assert!(!scratch.perfpipe("script --show-mmap-events -i raw.data").text().contains("MMAP"));
    scratch.perfpipe(&format!("synth -p {} -o tasks.data", app.pid())).succeeds();
    scratch.perfpipe("merge -o joined.data tasks.data raw.data").succeeds();
    assert_whole(&stacks(&scratch, "-i joined.data"));
}

#[test]
fn top_shows_whole_stacks() {
    let scratch = with_program("app.c");
    let tables = scratch.perfpipe("top -e cpu-clock:u -g --stdio ./app").text();
    assert!(["_start", "one_round", "long_path"].iter().all(|name| tables.contains(name)), "{tables}");
}

#[test]
fn a_user_without_privileges_gets_whole_stacks() {
    let scratch = with_program("app.c");
    // With no capabilities, root has the limits of any user.
    let as_user =
        if rustix::process::geteuid().is_root() { "setpriv --bounding-set=-all --inh-caps=-all" } else { "" };
    let script = format!("exec {as_user} \"$0\" record -g ./app");
    scratch.job("sh", "-c").arg(script).arg(Tool::perfpipe().path()).succeeds();
    assert_whole(&stacks(&scratch, ""));
}

#[test]
fn waits_have_whole_stacks() {
    if !needs::kernel_samples() {
        return;
    }
    let scratch = with_program("app.c");
    scratch.perfpipe("record --off-cpu sleep 0.05").succeeds();
    let waits = stacks(&scratch, "--event offcpu-time")
        .regroup(|stack| has(stack, "do_nanosleep").then(|| stack.clone()));
    assert!(
        waits.total() > 0 && waits.keys().all(|stack| stack[2].starts_with("__libc_start_main")),
        "{waits:#?}"
    );
}

#[test]
fn a_container_has_whole_stacks_though_the_host_has_another_file_there() {
    let Some(options) = needs::pid_namespace() else { return };
    for build_id in ["sha1", "none"] {
        let scratch = Scratch::new();
        scratch.build_as("app", "app.c", &format!("{NO_FRAME_POINTERS} -Wl,--build-id={build_id}"));
        fs::create_dir_all(scratch.path("bin")).unwrap();
        scratch.build_as("bin/app", "app.c", "-O0");
        scratch.write("container.sh", "mount -t tmpfs none bin && cp app bin && exec bin/app forever");
        let mut record =
            scratch.perfpipe(RECORD).args("-g -N unshare").args(options).args("sh container.sh").spawn();
        record.await_message("ready");
        record.await_that(|| scratch.perfpipe("script -F comm").run().text().matches("app").count() > 100);
        record.signal(Signal::INT);
        // The namespace's first process takes no SIGTERM.
        record.await_message("wrote");
        drop(record);
        // The names come from the container's own file.
        let folder = scratch.path("root").join(scratch.path("bin").strip_prefix("/").unwrap());
        fs::create_dir_all(&folder).unwrap();
        fs::copy(scratch.path("app"), folder.join("app")).unwrap();
        stacks(&scratch, "--symfs root").assert_has(&["main", "one_round", "long_path", "leaf"]);
    }
}

#[test]
fn the_file_holds_no_stack_memory() {
    /// As in `reads_clock`.
    const SECRET: &str = "a-password-on-the-stack";
    let scratch = with_program("places.c");
    for (method, is_stored) in [("dwarf,8192", true), ("dwarf", false)] {
        scratch
            .perfpipe(RECORD)
            .args("--user-regs=ax --call-graph")
            .arg(method)
            .args("./places vdso")
            .succeeds();
        assert_eq!(String::from_utf8_lossy(&scratch.read("perf.data")).contains(SECRET), is_stored);
    }
    let registers = scratch.perf("script -F uregs").text();
    assert!(registers.lines().all(|line| line.matches(":0x").count() == 1), "{registers}");
}

#[test]
fn the_direct_caller_of_the_c_library_is_there_with_and_without_frame_pointers() {
    for (options, flags) in [("", "--call-graph dwarf,8192"), ("", "-g"), (NO_FRAME_POINTERS, "-g")] {
        let scratch = Scratch::new();
        scratch.build_as("calls", "library_calls.c", &format!("-fno-builtin {options}"));
        scratch.perfpipe(RECORD).args(flags).arg("./calls").succeeds();
        let in_library = stacks(&scratch, "--dsos libc.so.6");
        let of_work = in_library.regroup(|stack| {
            let rest = &stack[stack.iter().position(|frame| frame == "main")?..];
            (!has(rest, "syscall")).then(|| rest[..rest.len().min(3)].to_vec())
        });
        assert!(of_work.total() > 20, "{in_library:#?}");
        assert!(of_work.keys().all(|stack| stack == &["main", "indirect", "direct"]), "{of_work:#?}");
    }
}

#[test]
fn a_coroutine_is_whole_at_its_own_root() {
    let scratch = with_program("coroutine.c");
    scratch.perfpipe(RECORD).args("-g ./coroutine").succeeds();
    let stacks = stacks(&scratch, "--symbols leaf");
    stacks.assert_has(&["body", "leaf"]);
    assert!(stacks.keys().all(|stack| stack.len() == 4 && !has(stack, CUT)), "{stacks:#?}");
}

/// The unwind stage starts over once it has heard of so many maps.
#[test]
fn stacks_stay_whole_in_a_long_recording() {
    let scratch = with_program("library_calls.c");
    scratch.perfpipe(RECORD).args("-g ./library_calls 40000").succeeds();
    let of_work = stacks(&scratch, "").regroup(|stack| has(stack, "direct").then(|| stack[1].clone()));
    assert_eq!(Vec::from_iter(of_work.keys()), ["_start"]);
}

/// How many samples in a leaf of `deep_stacks` are whole, and how many cut. None may have the wrong caller.
#[track_caller]
fn whole_and_cut(scratch: &Scratch, arguments: &str) -> [u64; 2] {
    scratch.perfpipe(RECORD).args("-g ./deep_stacks").args(arguments).succeeds();
    let all = stacks(scratch, "");
    let side =
        |stack: &[String]| ["left", "right"].into_iter().find(|side| has(stack, &format!("{side}_leaf")));
    for (stack, side) in all.keys().filter_map(|stack| Some((stack, side(stack)?))) {
        let depth = stack.iter().filter(|frame| *frame == "descend").count();
        let is_right =
            has(stack, "take_turns") && has(stack, side) && (depth == 500 || has(stack, "huge_frame"));
        assert!(is_right != (stack[1] == CUT), "{arguments}: {stack:?}");
    }
    [false, true].map(|is_cut| count(&all, |stack| side(stack).is_some() && has(stack, CUT) == is_cut))
}

#[test]
fn a_stack_goes_on_beyond_its_copy_while_its_outer_frames_last() {
    let scratch = with_program("deep_stacks.c");
    let can_watch = scratch.perfpipe("record -e mem:0x1000:w:u true").run().status.success();
    if needs::holds(can_watch, "hardware breakpoints") {
        for arguments in ["deep 1 400", "thread huge 1 400"] {
            let [whole, cut] = whole_and_cut(&scratch, arguments);
            assert!(whole > 0, "{arguments}: all {cut} are cut");
        }
    }
}

#[test]
fn outer_frames_that_come_and_go_are_never_guessed_at() {
    let scratch = with_program("deep_stacks.c");
    for arguments in ["deep 4000 0", "thread huge 4000 0", "deep 5 25"] {
        assert!(whole_and_cut(&scratch, arguments)[1] > 0, "{arguments}");
    }
    // Every view has the marker, and says why.
    for view in
        ["report --stdio", "report --format json", "report --format svg", "script", "script --format jsonl"]
    {
        let shown = scratch.perfpipe(view).succeeds();
        assert!(
            shown.text().contains(CUT) && shown.stderr.contains("deeper than the kernel's copy"),
            "{view}: {shown}"
        );
    }
    scratch.perfpipe("report -o cut.profile").succeeds();
    let stored = scratch.perfpipe("report --format folded -i cut.profile").succeeds();
    assert!(
        stored.text().contains(CUT) && stored.stderr.contains("deeper than the kernel's copy"),
        "{stored}"
    );
}

fn perf_finds_the_same_stacks_and_passes_over_the_reasons(perf: &Tool) {
    let scratch = Scratch::new();
    scratch.build_as("deep_stacks", "deep_stacks.c", "-static -fomit-frame-pointer");
    let record = scratch.perfpipe(RECORD).args("-g sh -c");
    record.arg("./deep_stacks huge 1000 0; ./deep_stacks huge 1 100").succeeds();
    let [ours, perfs] = [&Tool::perfpipe(), perf].map(|tool| {
        let script = scratch.tool(tool, "script --no-inline -F comm,ip,sym").succeeds();
        assert!(!script.stderr.contains("callchain"), "{script}");
        parse_script_stacks(&script.text())
    });
    ours.assert_has(&[CUT, "huge_frame", "left_leaf"]);
    // perf names the C library's functions by other aliases.
    let own = |stacks: &Stacks| {
        let is_own = |frame: &&String| {
            ["left", "right", "huge", "take", "main"].iter().any(|it| frame.starts_with(it))
        };
        stacks.regroup(|stack| {
            has(stack, "huge_frame").then(|| Vec::from_iter(stack.iter().filter(is_own).cloned()))
        })
    };
    own(&ours).assert_equals(&own(&perfs));
    scratch.tool(perf, "report --stdio --no-inline").succeeds();
}

fn with_tracefs(scratch: &Scratch) -> Option<Job> {
    Some(scratch.job(needs::tracefs()?, "").arg(Tool::perfpipe().path()))
}

#[test]
fn each_occurrence_gets_its_own_copy_of_the_stack() {
    const TURNS: u64 = 2000;
    let scratch = with_program("two_callers.c");
    let (both, calls) = ("raw_syscalls:sys_enter", "syscalls:sys_enter_getppid,syscalls:sys_enter_getuid");
    for events in [both.to_owned(), calls.to_owned(), format!("{{dummy,{both}}}")] {
        let Some(perfpipe) = with_tracefs(&scratch) else { return };
        perfpipe.args("record -g -e").arg(&events).arg("./two_callers").arg(TURNS.to_string()).succeeds();
        let script = scratch.perfpipe("script -F event,trace,ip,sym").text();
        for (name, number, caller, other) in
            [("getppid", libc::SYS_getppid, "left", "right"), ("getuid", libc::SYS_getuid, "right", "left")]
        {
            let is_call = |sample: &&str| {
                sample.contains(&format!("enter_{name}")) || sample.contains(&format!("NR {number} "))
            };
            let samples: Vec<&str> = script.split("\n\n").filter(is_call).collect();
            let with = |function: &str| {
                samples.iter().filter(|sample| sample.contains(&format!(" {function}\n"))).count()
            };
            assert!(
                samples.len() as u64 == TURNS && with(caller) > 100 && with(other) == 0,
                "{events}: {name}"
            );
        }
    }
}

/// The ids of a recorder's children that have this name.
fn children(recorder: u32, name: &str) -> Vec<Pid> {
    let all = fs::read_to_string(format!("/proc/{recorder}/task/{recorder}/children")).unwrap();
    let is_named =
        |pid: &&str| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name);
    all.split_whitespace().filter(is_named).filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

fn unwinder_of(recorder: u32) -> Pid {
    children(recorder, "perfpipe-report")[0]
}

#[test]
fn an_unwinder_that_hangs_costs_stacks_and_no_sample() {
    const CALLS: u64 = 30_000;
    let scratch = with_program("flood.c");
    let Some(perfpipe) = with_tracefs(&scratch) else { return };
    scratch.job("mkfifo", "go").succeeds();
    let script = format!("echo ready >&2; read _ <go; ./flood {CALLS}; echo done >&2; read _ <go");
    let mut record = perfpipe.args("record -g -e syscalls:sys_enter_getppid sh -c").arg(script).spawn();
    for (message, signal) in [("ready", Signal::STOP), ("done", Signal::CONT)] {
        record.await_message(message);
        kill_process(unwinder_of(record.pid()), signal).unwrap();
        scratch.write("go", "\n");
    }
    let recorded = record.finish().assert_success();
    assert!(
        recorded.stderr.contains("kept the kernel's chain") && !recorded.stderr.contains("lost"),
        "{recorded}"
    );
    let report = scratch.perfpipe("report --format folded --weight samples --comms flood").succeeds();
    assert!(report.stderr.contains("unwinding did not keep up"), "{report}");
    let all = parse_folded(&report.text());
    assert_eq!(all.total(), 2 * CALLS);
    assert!(all.keys().all(|stack| stack[1] == CUT || has(stack, "make_calls")), "{all:#?}");
}

fn await_samples(record: &mut Running, scratch: &Scratch, file: &str, function: &str) {
    record.await_that(|| {
        scratch.perfpipe("report --format folded -i").arg(file).run().text().contains(function)
    });
}

#[test]
fn a_killed_unwinder_fails_the_recording_which_keeps_every_sample() {
    let scratch = with_program("app.c");
    let app = start_app(&scratch);
    let mut record = scratch.perfpipe(RECORD).args(&format!("-g -p {}", app.pid())).spawn();
    await_samples(&mut record, &scratch, "perf.data", "long_path;leaf");
    kill_process(unwinder_of(record.pid()), Signal::KILL).unwrap();
    record.await_message("from now on, samples keep the kernel's chain");
    await_samples(&mut record, &scratch, "perf.data", CUT);
    drop(app);
    let recorded = record.finish();
    assert!(recorded.status.code() == Some(1) && recorded.stderr.contains("SIGKILL"), "{recorded}");
    let report = scratch.perfpipe("report").succeeds();
    assert!(report.stderr.contains("had ended") && !report.stderr.contains("stopped"), "{report}");
}

#[test]
fn a_killed_recorder_leaves_a_file_and_no_unwinder() {
    let scratch = with_program("app.c");
    let mut app = start_app(&scratch);
    let mut record = scratch.perfpipe(RECORD).args(&format!("-g -p {}", app.pid())).spawn();
    await_samples(&mut record, &scratch, "perf.data", "long_path;leaf");
    let unwinder = unwinder_of(record.pid()).as_raw_pid();
    record.signal(Signal::KILL);
    record.finish();
    app.await_that(|| fs::read_link(format!("/proc/{unwinder}/exe")).is_err());
    assert!(scratch.perfpipe("report").succeeds().stderr.contains("stopped before it finished"));
    assert_whole(&stacks(&scratch, ""));
}

#[test]
fn a_pipe_whose_recorder_was_killed_fails_every_reader_after_its_work() {
    let scratch = with_program("app.c");
    let app = start_app(&scratch);
    let record = scratch.perfpipe(RECORD).args(&format!("-g -o - -p {}", app.pid()));
    let mut record = record.stdout(fs::File::create(scratch.path("saved")).unwrap()).spawn();
    await_samples(&mut record, &scratch, "saved", "long_path;leaf");
    record.signal(Signal::KILL);
    record.finish();
    assert!(scratch.perfpipe("report -i saved").succeeds().stderr.contains("stopped before it finished"));

    let pipeline = |commands: &str| {
        let line = format!("cat saved | {}", commands.replace("perfpipe", "\"$0\""));
        scratch.job("sh", "-c").arg(line).arg(Tool::perfpipe().path()).run()
    };
    for commands in [
        "perfpipe report -i - --format folded",
        "perfpipe script -i -",
        "perfpipe unwind -i - -o - 2>/dev/null | perfpipe script -i -",
        "perfpipe merge -o - - 2>/dev/null | perfpipe script -i -",
        "perfpipe unwind -i - -o plain.data || ! perfpipe script -i plain.data",
        "perfpipe merge -o merged.data - || ! perfpipe script -i merged.data",
    ] {
        let read = pipeline(commands);
        assert!(read.status.code() == Some(1) && read.stderr.contains("was killed"), "{read}");
        assert!(read.text().contains("long_path"), "{read}");
    }
    // A stream with its end passes through the same stages without a word.
    scratch
        .perfpipe(RECORD)
        .args("-g -o - ./app")
        .stdout(fs::File::create(scratch.path("saved")).unwrap())
        .succeeds();
    let read = pipeline("perfpipe merge -o - - | perfpipe unwind -q -i - -o - | perfpipe report -i -")
        .assert_success();
    assert!(!read.stderr.contains("killed"), "{read}");
}
