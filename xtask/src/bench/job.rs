//! One side of a race: a command line that can be run for its output, or for its cost.

use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::stopwatch::{Cost, PIPE};
use crate::process::Run;

/// Noise is small beside a run this long, so it is not repeated.
const SLOW: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Job {
    folder: PathBuf,
    /// A command that runs the rest, and whose own time does not count.
    host: Vec<String>,
    words: Vec<String>,
    stopwatch_options: Vec<String>,
}

impl Job {
    pub fn new(folder: &Path, program: impl AsRef<Path>) -> Job {
        let words = vec![program.as_ref().display().to_string()];
        Job { folder: folder.to_owned(), host: Vec::new(), words, stopwatch_options: Vec::new() }
    }

    /// Adds arguments that are separated by spaces.
    pub fn args(self, arguments: &str) -> Job {
        arguments.split_whitespace().fold(self, Job::arg)
    }

    pub fn arg(mut self, argument: impl Into<String>) -> Job {
        self.words.push(argument.into());
        self
    }

    /// Sends the output through `next`.
    pub fn pipe(self, next: Job) -> Job {
        next.words.into_iter().fold(self.arg(PIPE), Job::arg)
    }

    /// Runs as the command that `host` takes for its last arguments.
    pub fn inside(self, host: &Job) -> Job {
        Job { host: host.words.clone(), ..self }
    }

    /// `other`, as a command of this job's host.
    pub fn in_its_place(&self, other: Job) -> Job {
        Job { host: self.host.clone(), ..other }
    }

    /// Runs as the last arguments of `wrapper`, whose time counts too.
    pub fn within(self, wrapper: Job) -> Job {
        Job { words: [wrapper.words, self.words].concat(), ..self }
    }

    /// Adds `-o FILE`. Every run starts without that file.
    pub fn output(mut self, file: &str) -> Job {
        self.stopwatch_options.push(format!("--creates={file}"));
        self.arg("-o").arg(file)
    }

    /// Sends standard output to a new file instead of `/dev/null`.
    pub fn redirect(mut self, file: &str) -> Job {
        self.stopwatch_options.extend([format!("--creates={file}"), format!("--stdout={file}")]);
        self
    }

    fn measure(&self) -> Result<Cost> {
        let stopwatch = [env::current_exe()?.display().to_string(), "stopwatch".to_owned()];
        let words = [&self.host[..], &stopwatch, &self.stopwatch_options].concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg("--").args(&self.words);
        // Keeps the user's perf settings and symbol servers out, and perf's cache out of the user's home.
        command.current_dir(&self.folder).env("HOME", &self.folder).env_remove("DEBUGINFOD_URLS");
        command.read()?.parse()
    }

    pub fn run(&self) -> Result<()> {
        self.measure().map(drop)
    }

    /// Runs once, and gives what was printed.
    pub fn read(&self) -> Result<String> {
        self.read_with(|output| {
            let mut printed = Vec::new();
            output.read_to_end(&mut printed)?;
            Ok(String::from_utf8_lossy(&printed).into_owned())
        })
    }

    /// Runs once, and gives the cost with what was printed.
    pub fn measure_and_read(&self) -> Result<(Cost, String)> {
        const FILE: &str = "printed.txt";
        let mut job = self.clone();
        job.stopwatch_options.push(format!("--stdout={FILE}"));
        Ok((job.measure()?, fs::read_to_string(self.folder.join(FILE))?))
    }

    /// As `read`, for output that is too long to hold in memory.
    pub fn read_with<T>(&self, reader: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
        const FILE: &str = "answer.txt";
        self.clone().redirect(FILE).run()?;
        let printed = File::open(self.folder.join(FILE))?;
        fs::remove_file(self.folder.join(FILE))?;
        reader(&mut BufReader::new(printed))
    }
}

/// The cost of each job. They take turns, so that a slow spell of the machine does not fall on one of them.
pub fn measure_in_turns(jobs: &[Job], runs: u32) -> Result<Vec<Cost>> {
    let mut costs = jobs.iter().map(Job::measure).collect::<Result<Vec<_>>>()?;
    for _ in 1..runs {
        for (job, cost) in jobs.iter().zip(&mut costs).filter(|(_, cost)| cost.time <= SLOW) {
            *cost = cost.with(job.measure()?);
        }
    }
    Ok(costs)
}
