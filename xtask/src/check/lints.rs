//! Every lint but clippy, which runs as the code is built.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::tools::{FLAKE8, MYPY, PYTHON, SHELLCHECK, Tool};
use crate::{circles, web, workspace};

pub const LINTERS: [Tool; 4] = [SHELLCHECK, PYTHON, FLAKE8, MYPY];

/// The folders with programs and scripts that cargo knows nothing of.
const LOOSE_PROGRAMS: [&str; 7] = [
    ".ci",
    "docs/examples",
    "tests/machines",
    "tests/programs",
    "tests/released",
    "xtask",
    "xtask/workloads",
];

pub fn of_rust() -> Result<()> {
    workspace::cargo("fmt --all --check").run()?;
    circles::check(workspace::root())
}

pub fn of_other_languages() -> Result<()> {
    LOOSE_PROGRAMS.into_iter().try_for_each(of_loose_programs)?;
    ["docs/examples", "tests/programs/runtimes", "xtask/workloads"].into_iter().try_for_each(of_python)?;
    web::lint()
}

fn of_python(folder: &str) -> Result<()> {
    let folder = workspace::root().join(folder);
    // The width is that of rustfmt.toml.
    Command::new("flake8").arg("--max-line-length=110").arg(&folder).run()?;
    let cache = workspace::output_folder("tools/mypy")?;
    Command::new("mypy").args(["--strict", "--no-error-summary", "--cache-dir"]).arg(cache).arg(folder).run()
}

fn of_loose_programs(folder: &str) -> Result<()> {
    const STRICT: &[&str] = &["-fsyntax-only", "-Wall", "-Wextra", "-Werror"];
    const SHELL: (&str, &[&str]) = ("shellcheck", &["--external-sources"]);
    for entry in fs::read_dir(workspace::root().join(folder))? {
        let path = entry?.path();
        let (linter, options) = match path.extension().and_then(|ending| ending.to_str()) {
            Some("c") => ("cc", STRICT),
            Some("cc") => ("c++", STRICT),
            Some("rs") => ("rustfmt", &["--check", "--edition=2024"][..]),
            Some("sh") => SHELL,
            None if fs::read(&path).is_ok_and(|bytes| bytes.starts_with(b"#!")) => SHELL,
            _ => continue,
        };
        Command::new(linter).current_dir(workspace::root()).args(options).arg(path).run()?;
    }
    Ok(())
}
