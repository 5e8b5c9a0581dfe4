//! `cargo xtask bench`: races perfpipe against its peers, one row of [`rows::ALL`] at a time.

mod answer;
mod arena;
mod contest;
mod copied_stacks;
mod coresight;
mod counting;
mod endurance;
mod firefox;
mod fleet;
mod flood;
mod heap;
mod job;
mod languages;
mod large;
mod lengthen;
mod page;
mod recorder_cost;
mod rows;
mod scaling;
mod sched;
mod shipped;
mod slowdown;
mod stacks;
pub mod stopwatch;
mod workloads;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use arena::Arena;
use contest::LacksTestData;
use rows::Row;
use stopwatch::Cost;

type Table = fn(&Arena, u32) -> Result<()>;

/// The rows that print a table of their own.
const TABLES: [(&str, Table); 11] = [
    (recorder_cost::NAME, recorder_cost::measure),
    (recorder_cost::OF_MACHINE, recorder_cost::of_machine),
    (counting::NAME, counting::measure),
    (page::NAME, page::measure),
    (heap::NAME, heap::measure),
    (slowdown::NAME, slowdown::measure),
    (languages::NAME, languages::measure),
    (endurance::NAME, endurance::measure),
    (flood::NAME, flood::race),
    (flood::WITH_STACKS, flood::with_stacks),
    (scaling::NAME, scaling::measure),
];

#[derive(clap::Args)]
pub struct Options {
    /// The rows to run [default: all]
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(rows::ALL.iter().map(|row| row.name).chain(shipped::ROWS).chain(TABLES.map(|table| table.0))))]
    rows: Vec<String>,
    /// Picks the generated program
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Take the best of this many runs; a command that needs over five seconds runs once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Shrink the workloads, to try the benchmark itself; floors are then not enforced
    #[arg(long)]
    quick: bool,
}

struct Outcome {
    ours: Cost,
    peer_name: String,
    peer: Cost,
    /// Of reading the inputs once.
    limit: Option<Cost>,
}

pub fn run(options: &Options) -> Result<()> {
    let arena = Arena::new(options.seed, options.quick)?;
    let is_chosen = |row: &str| options.rows.is_empty() || options.rows.iter().any(|name| name == row);
    let mut failed = Vec::new();
    if rows::ALL.iter().any(|row| is_chosen(row.name)) {
        print_line([
            "row",
            "perfpipe",
            "memory",
            "peer",
            "memory",
            "limit",
            "ratio",
            "floor",
            "goal",
            "verdict",
            "fastest peer",
        ]);
    }
    for row in rows::ALL.iter().filter(|row| is_chosen(row.name)) {
        arena.forget_kernel_symbols()?;
        match race(row, &arena, options.runs) {
            Ok(outcome) => {
                outcome.print(row);
                if !options.quick && outcome.shortfall(row).is_some() {
                    failed.push(row.name);
                }
            }
            Err(error) if error.is::<LacksTestData>() && options.rows.is_empty() => {
                println!("{:<17}left out: {error}", row.name);
            }
            Err(error) => {
                eprintln!("{}: {error:#}", row.name);
                failed.push(row.name);
            }
        }
    }
    if shipped::ROWS.into_iter().any(is_chosen) {
        shipped::print_header();
    }
    for row in shipped::ROWS.into_iter().filter(|row| is_chosen(row)) {
        if let Err(error) = shipped::measure(&arena, row, options.runs) {
            eprintln!("{row}: {error:#}");
            failed.push(row);
        }
    }
    for (name, measure) in TABLES.into_iter().filter(|table| is_chosen(table.0)) {
        arena.forget_kernel_symbols()?;
        if let Err(error) = measure(&arena, options.runs) {
            eprintln!("{name}: {error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));
    Ok(())
}

fn race(row: &Row, arena: &Arena, runs: u32) -> Result<Outcome> {
    let contest = (row.prepare)(arena)?;
    let (names, mut jobs): (Vec<_>, Vec<_>) = contest.peers.into_iter().unzip();
    if !row.inputs.is_empty() {
        jobs.push(contest.ours.in_its_place(arena.job("cat").args(row.inputs)));
    }
    jobs.insert(0, contest.ours);
    let mut costs = job::measure_in_turns(&jobs, runs)?;
    let ours = costs.remove(0);
    let limit = costs.get(names.len()).copied();
    let fastest = names.into_iter().zip(costs).min_by_key(|(_, cost)| cost.time);
    let (peer_name, peer) = fastest.context("the row has no peer")?;
    Ok(Outcome { ours, peer_name, peer, limit })
}

impl Outcome {
    fn ratio(&self) -> f64 {
        self.peer.time.div_duration_f64(self.ours.time)
    }

    fn shortfall(&self, row: &Row) -> Option<&'static str> {
        if self.ratio() < row.floor {
            Some("TOO SLOW")
        } else {
            row.max_megabytes.filter(|&limit| self.ours.megabytes() > limit).map(|_| "TOO BIG")
        }
    }

    fn print(&self, row: &Row) {
        let time = |cost: Cost| format!("{:.3} s", cost.time.as_secs_f64());
        let memory = |cost: Cost| format!("{} MB", cost.megabytes());
        print_line([
            row.name,
            &time(self.ours),
            &memory(self.ours),
            &time(self.peer),
            &memory(self.peer),
            &self.limit.map(time).unwrap_or_default(),
            &format!("{:.2}x", self.ratio()),
            &format!("{}x", row.floor),
            &format!("{}x", row.goal),
            self.shortfall(row).unwrap_or(if self.ratio() < row.goal { "floor" } else { "goal" }),
            &self.peer_name,
        ]);
    }
}

fn print_line([name, figures @ .., verdict, peer]: [&str; 11]) {
    let figures: String = figures.iter().map(|figure| format!("{figure:>10}")).collect();
    println!("{name:<17}{figures}  {verdict:<10}{peer}");
}
