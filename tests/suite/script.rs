//! `script` prints what perf prints, and the programs that read its output take it.

use perfpipe_tests::tolerated::{
    PARAMETERS_IN_NAMES, address_space_of_frames, assert_same_symbols, functions_without_symbols,
    has_sound_callers, is_marker_of_cut, plt_stubs, uncached_vdso,
};
use perfpipe_tests::{Counts, Scratch, Tool, needs, parse_folded, parse_script};

with_each_perf!(default_fields, chosen_fields, side_band_records, lost_records);

/// How to build each workload, how to record it, and a function that must show.
const WORKLOADS: [(&[&str], &str, &str); 5] = [
    (&["mix.c"], "-g ./mix", "middle"),
    (&["threads.c"], "-g --sample-cpu ./threads", "in_renamed_thread"),
    (&["family.c", "app.c"], "-g -z ./family ./app", "in_child"),
    (&["cpp_names.cc"], "-g ./cpp_names", "shapes::Circle::operator+="),
    (&["app.c"], "-e page-faults:u ./app", "leaf"),
];

fn record(recorder: &Tool, sources: &[&str], options: &str) -> Scratch {
    let scratch = Scratch::new();
    sources.iter().for_each(|source| scratch.build(source));
    scratch.record(recorder, options);
    scratch
}

/// The words of each record. An offset is a word of its own, unless perf may have no name to count it from.
fn records(text: &str, address: fn(&str) -> String) -> Counts<Vec<String>> {
    let words = |lines: Vec<Vec<String>>| {
        let leaf = lines.get(1).and_then(|frame| frame.get(1));
        let is_sound = leaf.is_some_and(|leaf| has_sound_callers(split_offset(leaf).0));
        let mut words = Vec::new();
        for (number, line) in lines.iter().enumerate().filter(|(_, line)| !is_marker_of_cut(line)) {
            words.push(if number == 0 { line[0].clone() } else { address(&line[0]) });
            // Of a doubtful caller, only the address counts.
            for word in line[1..].iter().filter(|_| number < 2 || is_sound) {
                let (name, offset) = split_offset(word);
                words.push(name.to_owned());
                words.extend(offset.filter(|_| !is_nameless_in_perf(name)).map(str::to_owned));
            }
        }
        (words, 1)
    };
    parse_script(text).into_iter().map(words).collect()
}

fn split_offset(word: &str) -> (&str, Option<&str>) {
    word.rsplit_once("+0x").map_or((word, None), |(name, offset)| (name, Some(offset)))
}

fn is_nameless_in_perf(name: &str) -> bool {
    functions_without_symbols(plt_stubs(uncached_vdso(name))) != name
}

fn is_system_perf(perf: &Tool) -> bool {
    perf.path() == Tool::perf().path()
}

/// Gives the records on which perfpipe and `perf` agree.
#[track_caller]
fn agreed_script(scratch: &Scratch, perf: &Tool, flags: &str) -> Counts<Vec<String>> {
    // Shown only if the test fails, where the last such line is the culprit.
    eprintln!("script {flags}");
    let [ours, perfs] =
        [&Tool::perfpipe(), perf].map(|tool| scratch.tool(tool, "script --no-inline").args(flags).text());
    let time = |line: &Vec<String>| line.iter().find_map(|word| word.strip_suffix(':')?.parse::<f64>().ok());
    let times: Vec<f64> = parse_script(&ours).iter().filter_map(|record| time(&record[0])).collect();
    assert!(times.is_sorted(), "the records are out of order");
    let address = if is_system_perf(perf) { str::to_owned } else { address_space_of_frames };
    let ours = records(&ours, address);
    assert_same_symbols(&ours, &records(&perfs, address));
    ours
}

fn default_fields(perf: &Tool) {
    for (sources, options, function) in WORKLOADS {
        let scratch = record(perf, sources, options);
        if function.contains("::") && !is_system_perf(perf) {
            agreed_script(&scratch, perf, PARAMETERS_IN_NAMES);
        } else {
            agreed_script(&scratch, perf, "").assert_has(&[function]);
        }
    }
    agreed_script(&record(&Tool::perfpipe(), &["mix.c"], "-g ./mix"), perf, "").assert_has(&["middle"]);
}

fn chosen_fields(perf: &Tool) {
    let scratch = record(perf, &["mix.c"], "-g --all-user --sample-cpu ./mix");
    for flags in [
        "-G",
        "--ns",
        "-F +pid",
        "-F -period,-dso",
        "-F +pid,-cpu,-symoff",
        "-F comm,tid,time,event",
        "-F pid,tid,cpu,time,period,ip,sym,symoff,dso",
        "-G -F ip,sym",
        "--comms side",
        "--max-stack 2",
    ] {
        agreed_script(&scratch, perf, flags);
    }
}

fn side_band_records(perf: &Tool) {
    let scratch = record(perf, &["family.c", "threads.c"], "--all-user --switch-events ./family ./threads");
    agreed_script(&scratch, perf, "--show-task-events").assert_has(&["PERF_RECORD_COMM", "exec:"]);
    agreed_script(&scratch, perf, "--show-mmap-events").assert_has(&["PERF_RECORD_MMAP2"]);
    agreed_script(&scratch, perf, "--show-switch-events --ns").assert_has(&["PERF_RECORD_SWITCH", "OUT"]);
}

fn lost_records(perf: &Tool) {
    let scratch = crate::inputs::record_with_losses(perf);
    agreed_script(&scratch, perf, "--show-lost-events -F tid,time").assert_has(&["PERF_RECORD_LOST", "lost"]);
}

#[test]
fn inferno_makes_the_same_stacks_from_our_text_as_from_perfs() {
    let Some(inferno) = needs::inferno() else { return };
    for (sources, options, _) in &WORKLOADS[..4] {
        let scratch = record(&Tool::perf(), sources, options);
        let [ours, perfs] = [Tool::perfpipe(), Tool::perf()].map(|tool| {
            let folded =
                scratch.tool(&tool, "script --no-inline").pipe(scratch.job(&inferno, "--tid")).text();
            // Every stack counts for its thread, and those with sound callers in full.
            parse_folded(&folded).regroup(|stack| {
                Some(if has_sound_callers(stack.last()?) { stack.clone() } else { stack[..1].to_vec() })
            })
        });
        assert_same_symbols(&ours, &perfs);
        ours.assert_has(&["main"]);
    }
}

#[test]
fn the_example_finds_the_hot_path() {
    let scratch = record(&Tool::perf(), &["app.c"], "-g ./app");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples/hot_paths.py");
    let paths =
        scratch.perfpipe("script --format jsonl").pipe(scratch.job("python3", "").arg(example)).text();
    let position = |caller| paths.find(caller).unwrap_or_else(|| panic!("no {caller} in:\n{paths}"));
    assert!(position("long_path") < position("short_path"), "{paths}");
}
