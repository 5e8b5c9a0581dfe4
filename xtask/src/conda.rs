//! Fetches programs from conda-forge, with micromamba.

use std::path::Path;
use std::process::Command;

use crate::process::Run;

pub fn is_there() -> bool {
    Command::new("micromamba").arg("--version").works()
}

/// The command that installs the packages which follow, from conda-forge alone.
pub fn install_into(folder: &Path) -> Command {
    let mut command = Command::new("micromamba");
    command
        .args("create --quiet --yes --override-channels --channel conda-forge --prefix".split(' '))
        .arg(folder);
    command
}
