//! `perfpipe kwork`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct KworkArgs {}

impl KworkArgs {
    pub fn run(&self) -> Result<()> {
        bail!("kwork is not supported")
    }
}
