//! `perfpipe kmem`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct KmemArgs {}

impl KmemArgs {
    pub fn run(&self) -> Result<()> {
        bail!("kmem is not supported")
    }
}
