//! The command line.

mod report;
mod shared;
mod table;

use anyhow::Result;
use clap::Parser;
use report::ReportArgs;

/// Shows where a recording's samples fell, and how they got there
#[derive(Debug, Parser)]
#[command(
    name = "perfpipe-report",
    bin_name = "perfpipe report",
    version,
    args_override_self = true,
    infer_long_args = true
)]
pub struct Cli {
    #[command(flatten)]
    report: ReportArgs,
}

impl Cli {
    pub fn run(&self) -> Result<()> {
        self.report.run()
    }
}
