//! Installs the builds of Python, Java, node and .NET that the tests and the benchmark profile.

use std::path::PathBuf;

use anyhow::Result;

use crate::process::Run;
use crate::tools::{NODE, PYTHON, Tool};
use crate::{conda, workspace};

const JDK: Tool = Tool { program: "javac", package: "default-jdk-headless" };
pub const PACKAGES: [Tool; 3] = [PYTHON, JDK, NODE];
const OF_THE_SYSTEM: [&str; 3] = ["/usr/bin/python3", "/usr/bin/java", "/usr/bin/node"];
const USUAL: [&str; 3] = ["python=3.9", "dotnet-sdk=10", "python=3.15"];
const OTHERS: [&str; 11] = [
    "python=3.10",
    "python=3.11",
    "python=3.12",
    "python=3.13",
    "python=3.14",
    "python-freethreading=3.14",
    "openjdk=21",
    "openjdk=25",
    "nodejs=22",
    "nodejs=24",
    "nodejs=26",
];

/// Which of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Matrix {
    /// The system's own, the oldest and the newest Python, and a .NET.
    Usual,
    Whole,
}

/// The program of each. [`PACKAGES`] must be installed. Without micromamba, there are only the system's.
pub fn prepare(matrix: Matrix) -> Result<Vec<PathBuf>> {
    let others = OTHERS.into_iter().filter(|_| matrix == Matrix::Whole);
    let packages = others.chain(USUAL).filter(|_| conda::is_there()).map(from_conda_forge);
    OF_THE_SYSTEM.into_iter().map(|path| Ok(path.into())).chain(packages).collect()
}

/// Gives the package's main program.
pub fn from_conda_forge(package: &str) -> Result<PathBuf> {
    let folder = workspace::output_folder("tools/runtimes")?.join(package.replace('=', "-"));
    let program = folder.join(match package.split('=').next().unwrap_or_default() {
        "openjdk" => "bin/java",
        "nodejs" => "bin/node",
        "dotnet-sdk" => "lib/dotnet/dotnet",
        "py-spy" => "bin/py-spy",
        _ => "bin/python3",
    });
    if !program.exists() {
        conda::install_into(&folder).arg(package).read()?;
    }
    Ok(program)
}
