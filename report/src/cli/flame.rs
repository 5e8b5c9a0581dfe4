//! The flags of flame graphs.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::load::Job;

#[derive(Args, Debug)]
#[command(next_help_heading = "Flame graph")]
pub struct FlameArgs {}

impl FlameArgs {
    pub fn write_page(&self, _job: Job<'_>, _out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
        bail!("html is not supported")
    }

    pub fn write_picture(&self, _job: Job<'_>, _out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
        bail!("svg is not supported")
    }
}
