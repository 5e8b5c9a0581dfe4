//! `perfpipe inject`.

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::{Diagnostic, Engine};
use perfpipe_itrace::{Content, HardwareTrace};
use perfpipe_repack::rewrite::{self, Changes};
use perfpipe_system::Destination;

use super::shared::{InputArgs, RunArgs, SymbolArgs};

#[derive(Args, Debug)]
#[command(mut_arg("jobs", |flag| flag.num_args(0..=1)))]
pub struct InjectArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    /// Add the build ids of the mapped binaries, where the recording lacks them
    #[arg(short, long, short_alias = 'B', aliases = ["buildid-all", "mmap2-buildids", "mmap2-buildid-all"])]
    build_ids: bool,
    /// Replace copied stacks with plain callchains, as `unwind` does
    #[arg(long)]
    convert_callchain: bool,
    /// Changes nothing, because every command reads jitdumps itself. -j without a number is the same
    #[arg(long)]
    jit: bool,
    /// Leave out hardware trace itself, as happens anyway
    #[arg(long)]
    strip: bool,
    #[arg(short, long, hide = true)]
    verbose: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl InjectArgs {
    pub fn run(&self) -> Result<()> {
        let engine = Engine::open(&self.input, self.symbols.options(self.run.workers(), false))?;
        let content = Content::of(engine)?;
        let destination =
            self.run.destination_with_mode(&self.input, Destination::PRIVATE)?.unless_terminal()?;
        let warnings = match content {
            Content::HardwareTrace(trace) => self.decode(trace, &destination)?,
            Content::Other(engine) => {
                let changes = Changes { unwinds: self.convert_callchain, adds_build_ids: self.build_ids };
                rewrite::write(engine, changes, &destination)?
            }
        };
        destination.publish().context(CANNOT_WRITE)?;
        self.run.warn(&warnings);
        Ok(())
    }

    fn decode(&self, trace: HardwareTrace, destination: &Destination) -> Result<Vec<Diagnostic>> {
        let Engine { recording: samples, decoder_notes, .. } = trace.decode(self.symbols.itrace(false))?;
        let mut writer = destination.writer(&samples.metadata).context(CANNOT_WRITE)?;
        for block in samples.body.into_blocks(&samples.metadata) {
            writer.write(&block.context("cannot decode the hardware trace")?.bytes).context(CANNOT_WRITE)?;
        }
        writer.finish(&samples.metadata).context(CANNOT_WRITE)?;
        let idle =
            "the hardware trace was only decoded: run inject on the result for -b or --convert-callchain";
        let idle = (self.build_ids || self.convert_callchain).then(|| idle.to_owned().into());
        Ok(decoder_notes.get().into_iter().flatten().cloned().chain(idle).collect())
    }
}
