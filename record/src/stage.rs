//! Another of perfpipe's programs, as a child.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use perfpipe_common::Tid;
use perfpipe_common::text::{printable, printable_path};
use rustix::fs::{MemfdFlags, memfd_create};

/// One running program. Dropping it ends the program.
#[derive(Debug)]
pub struct Stage {
    program: PathBuf,
    child: Child,
    stderr: File,
}

impl Stage {
    pub fn start(program: &Path, args: &[impl AsRef<str>], stdin: Stdio, stdout: Stdio) -> Result<Stage> {
        let (stderr, mut command) = (scratch_file("stderr")?, Command::new(program));
        // Ctrl-C ends the recording, which still needs the work of these: so it must not reach them.
        command.args(args.iter().map(AsRef::as_ref)).process_group(0);
        let child = command.stdin(stdin).stdout(stdout).stderr(stderr.try_clone()?).spawn();
        let child = child.with_context(|| format!("cannot run {}", printable_path(program)))?;
        Ok(Stage { program: program.to_owned(), child, stderr })
    }

    pub fn main_thread(&self) -> Tid {
        Tid(self.child.id() as i32)
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok()?
    }

    /// Gives what a program that succeeded printed.
    pub fn wait(&mut self) -> Result<Vec<u8>> {
        let (status, mut text) = (self.child.wait()?, Vec::new());
        self.stderr.rewind()?;
        self.stderr.read_to_end(&mut text)?;
        if status.success() {
            return Ok(text);
        }
        match text.trim_ascii().rsplit(|&byte| byte == b'\n').next().filter(|line| !line.is_empty()) {
            Some(last_line) => bail!("{}", printable(last_line)),
            None => bail!("{} ended with {status}", printable_path(&self.program)),
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A file in memory.
pub fn scratch_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC)?.into())
}
