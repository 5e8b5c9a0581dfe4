//! `perfpipe-synth`: describes what already runs as a perf.data file.

use std::process::ExitCode;

use clap::Parser;
use perfpipe_synth::Cli;

fn main() -> ExitCode {
    Cli::parse().run()
}
