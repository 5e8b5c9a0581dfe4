//! Every kind of recording that perf makes gives perf's report, as it is and after `merge`.

use perfpipe_tests::tolerated::{NO_CHILDREN_IN_PIPES, SOUND_CALLERS, assert_same_symbols};
use perfpipe_tests::{Scratch, Tool, needs, parse_outline};

use crate::report_flags::{agreed_report, outline};
use crate::stages::{start_app, wait_for_work};

with_each_perf!(
    compressed,
    a_folder,
    a_compressed_folder,
    a_pipe,
    a_compressed_pipe,
    a_group,
    leader_sampling,
    killed,
    cut_short,
    lost_records,
    beside_synth
);

const RECORD: &str = "record -q -N --no-bpf-event";

fn record_mix(perf: &Tool, options: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build_mix();
    scratch.tool(perf, RECORD).args(options).arg("./mix").succeeds();
    scratch
}

/// Both tools must give one report for `perf.data`, and the same again for what merge makes of it.
#[track_caller]
fn assert_read_and_merged(scratch: &Scratch, perf: &Tool, flags: &str) {
    let flags = format!("-n {flags}");
    let report = agreed_report(scratch, perf, &flags);
    report.assert_has(&["leaf"]);
    scratch.perfpipe("merge -o merged.data perf.data").succeeds();
    agreed_report(scratch, perf, &format!("{flags} -i merged.data")).assert_equals(&report);
}

fn compressed(perf: &Tool) {
    // A small ring makes many compressed records, with inner ones that span them.
    assert_read_and_merged(&record_mix(perf, "-e cpu-clock:u -g -z -m 8"), perf, "");
}

fn a_folder(perf: &Tool) {
    let scratch = record_mix(perf, "-e cpu-clock:u -g --threads");
    assert!(scratch.path("perf.data").is_dir());
    assert_read_and_merged(&scratch, perf, "");
}

fn a_compressed_folder(perf: &Tool) {
    assert_read_and_merged(&record_mix(perf, "-e cpu-clock:u -g --threads -z"), perf, "");
}

fn through_a_pipe(perf: &Tool, options: &str) {
    let scratch = Scratch::new();
    scratch.build_mix();
    let flags = format!("-n -g none {NO_CHILDREN_IN_PIPES}");
    let record = scratch.tool(perf, RECORD).args(options).args("-e cpu-clock:u -g -o - ./mix");
    let report = scratch.perfpipe("report -i -").args(&flags);
    let live = parse_outline(&record.pipe(scratch.job("tee", "perf.data")).pipe(report).text());
    assert_same_symbols(&live, &outline(&scratch, perf, &flags));
    assert_read_and_merged(&scratch, perf, &format!("-g none {NO_CHILDREN_IN_PIPES}"));
    agreed_report(&scratch, perf, "-i merged.data").assert_has(&["in_thread"]);
}

fn a_pipe(perf: &Tool) {
    through_a_pipe(perf, "");
}

fn a_compressed_pipe(perf: &Tool) {
    through_a_pipe(perf, "-z");
}

fn a_group(perf: &Tool) {
    let scratch = record_mix(perf, "-e {cpu-clock:u,task-clock:u}");
    assert_read_and_merged(&scratch, perf, "");
    assert_read_and_merged(&scratch, perf, "--no-group");
}

fn leader_sampling(perf: &Tool) {
    let scratch = record_mix(perf, "-e {cpu-clock,page-faults,task-clock}:Su");
    assert_read_and_merged(&scratch, perf, "--show-total-period");
    assert_read_and_merged(&scratch, perf, "--no-group");
}

/// The samples that lie whole in the data section of an unfinished, uncompressed file.
fn whole_samples(file: &[u8]) -> u64 {
    const SAMPLE: u32 = 9;
    let data_offset = u64::from_ne_bytes(file[40..48].try_into().unwrap());
    let (mut rest, mut samples) = (&file[data_offset as usize..], 0);
    while let Some(&[k0, k1, k2, k3, _, _, s0, s1]) = rest.first_chunk()
        && let Some(after) = rest.get(u16::from_ne_bytes([s0, s1]).max(8).into()..)
    {
        samples += u64::from(u32::from_ne_bytes([k0, k1, k2, k3]) == SAMPLE);
        rest = after;
    }
    samples
}

