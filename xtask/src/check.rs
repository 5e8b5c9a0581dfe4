//! `cargo xtask test`: all that a change must pass.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::tools::{self, Build, C_COMPILER, CPP_COMPILER, FLAKE8, MYPY, PERF, PYTHON, SHELLCHECK};
use crate::workspace::{self, cargo};
use crate::{cross, readers, web};

/// More tests than cores run at once, because many wait: for a terminal, a signal or the guest.
const TESTS_PER_CORE: usize = 2;
/// A folder in which each test that asks for the test data leaves its name.
const TESTDATA_USERS: &str = "testdata-users";

pub fn everything() -> Result<()> {
    tools::install(&[C_COMPILER, CPP_COMPILER])?;
    tools::install_rust_linters()?;
    cargo("fmt --all --check").run()?;
    // Installing leaves the cores idle, so it goes on beside the compiler.
    let (compiled, judges) = thread::scope(|scope| {
        let installing = scope.spawn(prepare_other_tools);
        (compile(), installing.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    compiled?;
    let judges = judges?;
    let threads = thread::available_parallelism()?.get() * TESTS_PER_CORE;
    // The tests would otherwise build the stages again, with other features of their dependencies.
    let stages = env::var_os("PERFPIPE_BIN_DIR").unwrap_or(workspace::output_folder("debug")?.into());
    let tests = |targets: &str| {
        let mut command =
            cargo(&format!("test --workspace --locked --no-fail-fast {targets} -- --test-threads {threads}"));
        command.env("PERFPIPE_BIN_DIR", &stages).envs(judges.iter().cloned());
        command
    };
    fs::remove_dir_all(workspace::output_folder(TESTDATA_USERS)?)?;
    let users = workspace::output_folder(TESTDATA_USERS)?;
    tests("").env("PERFPIPE_TESTDATA_USERS", &users).run()?;
    if env::var_os("PERFPIPE_TESTDATA").is_none() {
        return Ok(());
    }
    eprintln!("Running the tests that use the test data without it, as a fresh clone would");
    let names = fs::read_dir(users)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    ensure!(!names.is_empty(), "no test asked for the test data");
    tests("--tests").arg("--exact").args(names).env_remove("PERFPIPE_TESTDATA").env_remove("CI").run()
}

fn compile() -> Result<()> {
    cargo("clippy --workspace --all-targets --all-features --locked -- -D warnings").run()?;
    cargo("test --workspace --locked --no-run").run()
}

/// Installs what the tests run, lints what is not Rust, and gives the variables that the tests need.
fn prepare_other_tools() -> Result<Vec<(&'static str, PathBuf)>> {
    let linters = [SHELLCHECK, PYTHON, FLAKE8, MYPY];
    let others = [PERF, tools::ARM_COMPILER, tools::ARM_EMULATOR, tools::NODE, tools::TMUX];
    tools::install(&[&linters[..], &others, &tools::FOR_SYMBOLS, &tools::FOR_GUEST].concat())?;
    tools::install(&crate::dist::FOR_TESTS)?;
    tools::install_32_bit_libraries()?;
    Command::new("shellcheck").arg(workspace::root().join(".ci/run")).run()?;
    lint_loose_programs("tests/programs")?;
    lint_loose_programs("xtask/workloads")?;
    lint_python("docs/examples")?;
    let judges = vec![
        ("PERFPIPE_INFERNO", tools::inferno(Build::Quick)?),
        ("PERFPIPE_SAMPLY", tools::samply(Build::Quick)?),
        ("PERFPIPE_FLAMEGRAPH", tools::flamegraph()?),
        ("PERFPIPE_CLUSTER", tools::cluster()?),
        ("PERFPIPE_AARCH64_DIR", cross::recorder()?),
    ];
    Ok([judges, readers::prepare()?, web::prepare()?].concat())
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
