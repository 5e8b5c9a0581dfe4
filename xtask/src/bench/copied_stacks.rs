//! The workloads that are recorded with `--call-graph dwarf,SIZE`, and their rows.

use std::convert::identity;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::answer::Answer;
use super::arena::Arena;
use super::contest::Contest;
use super::job::Job;
use super::large;
use super::stacks::{FIELDS, Stacks};
use super::workloads::{cached, deep, toolchain};
use crate::process::{Run, is_root};
use crate::{tools, workspace};

const GENERIC_TYPES: u32 = 100;
const LARGE_MILLISECONDS: u32 = 500;
/// Where a copy ends, and in code without rules, perf's unwinders guess at frames that perfpipe leaves out.
pub const FEW_GUESSES: f64 = 0.005;
/// The same, and addr2line may tell of other inlined functions where the compiler has merged code.
const SOME_OTHER_INLINES: f64 = 0.02;
/// A perf that finds less than this share of perfpipe's frames does not do the same job.
const WHOLE: f64 = 0.8;

/// Types that each pass through several of the standard library's collections, so that each needs its own
/// copy of much generic code.
fn generic_source(seed: u64, types: u32) -> Result<String> {
    const FIELD_TYPES: [&str; 6] = ["u8", "u32", "i64", "u128", "Option<u16>", "Box<u64>"];
    const USES: [&str; 5] = [
        "items.iter().cloned().collect::<BTreeSet<_>>().len()",
        "items.iter().cloned().zip(0..).collect::<HashMap<_, u32>>().len()",
        "items.iter().cloned().collect::<BinaryHeap<_>>().into_sorted_vec().len()",
        "{ let mut sorted = items.clone(); sorted.sort(); sorted.dedup(); sorted.len() }",
        "format!(\"{:?}\", items.iter().rev().cloned().collect::<VecDeque<_>>()).len()",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let mut text = String::from("#![allow(unused_imports)]\nuse std::collections::*;\n");
    for number in 0..types {
        let [first, second] = [(); 2].map(|()| FIELD_TYPES[random.usize(..FIELD_TYPES.len())]);
        let [one, other] = [(); 2].map(|()| USES[random.usize(..USES.len())]);
        writeln!(text, "#[derive(Clone, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]")?;
        writeln!(text, "struct T{number}(usize, {first}, {second});")?;
        writeln!(text, "#[inline(never)]\nfn f{number}(count: usize) -> usize {{")?;
        writeln!(
            text,
            "    let item = |n| T{number}(n * {} % 97, <_>::default(), <_>::default());",
            number + 2
        )?;
        writeln!(text, "    let items: Vec<_> = (0..count).map(item).collect();")?;
        writeln!(text, "    ({one}) + ({other})\n}}")?;
    }
    let calls: String =
        (0..types).map(|number| format!("    println!(\"{{}}\", f{number}(count));\n")).collect();
    writeln!(text, "fn main() {{\n    let count = std::env::args().count();\n{calls}}}")?;
    Ok(text)
}

fn perf_record(arena: &Arena, output: &str) -> Job {
    let options = "record -q --no-buildid-cache -e cpu-clock -F 999 --call-graph dwarf,16384";
    // Only root may lock enough memory for rings this large.
    arena.perf().args(options).args(if is_root() { "-m 2048" } else { "" }).output(output)
}

/// Writes `generic.rs`, and gives the compiler.
pub fn prepare_rustc(arena: &Arena, types: u32) -> Result<String> {
    fs::write(arena.folder.join("generic.rs"), generic_source(arena.seed, arena.size(types))?)?;
    Ok(format!("{}/bin/rustc", toolchain()?))
}

/// The compiler, optimizing a generated program.
pub fn rustc(arena: &Arena) -> Result<&'static str> {
    cached(arena, "rustc.data", |output| {
        perf_record(arena, output)
            .arg(prepare_rustc(arena, GENERIC_TYPES)?)
            .args("--edition=2024 -O generic.rs")
            .run()
    })
}

