//! `perfpipe evlist`.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use perfpipe_common::text::printable;

use super::shared::InputArgs;

#[derive(Args, Debug)]
pub struct EvlistArgs {
    #[command(flatten)]
    input: InputArgs,
}

impl EvlistArgs {
    pub fn run(&self) -> Result<()> {
        for (_, event) in self.input.open()?.metadata.events.iter() {
            writeln!(io::stdout(), "{}", printable(&event.name()))?;
        }
        Ok(())
    }
}
