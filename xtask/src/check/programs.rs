//! Runs the programs that hold the tests. cargo would run one at a time, and leave cores idle as each ends.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};

use super::summary::Summary;
use crate::process::{Run, cannot_start, side_by_side};
use crate::workspace;

/// It takes several times as long as all the others together.
const SUITE: &str = "tests/suite/main.rs";
/// More of its tests than cores run at once, because many wait: for a terminal, a signal or a guest.
const SUITE_TESTS_PER_CORE: usize = 2;

pub struct TestProgram {
    pub path: PathBuf,
    /// Its first file.
    pub source: PathBuf,
    /// The folder of its package.
    pub package: PathBuf,
}

impl TestProgram {
    /// As cargo would start it.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.current_dir(&self.package).env("CARGO_MANIFEST_DIR", &self.package);
        command
    }

    fn name(&self) -> String {
        self.source.strip_prefix(workspace::root()).unwrap_or(&self.source).display().to_string()
    }

    fn run(&self, command: &impl Fn(&TestProgram) -> Command) -> Result<Summary> {
        let tests =
            command(self).arg("--list").read()?.lines().filter(|line| line.ends_with(": test")).count();
        if tests == 0 {
            return Ok(Summary::default());
        }
        let (mut command, cores) = (command(self), thread::available_parallelism()?.get());
        // Not a pipe, which a server that a test left behind would keep open.
        let mut log = tempfile::tempfile()?;
        if self.name() == SUITE {
            command.arg(format!("--test-threads={}", cores * SUITE_TESTS_PER_CORE));
        } else {
            // Only the suite prints as it goes, or the lines would mingle.
            command.arg("--quiet").stdout(log.try_clone()?);
        }
        let status = command.stderr(log.try_clone()?).status().with_context(|| cannot_start(&command))?;
        let printed = contents(&mut log)?;
        println!("\n{}:\n{}\n", self.name(), printed.trim());
        let failed = if status.success() { Vec::new() } else { vec![format!("{} ({status})", self.name())] };
        Ok(Summary::of_program(tests, &printed, failed))
    }
}

/// Runs the suite, and beside it the others in turn. `command` adds arguments and variables.
pub fn run(programs: &[TestProgram], command: impl Fn(&TestProgram) -> Command + Sync) -> Result<Summary> {
    let in_turn = |is_suite: bool| {
        let chosen = programs.iter().filter(|program| (program.name() == SUITE) == is_suite);
        chosen.map(|program| program.run(&command)).collect::<Result<Vec<_>>>()
    };
    let (suite, others) = side_by_side(|| in_turn(true), || in_turn(false));
    Ok(suite?.into_iter().chain(others?).sum())
}

fn contents(file: &mut File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
