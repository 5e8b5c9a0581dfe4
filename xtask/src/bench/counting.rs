//! The row `stat`: what counting costs, and what it adds to the counts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::job::{self, Job};

pub const NAME: &str = "stat";

const GOAL: f64 = 5.0;
/// These commands are short, so they are run so many times as often as others.
const MORE_RUNS: u32 = 20;
/// The newer perf's default events need counters.
const EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults";

pub fn measure(arena: &Arena, runs: u32) -> Result<()> {
    let many = ["task-clock", "page-faults", "context-switches", "minor-faults"].repeat(50).join(",");
    let sides = |arguments: &str| {
        let peers = arena.each_perf(|perf| perf.args(arguments)).into_iter().map(|peer| peer.1);
        Vec::from_iter([arena.perfpipe().args(arguments)].into_iter().chain(peers))
    };
    let of_true =
        job::measure_in_turns(&sides(&format!("stat --log-fd 1 -e {EVENTS} true")), runs * MORE_RUNS)?;
    let intervals = format!("stat --log-fd 1 -I 10 -e {many} sleep {}", arena.size(2).max(1));
    let of_intervals = job::measure_in_turns(&sides(&intervals), runs)?;
    let in_milliseconds = |time: Duration, runs: u32| time.as_secs_f64() * 1e3 / f64::from(runs);
    let costs = [
        ("true, ms", Vec::from_iter(of_true.iter().map(|cost| in_milliseconds(cost.time, 1)))),
        (
            "true, ms of CPU",
            of_true.iter().map(|cost| in_milliseconds(cost.cpu_time, runs * MORE_RUNS)).collect(),
        ),
        ("-I 10, ms of CPU", of_intervals.iter().map(|cost| in_milliseconds(cost.cpu_time, runs)).collect()),
    ];

    println!("\n{NAME:<26}{:>10}{:>10}{:>10}  verdict", "perfpipe", "best perf", "ratio");
    let mut reaches_floors = true;
    for (name, figures) in costs {
        let (ours, peer) = (figures[0], figures[1..].iter().copied().fold(f64::MAX, f64::min));
        let verdict =
            [(GOAL, "goal"), (1.0, "floor")].into_iter().find(|it| peer / ours >= it.0).map(|it| it.1);
        println!(
            "{name:<26}{ours:>10.2}{peer:>10.2}{:>9.2}x  {}",
            peer / ours,
            verdict.unwrap_or("TOO SLOW")
        );
        reaches_floors &= verdict.is_some();
    }
    let counting = sides(&format!("stat -x, --log-fd 1 -e {EVENTS} true"));
    let mut counts = vec![Vec::new(); counting.len()];
    for _ in 0..runs * MORE_RUNS {
        for (job, counts) in counting.iter().zip(&mut counts) {
            counts.push(counts_of(job)?);
        }
    }
    for (row, event) in EVENTS.split(',').enumerate() {
        let mean = |runs: &Vec<Vec<f64>>| runs.iter().map(|run| run[row]).sum::<f64>() / runs.len() as f64;
        let (ours, peer) = (mean(&counts[0]), counts[1..].iter().map(mean).fold(f64::MAX, f64::min));
        println!("{:<26}{ours:>10.2}{peer:>10.2}", format!("{event} of true"));
    }
    ensure!(reaches_floors || arena.quick, "it is slower than perf");
    Ok(())
}

fn counts_of(job: &Job) -> Result<Vec<f64>> {
    let count = |line: &str| line.split(',').next()?.parse().ok();
    let counts = Vec::from_iter(job.read()?.lines().filter_map(count));
    Some(counts)
        .filter(|counts| counts.len() == EVENTS.split(',').count())
        .context("an event was not counted")
}
