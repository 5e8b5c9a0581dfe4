//! `perfpipe script`.

use anyhow::{Context, Result};
use clap::Args;
use perfpipe_common::CANNOT_WRITE;

use perfpipe_engine::Engine;
use perfpipe_views::inspect;
use perfpipe_views::script::{self, Format, Script};

use super::inspect::print;
use super::shared::{FilterArgs, InputArgs, RunArgs, SymbolArgs};

#[derive(Args, Debug)]
pub struct ScriptArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    /// What to write [default: jsonl if the output's name ends so, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    script: Script,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl ScriptArgs {
    pub fn run(&self) -> Result<()> {
        let by_ending =
            self.run.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("jsonl"));
        let format = self.format.unwrap_or(if by_ending { Format::Jsonl } else { Format::Text });
        self.script.check(format)?;
        let engine = Engine::open(&self.input, self.symbols.options(self.run.workers(), false))?;
        let destination = self.run.destination(&self.input)?;
        let out = &mut &destination;
        if self.script.header || self.script.header_only {
            print(&inspect::header(&engine.recording, self.input.path(), self.script.show_info), out)?;
        }
        if !self.script.header_only {
            let mut engine = self.symbols.sampled(engine, true)?;
            engine.filter = self.filters.filter(engine.metadata())?;
            self.run.warn(&script::write(engine, &self.script, format, out)?);
        }
        destination.publish().map(drop).context(CANNOT_WRITE)
    }
}