/// perfpipe's report with full debug information. `--quick` makes do with the measured one's line tables.
fn report_with_debug_info(arena: &Arena) -> Result<PathBuf> {
    const PROGRAM: &str = "perfpipe-report";
    if arena.quick {
        return Ok(arena.perfpipe.with_file_name(PROGRAM));
    }
    let target = workspace::output_folder("bench/full-debug")?;
    let mut build = workspace::cargo(&format!("build --release --locked --bin {PROGRAM} --target-dir"));
    build.arg(&target).env("CARGO_PROFILE_RELEASE_DEBUG", "full").run()?;
    Ok(target.join("release").join(PROGRAM))
}

/// A copy of that program, which later builds leave alone, while it reports on deep.
fn own_report(arena: &Arena) -> Result<&'static str> {
    let input = deep(arena)?;
    cached(arena, "inlines.data", |output| {
        fs::copy(report_with_debug_info(arena)?, arena.folder.join("perfpipe-report"))?;
        perf_record(arena, output).args("./perfpipe-report --no-inline -i").arg(input).run()
    })
}

pub fn dwarf_folded(arena: &Arena) -> Result<Contest> {
    folded(arena, arena.each_perf(identity), &format!("--no-inline -i {}", rustc(arena)?), FEW_GUESSES)
}

pub fn inlines(arena: &Arena) -> Result<Contest> {
    folded(
        arena,
        arena.each_perf(identity),
        &format!("--inline -i {}", own_report(arena)?),
        SOME_OTHER_INLINES,
    )
}

pub fn large_binary(arena: &Arena) -> Result<Contest> {
    let command = format!("./{} {}", large::binary(arena)?, arena.size(LARGE_MILLISECONDS));
    let recording = cached(arena, "large.data", |output| perf_record(arena, output).args(&command).run())?;
    // perf 6.1 asks addr2line, which needs minutes and gigabytes for this binary.
    let newest = Vec::from_iter(arena.each_perf(identity).pop());
    folded(arena, newest, &format!("--inline -i {recording}"), SOME_OTHER_INLINES)
}

/// Each perf that gives whole stacks is a peer, and the first of them is the judge.
fn folded(arena: &Arena, perfs: Vec<(String, Job)>, flags: &str, tolerance: f64) -> Result<Contest> {
    let inferno = tools::inferno(arena.build_of_peers())?;
    let stacks = |script: &Job| script.clone().args(FIELDS).read_with(|text| Stacks::read(text));
    let script = arena.perfpipe().arg("script").args(flags);
    let (found, mut peers) = (stacks(&script)?, Vec::new());
    for (name, perf) in perfs {
        let perf = perf.arg("script").args(flags);
        let theirs = stacks(&perf)?;
        if (theirs.frames() as f64) < WHOLE * found.frames() as f64 {
            eprintln!(
                "{name} is no peer: it finds {} frames, and perfpipe {}",
                theirs.frames(),
                found.frames()
            );
            continue;
        }
        if peers.is_empty() {
            found.expect_to_cover(&theirs, tolerance)?;
        }
        peers.push((name, perf.pipe(arena.job(&inferno))));
    }
    ensure!(!peers.is_empty(), "no perf gives whole stacks");

    // What is timed must hold the stacks that were judged. Their depths stand for them.
    let ours = arena.perfpipe().args("report --format folded").args(flags);
    let lines = script.args("-F comm,period,ip").read()?;
    let depth_and_period = |sample: &str| {
        let period = sample.lines().next()?.split_whitespace().last()?.parse().ok()?;
        Some(((sample.lines().count() - 1).to_string(), period))
    };
    let right: Answer = lines.split("\n\n").filter_map(depth_and_period).collect();
    let depth_and_weight = |line: &str| {
        let (stack, weight) = line.rsplit_once(' ')?;
        Some((stack.matches(';').count().to_string(), weight.parse().ok()?))
    };
    ours.read()?.lines().filter_map(depth_and_weight).collect::<Answer>().expect(&right, tolerance)?;
    Ok(Contest { ours, peers })
}
