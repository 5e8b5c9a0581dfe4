//! The text of real tracepoints, beside perf's.

use std::collections::BTreeMap;

use perfpipe_common::ByteOrder;
use perfpipe_common::tracepoints::Tracepoint;
use perfpipe_tests::{Scratch, Tool, guest, needs};
use perfpipe_tracepoints::{Nameless, Printer};

/// How often each line comes, whatever its spaces.
fn counted(text: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        *counts.entry(line.split_whitespace().collect::<Vec<_>>().join(" ")).or_default() += 1;
    }
    counts
}

#[track_caller]
fn assert_same_lines(scratch: &Scratch, perf: &Tool, arguments: &str) {
    let [ours, theirs] = [&Tool::perfpipe(), perf].map(|tool| counted(&scratch.tool(tool, arguments).text()));
    let odd = ours.iter().find(|(line, count)| theirs.get(*line) != Some(count));
    let missing = theirs.keys().find(|line| !ours.contains_key(*line));
    assert!(!ours.is_empty() && ours == theirs, "{arguments}: ours has {odd:?}, and perf's {missing:?}");
}

fn perfs() -> impl Iterator<Item = Tool> {
    [Tool::perf()].into_iter().chain(Tool::new_perf())
}

#[test]
fn a_childs_tracepoints_read_as_in_perf() {
    let (Some(with_tracefs), scratch) = (needs::tracefs(), Scratch::new()) else { return };
    if !needs::kernel_samples() {
        return;
    }
    let events =
        "sched:sched_switch,sched:sched_process_exec,raw_syscalls:sys_enter,kmem:kmalloc,kmem:mm_page_alloc";
    let record = scratch.job(with_tracefs, "").arg(Tool::perfpipe().path());
    record.args("record -N -e").arg(events).args("sleep 0.01").succeeds();
    for perf in perfs() {
        assert_same_lines(&scratch, &perf, "script -F trace:event,trace");
        let keys = "prev_state,filename,sys_enter.id,bytes_req,mm_page_alloc.order";
        assert_same_lines(&scratch, &perf, &format!("report --stdio -n -s {keys}"));
    }
}

#[test]
fn the_guests_tracepoints_read_as_in_perf() {
    for (profiler, tool) in [("perf", "sched"), ("perf", "kmem"), ("perfpipe", "kwork")] {
        let Some(scratch) = guest::kernel_recording(profiler, tool) else { return };
        let arguments = "script --kallsyms kallsyms -F trace:event,trace";
        perfs().for_each(|perf| assert_same_lines(&scratch, &perf, arguments));
    }
}

#[test]
fn tracepoints_from_elsewhere_read_as_in_perf() {
    let (Some(folder), Some(perf)) = (needs::testdata("corpus/files"), Tool::new_perf()) else { return };
    for name in ["linuxtracepoints-pipe-tracepoints-6.6.data", "linuxtracepoints-tracepoints-6.6.data"] {
        let scratch = Scratch::new();
        scratch.write("perf.data", std::fs::read(folder.join(name)).unwrap());
        assert_same_lines(&scratch, &perf, "script -F trace:event,trace");
    }
}

/// The rest call the kernel's functions, read its variables, or make no sense of a sample of zeros.
#[test]
fn nearly_all_formats_of_the_running_kernel_can_be_evaluated() {
    let Some(with_tracefs) = needs::tracefs() else { return };
    let formats =
        Scratch::new().job(with_tracefs, "sh -c").arg("cat /sys/kernel/tracing/events/*/*/format").text();
    let order = if cfg!(target_endian = "big") { ByteOrder::Big } else { ByteOrder::Little };
    let (mut all, mut failed) = (0, Vec::new());
    for text in format!("\n{formats}").split("\nname: ").skip(1) {
        let (_, format) = Tracepoint::parse(b"", format!("name: {text}").as_bytes(), order).unwrap();
        all += 1;
        if !Printer::new(&format, 8).try_write(&[0; 4096], &mut Nameless, &mut Vec::new()) {
            failed.push(format.name);
        }
    }
    println!("{} of {all} fall back: {failed:?}", failed.len());
    assert!(failed.len() * 10 < all);
}
