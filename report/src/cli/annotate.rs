//! `perfpipe annotate`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct AnnotateArgs {}

impl AnnotateArgs {
    pub fn run(&self) -> Result<()> {
        bail!("annotate is not supported")
    }
}
