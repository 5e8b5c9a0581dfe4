//! `perfpipe-merge`: joins the parts of one recording into one perf.data.

use std::process::ExitCode;

use clap::Parser;
use perfpipe_merge::Cli;

fn main() -> ExitCode {
    Cli::parse().run()
}
