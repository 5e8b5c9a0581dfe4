//! `cargo xtask fuzz`: cargo-fuzz on each target of `tests/fuzz` in turn.

use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;
use crate::{tools, workspace};

#[derive(clap::Args)]
pub struct Options {
    /// The targets to run [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, value_name = "N", default_value_t = 10)]
    minutes: u32,
}

pub fn run(options: &Options) -> Result<()> {
    let (cargo_fuzz, folder) = (tools::cargo_fuzz()?, workspace::output_folder("fuzz")?);
    let all =
        workspace::cargo("run --locked --package perfpipe-fuzz --example seeds --").arg(&folder).read()?;
    let chosen: Vec<&str> = options.targets.iter().map(String::as_str).collect();
    for target in if chosen.is_empty() { all.lines().collect() } else { chosen } {
        let corpus = all.lines().find(|name| *name == target).map(|name| folder.join(name));
        // Sanitizers need a nightly compiler, and safe Rust checks its own bounds.
        Command::new(&cargo_fuzz)
            .current_dir(workspace::root())
            .args("fuzz run --fuzz-dir tests/fuzz --features libfuzzer --sanitizer none parsers".split(' '))
            .arg(corpus.with_context(|| format!("there is no target {target}: they are\n{all}"))?)
            .args(["--", "-timeout=10", "-rss_limit_mb=4096"])
            .arg(format!("-max_total_time={}", 60 * options.minutes))
            .arg(format!("-artifact_prefix={}/{target}-", folder.display()))
            .env("PERFPIPE_FUZZ_TARGET", target)
            .run()?;
    }
    Ok(())
}
