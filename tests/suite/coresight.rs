//! CoreSight's hardware trace gives the instructions that ran, and perf's samples.

mod board;

use std::fs;
use std::path::PathBuf;

use board::{BASE, Board, Protocol, Ring, Set};
use perfpipe_tests::{Job, Scratch, Tool, needs};
use serde_json::Value;

const FORMS: [&str; 3] = [
    "--itrace=b -F comm,pid,tid,cpu,ip,addr,flags,dso",
    "--itrace=i7i -F comm,pid,tid,cpu,ip,dso",
    "-F tid,ip,addr",
];

fn words(text: &str) -> Vec<String> {
    let mut lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    lines.sort();
    lines
}

fn samples(job: Job) -> Vec<Value> {
    job.args("--format jsonl").text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn address(value: &Value) -> u64 {
    u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap()
}

fn instructions(job: Job) -> Vec<(u32, i32, u64)> {
    let number = |sample: &Value, key: &str| sample[key].as_i64().unwrap();
    let instruction =
        |sample: &Value| (number(sample, "cpu") as u32, number(sample, "tid") as i32, address(&sample["ip"]));
    samples(job.args("--itrace=i1i")).iter().map(instruction).collect()
}

/// Two processes have different code at the same addresses, and take turns on two CPUs.
fn busy(protocol: Protocol, set: Set, ring: Ring, branches: usize) -> Board {
    let mut board = Board::new(protocol, set, ring);
    let (one, other) = (board.exec(100, "one"), board.exec(200, "other"));
    for fragment in 0..6 {
        board.run(fragment % 2, &[(100, &one, branches), (200, &other, 30), (100, &one, 5)]);
    }
    board.save();
    board
}

fn script(board: &Board) -> Job {
    board.scratch.perfpipe("script --symfs .")
}

/// A folder in which `perf.data` and the images are those of a case of the test data.
fn case(recording: &str, images: &str) -> Option<(Scratch, PathBuf)> {
    let (folder, scratch) = (needs::testdata("coresight")?, Scratch::new());
    scratch.write("perf.data", fs::read(folder.join(recording)).unwrap());
    Some((scratch, folder.join(images)))
}

#[test]
fn the_public_cases_give_perfs_lines() {
    let Some(check) = needs::testdata("coresight/check") else { return };
    let verdict = Scratch::new().job("python3", "").arg(check).arg(Tool::perfpipe().path()).run();
    assert!(
        verdict.status.success() && verdict.text().contains("cases match"),
        "{}{verdict}",
        verdict.text()
    );
}

#[test]
fn the_simulated_cases_give_their_ground_truth() {
    for name in ["threads-raw", "threads-formatted", "threads-timestamped", "vhe-guest"] {
        let Some((scratch, images)) = case(&format!("synthetic/{name}.data"), "synthetic/symfs") else {
            return;
        };
        let job = scratch
            .perfpipe("script --itrace=i1i --symfs")
            .arg(&images)
            .arg("--vmlinux")
            .arg(images.join("vmlinux"));
        let mut ours = samples(job.arg("--guestvmlinux").arg(images.join("guest-vmlinux")));
        ours.sort_by_key(|sample| sample["cpu"].as_u64());
        let line = |sample: &Value| {
            let machine =
                if sample["mode"].as_str().unwrap().starts_with("guest") { "guest" } else { "host" };
            format!(
                "{}\t{}\t{}\t{:x}\t{machine}",
                sample["cpu"],
                sample["pid"],
                sample["tid"],
                address(&sample["ip"])
            )
        };
        let truth = fs::read_to_string(images.join(format!("../{name}.truth.tsv"))).unwrap();
        let truth: Vec<_> = truth
            .lines()
            .skip(1)
            .map(|line| line.rsplit_once('\t').unwrap().0.replace("\tuser", "\thost"))
            .collect();
        assert_eq!(ours.iter().map(line).collect::<Vec<_>>(), truth, "{name}");
    }
}

#[test]
fn each_protocol_and_instruction_set_gives_what_ran_and_what_perf_gives() {
    use {Protocol::*, Set::*};
    let Some(perf) = Tool::new_perf() else { return };
    let pairs =
        [(Etm3, A32), (Etm3, T32), (Ptm, A32), (Ptm, T32), (Etm4, A32), (Etm4, T32), (Etm4, A64), (Ete, A64)];
    let rings = [Ring::Shared, Ring::OfThread, Ring::Snapshot].into_iter().cycle();
    for ((protocol, set), ring) in pairs.into_iter().zip(rings) {
        let board = busy(protocol, set, ring, 40);
        assert_eq!(instructions(script(&board)), board.ran, "{protocol:?} {set:?}");
        for form in FORMS {
            // With ETMv3 and PTM, perf would go on reading one process's code after a switch to the other.
            let theirs = board
                .scratch
                .tool(&perf, "script --symfs .")
                .env("OPENCSD_MEMACC_CACHE_OFF", "1")
                .args(form)
                .text();
            assert_eq!(
                words(&script(&board).args(form).text()),
                words(&theirs),
                "{protocol:?} {set:?} {form}"
            );
        }
    }
}

#[test]
fn the_output_is_the_same_for_any_number_of_workers_and_from_a_pipe() {
    let board = busy(Protocol::Ete, Set::A64, Ring::Raw, 9000);
    let run = |job: Job| job.args("--itrace=i97il4b").text();
    let alone = run(script(&board).args("-j1"));
    assert_eq!(alone.matches("instructions").count() / 100, board.ran.len() / 97 / 100);
    assert!(run(script(&board).args("-j5")) == alone);
    assert!(run(board.scratch.perfpipe("merge -o - perf.data").pipe(script(&board).args("-i -"))) == alone);
}

#[test]
fn code_is_read_through_the_maps_of_its_moment() {
    let mut board = Board::new(Protocol::Etm4, Set::A64, Ring::Raw);
    for name in ["early", "late"] {
        let program = board.exec(100, name);
        board.run(0, &[(100, &program, 50)]);
    }
    board.save();
    assert_eq!(instructions(script(&board)), board.ran);
    let mut names: Vec<_> = samples(script(&board).args("--itrace=b"))
        .iter()
        .filter(|sample| !sample["dso"].is_null())
        .map(|sample| format!("{} {}", sample["comm"], sample["dso"]))
        .collect();
    names.dedup();
    assert_eq!(names, [r#""early" "early""#, r#""late" "late""#]);
}

#[test]
fn a_missing_image_leaves_counted_gaps_and_the_other_process_whole() {
    let board = busy(Protocol::Etm4, Set::A64, Ring::Shared, 40);
    fs::remove_file(board.scratch.path("other")).unwrap();
    let rest: Vec<_> = board.ran.iter().copied().filter(|&(_, tid, _)| tid == 100).collect();
    assert_eq!(instructions(script(&board)), rest);
    let outcome = script(&board).args("--itrace=be").succeeds();
    assert!(
        outcome.stderr.contains("6 gaps for want of the code of /other: the file was not found"),
        "{outcome}"
    );
    assert_eq!(outcome.text().matches(&format!("pid 200 tid 200 ip {BASE:#x} code 5")).count(), 6);
}

#[test]
fn an_image_that_does_not_fit_is_named() {
    let board = busy(Protocol::Etm4, Set::A64, Ring::Shared, 40);
    let always_to_the_next_but_one = 0x1400_0002_u32.to_le_bytes();
    board.scratch.write("other", always_to_the_next_but_one.repeat(1024));
    let outcome = script(&board).args("--itrace=b").succeeds();
    assert!(outcome.stderr.contains("6 gaps where it does not fit the code of /other"), "{outcome}");
}

#[test]
fn a_file_that_ends_within_its_hardware_trace_gives_the_start() {
    let board = busy(Protocol::Ete, Set::A64, Ring::Raw, 400);
    board.scratch.write("perf.data", &board.scratch.read("perf.data")[..board.save()[2] as usize + 250]);
    let kept = instructions(script(&board));
    assert!((board.ran.len() / 3 + 100..board.ran.len() / 2).contains(&kept.len()));
    assert_eq!(kept, board.ran[..kept.len()]);
    assert!(script(&board).succeeds().stderr.contains("1 gap where AUX data is missing"));
}

#[test]
fn recordings_without_their_data_or_their_kernel_say_so() {
    for (name, message) in [("with_missing_aux_data", "holds no AUX data"), ("kernel", "--vmlinux")] {
        let Some((scratch, images)) =
            case(&format!("simpleperf/perf_{name}.data"), "simpleperf/standin-symfs")
        else {
            return;
        };
        let outcome = scratch.perfpipe("report --stdio --symfs").arg(images).succeeds();
        assert!(outcome.stderr.contains(message), "{outcome}");
    }
}

#[test]
fn damaged_hardware_trace_and_headers_never_crash() {
    let mut random = fastrand::Rng::with_seed(3);
    for (protocol, set) in [(Protocol::Etm3, Set::T32), (Protocol::Ptm, Set::A32), (Protocol::Ete, Set::A64)]
    {
        let board = busy(protocol, set, Ring::Raw, 100);
        let sound = board.scratch.read("perf.data");
        for _ in 0..12 {
            let mut bytes = sound.clone();
            (0..12).for_each(|_| bytes[random.usize(256..sound.len())] = random.u8(..));
            board.scratch.write("perf.data", bytes);
            let outcome = script(&board).args("--itrace=i50iblge").run();
            assert!(matches!(outcome.status.code(), Some(0 | 1)), "{outcome}");
        }
    }
}

#[test]
fn inject_writes_samples_that_both_perfs_read() {
    let Some(new_perf) = Tool::new_perf() else { return };
    // This one's records do not name their own layout.
    let Some((scratch, images)) = case("simpleperf/perf_etm.data", "simpleperf/standin-symfs") else {
        return;
    };
    scratch.perfpipe("inject --itrace=i100il16 --strip -o plain.data --symfs").arg(&images).succeeds();
    let fields = "-F comm,tid,ip,brstack --symfs";
    let hops = |job: Job| words(&job.args(fields).arg(&images).text().replace("//-", "/"));
    let decoded = hops(scratch.perfpipe("script --itrace=i100il16"));
    assert_eq!(decoded.len(), 11);
    for tool in [Tool::perfpipe(), Tool::perf(), new_perf] {
        assert_eq!(hops(scratch.tool(&tool, "script -i plain.data")), decoded);
    }
    scratch.perfpipe("inject -i plain.data -o again.data").succeeds();
    assert_eq!(hops(scratch.perfpipe("script -i again.data")), decoded);
}

#[test]
fn tables_flame_graphs_and_listings_show_the_instructions() {
    let Some((scratch, images)) = case("synthetic/threads-raw.data", "synthetic/symfs") else { return };
    let view = |words: &str| {
        scratch.perfpipe(words).arg("--symfs").arg(&images).arg("--vmlinux").arg(images.join("vmlinux"))
    };
    let all = samples(view("script --itrace=i1i"));
    let in_leaf = all.iter().filter(|sample| sample["sym"] == "beta_leaf").count();
    let table: Value =
        serde_json::from_str(&view("report --itrace=i1i -s sym --format json").text()).unwrap();
    let row =
        table["events"][0]["rows"].as_array().unwrap().iter().find(|row| row["sym"] == "beta_leaf").unwrap();
    assert_eq!((&table["events"][0]["samples"], &row["samples"]), (&all.len().into(), &in_leaf.into()));
    assert!(view("annotate --stdio --itrace=i1i beta_leaf").text().contains(&format!("({in_leaf} samples")));
    assert!(view("report --itrace=i1ig --format svg").text().contains("beta_leaf"));

    // Only `beta_main` calls it, and an interrupt or a switch of threads must not make it seem otherwise.
    let folded = view("report --itrace=i1ig --format folded").text();
    let stacks: Vec<_> = folded.lines().filter(|line| line.contains("beta_leaf")).collect();
    assert!(
        stacks
            .iter()
            .all(|line| line.starts_with("beta;beta_main;beta_leaf ") || line.starts_with("beta;beta_leaf ")),
        "{folded}"
    );
    assert!(stacks.iter().any(|line| line.contains("beta_main")), "{folded}");
}
