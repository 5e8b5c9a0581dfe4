//! The command line.

mod analysis;
mod annotate;
mod archive;
mod browse;
mod buildid_list;
mod diff;
mod evlist;
mod flame;
mod formats;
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
mod reshape;
mod sched;
mod script;
mod shared;
mod stacks;
mod top;
mod trace;
mod unwind;

use anyhow::Result;
use clap::{Parser, Subcommand};
use report::ReportArgs;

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

/// Each entry has a command's summary, its settings for clap, its name, and its flags, which have a method `run`.
macro_rules! commands {
    ($($(#[$about:meta])* $name:ident($flags:ty),)*) => {
        /// The launcher offers these as commands of its own, so the help of `report` leaves them out.
        #[derive(Debug, Subcommand)]
        enum Command {
            $($(#[$about])* #[command(hide = true)] $name(Box<$flags>),)*
        }

        impl Command {
            fn run(&self) -> Result<()> {
                match self {
                    $(Command::$name(flags) => flags.run(),)*
                }
            }
        }
    };
}

commands! {
    /// Prints the samples of a recording in time order
    #[command(override_usage = "perfpipe script [OPTIONS]", args_override_self = true, infer_long_args = true)]
    Script(script::ScriptArgs),
    /// Shows a function's source and instructions, with the share of each
    #[command(override_usage = "perfpipe annotate [OPTIONS] [SYMBOL]", args_override_self = true, infer_long_args = true)]
    Annotate(annotate::AnnotateArgs),
    /// Compares two recordings by function
    #[command(override_usage = "perfpipe diff [OPTIONS] [BEFORE] [AFTER]", args_override_self = true, infer_long_args = true)]
    Diff(diff::DiffArgs),
    /// Shows where time goes right now
    #[command(after_help = "Keys: h lists them all, f freezes the picture, z forgets older samples, a annotates, and q quits.")]
    #[command(override_usage = "perfpipe top [OPTIONS] [COMMAND]...", args_override_self = true, infer_long_args = true)]
    Top(top::TopArgs),
    /// Prints the stack of every thread of a running process, without stopping it
    #[command(override_usage = "perfpipe stacks [OPTIONS] <PID>...")]
    Stacks(stacks::StacksArgs),
    /// Shows how long threads waited for a CPU
    #[command(args_override_self = true, infer_long_args = true)]
    Sched(sched::SchedArgs),
    /// Shows who waited for the kernel's locks
    #[command(args_override_self = true, infer_long_args = true)]
    Lock(lock::LockArgs),
    /// Shows who allocated the kernel's memory
    #[command(args_override_self = true, infer_long_args = true)]
    Kmem(kmem::KmemArgs),
    /// Shows the time spent on interrupts and work queues
    #[command(args_override_self = true, infer_long_args = true)]
    Kwork(kwork::KworkArgs),
    /// Shows system calls with their arguments and durations
    #[command(args_override_self = true, infer_long_args = true)]
    Trace(trace::TraceArgs),
    /// Replaces the copied stacks of a recording with plain callchains
    #[command(override_usage = "perfpipe unwind [OPTIONS]")]
    Unwind(unwind::UnwindArgs),
    /// Copies a recording, with build ids, with plain callchains, or with samples for its CoreSight trace
    #[command(override_usage = "perfpipe inject [OPTIONS]")]
    Inject(inject::InjectArgs),
    /// Bundles the binaries and symbols that a recording needs on another machine
    #[command(override_usage = "perfpipe archive [OPTIONS] [FILE]")]
    Archive(archive::ArchiveArgs),
    /// Lists the events of a recording
    #[command(override_usage = "perfpipe evlist [OPTIONS]")]
    Evlist(evlist::EvlistArgs),
    /// Lists the build ids of a recording, an ELF file or the running kernel
    #[command(override_usage = "perfpipe buildid-list [OPTIONS]")]
    BuildidList(buildid_list::BuildidListArgs),
}

impl Cli {
    /// As with diff(1), a comparison keeps 1 for its verdict, so that a gate can tell that from trouble.
    pub(crate) fn status_of_trouble(&self) -> u8 {
        if matches!(self.command, Some(Command::Diff(_))) { 2 } else { 1 }
    }

    pub(crate) fn exit_status(&self, error: &anyhow::Error) -> u8 {
        if error.is::<perfpipe_views::diff::Verdict>() { 1 } else { self.status_of_trouble() }
    }

    /// Runs the command, and leaves its error and its timings to the caller.
    pub fn run(&self) -> Result<()> {
        if self.timings {
            perfpipe_engine::timings::start();
        }
        self.command.as_ref().map_or_else(|| self.report.run(), Command::run)?;
        perfpipe_engine::check_streams()
    }
}
