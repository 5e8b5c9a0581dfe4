//! A folder that stands in for `/proc`, `/sys` and `/lib/modules`.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use perfpipe_synth::{Options, Roots, Summary, Target, synthesize};
use perfpipe_system::Destination;
use tempfile::TempDir;

use crate::described::Described;

pub const ONE_MAP: &[u8] = b"1000-3000 r-xp 00001000 08:01 77 /nowhere/app\n";

pub struct FakeSystem {
    root: TempDir,
    pub options: Options,
}

impl FakeSystem {
    pub fn new() -> FakeSystem {
        let root = TempDir::new().unwrap();
        let [proc, sys, modules, out] = ["proc", "sys", "modules", "out"].map(|name| root.path().join(name));
        [&proc, &out].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let options = Options {
            data: false,
            target: Target::All,
            descendants: false,
            identifies: false,
            kernel: false,
            jobs: NonZeroUsize::MIN,
            temporary_folder: out,
            roots: Roots { proc, sys, modules },
        };
        FakeSystem { root, options }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Adds a sleeping child of process 1, which has one thread.
    pub fn process(&self, pid: i32, name: &[u8], maps: &[u8]) {
        self.stat(pid, name, 'S', 0, 1);
        self.thread(pid, pid, name, maps);
    }

    pub fn stat(&self, pid: i32, name: &[u8], state: char, flags: u32, threads: u32) {
        let rest = format!(") {state} 1 1 1 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 {threads} 0 5 0 0\n");
        self.write(
            &format!("proc/{pid}/stat"),
            [format!("{pid} (").as_bytes(), name, rest.as_bytes()].concat(),
        );
    }

    /// Unlike the real `/proc`, this one lists the thread's own folder, so name a target when using it.
    pub fn thread(&self, pid: i32, tid: i32, name: &[u8], maps: &[u8]) {
        self.write(&format!("proc/{pid}/task/{tid}/comm"), [name, b"\n"].concat());
        self.write(&format!("proc/{tid}/status"), format!("Name:\tx\nTgid:\t{pid}\nPid:\t{tid}\n"));
        self.write(&format!("proc/{tid}/maps"), maps);
    }

    pub fn try_run(&self, output: &Path) -> Result<Summary> {
        let destination = Destination::create(output, Destination::PRIVATE)?;
        let summary = synthesize(&self.options, &destination)?;
        destination.publish()?;
        Ok(summary)
    }

    pub fn run(&self) -> (Described, Summary) {
        let output = self.path("out/tasks.data");
        let summary = self.try_run(&output).unwrap();
        (Described::read(&output), summary)
    }

    pub fn error(&self) -> String {
        format!("{:#}", self.try_run(&self.path("out/tasks.data")).unwrap_err())
    }

    /// The names in the folder that holds the output and the temporary files.
    pub fn outputs(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("out")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}
