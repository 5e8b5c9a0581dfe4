//! Finds the profilers: ours, and the perfs that judge it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::needs;

/// A program that takes perf's commands and flags.
#[derive(Clone, Debug)]
pub struct Tool(PathBuf);

impl Tool {
    /// The launcher, freshly built, or else the one in the folder `PERFPIPE_BIN_DIR`.
    pub fn perfpipe() -> Tool {
        static FOLDER: LazyLock<PathBuf> =
            LazyLock::new(|| needs::path_in("PERFPIPE_BIN_DIR").unwrap_or_else(build_stages));
        Tool(FOLDER.join("perfpipe"))
    }

    /// The system's perf, whose answers count as right. The tests are written against 6.1.
    pub fn perf() -> Tool {
        Tool("perf".into())
    }

    /// perf 7.2 or later, which `cargo xtask test` fetches. Without one, the test is reported as skipped.
    pub fn new_perf() -> Option<Tool> {
        let path = needs::path_in("PERFPIPE_NEW_PERF");
        needs::holds(path.is_some(), "PERFPIPE_NEW_PERF to name perf 7.2 or later");
        path.map(Tool)
    }

    /// The program, as a path or as a name on the PATH.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// Cargo builds a package's binaries only for that package's own tests, so without this a test could
/// run a stale stage.
fn build_stages() -> PathBuf {
    let this_test = env::current_exe().expect("the test has a path");
    let folder = this_test.ancestors().nth(2).expect("the test is in TARGET/PROFILE/deps");
    let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
    let build = Command::new(env!("CARGO"))
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .args(["build", "--quiet", "--profile"])
        .arg(profile)
        .arg("--target-dir")
        .arg(folder.parent().expect("the test is in TARGET/PROFILE/deps"))
        .output()
        .expect("cargo starts");
    assert!(build.status.success(), "the stages do not build:\n{}", String::from_utf8_lossy(&build.stderr));
    folder.to_owned()
}
