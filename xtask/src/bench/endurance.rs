//! The row `endurance`: the memory of `record -g` and its unwinder, over an hour's worth of a build's samples.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::arena::Arena;
use super::workloads;

pub const NAME: &str = "endurance";

/// An hour of one CPU at the default frequency, taken twenty times as fast.
const SAMPLES: u32 = 3600 * 999;
const FREQUENCY: u32 = 20_000;
const GOAL_MEGABYTES: u64 = 150;
/// Memory is flat if its peak in the last third is at most this much above that in the first.
const GROWTH: f64 = 1.2;
const RECORDING: &str = "endurance.data";

pub fn measure(arena: &Arena, _runs: u32) -> Result<()> {
    let cores = thread::available_parallelism()?.get() as u32;
    let seconds = arena.size(SAMPLES).div_ceil(FREQUENCY * cores);
    let compile = format!("cc -O2 -o /dev/null {}", workloads::source("hello.c"));
    let build = format!("yes | timeout --foreground {seconds} xargs -P{cores} -I@ {compile}; true");
    let mut record = Command::new(&arena.perfpipe);
    record.args(["record", "-qg", "-F", &FREQUENCY.to_string(), "-o", RECORDING, "sh", "-c", &build]);
    let mut record =
        record.current_dir(&arena.folder).env("HOME", &arena.folder).stdin(Stdio::null()).spawn()?;
    let mut kilobytes = Vec::new();
    while record.try_wait()?.is_none() {
        kilobytes.push(kilobytes_with_stages(record.id()));
        thread::sleep(Duration::from_millis(100));
    }
    ensure!(record.wait()?.success(), "record failed");
    let samples = arena.samples_in(RECORDING)?;
    fs::remove_file(arena.folder.join(RECORDING))?;

    let peak = |part: &[u64]| part.iter().max().map_or(0, |most| most.div_ceil(1024));
    let thirds: Vec<u64> = kilobytes.chunks(kilobytes.len().div_ceil(3)).map(peak).collect();
    let (first, last) = (thirds[0], thirds[thirds.len() - 1]);
    let is_flat = last as f64 <= GROWTH * first as f64;
    let is_small = thirds.iter().all(|&peak| peak < GOAL_MEGABYTES);
    let verdict = if !is_flat {
        "GROWS"
    } else if is_small {
        "goal"
    } else {
        "floor"
    };
    println!("\n{NAME:<15}{samples} samples; the peak of each third, in MB: {thirds:?}  {verdict}");
    ensure!(is_flat || arena.quick, "memory grows");
    Ok(())
}

/// The resident memory of a recorder and of those children that are perfpipe's. What they share counts twice.
fn kilobytes_with_stages(recorder: u32) -> u64 {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let children = read(format!("/proc/{recorder}/task/{recorder}/children"));
    let of_stage = |pid: &str| {
        let status =
            Some(read(format!("/proc/{pid}/status"))).filter(|it| it.starts_with("Name:\tperfpipe"))?;
        status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    children.split_whitespace().chain([recorder.to_string().as_str()]).filter_map(of_stage).sum()
}
