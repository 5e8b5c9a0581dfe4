//! The formats of other tools. Each function gives the warnings.

use std::io::Write;

use anyhow::{Result, bail};

use super::load::Job;

pub fn pprof(_job: Job<'_>, _out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
    bail!("pprof is not supported")
}

pub fn firefox(_job: Job<'_>, _out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
    bail!("firefox is not supported")
}

pub fn parquet(_job: Job<'_>, _out: &mut (dyn Write + Send)) -> Result<Vec<String>> {
    bail!("parquet is not supported")
}
