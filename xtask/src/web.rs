//! Lints the flame graph's page, and names the browser that tests it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::tools::{NODE, Tool};
use crate::workspace;

pub const CHROMIUM: Tool = Tool { program: "chromium", package: "chromium" };
pub const NPM: Tool = Tool { program: "npm", package: "npm" };
pub const PACKAGES: [Tool; 3] = [NODE, NPM, CHROMIUM];
const LINTERS: &str = "typescript@5.9.3 @types/node@20.19.25 eslint@9.39.1 @eslint/js@9.39.1";
const PAGE: &str = "report/views/src/flame/page";
const DRIVER: &str = "tests/suite/flame";

/// [`PACKAGES`] must be installed.
pub fn lint() -> Result<()> {
    let modules = install_linters()?;
    let linter = |name: &str| {
        let mut command = Command::new(modules.join(".bin").join(name));
        command.current_dir(workspace::root()).env("NODE_PATH", &modules);
        command
    };
    for project in [PAGE, DRIVER] {
        linter("tsc").args(["--project", project, "--typeRoots"]).arg(modules.join("@types")).run()?;
    }
    linter("eslint").args(["--config", &format!("{DRIVER}/eslint.config.cjs"), PAGE, DRIVER]).run()
}

/// Gives their `node_modules`.
fn install_linters() -> Result<PathBuf> {
    let folder = workspace::output_folder("tools/web")?;
    let installed = folder.join("installed");
    if fs::read_to_string(&installed).ok().as_deref() != Some(LINTERS) {
        Command::new("npm")
            .args(["install", "--no-save", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"])
            .arg(&folder)
            .args(LINTERS.split(' '))
            .run()?;
        fs::write(installed, LINTERS)?;
    }
    Ok(folder.join("node_modules"))
}
