//! Runs other programs, with errors that say which one failed.

use std::panic::resume_unwind;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;

    /// Gives the program's output. Its messages are shown only if it fails.
    fn read(&mut self) -> Result<String>;

    /// Whether the program exists and succeeds. Nothing is shown.
    fn works(&mut self) -> bool {
        self.read().is_ok()
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output().with_context(|| cannot_start(self))?;
        let messages = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed ({}):\n{}", line(self), output.status, messages.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Does both at once, and gives both results.
pub fn side_by_side<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
