//! The command line, and what is said to the user.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use perfpipe_common::text::printable_path;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Summary, merge};

const EXAMPLES: &str = "\
Examples:
  perfpipe merge -o perf.data tasks.data raw.data    join synth's output to a recording
  perfpipe merge -o fixed.data broken.data           repair a recording that was killed or cut short
  perfpipe merge -o plain.data threads.data/         make one plain file of a folder, a pipe or zstd";

/// Join the parts of one recording into one perf.data
#[derive(Debug, Parser)]
#[command(name = "perfpipe-merge", version, after_help = EXAMPLES)]
pub struct Cli {
    /// Print errors only
    #[arg(short, long)]
    quiet: bool,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Recordings of one boot of one host, in any order: files, folders, FIFOs, or - for standard input
    #[arg(required = true, value_name = "PART")]
    parts: Vec<PathBuf>,
}

impl Cli {
    /// Does what the arguments ask, and reports on standard error.
    pub fn run(&self) -> ExitCode {
        // Parts that cannot be kept open are copied twice, so take all the descriptors on offer.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        match merge(&self.parts, &self.output) {
            Ok(summary) if !self.quiet => self.report(&summary),
            Err(error) if !is_closed_pipe(&error) => {
                say(&format!("{error:#}"));
                return ExitCode::FAILURE;
            }
            _ => {}
        }
        ExitCode::SUCCESS
    }

    fn report(&self, summary: &Summary) {
        summary.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        if let Some(bytes) = summary.file_size {
            let (name, mebibytes) = (printable_path(&self.output), bytes as f64 / f64::from(1 << 20));
            let (parts, samples) = (self.parts.len(), summary.samples);
            say(&format!("wrote {name} ({mebibytes:.3} MiB, parts: {parts}, samples: {samples})"));
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn say(message: &str) {
    _ = writeln!(io::stderr(), "perfpipe merge: {message}");
}
