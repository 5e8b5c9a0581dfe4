//! `perfpipe lock`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct LockArgs {}

impl LockArgs {
    pub fn run(&self) -> Result<()> {
        bail!("lock is not supported")
    }
}
