//! The row `flood`: what it costs to record six million events that come as fast as a program can make them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::job::Job;
use super::stopwatch::median;
use super::workloads;

pub const NAME: &str = "flood";
pub const WITH_STACKS: &str = "flood-stacks";

const CALLS_PER_THREAD: u32 = 3_000_000;
const RECORDING: &str = "flood.data";
/// The default, and then what helps perf most: large rings, no pass over the file for build ids, and threads.
const PERF_FLAGS: [&str; 3] = ["", "-m 16M -B -N --no-bpf-event", "-m 16M -B -N --no-bpf-event --threads"];
/// Most of a time is the kernel's, which is the same for all recorders, and runs differ by about this much.
const NOISE: f64 = 1.1;

#[derive(Clone, Copy)]
struct Figures {
    /// On the wall, by the workload's own clock.
    workload: Duration,
    recorder_cpu: Duration,
    megabytes: u64,
    /// Negative if some samples were written twice.
    missing: i64,
}

/// Prints the table, and fails if a sample is lost or if any perf does better.
pub fn race(arena: &Arena, runs: u32) -> Result<()> {
    let (with_tracefs, calls) = (workloads::tracefs(arena)?, arena.size(CALLS_PER_THREAD));
    let command = format!("./{} {calls}", workloads::flood(arena)?);
    let record = |tool: Job, flags| {
        let job = tool.args("record -e syscalls:sys_enter_getppid").args(flags);
        job.output(RECORDING).args(&command).inside(&with_tracefs)
    };
    let mut recorders = vec![("perfpipe".to_owned(), record(arena.perfpipe(), ""))];
    for flags in PERF_FLAGS {
        let jobs = arena.each_perf(|perf| record(perf, flags)).into_iter();
        recorders.extend(jobs.map(|(name, job)| (format!("{name} {flags}"), job)));
    }

    // All take turns, so that a slow spell of the machine does not fall on one of them.
    let (mut alone, mut all) = (Vec::new(), vec![Vec::new(); recorders.len()]);
    for _ in 0..runs {
        alone.push(parse_times(&arena.job("env").args(&command).read()?)?[0]);
        for ((_, job), so_far) in recorders.iter().zip(&mut all) {
            so_far.push(measure(arena, job, 2 * i64::from(calls))?);
        }
    }
    arena.job("rm").arg("-r").arg(RECORDING).run()?;
    let (alone, all): (_, Vec<Figures>) = (median(alone), all.iter().map(|runs| summarize(runs)).collect());

    println!("\n{NAME:<14}{:>10}{:>10}{:>10}{:>10}  recorder", "slowdown", "CPU", "memory", "lost");
    for ((name, _), figures) in recorders.iter().zip(&all) {
        let (slowdown, cpu) = (figures.workload.div_duration_f64(alone), figures.recorder_cpu.as_secs_f64());
        println!(
            "{:14}{slowdown:>9.2}x{cpu:>8.3} s{:>7} MB{:>10}  {name}",
            "", figures.megabytes, figures.missing
        );
    }
    let ours = all[0];
    ensure!(ours.missing == 0, "perfpipe's count of samples is off by {}", -ours.missing);
    for ((name, _), peer) in recorders.iter().zip(all).skip(1).filter(|_| !arena.quick) {
        ensure!(ours.workload <= peer.workload.mul_f64(NOISE), "{name} slows the workload down less");
        ensure!(ours.recorder_cpu <= peer.recorder_cpu.mul_f64(NOISE), "{name} needs less CPU time");
        ensure!(ours.megabytes <= peer.megabytes, "{name} needs less memory");
    }
    Ok(())
}

/// The same with `-g`, which may leave stacks out but no sample.
pub fn with_stacks(arena: &Arena, _runs: u32) -> Result<()> {
    let (with_tracefs, calls) = (workloads::tracefs(arena)?, arena.size(CALLS_PER_THREAD));
    let command = format!("./{} {calls}", workloads::flood(arena)?);
    let alone = parse_times(&arena.job("env").args(&command).read()?)?[0];
    println!("\n{WITH_STACKS:<14}{:>10}{:>10}{:>10}  recorder", "slowdown", "whole", "lost");
    for flags in ["--call-graph fp", "-g"] {
        let record =
            arena.perfpipe().args("record -e syscalls:sys_enter_getppid").args(flags).output(RECORDING);
        let figures = measure(arena, &record.args(&command).inside(&with_tracefs), 2 * i64::from(calls))?;
        let stacks =
            arena.perfpipe().args("report -q --format folded --weight samples -i").arg(RECORDING).read()?;
        let whole = stacks.lines().filter(|stack| stack.contains(";make_calls;"));
        let whole: f64 = whole.filter_map(|stack| stack.rsplit(' ').next()?.parse::<f64>().ok()).sum();
        let (slowdown, whole) = (figures.workload.div_duration_f64(alone), 50.0 * whole / f64::from(calls));
        println!("{:14}{slowdown:>9.2}x{whole:>9.1}%{:>10}  perfpipe {flags}", "", figures.missing);
        ensure!(figures.missing == 0, "with {flags}, the count of samples is off by {}", -figures.missing);
    }
    arena.job("rm").arg(RECORDING).run()
}

fn measure(arena: &Arena, recorder: &Job, calls: i64) -> Result<Figures> {
    let (cost, printed) = recorder.measure_and_read()?;
    let [workload, workload_cpu] = parse_times(&printed)?;
    let kept = i64::try_from(arena.samples_in(RECORDING)?)?;
    Ok(Figures {
        workload,
        recorder_cpu: cost.cpu_time.saturating_sub(workload_cpu),
        megabytes: cost.megabytes(),
        missing: calls - kept,
    })
}

/// What the workload prints: its wall time and its CPU time.
fn parse_times(printed: &str) -> Result<[Duration; 2]> {
    let (wall, cpu) = printed.trim().split_once(' ').context("the workload gave no times")?;
    Ok([wall.parse()?, cpu.parse()?].map(Duration::from_nanos))
}

/// The median times, and the worst memory and loss. The best time would reward one lucky run.
fn summarize(runs: &[Figures]) -> Figures {
    Figures {
        workload: median(runs.iter().map(|run| run.workload).collect()),
        recorder_cpu: median(runs.iter().map(|run| run.recorder_cpu).collect()),
        megabytes: runs.iter().map(|run| run.megabytes).max().unwrap_or(0),
        missing: runs.iter().map(|run| run.missing).max_by_key(|missing| missing.abs()).unwrap_or(0),
    }
}
