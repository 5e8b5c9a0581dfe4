//! What the commands of sched, lock, kmem, kwork and trace have in common.

use std::io::Write;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use perfpipe_engine::{Diagnostic, Engine};

use super::shared::{InputArgs, RunArgs, SymbolArgs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// perf's columns
    Text,
    /// The same figures as JSON
    Json,
}

// These tools of perf's give the short flags to other things, so each tool adds those that it has free.
#[derive(Args, Debug)]
#[command(mut_arg("vmlinux", |flag| flag.short(None)))]
pub struct AnalysisArgs {
    #[command(flatten)]
    pub input: InputArgs,
    #[command(flatten)]
    pub run: RunArgs,
    /// What to write [default: json if the output's name ends so, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    pub symbols: SymbolArgs,
}

impl AnalysisArgs {
    pub fn format(&self) -> Format {
        let is_json = self.run.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        self.format.unwrap_or(if is_json { Format::Json } else { Format::Text })
    }

    /// Opens the input and the output around `analyse`, which gives the warnings.
    pub fn run(
        &self,
        analyse: impl FnOnce(Engine, &mut (dyn Write + Send)) -> Result<Vec<Diagnostic>>,
    ) -> Result<()> {
        let engine = Engine::open(&self.input, self.symbols.options(self.run.workers(), false))?;
        let destination = self.run.destination(&self.input)?;
        self.run.warn(&analyse(engine, &mut destination.file())?);
        destination.publish().map(drop).context("cannot write the output")
    }
}
