//! `perfpipe-record`.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use perfpipe_record::{Cli, Ending, list, print_error, run};

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|first| first == list::FLAG) {
        let listed = list::run(&list::Cli::parse_from(env::args_os().skip(1)));
        return listed.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
            _ = writeln!(io::stderr(), "perfpipe list: {error:#}");
            ExitCode::FAILURE
        });
    }
    let ending = Cli::from_args(env::args_os()).map_or_else(|usage| usage.exit(), run);
    ending.map(Ending::carry_out).unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::FAILURE
    })
}
