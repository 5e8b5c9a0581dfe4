//! `perfpipe top`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct TopArgs {}

impl TopArgs {
    pub fn run(&self) -> Result<()> {
        bail!("top is not supported")
    }
}
