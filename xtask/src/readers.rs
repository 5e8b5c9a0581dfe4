//! Installs the programs that read the exports.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;
use crate::tools::{self, NODE, Tool};
use crate::web::NPM;
use crate::workspace;

const GO: Tool = Tool { program: "go", package: "golang-go" };
const PIP: Tool = Tool { program: "pip3", package: "python3-pip" };
pub const PACKAGES: [Tool; 4] = [GO, PIP, NODE, NPM];
const DUCKDB_VERSION: &str = "2.0.1";
const FIREFOX_PROFILER_VERSION: &str = "0.10.0";

/// Gives the variables that the tests need. [`PACKAGES`] must be installed.
pub fn prepare() -> Result<Vec<(&'static str, PathBuf)>> {
    Ok(vec![
        ("PERFPIPE_PPROF", pprof()?),
        ("PERFPIPE_DUCKDB", duckdb()?),
        ("PERFPIPE_FIREFOX_PROFILER", firefox_profiler()?),
    ])
}

/// The program behind `go tool pprof`. Newer versions of Go compile it when it is first asked for, which
/// would otherwise happen again in the empty home folder of each test.
pub fn pprof() -> Result<PathBuf> {
    tools::install(&[GO])?;
    Ok(Command::new("go").args(["tool", "-n", "pprof"]).read()?.trim().into())
}

fn duckdb() -> Result<PathBuf> {
    let folder = workspace::output_folder(&format!("tools/duckdb-{DUCKDB_VERSION}"))?;
    let program = folder.join("duckdb_cli/duckdb");
    if !program.exists() {
        let mut pip = Command::new("pip3");
        pip.args(["install", "--no-deps", "--only-binary=:all:", "--target"]).arg(&folder);
        pip.arg(format!("duckdb-cli=={DUCKDB_VERSION}")).read()?;
    }
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).context("DuckDB was not installed")?;
    Ok(program)
}

/// The Firefox Profiler's own code, with a command line in place of its page.
fn firefox_profiler() -> Result<PathBuf> {
    let folder = workspace::output_folder(&format!("tools/firefox-profiler-{FIREFOX_PROFILER_VERSION}"))?;
    let program = folder.join("node_modules/.bin/profiler-cli");
    if !program.exists() {
        let mut npm = Command::new("npm");
        npm.args(["install", "--no-save", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"])
            .arg(&folder);
        npm.arg(format!("@firefox-devtools/profiler-cli@{FIREFOX_PROFILER_VERSION}")).read()?;
    }
    Ok(program)
}
