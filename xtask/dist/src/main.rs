//! Turns built programs into an installation, a tarball and a .deb. `cargo xtask install` and `dist` run it.

mod completions;
mod contents;
mod deb;
mod man;
mod notices;
mod places;
mod process;
mod topics;
mod tree;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;
use tempfile::TempDir;

use crate::tree::Tree;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Parser)]
enum Task {
    /// Install the programs of a folder, with all that goes with them, under a prefix
    Install { programs: PathBuf, prefix: PathBuf },
    /// Pack the same as a tarball and a .deb
    Pack {
        programs: PathBuf,
        output: PathBuf,
        /// How hard to compress
        #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u8).range(1..=9))]
        level: u8,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Install { programs, prefix } => install(&programs, &prefix),
        Task::Pack { programs, output, level } => pack(&programs, &output, level),
    };
    if let Err(error) = result {
        eprintln!("perfpipe-dist: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn install(programs: &Path, prefix: &Path) -> Result<()> {
    contents::gather(programs)?.write(prefix).context("name a folder that you may write to with --prefix")?;
    println!("Installed perfpipe {VERSION} in {}", prefix.display());
    let bin = prefix.join("bin");
    if !env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder == bin) {
        println!("Add {} to your PATH", bin.display());
    }
    Ok(())
}

fn pack(programs: &Path, output: &Path, level: u8) -> Result<()> {
    let tree = contents::gather(programs)?;
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    let workshop = TempDir::new_in(output)?;
    let publish = |package: PathBuf| -> Result<()> {
        let path = output.join(package.file_name().context("the package has no name")?);
        fs::rename(package, &path).with_context(|| format!("cannot write {}", path.display()))?;
        println!("Wrote {}", path.display());
        Ok(())
    };
    publish(tarball(&tree, workshop.path(), level)?)?;
    if deb::can_be_built() {
        publish(deb::build(tree, workshop.path(), level)?)
    } else {
        eprintln!("No .deb was made: that needs Debian or a system like it, with the package dpkg-dev");
        Ok(())
    }
}

fn tarball(tree: &Tree, workshop: &Path, level: u8) -> Result<PathBuf> {
    let name = format!("perfpipe-{VERSION}-{}-linux", env::consts::ARCH);
    tree.write(&workshop.join(&name))?;
    let file = format!("{name}.tar.gz");
    process::output(
        Command::new("tar")
            .current_dir(workshop)
            .args(["--create", "--sort=name", "--owner=root:0", "--group=root:0"])
            .arg(format!("--use-compress-program=gzip -n -{level}"))
            .args(["--file", &file, &name]),
    )?;
    Ok(workshop.join(file))
}

/// The checkout that this program was built from.
fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("it lies in the workspace's xtask")
}
