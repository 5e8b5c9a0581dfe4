//! The command line.

mod analysis;
mod annotate;
mod archive;
mod browse;
mod buildid_list;
mod diff;
mod evlist;
mod export;
mod flame;
mod inject;
mod inspect;
mod kmem;
mod kwork;
mod labels;
mod load;
mod lock;
mod portable;
mod preset;
mod report;
mod sched;
mod script;
mod shared;
mod source;
mod table;
mod top;
mod trace;
mod trace_keys;
mod unwind;

use annotate::AnnotateArgs;
use anyhow::Result;
use archive::ArchiveArgs;
#[cfg(test)]
pub use browse::browser_for_test;
use buildid_list::BuildidListArgs;
use clap::{Parser, Subcommand};
use diff::DiffArgs;
use evlist::EvlistArgs;
use inject::InjectArgs;
use kmem::KmemArgs;
use kwork::KworkArgs;
use lock::LockArgs;
use report::ReportArgs;
use sched::SchedArgs;
use script::ScriptArgs;
use top::TopArgs;
use trace::TraceArgs;
use unwind::UnwindArgs;

/// Shows where a recording's samples fell, and how they got there
#[derive(Debug, Parser)]
#[command(
    name = "perfpipe-report",
    bin_name = "perfpipe",
    override_usage = "perfpipe report [OPTIONS]",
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
    /// At the end, show how long each step took, and how much of that more cores cannot shorten
    #[arg(long, global = true, help_heading = None)]
    timings: bool,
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
    /// Shows a function's source and instructions, with the share of each
    #[command(
        hide = true,
        override_usage = "perfpipe annotate [OPTIONS] [SYMBOL]",
        args_override_self = true,
        infer_long_args = true
    )]
    Annotate(Box<AnnotateArgs>),
    /// Compares two recordings by function
    #[command(
        hide = true,
        override_usage = "perfpipe diff [OPTIONS] [BEFORE] [AFTER]",
        args_override_self = true,
        infer_long_args = true
    )]
    Diff(Box<DiffArgs>),
    /// Shows where time goes right now
    #[command(
        hide = true,
        override_usage = "perfpipe top [OPTIONS] [COMMAND]...",
        args_override_self = true,
        infer_long_args = true
    )]
    Top(Box<TopArgs>),
    /// Shows how long threads waited for a CPU
    #[command(hide = true, args_override_self = true, infer_long_args = true)]
    Sched(Box<SchedArgs>),
    /// Shows who waited for the kernel's locks
    #[command(hide = true, args_override_self = true, infer_long_args = true)]
    Lock(Box<LockArgs>),
    /// Shows who allocated the kernel's memory
    #[command(hide = true, args_override_self = true, infer_long_args = true)]
    Kmem(Box<KmemArgs>),
    /// Shows the time spent on interrupts and work queues
    #[command(hide = true, args_override_self = true, infer_long_args = true)]
    Kwork(Box<KworkArgs>),
    /// Shows system calls with their arguments and durations
    #[command(hide = true, args_override_self = true, infer_long_args = true)]
    Trace(Box<TraceArgs>),
    /// Replaces the copied stacks of a recording with plain callchains
    #[command(hide = true, override_usage = "perfpipe unwind [OPTIONS]")]
    Unwind(UnwindArgs),
    /// Replaces the CoreSight trace of a recording with samples
    #[command(hide = true, override_usage = "perfpipe inject [OPTIONS]")]
    Inject(Box<InjectArgs>),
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
    /// As with diff(1), a comparison keeps 1 for its verdict, so that a gate can tell that from trouble.
    pub(crate) fn status_of_trouble(&self) -> u8 {
        if matches!(self.command, Some(Command::Diff(_))) { 2 } else { 1 }
    }

    pub(crate) fn exit_status(&self, error: &anyhow::Error) -> u8 {
        if error.is::<diff::Regression>() { 1 } else { self.status_of_trouble() }
    }

    pub fn run(&self) -> Result<()> {
        if self.timings {
            crate::timings::start();
        }
        match &self.command {
            None => self.report.run(),
            Some(Command::Script(script)) => script.run(),
            Some(Command::Annotate(annotate)) => annotate.run(),
            Some(Command::Diff(diff)) => diff.run(),
            Some(Command::Top(top)) => top.run(),
            Some(Command::Sched(sched)) => sched.run(),
            Some(Command::Lock(lock)) => lock.run(),
            Some(Command::Kmem(kmem)) => kmem.run(),
            Some(Command::Kwork(kwork)) => kwork.run(),
            Some(Command::Trace(trace)) => trace.run(),
            Some(Command::Unwind(unwind)) => unwind.run(),
            Some(Command::Inject(inject)) => inject.run(),
            Some(Command::Archive(archive)) => archive.run(),
            Some(Command::Evlist(evlist)) => evlist.run(),
            Some(Command::BuildidList(list)) => list.run(),
        }?;
        shared::check_streams()
    }
}
