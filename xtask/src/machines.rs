//! Fetches the newer perf and Go, and the guests' kernels, with the scripts in `tests/machines`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::process::Run;
use crate::workspace;

/// perf 7.2 or later: the one that `PERFPIPE_NEW_PERF` names, or else that of Debian's unstable release.
pub fn new_perf() -> Result<Option<PathBuf>> {
    newer("PERFPIPE_NEW_PERF", "get-new-perf")
}

/// The same for Go 1.21 or later.
pub fn new_go() -> Result<Option<PathBuf>> {
    newer("PERFPIPE_NEW_GO", "get-new-go")
}

fn newer(variable: &str, fetcher: &str) -> Result<Option<PathBuf>> {
    match env::var_os(variable) {
        Some(path) => Ok(Some(std::path::absolute(path)?)),
        None if is_debian() => Ok(Some(script(fetcher).read()?.trim().into())),
        None => Ok(None),
    }
}

/// A guest would do this when it first boots, while the tests wait for it.
pub fn fetch_guests() -> Result<()> {
    let architectures = [cfg!(target_arch = "x86_64").then_some("x86_64"), Some("aarch64")];
    for architecture in architectures.into_iter().flatten().filter(|_| is_debian()) {
        script("get-guest").arg(architecture).read()?;
    }
    Ok(())
}

fn script(name: &str) -> Command {
    Command::new(workspace::root().join("tests/machines").join(name))
}

/// The scripts take their packages from the system's own mirror.
fn is_debian() -> bool {
    fs::read_to_string("/etc/os-release").is_ok_and(|text| text.lines().any(|line| line == "ID=debian"))
}
