//! `cargo xtask circles`: refuses modules that import each other, directly or through others.
//!
//! Only siblings are judged, each with its descendants as a part of it. So a parent and its child may use
//! each other.

mod graph;
mod modules;
mod resolve;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::Run;
use crate::workspace;

/// Checks each crate of the workspace at `root`, other than those that are tests.
pub fn check(root: &Path) -> Result<()> {
    let root = root.canonicalize().with_context(|| format!("cannot find {}", root.display()))?;
    let mut circles = Vec::new();
    for first_file in crates(&root)? {
        circles.extend(circles_of(&root, first_file.strip_prefix(&root)?)?);
    }
    let count = circles.len();
    ensure!(count == 0, "modules import each other\n\n{}\nCircles of imports: {count}", circles.join("\n"));
    Ok(())
}

/// Describes each circle of the crate that starts at `first_file`, which is a path within `root`.
fn circles_of(root: &Path, first_file: &Path) -> Result<Vec<String>> {
    let circles = graph::circles(&modules::read(root, first_file)?);
    Ok(circles.iter().map(|circle| format!("In the crate of {}, {circle}", first_file.display())).collect())
}

/// The first file of each crate. A build script has no modules of its own.
fn crates(root: &Path) -> Result<Vec<PathBuf>> {
    let mut cargo = workspace::cargo("metadata --no-deps --format-version 1 --manifest-path");
    let metadata: Value = serde_json::from_str(&cargo.arg(root.join("Cargo.toml")).read()?)?;
    let packages = metadata["packages"].as_array().context("cargo names no packages")?;
    let targets = packages.iter().filter_map(|package| package["targets"].as_array()).flatten();
    let judged = targets.filter(|target| target["kind"][0] != "test" && target["kind"][0] != "custom-build");
    judged.map(|target| Ok(target["src_path"].as_str().context("a crate has no source")?.into())).collect()
}
