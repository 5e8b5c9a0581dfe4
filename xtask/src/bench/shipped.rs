//! The rows `whole-*`: what `record -g` gives and costs, on programs as they ship.

use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::copied_stacks::{self, FEW_GUESSES};
use super::slowdown;
use super::stacks::{self, Stacks};
use super::stopwatch::{Cost, median};
use super::workloads::{self, cached};
use crate::process::is_root;
use crate::tools::{self, CPP_COMPILER, PYTHON, Tool};

pub const ROWS: [&str; 8] = [
    "whole-python3",
    "whole-g++",
    "whole-git",
    "whole-sort",
    "whole-xz",
    "whole-perl",
    "whole-rustc",
    "whole-server",
];

const RECORDING: &str = "whole.data";
const GENERIC_TYPES: u32 = 25;
const FULL_SCALE: u32 = 100;
const PROGRAMS: [Tool; 6] = [
    PYTHON,
    CPP_COMPILER,
    Tool { program: "/usr/bin/git", package: "git" },
    Tool { program: "xz", package: "xz-utils" },
    Tool { program: "perl", package: "perl" },
    Tool { program: "setpriv", package: "util-linux" },
];
/// With no capabilities, root has the rights and the limits of any user, and can still reach its own files.
pub const WITHOUT_PRIVILEGES: &str = "--bounding-set=-all --inh-caps=-all";

/// Shares and slowdowns are in percent. A program's own time varies too much to judge by; the row `slowdown` does.
struct Figures {
    whole: f64,
    bytes_per_sample: f64,
    slowdown: f64,
    slowdown_of_frame_pointers: f64,
    slowdown_of_perf: f64,
    lost: f64,
    lost_without_privileges: f64,
    /// Record's time, less the program's.
    start_and_exit: Duration,
}

pub fn print_header() {
    let titles = ["whole", "B/sample", "slowdown", "fp", "perf", "lost", "as user", "ends in"];
    println!("\n{:<15}{}  verdict", "row", titles.map(|title| format!("{title:>10}")).concat());
}

/// Prints the row, and fails if it is below a floor.
pub fn measure(arena: &Arena, row: &str, runs: u32) -> Result<()> {
    let program = row.trim_start_matches("whole-");
    let cores = thread::available_parallelism()?.get();
    // These two keep every core busy by themselves.
    let command = command(arena, program, if matches!(program, "rustc" | "server") { 1 } else { cores })?;
    compare_with_perf(arena, &command)?;

    let timed = format!("{} stopwatch -- {command}", env::current_exe()?.display());
    let jobs = slowdown::recorders(arena, RECORDING, &timed);
    // All take turns, so that a slow spell of the machine does not fall on one of them.
    let (mut times, mut overheads, mut lost) = (jobs.each_ref().map(|_| Vec::new()), Vec::new(), 0.0_f64);
    for _ in 0..runs {
        let mut overhead = Duration::ZERO;
        for (job, times) in jobs.iter().zip(&mut times) {
            let (outer, printed) = job.measure_and_read()?;
            let inner = printed.parse::<Cost>()?.time;
            times.push(inner);
            overhead = outer.time.saturating_sub(inner);
        }
        overheads.push(overhead);
        lost = lost.max(share_lost(arena)?);
    }
    let [alone, perf, frame_pointers, ours] = times.map(|times| times.into_iter().min().unwrap_or_default());
    let slowdown = |time: Duration| 100.0 * (time.div_duration_f64(alone) - 1.0);
    let bytes = fs::metadata(arena.folder.join(RECORDING))?.len();
    let figures = Figures {
        whole: share_whole(arena)?,
        bytes_per_sample: bytes as f64 / arena.samples_in(RECORDING)? as f64,
        slowdown: slowdown(ours),
        slowdown_of_frame_pointers: slowdown(frame_pointers),
        slowdown_of_perf: slowdown(perf),
        lost,
        lost_without_privileges: {
            let host =
                arena.job("setpriv").args(if is_root() { WITHOUT_PRIVILEGES } else { "--no-new-privs" });
            let [.., whole_stacks] = jobs;
            whole_stacks.inside(&host).run()?;
            share_lost(arena)?
        },
        start_and_exit: median(overheads),
    };
    figures.print(row);
    ensure!(arena.quick || figures.reaches_floors(), "it is below a floor");
    Ok(())
}

