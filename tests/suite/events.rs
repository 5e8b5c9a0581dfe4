//! What `-e` and the flags for samples record, with perf as the judge.

use std::path::Path;

use perfpipe_common::abi::{AttrFlags, SampleFormat};
use perfpipe_common::{EventAttr, Recording};
use perfpipe_tests::{Job, Scratch, Tool, needs};

with_each_perf!(tracepoints_are_filtered_and_decoded, a_leader_reads_its_group, probes_and_breakpoints_fire);

/// A folder with the program `marks`, in which commands see tracefs.
struct Traced {
    scratch: Scratch,
    with_tracefs: &'static str,
}

impl Traced {
    fn new() -> Option<Traced> {
        let (with_tracefs, scratch) = (needs::tracefs()?, Scratch::new());
        scratch.build_as("marks", "marks.c", "-no-pie");
        Some(Traced { scratch, with_tracefs })
    }

    fn run(&self, tool: &Tool, arguments: &str) -> Job {
        self.scratch.job(self.with_tracefs, "").arg(tool.path()).args(arguments)
    }

    fn record(&self, arguments: &str) -> Job {
        self.run(&Tool::perfpipe(), "record -N").args(arguments)
    }
}

/// perf goes on after most faults in a file, and only warns.
#[track_caller]
fn without_complaint(job: Job) -> String {
    let outcome = job.succeeds();
    assert!(outcome.stderr.is_empty(), "{outcome}");
    outcome.text()
}

fn count(text: &str, part: &str) -> usize {
    text.matches(part).count()
}

/// The attrs of the sampled events, without what perfpipe does its own way for all of them.
fn attrs(scratch: &Scratch, file: &str) -> Vec<EventAttr> {
    use AttrFlags as F;
    let tracking =
        F::MMAP | F::MMAP2 | F::MMAP_DATA | F::BUILD_ID | F::COMM | F::COMM_EXEC | F::TASK | F::KSYMBOL;
    let metadata = Recording::from_file(std::fs::File::open(scratch.path(file)).unwrap()).unwrap().metadata;
    let sampled = metadata.events.iter().map(|(_, event)| &event.attr).filter(|attr| !attr.is_dummy());
    let plain = |attr: &EventAttr| EventAttr {
        sample_type: attr.sample_type - SampleFormat::ID - SampleFormat::IDENTIFIER,
        flags: attr.flags - tracking - F::WATERMARK - F::EXCLUDE_GUEST,
        wakeup: 0,
        ..attr.clone()
    };
    let mut attrs: Vec<_> = sampled.map(plain).collect();
    // perf leaves the matches of a pattern in the order of their folder.
    attrs.sort_by_key(|attr| (attr.kind, attr.config));
    attrs
}

#[test]
fn attrs_are_those_of_perf() {
    let (Some(traced), Some(perf)) = (Traced::new(), Tool::new_perf()) else { return };
    for flags in [
        "-e cs:I,cs:G,cs:p,cs:D,cs:e,cs:S,faults:uh",
        "-e {cpu-clock:k,faults}:uD,{task-clock,cs}",
        "-e {cpu-clock,faults}:S",
        "-e faults/period=3,call-graph=fp,max-stack=9/,cs/freq=7,no-inherit/,software/config=5/ -F 99",
        "-e sched:sched_wak*,cs",
        "-e sched:sched_switch -F 99 --call-graph fp",
        "-e mem:0x1000,mem:0x1000:x,mem:0x1000/8:w",
        "-e faults -d -W --sample-cpu -i --all-kernel --switch-events",
        "-e faults -c 3 -R -P --all-user --user-regs=sp",
    ] {
        for (tool, file) in [(&perf, "theirs"), (&Tool::perfpipe(), "ours")] {
            traced
                .run(tool, &format!("record -B -N --no-bpf-event --synth=no -o {file} {flags} true"))
                .succeeds();
        }
        assert_eq!(attrs(&traced.scratch, "ours"), attrs(&traced.scratch, "theirs"), "{flags}");
    }
}

