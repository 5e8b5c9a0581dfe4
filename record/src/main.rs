//! `perfpipe-record`.

use std::process::ExitCode;

use perfpipe_record::{Cli, Ending, print_error, run};

fn main() -> ExitCode {
    let ending = Cli::from_args(std::env::args_os()).map_or_else(|usage| usage.exit(), run);
    ending.map(Ending::carry_out).unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::FAILURE
    })
}