/// The words that run so many `copies` of a program side by side.
fn command(arena: &Arena, program: &str, copies: usize) -> Result<String> {
    tools::install(&PROGRAMS)?;
    let (script, scale) = (workloads::source("shipped.sh"), arena.size(FULL_SCALE));
    cached(arena, "shipped", |folder| arena.job(&script).args(&format!("prepare {folder} {scale}")).run())?;
    cached(arena, "server", |output| {
        let compiler = arena.job("cc").args("-Wall -Wextra -Werror -O2 -s -pthread -fomit-frame-pointer");
        compiler.arg(workloads::source("server.c")).output(output).run()
    })?;
    Ok(format!(
        "env RUSTC={} {script} {program} {scale} {copies}",
        copied_stacks::prepare_rustc(arena, GENERIC_TYPES)?
    ))
}

/// Two timers sample one run at the same instants. The stacks of one are unwound while recording. Those of the
/// other are stored as they are, and perf unwinds them.
fn compare_with_perf(arena: &Arena, command: &str) -> Result<()> {
    let events = "-e cpu-clock/name=live/ -e cpu-clock/name=raw,stack-size=65528/";
    let record = arena.perfpipe().args("record -q -g -F 499 --user-regs").args(events);
    record.output(RECORDING).args(command).run()?;
    let script = |flags: &str| arena.perf().args("script --ns").args(flags).arg("-i").arg(RECORDING);
    let registers = script("-G -F tid,time,event,uregs").read()?;
    let stacks = script("--no-inline --max-stack 4000 -F tid,time,event,ip,dso")
        .read_with(|text| Stacks::read(text))?;
    let (live, raw) = stacks.twins(&registers, "live:", "raw:");
    live.expect_to_cover(&raw, FEW_GUESSES)
}

/// Judged by perf's reading of the file, and by the C library's names for the first functions of a thread.
fn share_whole(arena: &Arena) -> Result<f64> {
    let script = arena.perf().args("script --no-inline --max-stack 4000 -F tid,ip,sym,dso -i");
    let text = script.arg(RECORDING).read()?;
    let samples: Vec<&str> = text.split("\n\n").filter(|sample| !sample.trim().is_empty()).collect();
    Ok(100.0 * samples.iter().filter(|sample| stacks::reaches_root(sample)).count() as f64
        / samples.len() as f64)
}

fn share_lost(arena: &Arena) -> Result<f64> {
    let json =
        arena.perfpipe().args("report -q --format json --no-children -s comm -i").arg(RECORDING).read()?;
    let event = &serde_json::from_str::<serde_json::Value>(&json)?["events"][0];
    let (kept, lost) =
        event["samples"].as_f64().zip(event["lost"].as_f64()).context("the report has no event")?;
    Ok(100.0 * lost / (kept + lost))
}

impl Figures {
    fn reaches_floors(&self) -> bool {
        self.whole >= 99.0
            && self.bytes_per_sample <= 600.0
            && self.lost.max(self.lost_without_privileges) <= 0.1
            && self.start_and_exit <= Duration::from_millis(500)
    }

    fn missed_goals(&self) -> Vec<&'static str> {
        let goals = [
            ("whole", self.whole >= 99.9),
            ("bytes", self.bytes_per_sample <= 300.0),
            ("lost", self.lost.max(self.lost_without_privileges) == 0.0),
            ("end", self.start_and_exit <= Duration::from_millis(100)),
        ];
        goals.into_iter().filter(|(_, is_met)| !is_met).map(|(name, _)| name).collect()
    }

    fn print(&self, row: &str) {
        let slowdowns = [self.slowdown, self.slowdown_of_frame_pointers, self.slowdown_of_perf];
        let verdict = match self.missed_goals().join(", ") {
            _ if !self.reaches_floors() => "BELOW A FLOOR".to_owned(),
            missed if missed.is_empty() => "goal".to_owned(),
            missed => format!("floor ({missed})"),
        };
        println!(
            "{row:<15}{:>9.2}%{:>10.0}{}{:>9.2}%{:>9.2}%{:>8.3} s  {verdict}",
            self.whole,
            self.bytes_per_sample,
            slowdowns.map(|slowdown| format!("{slowdown:>9.1}%")).concat(),
            self.lost,
            self.lost_without_privileges,
            self.start_and_exit.as_secs_f64(),
        );
    }
}
