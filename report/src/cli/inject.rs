//! `perfpipe inject`.

use anyhow::{Context, Result, bail};
use clap::Args;
use perfpipe_engine::Engine;
use perfpipe_itrace::Content;
use perfpipe_system::Destination;

use super::shared::{InputArgs, RunArgs, SymbolArgs};

#[derive(Args, Debug)]
pub struct InjectArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    /// Leave out the trace itself, as happens anyway
    #[arg(long)]
    strip: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl InjectArgs {
    pub fn run(&self) -> Result<()> {
        let engine = Engine::open(&self.input, self.symbols.options(self.run.workers(), false))?;
        let Content::HardwareTrace(trace) = Content::of(engine)? else {
            bail!(
                "{} has no CoreSight trace, and decoding that is all that inject does: other recordings need no such step",
                self.input.name()
            );
        };
        let destination =
            self.run.destination_with_mode(&self.input, Destination::PRIVATE)?.unless_terminal()?;
        let Engine { recording: samples, decoder_notes, .. } = trace.decode(self.symbols.itrace(false))?;
        let write = || -> Result<()> {
            let mut writer = destination.writer(&samples.metadata)?;
            for block in samples.body.into_blocks(&samples.metadata) {
                writer.write(&block?.bytes)?;
            }
            Ok(writer.finish(&samples.metadata)?)
        };
        write().context("cannot write the output")?;
        destination.publish().context("cannot write the output")?;
        self.run.warn(decoder_notes.get().map_or(&[][..], |notes| notes));
        Ok(())
    }
}
