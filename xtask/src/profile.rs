//! `cargo xtask profile`: from a fresh checkout to a report in one command.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::workspace;

/// The hottest functions, each with its nearest callers.
const OVERVIEW: &str =
    "report --stdio --no-children --no-inline -s sym --max-stack 3 --percent-limit 3 -g folded,3,callee";
/// With the recorder's lines before it and the paths after it, this fills a small terminal.
const OVERVIEW_LINES: usize = 16;

pub fn run(mut command: Vec<OsString>) -> Result<()> {
    let perfpipe = workspace::release_launcher()?;
    let folder = workspace::output_folder("profile")?;
    if command.is_empty() {
        command.push(build_example(&folder)?.into());
    }
    let recording = folder.join("perf.data");
    match fs::remove_file(&recording) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        _ => {}
    }
    // A command that fails still has a profile, so only a missing recording ends things here.
    let recorded =
        Command::new(&perfpipe).args(["record", "-g", "-o"]).arg(&recording).arg("--").args(command).run();
    ensure!(recording.exists(), "nothing was recorded");
    let page = folder.join("profile.html");
    Command::new(&perfpipe).args(["report", "-i"]).arg(&recording).arg("-o").arg(&page).run()?;
    let overview = Command::new(&perfpipe).args(OVERVIEW.split(' ')).arg("-i").arg(&recording).read()?;
    println!("\nWhere the time goes, with the callers of each function:\n");
    let lines = overview.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.take(OVERVIEW_LINES).for_each(|line| println!("{line}"));
    eprintln!("\nOpen the flame graph: {}", page.display());
    eprintln!("To look again: {} report -i {}", perfpipe.display(), recording.display());
    recorded
}

/// Calls rustc itself, because cargo would first build all that xtask depends on in release.
fn build_example(folder: &Path) -> Result<PathBuf> {
    let program = folder.join("word-count");
    Command::new("rustc")
        .args(["--edition=2024", "-O", "-o"])
        .arg(&program)
        .arg(workspace::root().join("xtask/examples/word_count.rs"))
        .run()?;
    Ok(program)
}
