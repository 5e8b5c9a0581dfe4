//! `cargo xtask test`: all that a change must pass.

mod build;
mod judges;
mod lints;
mod programs;
mod summary;

use std::ffi::OsString;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::process::side_by_side;
use crate::runtimes::Matrix;
use crate::tools::{self, C_COMPILER, CPP_COMPILER};
use crate::workspace;
use programs::TestProgram;
use summary::Summary;

/// A folder in which each test that asks for the test data leaves its name.
const TESTDATA_USERS: &str = "testdata-users";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests with one of these in their names, and no lint but clippy
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
}

pub fn run(names: &[String], matrix: Matrix) -> Result<()> {
    let is_whole = names.is_empty();
    tools::install(&[C_COMPILER, CPP_COMPILER])?;
    tools::install_rust_linters()?;
    if is_whole {
        lints::of_rust()?;
    }
    // Installing leaves the cores idle, so it goes on beside the compiler.
    let (built, judges) = side_by_side(build::with_clippy, || {
        judges::install()?;
        if is_whole {
            lints::of_other_languages()?;
        }
        judges::prepare(matrix)
    });
    let (built, judges) = (built?, judges?);
    // The tests would otherwise build the stages again, with other features of their dependencies.
    let stages = env::var_os("PERFPIPE_BIN_DIR").map_or(built.stages, Into::into);
    let command = |program: &TestProgram| {
        let mut command = program.command();
        command.env("PERFPIPE_BIN_DIR", &stages).envs(judges.iter().cloned());
        command
    };

    fs::remove_dir_all(workspace::output_folder(TESTDATA_USERS)?)?;
    let users = workspace::output_folder(TESTDATA_USERS)?;
    let mut summary = programs::run(&built.tests, |program| {
        let mut command = command(program);
        command.args(names).env("PERFPIPE_TESTDATA_USERS", &users);
        command
    })?;
    ensure!(summary.tests > 0, "no test has such a name");
    if is_whole && built.has_doc_tests && build::run_doc_tests().is_err() {
        summary.failed.push("the examples in doc comments".to_owned());
    }

    if env::var_os("PERFPIPE_TESTDATA").is_some() {
        let users = fs::read_dir(users)?.map(|user| Ok(user?.file_name())).collect::<Result<Vec<_>>>()?;
        ensure!(!users.is_empty() || !is_whole, "no test asked for the test data");
        if !users.is_empty() {
            summary.add_run_without_test_data(without_test_data(&built.tests, &users, command)?);
        }
    }
    summary.conclude()
}

/// Runs the tests with these `names` once more, as a fresh clone would.
fn without_test_data(
    programs: &[TestProgram],
    names: &[OsString],
    command: impl Fn(&TestProgram) -> std::process::Command + Sync,
) -> Result<Summary> {
    println!("\nRunning the tests that use other people's recordings once more, without them");
    let summary = programs::run(programs, |program| {
        let mut command = command(program);
        command.arg("--exact").args(names).env_remove("PERFPIPE_TESTDATA").env_remove("CI");
        command
    })?;
    ensure!(summary.tests >= names.len(), "only {} of these tests were found: {names:?}", summary.tests);
    Ok(summary)
}
