//! `perfpipe sched`.

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args, Debug)]
pub struct SchedArgs {}

impl SchedArgs {
    pub fn run(&self) -> Result<()> {
        bail!("sched is not supported")
    }
}
