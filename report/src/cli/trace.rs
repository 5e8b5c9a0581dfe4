//! `perfpipe trace`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct TraceArgs {}

impl TraceArgs {
    pub fn run(&self) -> Result<()> {
        bail!("trace is not supported")
    }
}
