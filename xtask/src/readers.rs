//! Installs the programs that read the exports.

use std::path::PathBuf;

use anyhow::Result;

/// Gives the variables that the tests need.
pub fn prepare() -> Result<Vec<(&'static str, PathBuf)>> {
    Ok(Vec::new())
}
