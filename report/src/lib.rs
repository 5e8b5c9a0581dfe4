//! Resolves the callchains of a recording, and shows the result.
//!
//! There are three steps, and each reads only the finished result of the one before: `index` replays
//! the records into a `model`, `resolve` names the addresses of each sample, and `profile` adds them up
//! for the `views`.

#![allow(missing_docs)]

mod analysis;
mod annotate;
mod archive;
mod browser;
mod cli;
mod diff;
mod export;
mod filter;
mod index;
mod inspect;
mod interner;
mod itrace;
mod model;
mod ordered;
mod profile;
mod progress;
mod recorder;
mod resolve;
mod script;
mod timings;
mod tracepoints;
mod unwind;
mod views;
mod warnings;
mod workers;
mod writing;

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

pub use cli::Cli;
use perfpipe_system::exit;

/// Runs a command to its end, and says why if it fails. A closed pipe is a success.
pub fn run(cli: &Cli) -> ExitCode {
    exit::on_shortened_file(cli.status_of_trouble());
    let outcome = cli.run();
    _ = timings::write(&mut io::stderr());
    match outcome {
        Err(error) if !exit::is_closed_pipe(&*error) => {
            say(format_args!("{error:#}"));
            ExitCode::from(cli.exit_status(&error))
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Unlike `eprintln!`, it does not panic when nobody listens.
fn say(message: fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "perfpipe: {message}");
}
