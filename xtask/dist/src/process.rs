//! Runs other programs.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// What a program that must succeed prints. Its messages are shown only if it fails.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed ({}):\n{}", output.status, messages.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
