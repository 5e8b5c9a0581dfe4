//! The filters on CPUs and time that several tools have.

use anyhow::{Context, Result};
use perfpipe_common::Cpu;
use perfpipe_common::text::parse_cpu_list;
use perfpipe_engine::TimeRanges;

/// The value of `-C`. An empty list admits all.
#[derive(Debug, Default)]
pub struct Cpus(Vec<Cpu>);

impl Cpus {
    /// Reads a list such as `0,2-5`.
    pub fn parse(list: Option<&str>) -> Result<Cpus> {
        Ok(Cpus(parse_cpu_list(list.unwrap_or_default())?))
    }

    /// An unknown CPU passes only if all do.
    #[inline]
    pub(crate) fn admits(&self, cpu: Option<Cpu>) -> bool {
        self.0.is_empty() || cpu.is_some_and(|cpu| self.0.binary_search(&cpu).is_ok())
    }
}

/// The value of `--time`, for a tool that takes only one range.
pub fn only_span(time: Option<&TimeRanges>) -> Result<TimeRanges> {
    let time = Some(time.cloned().unwrap_or_default()).filter(TimeRanges::is_one_span);
    time.context("--time takes one range here: write START,STOP in seconds, or from the start as in 2s,2.5s")
}
