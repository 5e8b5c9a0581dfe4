//! Where the workspace keeps things, and how it is built.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::Run;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// Cargo's output folder, wherever it is configured to be: this program runs from `debug` in it.
fn target() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("run this as `cargo xtask`")?.to_owned())
}

/// A folder for generated files, which `cargo clean` removes.
pub fn output_folder(name: &str) -> Result<PathBuf> {
    let folder = target()?.join(name);
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

pub fn cargo(arguments: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root()).args(arguments.split_whitespace());
    cargo
}

/// The variables with which cargo is done soonest. A failed test names its own line without debug information, and
/// optimizing OpenCSD takes longer than all the decoding that the tests do.
pub const QUICK_BUILD: [(&str, &str); 3] =
    [("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "0"), ("CXXFLAGS", "-O0")];

/// Builds every stage with optimization, and gives the launcher. `PERFPIPE_BIN_DIR` names a folder of
/// binaries to use instead.
pub fn release_launcher() -> Result<PathBuf> {
    if let Some(folder) = env::var_os("PERFPIPE_BIN_DIR") {
        return Ok(std::path::absolute(folder)?.join("perfpipe"));
    }
    cargo("build --release --locked").run()?;
    Ok(target()?.join("release/perfpipe"))
}