/// `perf.data` must give each whole sample and a warning, and perf must find the same in its repair.
#[track_caller]
fn assert_salvaged(scratch: &Scratch, perf: &Tool) {
    let report = scratch.perfpipe("report").succeeds();
    assert!(report.stderr.contains("perfpipe merge"), "expected advice: {report}");
    let samples = scratch.samples(&Tool::perfpipe(), "perf.data");
    assert_eq!(samples.total(), whole_samples(&scratch.read("perf.data")));

    scratch.perfpipe("merge -o fixed.data perf.data").succeeds();
    assert_same_symbols(&samples, &scratch.samples(perf, "fixed.data"));
    let report = scratch.perfpipe("report -i fixed.data").succeeds();
    assert!(!report.stderr.contains("perfpipe merge"), "expected a sound file: {report}");
}

fn killed(perf: &Tool) {
    let scratch = Scratch::new();
    scratch.build("app.c");
    let mut record = scratch.tool(perf, RECORD).args("-e cpu-clock:u -g -m 8 ./app forever").spawn();
    record.await_message("ready");
    record.await_growth(&scratch.path("perf.data"), 100_000);
    // This is SIGKILL, for perf and for the program.
    drop(record);
    assert_salvaged(&scratch, perf);
}

fn cut_short(perf: &Tool) {
    let scratch = record_mix(perf, "-e cpu-clock:u -g");
    let whole = scratch.read("perf.data");
    let [offset, size] =
        [40, 48].map(|at| u64::from_ne_bytes(whole[at..at + 8].try_into().unwrap()) as usize);
    // Records are multiples of 8 bytes, so this falls inside one.
    scratch.write("perf.data", &whole[..(offset + size * 3 / 4) | 1]);
    assert_salvaged(&scratch, perf);
}

pub fn record_with_losses(perf: &Tool) -> Scratch {
    let scratch = Scratch::new();
    scratch.build_mix();
    // The ring overflows while its reader is stopped. The later runs make the kernel report that.
    let record = scratch.tool(perf, RECORD).args("-e cpu-clock:u -g -m 1 sh -c");
    record.arg("kill -STOP $PPID; ./mix; kill -CONT $PPID; ./mix; ./mix").succeeds();
    scratch
}

fn lost_records(perf: &Tool) {
    let scratch = record_with_losses(perf);
    agreed_report(&scratch, perf, "-n -g none --no-children --sort pid");

    let lost = |tool: &Tool| {
        let table = scratch.tool(tool, "report --stdio -g none").text();
        table.lines().find_map(|line| line.strip_prefix("# Total Lost Samples: ")?.parse::<u64>().ok())
    };
    let (ours, perfs) = (lost(&Tool::perfpipe()).unwrap(), lost(perf).unwrap());
    // perf counts only what kernels from 6.0 on tell it at the end, and perfpipe also the LOST records.
    assert!(ours > 0 && (ours == perfs || perfs == 0), "{ours} for perf's {perfs}");
    let report = scratch.perfpipe("report").succeeds();
    assert!(report.stderr.contains("lost"), "{report}");
}

fn beside_synth(perf: &Tool) {
    let scratch = Scratch::new();
    let app = start_app(&scratch);
    let (pid, wait) = (app.pid(), wait_for_work(&scratch, &app));
    let parts = [("plain.data", ""), ("zstd.data", "-z"), ("folder.data", "--threads")];
    for (part, option) in parts {
        let options = format!("-e cpu-clock:u --sample-identifier --synth=no {option} -p {pid} -o {part}");
        scratch.tool(perf, RECORD).args(&options).arg("--").args(wait).succeeds();
    }
    scratch.perfpipe(&format!("synth -p {pid} -o tasks.data")).succeeds();
    drop(app);
    scratch.perfpipe("merge -o perf.data zstd.data folder.data tasks.data plain.data").succeeds();

    let merged = scratch.samples(&Tool::perfpipe(), "perf.data");
    merged.assert_has(&["app", "app", "leaf"]);
    assert_same_symbols(&merged, &scratch.samples(perf, "perf.data"));
    assert_eq!(
        merged.total(),
        parts.iter().map(|(part, _)| scratch.samples(perf, part).total()).sum::<u64>()
    );
}

#[test]
fn deferred_callchains() {
    let Some(perf) = Tool::new_perf().filter(|_| needs::kernel_samples()) else { return };
    // A kernel before 6.19 cannot defer, and perf then records whole callchains.
    let scratch = record_mix(&perf, "-e cpu-clock --call-graph fp,defer");
    assert_read_and_merged(&scratch, &perf, SOUND_CALLERS);
    outline(&scratch, &Tool::perfpipe(), "-g folded").assert_has(&["in_parent", "middle", "leaf"]);
}
