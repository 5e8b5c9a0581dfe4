//! The command lines of `report` and of the other commands that read recordings. The work is in the crates beneath.

mod cli;

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

pub use cli::Cli;
use perfpipe_engine::timings;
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
