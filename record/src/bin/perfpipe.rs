//! `perfpipe`: hands a command over to the program that implements it.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use perfpipe_common::text::{printable, printable_path};
use perfpipe_record::commands::{ABOUT, COMMANDS, FIRST_STEP, subcommand};
use perfpipe_system::siblings;

const VERSION: &str = concat!("perfpipe ", env!("CARGO_PKG_VERSION"), "\n");
/// hotspot searches for these exact words, to learn what it may ask of record.
const BUILD_OPTIONS: &str = "\
zstd: [ on  ]  # record -z
aio: [ OFF ]  # record has a thread for each group of CPUs instead
libtraceevent: [ on  ]  # tracepoints are built in, without that library
";

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let Some((first, rest)) = args.split_first() else {
        _ = io::stderr().write_all(usage().as_bytes());
        return ExitCode::from(2);
    };
    let result = match (first.to_str(), rest.first()) {
        (Some("help" | "--help" | "-h"), None) => print(&usage()),
        (Some("help" | "--help" | "-h"), Some(command)) => launch(command, &["--help".into()]),
        (Some("version"), Some(flag)) if flag == "--build-options" => {
            print(&[VERSION, BUILD_OPTIONS].concat())
        }
        (Some("version" | "--version" | "-V" | "-v"), _) => print(VERSION),
        _ => launch(first, rest),
    };
    result.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "perfpipe: {error:#}");
        ExitCode::FAILURE
    })
}

/// Returns only if the stage could not take this process over.
fn launch(command: &OsStr, args: &[OsString]) -> Result<()> {
    let &(name, stage, _) = COMMANDS.iter().find(|(name, ..)| command == *name).with_context(|| {
        format!("`{}` is not a command: `perfpipe --help` lists them", printable(command.as_bytes()))
    })?;
    let program = siblings::find(stage)?;
    let error = Command::new(&program).args(subcommand(name, stage)).args(args).exec();
    Err(error).with_context(|| format!("cannot run {}", printable_path(&program)))
}

fn usage() -> String {
    let commands: String = COMMANDS.iter().map(|(name, _, about)| format!("  {name:<14}{about}\n")).collect();
    format!(
        "{ABOUT}\n\n\
         Usage: perfpipe COMMAND [ARGS]...\n\n\
         Commands:\n{commands}  \
         help COMMAND  Show the options of a command\n  \
         version       Show the version\n\n\
         To start: {FIRST_STEP}\n"
    )
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
