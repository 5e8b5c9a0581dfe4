//! `perfpipe unwind`.

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::Engine;
use perfpipe_repack::rewrite::{self, Changes};
use perfpipe_repack::unwind;
use perfpipe_system::Destination;

use super::shared::{InputArgs, RunArgs, SymbolArgs};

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
            return unwind::live::serve();
        }
        let engine = Engine::open(&self.input, self.symbols.options(self.run.workers(), !self.run.quiet))?;
        let destination =
            self.run.destination_with_mode(&self.input, Destination::PRIVATE)?.unless_terminal()?;
        let warnings = rewrite::write(engine, Changes { unwinds: true, ..Changes::default() }, &destination)?;
        destination.publish().context(CANNOT_WRITE)?;
        self.run.warn(&warnings);
        Ok(())
    }
}
