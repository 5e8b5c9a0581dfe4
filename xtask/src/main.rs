//! The project's automation, which `cargo xtask` runs.

mod bench;
mod check;
mod circles;
mod conda;
mod cross;
mod dist;
mod fuzz;
mod machines;
mod process;
mod profile;
mod readers;
mod runtimes;
mod tools;
mod web;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tests, benchmarks, installs and packages perfpipe")]
enum Task {
    /// Install what the tests need, then check formatting, lints and every test
    Test(check::Options),
    /// Run the tests of Python, Java, node and .NET on every version that is supported
    Runtimes,
    /// Refuse modules that import each other, directly or through others
    Circles {
        /// The workspace's folder [default: this one's]
        root: Option<PathBuf>,
    },
    /// Build perfpipe, profile a command and print the report
    Profile {
        /// What to profile [default: a bundled example]
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Race perfpipe against perf, after checking that both give the same answer
    Bench(bench::Options),
    /// Feed the parsers with what cargo-fuzz makes of sound inputs
    Fuzz(fuzz::Options),
    /// Build perfpipe, and install its programs, man pages and completions
    Install {
        /// The folder that holds bin and share [default: $CARGO_HOME, else ~/.cargo]
        #[arg(long, value_name = "FOLDER")]
        prefix: Option<PathBuf>,
    },
    /// Build perfpipe, and pack it as a tarball and a .deb in target/dist
    Dist,
    /// Check that the whole workspace compiles for aarch64
    Cross,
    #[command(hide = true)]
    Stopwatch(bench::stopwatch::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Test(options) => check::run(&options.names, runtimes::Matrix::Usual),
        Task::Runtimes => check::run(&["runtimes::".to_owned()], runtimes::Matrix::Whole),
        Task::Circles { root } => circles::check(root.as_deref().unwrap_or(workspace::root())),
        Task::Profile { command } => profile::run(command),
        Task::Bench(options) => bench::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Install { prefix } => dist::install(prefix),
        Task::Dist => dist::pack(),
        Task::Cross => cross::check(),
        Task::Stopwatch(options) => bench::stopwatch::run(&options),
    };
    if let Err(error) = result {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[test]
fn the_manual_names_only_tasks_and_flags_that_exist() {
    let pages = [
        include_str!("../../README.md"),
        include_str!("../../docs/tasks/install.md"),
        include_str!("../../docs/contributing/first-change.md"),
        include_str!("../../docs/contributing/tests.md"),
        include_str!("../../docs/contributing/benchmark.md"),
    ]
    .concat();
    let lines = pages.lines().filter_map(|line| line.strip_prefix("cargo ")?.split('#').next());
    let tasks: Vec<&str> = lines.filter(|line| line.starts_with("xtask ")).collect();
    assert!(!tasks.is_empty());
    tasks.iter().for_each(|task| assert!(Task::try_parse_from(task.split_whitespace()).is_ok(), "{task}"));
}
