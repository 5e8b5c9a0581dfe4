use std::process::ExitCode;

use clap::Parser;
use perfpipe_report::Cli;

fn main() -> ExitCode {
    perfpipe_report::run(&Cli::parse())
}
