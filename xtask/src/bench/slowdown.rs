//! The row `slowdown`: how much time each way of recording stacks takes from a program that keeps every core busy.

use anyhow::{Result, ensure};

use super::arena::Arena;
use super::contest::verdict;
use super::job::Job;
use super::workloads::{self, cached};

pub const NAME: &str = "slowdown";

/// What `-g` samples at by default, for the other recorders.
const FREQUENCY: &str = "-F 999";
/// Ordinary programs have stacks between these sizes. perf's default copy holds only the first.
const KILOBYTES: [u32; 2] = [4, 14];
const MILLISECONDS: u32 = 2000;
const POINTS_ABOVE_FRAME_POINTERS: f64 = 3.0;

/// No recorder, perf with copied stacks, perfpipe with frame pointers, and perfpipe with whole stacks.
pub fn recorders(arena: &Arena, recording: &str, command: &str) -> [Job; 4] {
    let record = |tool: Job, flags: &str| tool.args("record -q").args(flags).output(recording);
    let recorders = [
        arena.job("env"),
        record(arena.perf(), &format!("{FREQUENCY} --call-graph dwarf -N -B --no-bpf-event")),
        record(arena.perfpipe(), &format!("{FREQUENCY} --call-graph fp")),
        record(arena.perfpipe(), "-g"),
    ];
    recorders.map(|recorder| recorder.args(command))
}

pub fn measure(arena: &Arena, runs: u32) -> Result<()> {
    let program = cached(arena, "busy", |output| {
        let compiler = arena.job("cc").args("-Wall -Wextra -Werror -O2 -s -fomit-frame-pointer");
        compiler.arg(workloads::source("busy.c")).output(output).run()
    })?;
    println!("\n{NAME:<15}{:>10}{:>10}{:>10}  verdict", "-g", "fp", "perf");
    let mut reaches_floor = true;
    for kilobytes in KILOBYTES {
        let command = format!("./{program} {} {kilobytes}", arena.size(MILLISECONDS));
        let jobs = recorders(arena, "busy.data", &command);
        let mut least = [f64::INFINITY; 4];
        for _ in 0..runs {
            for (job, least) in jobs.iter().zip(&mut least) {
                *least = least.min(percent_lost(job)?);
            }
        }
        let [_, perf, frame_pointers, ours] = least.map(|percent| percent - least[0]);
        let verdict = verdict([ours <= perf, ours <= frame_pointers + POINTS_ABOVE_FRAME_POINTERS]);
        reaches_floor &= ours <= perf;
        let size = format!("{kilobytes} KB of stack");
        println!("{size:<15}{ours:>9.1}%{frame_pointers:>9.1}%{perf:>9.1}%  {verdict}");
    }
    ensure!(reaches_floor || arena.quick, "it slows a program more than perf does");
    Ok(())
}

/// The mean of what the program's processes print.
fn percent_lost(job: &Job) -> Result<f64> {
    let shares: Vec<f64> = job.measure_and_read()?.1.lines().map(str::parse).collect::<Result<_, _>>()?;
    ensure!(!shares.is_empty(), "the program printed nothing");
    Ok(100.0 * shares.iter().sum::<f64>() / shares.len() as f64)
}
