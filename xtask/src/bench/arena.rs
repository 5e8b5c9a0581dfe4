//! The folder that the races run in, and the programs that take part.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::job::Job;
use crate::process::Run;
use crate::tools::{self, Build, C_COMPILER, CPP_COMPILER, PERF};
use crate::{machines, workspace};

/// How much `--quick` shrinks each workload.
const QUICK_DIVISOR: u32 = 50;

pub struct Arena {
    /// Keeps the workloads and their recordings from one benchmark to the next.
    pub folder: PathBuf,
    pub seed: u64,
    pub quick: bool,
    pub perfpipe: PathBuf,
    /// Each perf's version and path.
    perfs: Vec<(String, PathBuf)>,
}

impl Arena {
    pub fn new(seed: u64, quick: bool) -> Result<Arena> {
        tools::install(&[C_COMPILER, CPP_COMPILER, PERF])?;
        let mut perfs = Vec::new();
        for path in [Some("perf".into()), machines::new_perf()?].into_iter().flatten() {
            let version = Command::new(&path).arg("--version").read()?;
            perfs.push((version.trim().replace("version ", ""), path));
        }
        let folder =
            workspace::output_folder(&format!("bench/seed-{seed}{}", if quick { "-quick" } else { "" }))?;
        Ok(Arena { folder, seed, quick, perfpipe: workspace::release_launcher()?, perfs })
    }

    /// The size of a workload whose standard size is `full`.
    pub fn size(&self, full: u32) -> u32 {
        if self.quick { full.div_ceil(QUICK_DIVISOR) } else { full }
    }

    pub fn build_of_peers(&self) -> Build {
        if self.quick { Build::Quick } else { Build::Optimized }
    }

    pub fn job(&self, program: impl AsRef<Path>) -> Job {
        Job::new(&self.folder, program)
    }

    /// Takes them out of the build-id cache, so that no row gains from what another has recorded.
    pub fn forget_kernel_symbols(&self) -> Result<()> {
        self.job("rm").args("-rf .debug/[kernel.kallsyms]").run()
    }

    pub fn perfpipe(&self) -> Job {
        self.job(&self.perfpipe)
    }

    pub fn samples_in(&self, recording: &str) -> Result<u64> {
        let stats = self.perfpipe().args("report --stats -i").arg(recording).read()?;
        let count = stats.split_once(" SAMPLE events:").and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(count.context("the recording has no samples")?.parse()?)
    }

    /// The system's perf, which makes the recordings and gives the right answers.
    pub fn perf(&self) -> Job {
        self.job("perf")
    }

    /// perf 7.2 or later, if this system can have it.
    pub fn new_perf(&self) -> Option<Job> {
        self.perfs.get(1).map(|(_, path)| self.job(path))
    }

    /// The same job for each perf, by name.
    pub fn each_perf(&self, job: impl Fn(Job) -> Job) -> Vec<(String, Job)> {
        self.perfs.iter().map(|(version, path)| (version.clone(), job(self.job(path)))).collect()
    }
}
