//! The recorder and the launcher as programs, without the other stages.

#![allow(clippy::unwrap_used)]

mod launcher;
mod recorder;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

/// A folder to run in, which holds one program away from its siblings.
struct Sandbox(TempDir);

impl Sandbox {
    /// A link and not a copy: a file that was just written can still be open in another test's child,
    /// and then cannot be run.
    fn with(program: &str) -> Sandbox {
        let sandbox = Sandbox(TempDir::new_in(Path::new(program).parent().unwrap()).unwrap());
        fs::hard_link(program, sandbox.path("program")).unwrap();
        sandbox
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.path("program"));
        command.args(args).current_dir(self.0.path()).env("PATH", self.path("on-path"));
        command.env("PERF_BUILDID_DIR", self.0.path().with_file_name("test-build-ids"));
        command
    }

    fn run(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }
}

#[track_caller]
fn assert_one_error(output: &Output, part: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains(part) && message.lines().count() == 1, "{message}");
    assert_eq!(output.status.code(), Some(1));
}
