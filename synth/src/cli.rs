//! The command line, and what is said to the user.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, thread};

use anyhow::{Context, Result};
use clap::{ArgGroup, Parser, value_parser};
use perfpipe_common::text::printable_path;
use perfpipe_common::{Pid, Tid};
use perfpipe_system::Destination;
use perfpipe_system::exit::is_closed_pipe;

use crate::{Options, Roots, Target, synthesize};

const EXAMPLE: &str = "\
Example:
  perfpipe record --synth=no -g -p PID -o raw.data -- sleep 5
  perfpipe synth -p PID -o tasks.data
  perfpipe merge -o perf.data tasks.data raw.data";

/// Describe running tasks, their executable maps and the kernel as a perf.data file
#[derive(Debug, Parser)]
#[command(name = "perfpipe-synth", version, after_help = EXAMPLE, group = ArgGroup::new("target"))]
pub struct Cli {
    /// Describe every process (the default)
    #[arg(short, long, group = "target")]
    all_cpus: bool,

    /// Describe these processes, with their threads and descendants
    #[arg(short, long, group = "target", value_delimiter = ',', value_parser = value_parser!(i32).range(1..))]
    pid: Vec<i32>,

    /// Leave out the descendants of the processes of -p
    #[arg(long)]
    no_descendants: bool,

    #[arg(long, hide = true)]
    no_identify: bool,

    /// Describe the processes that hold these threads
    #[arg(short, long, group = "target", value_delimiter = ',', value_parser = value_parser!(i32).range(1..))]
    tid: Vec<i32>,

    /// Describe the processes of the user with this number
    #[arg(short, long, group = "target")]
    uid: Option<u32>,

    /// Describe the kernel and its modules, and no process
    #[arg(long, group = "target", conflicts_with = "no_kernel")]
    kernel_only: bool,

    /// Leave out the kernel and its modules
    #[arg(long)]
    no_kernel: bool,

    /// Also describe the mapped files that are not executable, which perf needs to unwind copied stacks
    #[arg(short, long)]
    data: bool,

    /// Use up to N threads [default: one for each CPU]
    #[arg(short, long, visible_alias = "num-thread-synthesize", value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Print errors only
    #[arg(short, long)]
    quiet: bool,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Cli {
    /// Does what the arguments ask, and reports on standard error.
    pub fn run(&self) -> ExitCode {
        match self.write_description() {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) if is_closed_pipe(&*error) => ExitCode::SUCCESS,
            Err(error) => {
                say(&format!("{error:#}"));
                ExitCode::FAILURE
            }
        }
    }

    fn write_description(&self) -> Result<()> {
        let name = printable_path(&self.output);
        let cannot_write = || format!("cannot write {name}");
        let destination = Destination::create(&self.output, Destination::PRIVATE)
            .with_context(cannot_write)?
            .unless_terminal()?;
        let is_stream = destination.is_stream();
        let summary = synthesize(&self.options(&destination), &destination)?;
        destination.publish().with_context(cannot_write)?;
        if !self.quiet {
            summary.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
            if !is_stream {
                let (processes, threads, maps) = (summary.processes, summary.threads, summary.maps);
                say(&format!("wrote {name} (processes: {processes}, threads: {threads}, maps: {maps})"));
            }
        }
        Ok(())
    }

    fn options(&self, destination: &Destination) -> Options {
        let target = if self.kernel_only {
            Target::Processes(Vec::new())
        } else if !self.pid.is_empty() {
            Target::Processes(self.pid.iter().copied().map(Pid).collect())
        } else if !self.tid.is_empty() {
            Target::Threads(self.tid.iter().copied().map(Tid).collect())
        } else {
            self.uid.map_or(Target::All, Target::User)
        };
        Options {
            target,
            descendants: !self.no_descendants,
            identifies: !self.no_identify,
            kernel: !self.no_kernel,
            data: self.data,
            jobs: self.jobs.or_else(|| thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN),
            temporary_folder: destination.folder().map_or_else(env::temp_dir, PathBuf::from),
            roots: Roots::default(),
        }
    }
}

fn say(message: &str) {
    _ = writeln!(io::stderr(), "perfpipe synth: {message}");
}
