//! `perfpipe-record`.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use perfpipe_record::{Cli, Ending, buildid_cache, list, print_error, run, stat};

fn main() -> ExitCode {
    let rest = || env::args_os().skip(1);
    let first = rest().next().unwrap_or_default();
    let name = first.to_str().and_then(|first| first.strip_prefix("--as-")).unwrap_or_default();
    let outcome = match name {
        "stat" => return stat::main(rest()),
        "list" => Some(list::run(&list::Cli::parse_from(rest()))),
        "buildid-cache" => Some(buildid_cache::run(&buildid_cache::Cli::parse_from(rest()))),
        _ => None,
    };
    if let Some(outcome) = outcome {
        return outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
            _ = writeln!(io::stderr(), "perfpipe {name}: {error:#}");
            ExitCode::FAILURE
        });
    }
    let ending = Cli::from_args(env::args_os()).map_or_else(|usage| usage.exit(), run);
    ending.map(Ending::carry_out).unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::FAILURE
    })
}