fn tracepoints_are_filtered_and_decoded(perf: &Tool) {
    let Some(traced) = Traced::new() else { return };
    let flags = "-e syscalls:sys_enter_clos[e] --filter fd>=104 --exclude-perf -e sched:sched_process_fork";
    traced.record(flags).arg("./marks").succeeds();
    let piped = traced.record(flags).args("-o - ./marks").pipe(traced.scratch.tool(perf, "script -i -"));
    for text in [traced.scratch.tool(perf, "script"), piped].map(without_complaint) {
        assert_eq!(
            [count(&text, "fd: 0x"), count(&text, "fd: 0x00000068"), count(&text, "child_pid=")],
            [6, 1, 2],
            "{text}"
        );
    }
}

fn a_leader_reads_its_group(perf: &Tool) {
    let scratch = Scratch::new();
    scratch.build("app.c");
    scratch.perfpipe("record -N -e {cpu-clock,task-clock}:Su ./app").succeeds();
    assert!(scratch.tool(perf, "evlist -g").text().starts_with("{cpu-clock,task-clock}"));
    let text = without_complaint(scratch.tool(perf, "script -F event"));
    assert!(
        count(&text, "task-clock") > 0 && count(&text, "task-clock") == count(&text, "cpu-clock"),
        "{text}"
    );
}

fn probes_and_breakpoints_fire(perf: &Tool) {
    let has = |pmu| Path::new("/sys/bus/event_source/devices").join(pmu).exists();
    let Some(traced) = Traced::new().filter(|_| needs::holds(has("uprobe"), "uprobes")) else { return };
    let symbols = traced.scratch.job("nm", "marks").text();
    let watched = symbols.lines().find_map(|line| line.strip_suffix(" B watched")).unwrap();
    let events =
        format!("uprobe:marks:mark,uretprobe:marks:mark/name=back/,mem:0x{watched}/8:w/name=store/u");
    traced.record(&format!("-e {events} ./marks")).succeeds();
    let text = without_complaint(traced.scratch.tool(perf, "script -F event,ip,sym"));
    for (event, function) in [("uprobe:marks:mark:", " mark"), ("back:", " main"), ("store:", " mark")] {
        let hits =
            text.lines().filter(|line| line.trim_start().starts_with(event) && line.ends_with(function));
        assert_eq!(hits.count(), 10, "{event}\n{text}");
    }
    traced.record("-e uprobe:marks:marc ./marks").run().assert_refusal(&["did you mean `mark`?"]);
}

#[test]
fn mixed_events_unwind_from_copied_stacks() {
    let Some(traced) = Traced::new() else { return };
    let flags =
        "--call-graph dwarf,8192 -e syscalls:sys_enter_close --filter fd>=100 -e faults/period=1/u ./marks";
    traced.record(flags).succeeds();
    for tool in [Tool::perf(), Tool::perfpipe()] {
        let text = traced.scratch.tool(&tool, "script -F event,ip,sym").text();
        let of = |event| text.split("\n\n").filter(move |sample| sample.trim_start().starts_with(event));
        assert_eq!(of("syscalls").filter(|sample| count(sample, " main\n") == 1).count(), 10, "{text}");
        // A frame-pointer chain that was left in place would show the callers twice.
        assert_eq!(of("faults").map(|sample| count(sample, " main\n")).max(), Some(1), "{text}");
    }
}

#[test]
fn context_switches_are_recorded() {
    let scratch = Scratch::new();
    scratch.perfpipe("record -N -e cpu-clock,faults --switch-events sleep 0.01").succeeds();
    let text = without_complaint(scratch.perf("script --show-switch-events"));
    let directions: Vec<_> =
        text.lines().filter(|line| line.contains("_SWITCH")).map(|line| line.contains(" OUT")).collect();
    assert!(directions.len() >= 2 && directions.windows(2).all(|pair| pair[0] != pair[1]), "{text}");
}

#[test]
fn list_shows_what_can_be_recorded() {
    let Some(traced) = Traced::new() else { return };
    let list = |arguments| traced.run(&Tool::perfpipe(), "list").args(arguments);
    assert!(list("sw").text().contains("  page-faults OR faults "));
    assert_eq!(list("--raw-dump sched:*_fork").text(), "sched:sched_process_fork\n");
    list("page-fautls").run().assert_refusal(&["did you mean `page-faults`?"]);
    traced.record("list").run().assert_refusal(&["command `list` was not found"]);
}
