//! The rows `record-cost` and `record-machine`: the CPU time that a recorder and its children take.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::arena::Arena;
use super::job::Job;
use super::stopwatch::{Cost, median};
use super::workloads;
use crate::process::Run;
use crate::{tools, workspace};

pub const NAME: &str = "record-cost";
pub const OF_MACHINE: &str = "record-machine";

const MILLISECONDS: u32 = 4000;
const RECORDING: &str = "cost.data";
const PROFILE: &str = "cost.json";
/// Without these, perf also reads its whole file again and keeps a thread for BPF.
const LEAN_PERF: &str = "-N -B --no-bpf-event";
const PARANOIA: &str = "/proc/sys/kernel/perf_event_paranoid";
/// In percent of the machine.
const GOAL: f64 = 1.0;

/// Each recorder samples `deep`. Its own time is that of all processes, less the program's.
pub fn measure(arena: &Arena, runs: u32) -> Result<()> {
    let record = |tool: Job, flags: &str| tool.args("record -q").args(flags).output(RECORDING);
    let ours = ["-F 999 --call-graph fp", "-F 999 -g", "-F 99 -g"];
    let mut recorders = Vec::from(
        ours.map(|flags| (format!("perfpipe {flags}"), record(arena.perfpipe(), flags), RECORDING)),
    );
    for flags in ["-F 999 --call-graph fp", "-F 999 --call-graph dwarf"] {
        let jobs = arena.each_perf(|perf| record(perf, flags).args(LEAN_PERF)).into_iter();
        recorders.extend(jobs.map(|(name, job)| (format!("{name} {flags}"), job, RECORDING)));
    }
    let samply = arena.job(tools::samply(arena.build_of_peers())?).args("record -s -r 999").output(PROFILE);
    if fs::read_to_string(PARANOIA)?.trim().parse::<i32>()? <= 1 {
        recorders.push(("samply -r 999".to_owned(), samply, PROFILE));
    } else {
        eprintln!("samply is left out: it needs {PARANOIA} to be at most 1. {OF_MACHINE} has it in a guest");
    }

    let stopwatch = env::current_exe()?.display().to_string();
    let command = format!("stopwatch -- {}", workloads::deep_command(arena, MILLISECONDS)?);
    let mut all = vec![(Vec::new(), Vec::new()); recorders.len()];
    for _ in 0..runs {
        for ((_, recorder, file), (per_sample, per_second)) in recorders.iter().zip(&mut all) {
            let (cost, printed) =
                recorder.clone().arg("--").arg(&stopwatch).args(&command).measure_and_read()?;
            let program = printed.parse::<Cost>()?.cpu_time;
            let own = cost.cpu_time.saturating_sub(program);
            let samples =
                if *file == PROFILE { samples_of_samply(arena)? } else { arena.samples_in(file)? };
            per_sample.push(own.div_f64(samples.max(1) as f64));
            per_second.push(own.div_f64(program.as_secs_f64()));
        }
    }
    println!("\n{NAME:<15}{:>12}{:>16}  recorder", "per sample", "of the program");
    for ((name, ..), (per_sample, per_second)) in recorders.iter().zip(all) {
        let (microseconds, percent) =
            (median(per_sample).as_secs_f64() * 1e6, median(per_second).as_secs_f64() * 100.0);
        println!("{:15}{microseconds:>9.1} µs{percent:>15.2}%  {name}", "");
    }
    Ok(())
}

fn samples_of_samply(arena: &Arena) -> Result<u64> {
    let profile: Value = serde_json::from_slice(&fs::read(arena.folder.join(PROFILE))?)?;
    let threads = profile["threads"].as_array().context("the profile has no threads")?;
    Ok(threads.iter().filter_map(|thread| thread["samples"]["length"].as_u64()).sum())
}

/// Each recorder samples a whole busy guest at 99 Hz. Starting and finishing do not count.
pub fn of_machine(arena: &Arena, _runs: u32) -> Result<()> {
    tools::install(&tools::FOR_GUEST)?;
    let command = workloads::deep_command(arena, 0)?;
    let program = command.split(' ').next().context("the workload has no program")?;
    let stages = ["", "-record", "-synth", "-merge", "-report"];
    // A job would have another home folder, and so fetch the guest's kernel again.
    Command::new(workspace::root().join("tests/machines/run-in-vm"))
        .args([&workloads::source("whole_machine.sh"), "guest", "perf", program])
        .arg(tools::samply(arena.build_of_peers())?)
        .args(stages.map(|stage| format!("{}{stage}", arena.perfpipe.display())))
        .current_dir(&arena.folder)
        .read()?;
    println!("\n{OF_MACHINE:<15}{:>16}  verdict  recorder", "of the machine");
    let figures = fs::read_to_string(arena.folder.join("guest/ticks"))?;
    for line in figures.lines() {
        let [own, all, recorder] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
        let percent = 100.0 * f64::from(own.parse::<u32>()?) / f64::from(all.parse::<u32>()?);
        println!("{:15}{percent:>15.2}%  {:<9}{recorder}", "", if percent < GOAL { "goal" } else { "" });
    }
    ensure!(!figures.is_empty(), "the guest gave no figures");
    Ok(())
}
