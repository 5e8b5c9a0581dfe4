//! The row `page`: how large the flame graph's page of deep is, and how soon it answers in each browser.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::arena::Arena;
use super::workloads;
use crate::process::Run;
use crate::{tools, web, workspace};

pub const NAME: &str = "page";

const FILE: &str = "deep.html";
const MOST_MILLISECONDS_TO_OPEN: f64 = 2000.0;
const MOST_MILLISECONDS_FOR_A_DRAG: f64 = 200.0;
/// Twice what a page needs for the stacks alone, without their times and their source.
const MOST_BYTES_FOR_A_SAMPLE: f64 = 5.9;

pub fn measure(arena: &Arena, runs: u32) -> Result<()> {
    tools::install(&web::PACKAGES)?;
    let (modules, recording) = (web::install_modules()?, workloads::deep(arena)?);
    arena.perfpipe().args("report -q -i").arg(recording).output(FILE).run()?;
    let bytes = fs::metadata(arena.folder.join(FILE))?.len() as f64;
    let for_a_sample = bytes / arena.samples_in(recording)? as f64;

    println!("\n{NAME:<13}{:>10}{:>10}{:>10}{:>10}", "size", "B/sample", "opens in", "a drag");
    let mut reaches_floor = for_a_sample <= MOST_BYTES_FOR_A_SAMPLE;
    for browser in [web::CHROMIUM, web::FIREFOX] {
        let mut driver = Command::new("node");
        driver.arg(workspace::root().join(web::DRIVER).join("timing.mjs"));
        driver.args([browser.program, FILE, &runs.to_string()]).current_dir(&arena.folder);
        let printed = driver.env("NODE_PATH", &modules).env("HOME", &arena.folder).read()?;
        let (opening, drag) = printed.trim().split_once(' ').context("the browser was not timed")?;
        let (opening, drag): (f64, f64) = (opening.parse()?, drag.parse()?);
        let (name, megabytes) = (browser.program, bytes / 1e6);
        println!("{name:<13}{megabytes:>7.2} MB{for_a_sample:>10.2}{opening:>7.0} ms{drag:>7.0} ms");
        reaches_floor &= opening < MOST_MILLISECONDS_TO_OPEN && drag < MOST_MILLISECONDS_FOR_A_DRAG;
    }
    ensure!(reaches_floor || arena.quick, "the page is too slow or too large");
    Ok(())
}
