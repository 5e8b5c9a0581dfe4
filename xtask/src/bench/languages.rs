//! The row `runtimes`: how right the frames of Python, Java, node and .NET are, and what reading Python's costs.

use anyhow::{Result, ensure};
use perfpipe_tests::{Known, Verdict};

use super::arena::Arena;
use super::contest::verdict;
use super::job::Job;
use super::shipped::WITHOUT_PRIVILEGES;
use super::workloads;
use crate::process::is_root;
use crate::runtimes::{self, Matrix};
use crate::tools;

pub const NAME: &str = "runtimes";

const MILLISECONDS: u32 = 10_000;
const TURNS: u32 = 20_000;
/// The floor and the goal, in percent or in its points.
const WITHOUT_FRAMES: [f64; 2] = [3.0, 0.5];
const IMPOSSIBLE: [f64; 2] = [0.1, 0.0];
const ERROR: [f64; 2] = [2.0, 1.0];
const SLOWDOWN_GOAL: f64 = 3.0;

pub fn measure(arena: &Arena, runs: u32) -> Result<()> {
    tools::install(&runtimes::PACKAGES)?;
    ensure!(crate::conda::is_there(), "this row needs micromamba");
    println!("\n{NAME:<15}{:>12}{:>12}{:>12}  verdict", "with frames", "impossible", "share error");
    let mut reaches_floor = true;
    let all = Vec::from_iter(runtimes::prepare(Matrix::Usual)?.into_iter().filter_map(Known::of));
    for known in &all {
        let mut names = known.runtime.iter().rev().map(|name| name.to_string_lossy());
        let name = names.clone().find(|name| name.contains('-')).or_else(|| names.next()).unwrap_or_default();
        reaches_floor &= judge(arena, known, &name, arena.perfpipe())?;
    }
    if is_root() {
        let as_user = arena.perfpipe().within(arena.job("setpriv").args(WITHOUT_PRIVILEGES));
        reaches_floor &= judge(arena, &all[0], "python3, user", as_user)?;
    }
    reaches_floor &= slowdown(arena, runs)?;
    ensure!(reaches_floor || arena.quick, "a figure is below its floor");
    Ok(())
}

fn judge(arena: &Arena, known: &Known, name: &str, perfpipe: Job) -> Result<bool> {
    let seconds = (f64::from(arena.size(MILLISECONDS)) / 1000.0).to_string();
    let record = perfpipe.args("record -q -g").output("known.data");
    let printed = record.args(&known.build(&arena.folder)).arg(seconds).measure_and_read()?.1;
    let script = arena.perfpipe().args("script -q -i known.data -F tid,ip,sym,dso").read()?;
    let Verdict { samples, with_frames, impossible, largest_error, .. } = known.judge(&script, &printed);
    let [with_frames, impossible] =
        [with_frames, impossible.len() as u64].map(|count| 100.0 * count as f64 / samples.max(1) as f64);
    let figures = [(100.0 - with_frames, WITHOUT_FRAMES), (impossible, IMPOSSIBLE), (largest_error, ERROR)];
    let reaches = [0, 1].map(|level| figures.iter().all(|(figure, most)| *figure <= most[level]));
    let error = if printed.is_empty() { "-".to_owned() } else { format!("{largest_error:.2}") };
    println!("{name:<15}{with_frames:>11.2}%{impossible:>11.2}%{error:>12}  {}", verdict(reaches));
    Ok(reaches[0])
}

/// py-spy does not know the newest Python, and `-X perf` needs 3.12.
fn slowdown(arena: &Arena, runs: u32) -> Result<bool> {
    let (python, spy) = (runtimes::from_conda_forge("python=3.13")?, runtimes::from_conda_forge("py-spy")?);
    let program = format!("{} {}", workloads::source("steady.py"), arena.size(TURNS));
    let recorders = [
        (arena.job("env"), ""),
        (arena.perfpipe().args("record -q -g -F 1000").output("steady.data"), ""),
        (arena.job(spy).args("record --native --rate 1000 --format raw").output("steady.txt").arg("--"), ""),
        (
            arena
                .perf()
                .args("record -q -N -B --no-bpf-event -F 1000 --call-graph dwarf")
                .output("steady.data"),
            "-X perf",
        ),
    ];
    let mut least = [f64::INFINITY; 4];
    for _ in 0..runs {
        for ((recorder, flags), least) in recorders.iter().zip(&mut least) {
            // py-spy fails if its program ends between two of its reads, so the program's own word counts.
            let command = arena.job("sh").args("-c").arg("\"$@\" || true").arg("sh");
            let printed = recorder
                .clone()
                .arg(python.display().to_string())
                .args(flags)
                .args(&program)
                .within(command)
                .measure_and_read()?
                .1;
            *least = printed.lines().filter_map(|line| line.parse().ok()).fold(*least, f64::min);
        }
    }
    ensure!(least.iter().all(|seconds| seconds.is_finite()), "the program did not run under every recorder");
    let [_, ours, spy, perf] = least.map(|seconds| 100.0 * (seconds / least[0] - 1.0));
    let reaches = [ours < spy, ours <= SLOWDOWN_GOAL];
    println!(
        "Python is slowed by {ours:.1}%; by py-spy {spy:.1}%; by perf with -X perf {perf:.1}%  {}",
        verdict(reaches)
    );
    Ok(reaches[0])
}
