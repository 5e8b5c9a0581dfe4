//! `perfpipe evlist`.

use anyhow::Result;
use clap::Args;
use perfpipe_views::inspect::events::{self, Details};

use super::inspect::print_lines;
use super::shared::InputArgs;

#[derive(Args, Debug)]
pub struct EvlistArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Show how often each event samples
    #[arg(short = 'F', long)]
    freq: bool,
    /// Show each group of events on one line
    #[arg(short, long)]
    group: bool,
    /// Show every attribute that is set
    #[arg(short, long)]
    verbose: bool,
    /// Show the fields of tracepoints
    #[arg(long)]
    trace_fields: bool,
}

impl EvlistArgs {
    pub fn run(&self) -> Result<()> {
        let details = Details {
            rate: self.freq,
            attr: self.verbose,
            trace_fields: self.trace_fields,
            groups: self.group,
        };
        print_lines(&events::list(self.input.open_recording()?, details)?)
    }
}
