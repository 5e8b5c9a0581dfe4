//! Unwound stacks, inlined frames and lines against perf's, and the files that `perfpipe unwind` writes.

use perfpipe_tests::tolerated::{self, assert_same_symbols};
use perfpipe_tests::{Scratch, Tool, parse_script, parse_script_stacks};

use crate::unwinding::{NO_FRAME_POINTERS, Stacks};

const RECORD: &str = "record -N --no-bpf-event -e cpu-clock -F 999 --call-graph dwarf,8192";

fn stacks(scratch: &Scratch, tool: &Tool, file: &str) -> Stacks {
    parse_script_stacks(&scratch.tool(tool, "script --no-inline -F comm,ip,sym -i").arg(file).text())
}

/// The frames of each sample, from the leaf outward, each as its words.
fn frames(scratch: &Scratch, tool: &Tool, flags: &str) -> Vec<Vec<Vec<String>>> {
    let text = scratch.tool(tool, "script").args(flags).text();
    parse_script(&text).into_iter().map(|sample| sample[1..].to_vec()).collect()
}

#[test]
fn stacks_are_as_deep_as_perfs_and_equal_where_both_have_frames() {
    for recorder in [Tool::perf(), Tool::perfpipe()] {
        let scratch = Scratch::new();
        scratch.build_as("places", "places.c", NO_FRAME_POINTERS);
        scratch.tool(&recorder, RECORD).args("./places signal syscall threads deep").succeeds();
        let [ours, perfs] =
            [Tool::perfpipe(), Tool::perf()].map(|tool| frames(&scratch, &tool, "--no-inline -F tid,ip,dso"));
        assert_eq!(ours.len(), perfs.len());
        assert!(perfs.iter().any(|stack| stack.len() > 6), "perf unwinds nothing");
        for (ours, perfs) in ours.iter().zip(&perfs) {
            let perfs = tolerated::without_invented_ends(perfs);
            let is_same = |(ours, perfs): (&Vec<String>, &Vec<String>)| {
                ours[1..] == perfs[1..] && tolerated::is_same_call(&ours[0], &perfs[0])
            };
            assert!(ours.len() >= perfs.len() && ours.iter().zip(perfs).all(is_same), "{ours:?}\n{perfs:?}");
        }
    }
}

#[test]
fn inlined_frames_and_lines_are_perfs() {
    let scratch = Scratch::new();
    scratch.build_as("chain", "chain.c", "-O2 -fomit-frame-pointer -no-pie");
    scratch.perf(RECORD).args("--all-user ./chain").succeeds();
    // The names and lines of the samples in the leaf, as far as `main`.
    let [ours, perfs] = [Tool::perfpipe(), Tool::perf()].map(|tool| {
        let text = scratch.tool(&tool, "script --inline --max-stack 3 -F comm,ip,sym,srcline").text();
        let samples = text
            .split("\n\n")
            .filter(|sample| sample.lines().nth(1).is_some_and(|leaf| leaf.contains("inlined_leaf")));
        let words = |sample: &str| -> Vec<String> {
            let lines = sample.lines().skip(1).take(10);
            let words = lines.flat_map(|line| line.split_whitespace().skip(line.starts_with('\t').into()));
            words.map(str::to_owned).collect()
        };
        samples.map(|sample| (words(sample), 1)).collect::<Stacks>()
    });
    ours.assert_has(&["main", "chain.c:21"]);
    ours.assert_equals(&perfs);
}

fn unwinding_keeps_the_stacks_in_a_file_that_perf_reads(perf: &Tool) {
    let scratch = Scratch::new();
    scratch.build_as("places", "places.c", "-static -fomit-frame-pointer");
    let perfpipe = Tool::perfpipe();
    for (recorder, flags) in [(&perfpipe, ""), (&Tool::perf(), ""), (&Tool::perf(), "-z")] {
        scratch.tool(recorder, RECORD).args(flags).args("-o raw.data ./places threads deep").succeeds();
        let right = stacks(&scratch, &perfpipe, "raw.data");
        right.assert_has(&["start_thread", "in_thread", "leaf"]);
        scratch.perfpipe("unwind -i raw.data -o plain.data").succeeds();
        stacks(&scratch, &perfpipe, "plain.data").assert_equals(&right);

        let of_leaf = |stacks: &Stacks| {
            // perf has no marker for a cut stack, and may have another name for the outermost function.
            let inner = |stack: &[String]| {
                stack.iter().filter(|frame| *frame != "[cut stack]").skip(2).cloned().collect()
            };
            stacks.regroup(|stack| tolerated::has_sound_callers(stack.last()?).then(|| inner(stack)))
        };
        assert_same_symbols(&of_leaf(&stacks(&scratch, perf, "plain.data")), &of_leaf(&right));
        let script = scratch.tool(perf, "script --no-inline -F comm,ip,sym -i -");
        let piped = parse_script_stacks(&scratch.perfpipe("unwind -i raw.data -o -").pipe(script).text());
        assert_same_symbols(&of_leaf(&piped), &of_leaf(&right));
    }
}

with_each_perf!(unwinding_keeps_the_stacks_in_a_file_that_perf_reads);

#[test]
fn the_pipeline_writes_a_twentieth_and_no_stack_memory() {
    /// As in `reads_clock`.
    const SECRET: &str = "a-password-on-the-stack";
    let scratch = Scratch::new();
    scratch.build_as("places", "places.c", NO_FRAME_POINTERS);
    let record = scratch.perfpipe(RECORD).args("-F 4999 -o - ./places vdso vdso vdso deep");
    let record = record.pipe(scratch.job("tee", "raw.data"));
    record.pipe(scratch.perfpipe("unwind -o perf.data")).succeeds();
    let [raw, plain] = ["raw.data", "perf.data"].map(|name| scratch.read(name));
    assert!(raw.len() >= 20 * plain.len(), "{} bytes became {}", raw.len(), plain.len());
    let maps = scratch.perfpipe("script --show-mmap-events").text();
    assert!(maps.contains("r-xp") && !maps.contains("rw-p"), "{maps}");
    let copies = |bytes: &[u8]| String::from_utf8_lossy(bytes).matches(SECRET).count();
    assert!(copies(&raw) > 10 && copies(&plain) == 0, "{} became {}", copies(&raw), copies(&plain));
    let [plain, raw] = ["perf.data", "raw.data"].map(|file| stacks(&scratch, &Tool::perfpipe(), file));
    plain.assert_equals(&raw);
}

#[test]
fn ctrl_c_on_the_pipeline_finishes_the_file() {
    let scratch = Scratch::new();
    scratch.build_as("app", "app.c", NO_FRAME_POINTERS);
    let record = format!("\"$0\" {RECORD} -o - ./app forever");
    let line = format!("trap : INT; {record} | tee -i raw.data | \"$0\" unwind -o perf.data");
    let mut pipeline = scratch.job("sh", "-c").arg(line).arg(Tool::perfpipe().path()).spawn();
    pipeline.await_message("ready");
    // That is more than a pipe holds, so unwind is at work.
    pipeline.await_growth(&scratch.path("raw.data"), 2 << 20);
    pipeline.press_ctrl_c();
    pipeline.finish().assert_success();
    stacks(&scratch, &Tool::perf(), "perf.data").assert_has(&["main", "one_round", "long_path", "leaf"]);
}
