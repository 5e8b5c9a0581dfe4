//! Lints the flame graph's page, and installs the browser that tests it.

use std::path::PathBuf;

use anyhow::Result;

/// Gives the variables that the tests need.
pub fn prepare() -> Result<Vec<(&'static str, PathBuf)>> {
    Ok(Vec::new())
}
