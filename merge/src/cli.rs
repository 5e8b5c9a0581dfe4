//! The command line, and what is said to the user.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use perfpipe_common::text::printable_path;
use perfpipe_system::{exit, trust};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::profiles::{self, SumOptions, add_up};
use crate::{Summary, list, merge};

const EXAMPLES: &str = "\
Examples:
  perfpipe merge -o perf.data tasks.data raw.data    join synth's output to a recording
  perfpipe merge -o fixed.data broken.data           repair a recording that was killed or cut short
  perfpipe merge -o plain.data threads.data/         make one plain file of a folder, a pipe or zstd
  perfpipe merge -o fleet.profile *.profile          add up the profiles of many hosts";

/// Join the parts of one recording into one perf.data, or add up profiles
#[derive(Debug, Parser)]
#[command(name = "perfpipe-merge", version, after_help = EXAMPLES)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<perfpipe_batch::Command>,
    #[command(flatten)]
    merge: Option<MergeArgs>,
}

#[derive(Debug, Args)]
struct MergeArgs {
    /// Print errors only
    #[arg(short, long)]
    quiet: bool,

    /// Read files that another user owns
    #[arg(short, long)]
    force: bool,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// A file that names more inputs, one on each line
    #[arg(long, value_name = "FILE")]
    list: Vec<PathBuf>,

    /// Leave these labels out of a sum of profiles
    #[arg(long, value_name = "KEY,…", value_delimiter = ',')]
    drop_label: Vec<String>,

    /// How many threads add up profiles [default: one for each core, up to 16]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Recordings of one boot of one host, or any profiles, in any order: files, folders, FIFOs, or - for standard input
    #[arg(required_unless_present = "list", value_name = "PART")]
    parts: Vec<PathBuf>,
}

impl Cli {
    /// Does what the arguments ask, and reports on standard error.
    pub fn run(&self) -> ExitCode {
        exit::on_shortened_file(1);
        match (&self.command, &self.merge) {
            (Some(command), _) => {
                command.run(|profiles, output| Ok(add_up(profiles, output, &SumOptions::default())?.warnings))
            }
            // Without a command, clap has insisted on merge's arguments.
            (None, merge) => merge.as_ref().map_or(ExitCode::FAILURE, MergeArgs::run),
        }
    }
}

impl MergeArgs {
    fn run(&self) -> ExitCode {
        // Parts that cannot be kept open are copied twice, so take all the descriptors on offer.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        match self.merge() {
            Ok((summary, parts)) => {
                if !self.quiet {
                    self.report(&summary, parts);
                }
                if summary.broke_off {
                    say(exit::BROKEN_OFF);
                    return ExitCode::FAILURE;
                }
            }
            Err(error) if !exit::is_closed_pipe(&*error) => {
                say(&format!("{error:#}"));
                return ExitCode::FAILURE;
            }
            _ => {}
        }
        ExitCode::SUCCESS
    }

    /// Also gives the number of inputs.
    fn merge(&self) -> anyhow::Result<(Summary, usize)> {
        let mut paths = self.parts.clone();
        self.check_owners(&self.list)?;
        for list in &self.list {
            paths.extend(list::read(list)?);
        }
        self.check_owners(&paths)?;
        let summary = if profiles::are_meant(&paths, &self.output) {
            add_up(
                &paths,
                &self.output,
                &SumOptions { jobs: self.jobs, dropped_labels: self.drop_label.clone() },
            )
        } else {
            anyhow::ensure!(self.drop_label.is_empty(), "only profiles have labels: leave out --drop-label");
            merge(&paths, &self.output)
        };
        Ok((summary?, paths.len()))
    }

    /// The output is this user's own, and so will be trusted.
    fn check_owners(&self, inputs: &[PathBuf]) -> anyhow::Result<()> {
        match inputs.iter().find(|path| !self.force && trust::is_foreign_input(path)) {
            Some(path) => {
                anyhow::bail!("{} belongs to another user: pass -f to read it anyway", printable_path(path))
            }
            None => Ok(()),
        }
    }

    fn report(&self, summary: &Summary, parts: usize) {
        summary.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        if let Some(bytes) = summary.file_size {
            let (name, mebibytes) = (printable_path(&self.output), bytes as f64 / f64::from(1 << 20));
            let samples = summary.samples;
            say(&format!("wrote {name} ({mebibytes:.3} MiB, parts: {parts}, samples: {samples})"));
        }
    }
}

fn say(message: &str) {
    _ = writeln!(io::stderr(), "perfpipe merge: {message}");
}
