//! What preparing a row gives: the commands to time, or the reason why it is left out.

use std::fmt;

use super::job::Job;

pub struct Contest {
    pub ours: Job,
    /// By name. The fastest counts.
    pub peers: Vec<(String, Job)>,
}

/// The error of a row that needs other people's recordings, where there are none.
#[derive(Debug)]
pub struct LacksTestData;

impl fmt::Display for LacksTestData {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("it needs PERFPIPE_TESTDATA to name a folder with `coresight/ete-cid`")
    }
}

impl std::error::Error for LacksTestData {}

/// Of a row that reaches its floor or not, and its goal or not.
pub fn verdict(reaches: [bool; 2]) -> &'static str {
    match reaches {
        [false, _] => "BELOW THE FLOOR",
        [true, false] => "floor",
        [true, true] => "goal",
    }
}
