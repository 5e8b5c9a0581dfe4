//! The project's automation: `cargo xtask test`, `profile` and `bench`.

mod bench;
mod check;
mod process;
mod profile;
mod readers;
mod tools;
mod web;
mod workspace;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tests, benchmarks and demonstrates perfpipe")]
enum Task {
    /// Install what the tests need, then check formatting, lints and every test
    Test,
    /// Build perfpipe, profile a command and print the report
    Profile {
        /// What to profile [default: a bundled example]
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Race perfpipe against perf, after checking that both give the same answer
    Bench(bench::Options),
    #[command(hide = true)]
    Stopwatch(bench::stopwatch::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Test => check::everything(),
        Task::Profile { command } => profile::run(command),
        Task::Bench(options) => bench::run(&options),
        Task::Stopwatch(options) => bench::stopwatch::run(&options),
    };
    if let Err(error) = result {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
