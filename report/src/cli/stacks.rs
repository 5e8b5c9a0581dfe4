//! `perfpipe stacks`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Engine, Filter, Input, Recorder, Terminal};
use perfpipe_views::stacks::Threads;

use super::reshape::ReshapeArgs;
use super::shared::SymbolArgs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args, Debug)]
pub struct StacksArgs {
    /// The processes, with those that they have started
    #[arg(value_name = "PID", required = true, value_delimiter = ',')]
    pids: Vec<OsString>,
    /// Leave out the processes that they have started
    #[arg(long)]
    no_descendants: bool,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    reshape: ReshapeArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl StacksArgs {
    pub fn run(&self) -> Result<()> {
        let filter = Filter { reshape: self.reshape.reshape()?, ..Filter::default() };
        let mut arguments = Vec::from_iter(["--quiet", "--glimpse"].map(OsString::from));
        arguments.extend(self.no_descendants.then(|| "--no-descendants".into()));
        arguments.extend(["--pid".into(), self.pids.join(",".as_ref())]);
        let (mut recorder, recording) = Recorder::start(&arguments, Terminal::Withheld)?;
        let options = self.symbols.options(Workers::new(None), false);
        let mut threads =
            Threads::gather(Engine { filter, ..Engine::new(recording, &Input::of_pipe(), options) })?;
        recorder.failure().map_or(Ok(()), Err)?;

        let mut out = BufWriter::new(io::stdout());
        if self.format == Format::Text && !self.symbols.full_names {
            threads.shorten_names();
        }
        let written = if self.format == Format::Json {
            threads.write_json(&mut out)
        } else {
            threads.write_text(&mut out)
        };
        written.and_then(|()| out.flush()).context(CANNOT_WRITE)?;
        threads.warnings.iter().for_each(|warning| crate::say(format_args!("warning: {warning}")));
        Ok(())
    }
}
