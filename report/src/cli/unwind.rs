//! `perfpipe unwind`.

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_system::Destination;

use super::shared::{InputArgs, RunArgs, SymbolArgs};
use crate::progress::Progress;

#[derive(Args, Debug)]
pub struct UnwindArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
    /// How `record -g` runs this stage.
    #[arg(long, hide = true)]
    for_record: bool,
}

impl UnwindArgs {
    pub fn run(&self) -> Result<()> {
        if self.for_record {
            return crate::unwind::live::serve();
        }
        let recording = self.input.open()?;
        let destination =
            self.run.destination_with_mode(&self.input, Destination::PRIVATE)?.unless_terminal()?;
        let (library, workers) =
            (self.symbols.library_without_kernel(&self.input, &recording.metadata)?, self.run.workers());
        let progress = Progress::new(!self.run.quiet);
        let warnings = crate::unwind::write(
            recording,
            library,
            self.symbols.max_stack(),
            workers,
            &progress,
            &destination,
        )?;
        drop(progress);
        destination.publish().context("cannot write the output")?;
        self.run.warn(&warnings);
        Ok(())
    }
}
