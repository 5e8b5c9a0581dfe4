//! The flags of the terminal browser.

use anyhow::{Result, bail};
use clap::Args;

use super::load::Job;
use super::table::TableArgs;

#[derive(Args, Debug)]
pub struct BrowseArgs {}

impl BrowseArgs {
    /// `writes` is whether other flags ask for text or a file.
    pub fn is_wanted(&self, _writes: bool) -> Result<bool> {
        Ok(false)
    }

    pub fn run(&self, _job: Job<'_>, _table: &TableArgs) -> Result<()> {
        bail!("the browser is not supported: pass --stdio")
    }
}
