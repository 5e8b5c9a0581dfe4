//! The command line.

mod archive;
mod buildid_list;
mod evlist;
mod inspect;
mod report;
mod script;
mod shared;
mod table;
mod unwind;

use anyhow::Result;
use archive::ArchiveArgs;
use buildid_list::BuildidListArgs;
use clap::{Parser, Subcommand};
use evlist::EvlistArgs;
use report::ReportArgs;
use script::ScriptArgs;
use unwind::UnwindArgs;

/// Shows where a recording's samples fell, and how they got there
#[derive(Debug, Parser)]
#[command(
    name = "perfpipe-report",
    bin_name = "perfpipe report",
    version,
    args_override_self = true,
    infer_long_args = true,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true
)]
pub struct Cli {
    #[command(flatten)]
    report: ReportArgs,
    #[command(subcommand)]
    command: Option<Command>,
}

/// The launcher offers these as commands of its own, so the help of `report` leaves them out.
#[derive(Debug, Subcommand)]
enum Command {
    /// Prints the samples of a recording in time order
    #[command(
        hide = true,
        override_usage = "perfpipe script [OPTIONS]",
        args_override_self = true,
        infer_long_args = true
    )]
    Script(Box<ScriptArgs>),
    /// Replaces the copied stacks of a recording with plain callchains
    #[command(hide = true, override_usage = "perfpipe unwind [OPTIONS]")]
    Unwind(UnwindArgs),
    /// Bundles the binaries and symbols that a recording needs on another machine
    #[command(hide = true, override_usage = "perfpipe archive [OPTIONS] [FILE]")]
    Archive(ArchiveArgs),
    /// Lists the events of a recording
    #[command(hide = true, override_usage = "perfpipe evlist [OPTIONS]")]
    Evlist(EvlistArgs),
    /// Lists the build ids of a recording, an ELF file or the running kernel
    #[command(hide = true, override_usage = "perfpipe buildid-list [OPTIONS]")]
    BuildidList(BuildidListArgs),
}

impl Cli {
    pub fn run(&self) -> Result<()> {
        match &self.command {
            None => self.report.run(),
            Some(Command::Script(script)) => script.run(),
            Some(Command::Unwind(unwind)) => unwind.run(),
            Some(Command::Archive(archive)) => archive.run(),
            Some(Command::Evlist(evlist)) => evlist.run(),
            Some(Command::BuildidList(list)) => list.run(),
        }
    }
}
