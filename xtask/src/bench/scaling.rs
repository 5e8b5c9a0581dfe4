//! The row `scaling`: what a second core gains, and what many workers and ten times the input cost.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::copied_stacks::rustc;
use super::job::measure_in_turns;
use super::lengthen::write_repeated;
use super::workloads::{deep, forks};

pub const NAME: &str = "scaling";

const TIMES: u64 = 10;
const MANY_WORKERS: u32 = 64;
const LONG: &str = "tenfold.data";
/// Runs differ by about this much.
const NOISE: f64 = 1.1;

type Workload = fn(&Arena) -> Result<&'static str>;

/// For each recording, its rows and their commands.
const CASES: [(Workload, &[(&str, &str)]); 3] = [
    (
        deep,
        &[
            ("deep-flat", "report --stdio --no-children -g none"),
            ("deep-children", "report --stdio -g none"),
            ("deep-graph", "report --stdio"),
            ("deep-folded", "report --format folded"),
            ("deep-script", "script"),
        ],
    ),
    (forks, &[("forks", "report --stdio -g none")]),
    (rustc, &[("dwarf-folded", "report --format folded")]),
];

/// Prints the table, and fails if a time grows faster than the input.
pub fn measure(arena: &Arena, runs: u32) -> Result<()> {
    let titles = ["2 cores", "serial", "heap", "-j64 CPU", "-j64 heap", "10x time", "10x heap"];
    println!("\n{NAME:<15}{}", titles.map(|title| format!("{title:>10}")).concat());
    let mut too_steep = Vec::new();
    for (workload, rows) in CASES {
        let short = workload(arena)?;
        let mut long = File::create(arena.folder.join(LONG))?;
        write_repeated(&fs::read(arena.folder.join(short))?, TIMES, &mut long)?;
        long.sync_all()?;
        ensure!(arena.samples_in(LONG)? == TIMES * arena.samples_in(short)?, "{LONG} lacks samples");
        for (name, command) in rows {
            let arguments = |input, workers| format!("{command} --no-inline -q -i {input} -j {workers}");
            // These runs also warm the page cache.
            let (serial, heap) = watch(arena, &arguments(short, 2))?;
            let (_, long_heap) = watch(arena, &arguments(LONG, 2))?;
            let crowded_heap = watch(arena, &arguments(short, MANY_WORKERS))?.1 as f64 / heap as f64;
            let setups = [("0", short, 1), ("0,1", short, 2), ("0,1", LONG, 2), ("0,1", short, MANY_WORKERS)];
            let jobs = setups.map(|(cores, input, workers)| {
                let taskset = arena.job("taskset").arg("-c").arg(cores);
                taskset.arg(arena.perfpipe.display().to_string()).args(&arguments(input, workers))
            });
            let costs = measure_in_turns(&jobs, runs)?;
            let [gain, growth] = [costs[0], costs[2]].map(|cost| cost.time.div_duration_f64(costs[1].time));
            let crowded_cpu = costs[3].cpu_time.div_duration_f64(costs[1].cpu_time);
            println!(
                "{name:<15}{gain:>9.2}x{serial:>10}{heap:>7} MB{crowded_cpu:>9.2}x{crowded_heap:>9.2}x{growth:>9.1}x{long_heap:>7} MB"
            );
            too_steep.extend((growth > NOISE * TIMES as f64).then_some(*name));
        }
        fs::remove_file(arena.folder.join(LONG))?;
    }
    ensure!(too_steep.is_empty(), "time grows faster than the input in {}", too_steep.join(", "));
    Ok(())
}

/// The serial share that `--timings` gives, and the most anonymous memory that was seen, in megabytes.
fn watch(arena: &Arena, arguments: &str) -> Result<(String, u64)> {
    let mut command = Command::new(&arena.perfpipe);
    command.args(arguments.split(' ')).arg("--timings").current_dir(&arena.folder).env("HOME", &arena.folder);
    let (mut child, mut peak) = (command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?, 0);
    while child.try_wait()?.is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        peak = peak.max(word_after(&status, "RssAnon:").map_or(Ok(0), str::parse::<u64>)?);
        std::thread::sleep(Duration::from_millis(2));
    }
    let timings = String::from_utf8(child.wait_with_output()?.stderr)?;
    let serial = word_after(&timings, "serial share:").with_context(|| timings.clone())?;
    Ok((serial.to_owned(), peak.div_ceil(1024)))
}

fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.split_once(label)?.1.split_whitespace().next()
}
