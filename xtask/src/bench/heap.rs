//! The row `heap`: how true the bytes of `record --heap` are, and what it costs a program that does little but allocate.

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::contest::verdict;
use super::job;
use super::workloads::cached;
use crate::tools::{self, Tool};
use crate::workspace;

pub const NAME: &str = "heap";

const HEAPTRACK: Tool = Tool { program: "heaptrack", package: "heaptrack" };
/// In the order of the program's own figures.
const EVENTS: [&str; 3] = ["heap-allocated", "heap-peak", "heap-leaked"];
/// Each is two blocks.
const MILLIONS_OF_ROUNDS: u32 = 50;
const MOST_ERROR: f64 = 5.0;
const SHARE_OF_THE_PEERS_COST: f64 = 0.2;
const SLOWDOWN_GOAL: f64 = 10.0;

pub fn measure(arena: &Arena, runs: u32) -> Result<()> {
    tools::install(&[HEAPTRACK])?;
    let program = cached(arena, "allocations", |output| {
        let source = workspace::root().join("tests/programs/allocations.c").display().to_string();
        arena.job("cc").args("-O1 -pthread").arg(source).output(output).run()
    })?;
    let command = format!("./{program} {}", arena.size(MILLIONS_OF_ROUNDS));
    let jobs = [
        arena.job("env"),
        arena.perfpipe().args("record -q --heap").output("heap.data"),
        arena.job("heaptrack").output("heaptrack"),
    ];
    let jobs = jobs.map(|job| job.args(&command));
    let error = largest_error(arena, &jobs[1].measure_and_read()?.1)?;
    let costs = job::measure_in_turns(&jobs, runs)?;
    let [ours, peer] = [1, 2].map(|side| 100.0 * (costs[side].time.div_duration_f64(costs[0].time) - 1.0));

    let reaches_floor = error <= MOST_ERROR && ours <= peer * SHARE_OF_THE_PEERS_COST;
    let verdict = verdict([reaches_floor, ours < SLOWDOWN_GOAL]);
    println!("\n{NAME:<8}{:>10}{:>10}{:>12}  verdict", "error", "slowdown", "heaptrack's");
    println!("{:<8}{error:>9.2}%{ours:>9.1}%{peer:>11.0}%  {verdict}", "");
    ensure!(reaches_floor || arena.quick, "it is too slow, or its bytes are wrong");
    Ok(())
}

/// In percent, among the sites that the program has printed with their true bytes.
fn largest_error(arena: &Arena, truth: &str) -> Result<f64> {
    let mut largest = 0.0_f64;
    for (column, event) in EVENTS.into_iter().enumerate() {
        let stacks =
            arena.perfpipe().args("report -q -i heap.data --format folded --event").arg(event).read()?;
        for site in truth.lines().map(|line| Vec::from_iter(line.split(' '))) {
            let right: f64 = site.get(column + 1).context("the program printed too little")?.parse()?;
            let lines = stacks.lines().filter_map(|line| line.rsplit_once(' '));
            let of_site = lines.filter(|(stack, _)| stack.split(';').any(|name| name == site[0]));
            let found = of_site.map(|(_, bytes)| bytes.parse::<f64>()).sum::<Result<f64, _>>()?;
            if right > 0.0 {
                largest = largest.max(100.0 * (found - right).abs() / right);
            }
        }
    }
    Ok(largest)
}
