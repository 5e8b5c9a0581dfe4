//! Lints the flame graph's page, and installs what drives the browsers that test it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;

use crate::process::Run;
use crate::tools::{NODE, Tool};
use crate::workspace;

pub const CHROMIUM: Tool = Tool { program: "chromium", package: "chromium" };
pub const FIREFOX: Tool = Tool { program: "firefox-esr", package: "firefox-esr" };
pub const NPM: Tool = Tool { program: "npm", package: "npm" };
pub const PACKAGES: [Tool; 4] = [NODE, NPM, CHROMIUM, FIREFOX];
const MODULES: &str = "typescript@5.9.3 eslint@9.39.1 @eslint/js@9.39.1 puppeteer-core@24.43.1";
const PAGE: &str = "report/views/src/flame/page";
pub const DRIVER: &str = "tests/suite/flame";

/// [`PACKAGES`] must be installed.
pub fn lint() -> Result<()> {
    let modules = install_modules()?;
    let linter = |name: &str| {
        let mut command = Command::new(modules.join(".bin").join(name));
        command.current_dir(workspace::root()).env("NODE_PATH", &modules);
        command
    };
    linter("tsc").args(["--project", PAGE]).run()?;
    linter("eslint").args(["--config", &format!("{DRIVER}/eslint.config.cjs"), PAGE, DRIVER]).run()
}

/// Gives their `node_modules`.
pub fn install_modules() -> Result<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let folder = workspace::output_folder("tools/web")?;
    let installed = folder.join("installed");
    if fs::read_to_string(&installed).ok().as_deref() != Some(MODULES) {
        Command::new("npm")
            .args(["install", "--no-save", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"])
            .arg(&folder)
            .args(MODULES.split(' '))
            .run()?;
        fs::write(installed, MODULES)?;
    }
    Ok(folder.join("node_modules"))
}
