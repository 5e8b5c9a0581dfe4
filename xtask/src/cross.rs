//! Compiles for aarch64: the recorder for the tests' guest, and as `cargo xtask cross` a check of the whole
//! workspace with its tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::conda;
use crate::process::Run;
use crate::tools::{self, ARM_COMPILER, Tool};
use crate::workspace;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const ARM_CPP_COMPILER: Tool = Tool { program: "aarch64-linux-gnu-g++", package: "g++-aarch64-linux-gnu" };

pub fn check() -> Result<()> {
    // Even a check runs the build scripts, which compile zstd, mimalloc and OpenCSD.
    if !cfg!(target_arch = "aarch64") {
        tools::install(&[ARM_COMPILER, ARM_CPP_COMPILER])?;
    }
    cargo_for_target()?
        .args(["check", "--workspace", "--all-targets", "--locked", "--target", TARGET, "--target-dir"])
        // Another compiler's output would replace that of the usual one.
        .arg(workspace::output_folder("cross")?)
        .run()
}

/// Builds `perfpipe-record`, and gives its folder. [`ARM_COMPILER`] must be installed.
pub fn recorder() -> Result<PathBuf> {
    let folder = workspace::output_folder("cross")?;
    cargo_for_target()?
        .args(["build", "--quiet", "--locked", "--package", "perfpipe-record", "--bin", "perfpipe-record"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&folder)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", ARM_COMPILER.program)
        .envs(workspace::QUICK_BUILD)
        // The guest compresses nothing, and optimizing zstd would take much of the time.
        .args(["--config", "profile.dev.package.zstd-sys.opt-level=0"])
        .run()?;
    Ok(folder.join(TARGET).join("debug"))
}

/// A cargo whose compiler has the target's standard library.
fn cargo_for_target() -> Result<Command> {
    let library = Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]).read()?;
    if Path::new(library.trim()).exists() || Command::new("rustup").args(["target", "add", TARGET]).works() {
        return Ok(workspace::cargo(""));
    }
    ensure!(conda::is_there(), "install Rust's standard library for {TARGET}, and try again");
    let programs = fetch_oldest_rust()?.join("bin");
    let mut cargo = Command::new(programs.join("cargo"));
    cargo.current_dir(workspace::root()).env("RUSTC", programs.join("rustc"));
    Ok(cargo)
}

/// conda-forge's build of the oldest Rust that the workspace supports.
fn fetch_oldest_rust() -> Result<PathBuf> {
    const VERSION: &str = env!("CARGO_PKG_RUST_VERSION");
    let root = workspace::output_folder("tools")?.join(format!("rust-{VERSION}"));
    if !root.join("lib/rustlib").join(TARGET).exists() {
        conda::install_into(&root)
            .args([format!("rust={VERSION}"), format!("rust-std-{TARGET}={VERSION}")])
            .run()?;
    }
    Ok(root)
}
