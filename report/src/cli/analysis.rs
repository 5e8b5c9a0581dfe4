//! What the commands of sched, lock, kmem, kwork and trace have in common.

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::{Engine, Input};
use perfpipe_tools::{Analysis, analyse};

use super::shared::{InputArgs, RunArgs, SymbolArgs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// perf's columns
    Text,
    /// The same figures as JSON
    Json,
}

impl Format {
    /// Without the flag, the name of the output decides.
    pub fn is_json(flag: Option<Format>, run: &RunArgs) -> bool {
        let is_named_so = run.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        flag.map_or(is_named_so, |format| format == Format::Json)
    }
}

// These tools of perf's give the short flags to other things, so each tool adds those that it has free.
#[derive(Args, Debug)]
#[command(mut_arg("vmlinux", |flag| flag.short(None)))]
pub struct AnalysisArgs {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    pub run: RunArgs,
    /// What to write [default: json if the output's name ends so, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl AnalysisArgs {
    pub fn is_json(&self) -> bool {
        Format::is_json(self.format, &self.run)
    }

    /// `--max-stack`, or else the tool's own default.
    pub fn max_stack_or(&self, usual: usize) -> usize {
        Some(self.symbols.max_stack()).filter(|&frames| frames != usize::MAX).unwrap_or(usual)
    }

    pub fn open(&self) -> Result<Engine> {
        Engine::open(&self.input, self.symbols.options(self.run.workers(), false))
    }

    pub fn run(&self, analysis: impl Analysis) -> Result<()> {
        self.run_on(self.open()?, analysis)
    }

    pub fn run_on(&self, engine: Engine, analysis: impl Analysis) -> Result<()> {
        publish(engine, analysis, &self.input, &self.run, self.is_json())
    }
}

/// Runs a tool on an opened input, and shows its warnings. A file appears only once it is whole.
pub fn publish(
    engine: Engine,
    analysis: impl Analysis,
    input: &Input,
    run: &RunArgs,
    is_json: bool,
) -> Result<()> {
    let destination = run.destination(input)?;
    run.warn(&analyse(engine, analysis, &mut &destination, is_json)?);
    destination.publish().map(drop).context(CANNOT_WRITE)
}
