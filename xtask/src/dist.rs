//! `cargo xtask install` and `dist`. They build the stages and hand over to `perfpipe-dist`, which is a
//! package of its own because it links every stage.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::machines;
use crate::process::Run;
use crate::tools::Tool;
use crate::workspace::{self, cargo};

/// What reads the man pages and the completions in the test of the packages.
pub const FOR_TESTS: [Tool; 3] = [
    Tool { program: "man", package: "man-db" },
    Tool { program: "zsh", package: "zsh" },
    Tool { program: "fish", package: "fish" },
];

pub fn install(prefix: Option<PathBuf>) -> Result<()> {
    let prefix = prefix
        .or_else(|| env::var_os("CARGO_HOME").map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("there is no home folder to install in: name a folder with --prefix")?;
    hand_over("install", &std::path::absolute(prefix)?)
}

pub fn pack() -> Result<()> {
    hand_over("pack", &workspace::output_folder("dist")?)
}

fn hand_over(task: &str, destination: &Path) -> Result<()> {
    let launcher = workspace::release_launcher()?;
    // It takes the libraries that the release build has just left, if there was one.
    let profile = if env::var_os("PERFPIPE_BIN_DIR").is_some() { "dev" } else { "release" };
    cargo(&format!("run --locked --package perfpipe-dist --profile {profile} -- {task}"))
        .arg(launcher.parent().context("the launcher is in no folder")?)
        .arg(destination)
        .envs(machines::libpfm(env::consts::ARCH)?.map(|folder| ("PERFPIPE_LIBPFM", folder)))
        .run()
}
