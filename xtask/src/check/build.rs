//! Builds the stages and the tests, with clippy as the compiler. `cargo clippy` would go through every crate and
//! every dependency once more.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use super::programs::TestProgram;
use crate::process::Run;
use crate::workspace;

/// Apart from other builds, which have other settings and would replace these.
const FOLDER: &str = "checked";

pub struct Built {
    /// The folder of perfpipe's programs.
    pub stages: PathBuf,
    pub tests: Vec<TestProgram>,
    pub has_doc_tests: bool,
}

pub fn with_clippy() -> Result<Built> {
    let stages = workspace::output_folder(FOLDER)?.join("debug");
    let mut built = Built { stages, tests: Vec::new(), has_doc_tests: false };
    let mut build = cargo("build --lib --bins --tests --examples --message-format json-render-diagnostics")?;
    for line in build.stderr(Stdio::inherit()).read()?.lines() {
        let message: Value = serde_json::from_str(line)?;
        // Only the workspace's own packages come from a path.
        if !message["package_id"].as_str().is_some_and(|id| id.starts_with("path+")) {
            continue;
        }
        let folder_of = |file: &Value| Some(Path::new(file.as_str()?).parent()?.to_owned());
        let target = &message["target"];
        if let (true, Some(path)) = (message["profile"]["test"] == true, message["executable"].as_str()) {
            built.tests.push(TestProgram {
                path: path.into(),
                source: target["src_path"].as_str().context("a test has no source")?.into(),
                package: folder_of(&message["manifest_path"]).context("a test has no package")?,
            });
        } else if target["doctest"] == true {
            built.has_doc_tests |=
                has_examples(&folder_of(&target["src_path"]).context("a crate has no source")?)?;
        }
    }
    built.tests.sort_by(|one, other| one.source.cmp(&other.source));
    Ok(built)
}

pub fn run_doc_tests() -> Result<()> {
    cargo("test --doc --no-fail-fast")?.run()
}

fn cargo(arguments: &str) -> Result<Command> {
    let mut cargo = workspace::cargo(&format!("{arguments} --workspace --all-features --locked"));
    cargo.arg("--target-dir").arg(workspace::output_folder(FOLDER)?);
    cargo.env("RUSTC_WORKSPACE_WRAPPER", workspace::root().join("xtask/clippy-as-rustc"));
    cargo.envs(workspace::QUICK_BUILD);
    Ok(cargo)
}

/// rustdoc would compile each crate once more to find that out.
fn has_examples(path: &Path) -> Result<bool> {
    if path.is_dir() {
        return fs::read_dir(path)?
            .try_fold(false, |found, entry| Ok(found || has_examples(&entry?.path())?));
    }
    Ok(path.extension().is_some_and(|ending| ending == "rs") && has_example(&fs::read_to_string(path)?))
}

fn has_example(source: &str) -> bool {
    let lines = source.lines().map(str::trim_start);
    let comments = lines.filter_map(|line| line.strip_prefix("///").or(line.strip_prefix("//!")));
    let mut openings = comments.filter_map(|line| line.trim().strip_prefix("```")).step_by(2);
    openings.any(|language| !["text", "sh"].contains(&language))
}

#[test]
fn a_block_of_rust_is_an_example_and_one_of_text_is_not() {
    let text = "//! ```text\n//! a picture\n//! ```\n";
    assert!(!has_example(text));
    assert!(has_example(&format!("{text}    /// ```\n    /// run();\n    /// ```\n")));
}
