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
    #[command(flatten)]
    details: Details,
}

impl EvlistArgs {
    pub fn run(&self) -> Result<()> {
        print_lines(&events::list(self.input.open_recording()?, self.details)?)
    }
}
