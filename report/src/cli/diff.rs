//! `perfpipe diff`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct DiffArgs {}

impl DiffArgs {
    pub fn run(&self) -> Result<()> {
        bail!("diff is not supported")
    }
}
