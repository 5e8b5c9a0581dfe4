//! For each parser, its seeds and the way to feed it.

pub mod events;
pub mod jit;
pub mod procfs;
pub mod profile;
pub mod recording;
pub mod tracepoints;
pub mod unwinder;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use perfpipe_common::profile::Fingerprint;
use perfpipe_tests::{Scratch, needs};

/// Runs one of report's `commands` on `input`, with no binaries but those in `symfs`. The input picks which.
fn report(commands: &[&str], input: &[u8], symfs: &Path, scratch: &Scratch) -> bool {
    scratch.write("input", input);
    let command = commands[(Fingerprint::of(input).0 % commands.len() as u128) as usize];
    let line = format!("perfpipe-report {command} -q -j1 -o /dev/null -i");
    let path = scratch.path("input");
    let paths = [path.as_os_str(), "--symfs".as_ref(), symfs.as_os_str()];
    let cli = perfpipe_report::Cli::try_parse_from(line.split_whitespace().map(OsStr::new).chain(paths));
    cli.expect("the command is one of report's").run().is_ok()
}

/// The files in a folder of the test data, in the order of their names.
fn testdata(folder: &str) -> Vec<PathBuf> {
    let entries = needs::testdata(folder).into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
