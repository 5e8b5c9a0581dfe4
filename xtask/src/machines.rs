//! Fetches what Debian's stable release lacks, and the guests' kernels, with the scripts in `tests/machines`.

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

/// Debian's for aarch64, which has the tables of Arm's processors.
pub fn new_perf_of_aarch64() -> Result<Option<PathBuf>> {
    fetched("get-new-perf", &["aarch64"])
}

/// Go 1.21 or later, by the same rule as [`new_perf`].
pub fn new_go() -> Result<Option<PathBuf>> {
    newer("PERFPIPE_NEW_GO", "get-new-go")
}

/// The program with which hotspot reads recordings.
pub fn perfparser() -> Result<Option<PathBuf>> {
    fetched("get-perfparser", &[])
}

/// The folder of a libpfm4 that knows today's processors, for this machine or for aarch64.
pub fn libpfm(machine: &str) -> Result<Option<PathBuf>> {
    fetched("get-libpfm", &[machine])
}

fn newer(variable: &str, fetcher: &str) -> Result<Option<PathBuf>> {
    match env::var_os(variable) {
        Some(path) => Ok(Some(std::path::absolute(path)?)),
        None => fetched(fetcher, &[]),
    }
}

fn fetched(fetcher: &str, arguments: &[&str]) -> Result<Option<PathBuf>> {
    is_debian().then(|| Ok(script(fetcher).args(arguments).read()?.trim().into())).transpose()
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
