//! `cargo xtask test`: all that a change must pass, quickest first.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::tools::{self, Build, C_COMPILER, CPP_COMPILER, FLAKE8, MYPY, PERF, PYTHON, SHELLCHECK};
use crate::workspace::{self, cargo};
use crate::{readers, web};

pub fn everything() -> Result<()> {
    tools::install(&[PERF, C_COMPILER, CPP_COMPILER, SHELLCHECK, PYTHON, FLAKE8, MYPY])?;
    tools::install(&[tools::ARM_COMPILER, tools::ARM_EMULATOR, tools::NODE, tools::TMUX])?;
    tools::install(&tools::FOR_SYMBOLS)?;
    tools::install(&tools::FOR_GUEST)?;
    tools::install_32_bit_libraries()?;
    tools::install_rust_linters()?;
    cargo("fmt --all --check").run()?;
    Command::new("shellcheck").arg(workspace::root().join(".ci/run")).run()?;
    lint_loose_programs("tests/programs")?;
    lint_loose_programs("xtask/workloads")?;
    lint_python("docs/examples")?;
    cargo("clippy --workspace --all-targets --locked -- -D warnings").run()?;
    let inferno = tools::inferno(Build::Quick)?;
    let judges = [
        ("PERFPIPE_INFERNO", inferno),
        ("PERFPIPE_SAMPLY", tools::samply(Build::Quick)?),
        ("PERFPIPE_FLAMEGRAPH", tools::flamegraph()?),
    ];
    cargo("test --workspace --locked --no-fail-fast")
        .envs(judges)
        .envs(readers::prepare()?)
        .envs(web::prepare()?)
        .run()
}

fn lint_python(folder: &str) -> Result<()> {
    let folder = workspace::root().join(folder);
    // The width is that of rustfmt.toml.
    Command::new("flake8").arg("--max-line-length=110").arg(&folder).run()?;
    let cache = workspace::output_folder("tools/mypy")?;
    Command::new("mypy").args(["--strict", "--no-error-summary", "--cache-dir"]).arg(cache).arg(folder).run()
}

/// Checks the programs that are profiled, which cargo knows nothing of.
fn lint_loose_programs(folder: &str) -> Result<()> {
    const STRICT: &[&str] = &["-fsyntax-only", "-Wall", "-Wextra", "-Werror"];
    for entry in fs::read_dir(workspace::root().join(folder))? {
        let path = entry?.path();
        let (linter, options) = match path.extension().and_then(|ending| ending.to_str()) {
            Some("c") => ("cc", STRICT),
            Some("cc") => ("c++", STRICT),
            Some("rs") => ("rustfmt", &["--check", "--edition=2024"][..]),
            Some("sh") => ("shellcheck", &[][..]),
            _ => continue,
        };
        Command::new(linter).args(options).arg(path).run()?;
    }
    Ok(())
}
