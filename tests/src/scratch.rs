//! A folder of one test's own, in which its commands run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use tempfile::TempDir;

use crate::{Job, Tool};

/// Removed at the end, unless the test fails.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch(TempDir::with_prefix("perfpipe-test-").expect("a temporary folder can be made"))
    }
}

impl Scratch {
    /// Makes an empty folder.
    pub fn new() -> Scratch {
        Scratch::default()
    }

    /// Any program, with arguments that are separated by spaces.
    pub fn job(&self, program: impl AsRef<OsStr>, arguments: &str) -> Job {
        Job::new(self.folder(), program.as_ref()).args(arguments)
    }

    /// A command of this profiler.
    pub fn tool(&self, tool: &Tool, arguments: &str) -> Job {
        self.job(tool.path(), arguments)
    }

    /// A command of perfpipe.
    pub fn perfpipe(&self, arguments: &str) -> Job {
        self.tool(&Tool::perfpipe(), arguments)
    }

    /// A command of the system's perf.
    pub fn perf(&self, arguments: &str) -> Job {
        self.tool(&Tool::perf(), arguments)
    }

    /// Runs `TOOL record ARGUMENTS` with an event that every machine has. It leaves out perf's build-id
    /// cache and its thread for BPF events, which costs a second.
    #[track_caller]
    pub fn record(&self, tool: &Tool, arguments: &str) {
        self.tool(tool, "record -N --no-bpf-event -e cpu-clock").args(arguments).succeeds();
    }

    /// Where the folder is.
    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Where a file of this name is, or would be.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// The bytes of a file that must exist.
    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).expect("the file can be read")
    }

    /// Makes or replaces a file.
    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).expect("the file can be written");
    }

    /// The names in the folder, sorted.
    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder()).expect("the folder can be listed").flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
        names.sort();
        names
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("The test's files are kept in {}", self.folder().display());
        }
    }
}
