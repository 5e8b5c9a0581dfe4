//! Installs the programs that the tests and benchmarks run, where they are missing.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, is_root};
use crate::workspace;

/// A program, and the Debian packages that it needs.
#[derive(Clone, Copy)]
pub struct Tool {
    pub program: &'static str,
    pub package: &'static str,
}

pub const PERF: Tool = Tool { program: "perf", package: "linux-perf" };
pub const C_COMPILER: Tool = Tool { program: "cc", package: "build-essential" };
pub const CPP_COMPILER: Tool = Tool { program: "c++", package: "build-essential" };
pub const SHELLCHECK: Tool = Tool { program: "shellcheck", package: "shellcheck" };
pub const PYTHON: Tool = Tool { program: "python3", package: "python3" };
pub const FLAKE8: Tool = Tool { program: "flake8", package: "flake8" };
pub const MYPY: Tool = Tool { program: "mypy", package: "mypy" };
pub const ARM_COMPILER: Tool =
    Tool { program: "aarch64-linux-gnu-gcc", package: "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" };
pub const ARM_EMULATOR: Tool = Tool { program: "qemu-aarch64", package: "qemu-user" };
/// For the tests of linkers and debug files.
pub const FOR_SYMBOLS: [Tool; 7] = [
    Tool { program: "ld.lld", package: "lld" },
    Tool { program: "mold", package: "mold" },
    Tool { program: "dwz", package: "dwz" },
    Tool { program: "xz", package: "xz-utils" },
    Tool { program: "debuginfod", package: "debuginfod" },
    // `ip`, which is the one needed, does not answer to `--version`.
    Tool { program: "ss", package: "iproute2" },
    Tool { program: "aarch64-linux-gnu-g++", package: "g++-aarch64-linux-gnu" },
];
/// For the guests in which whole machines, and programs for aarch64, are recorded.
pub const FOR_GUEST: [Tool; 4] = [
    Tool { program: "qemu-system-aarch64", package: "qemu-system-arm" },
    Tool { program: "qemu-system-x86_64", package: "qemu-system-x86" },
    BUSYBOX,
    Tool { program: "cpio", package: "cpio" },
];
/// Programs that run perf.
pub const CLIENTS: [Tool; 2] = [
    Tool { program: "llvm-profgen-14", package: "llvm-14" },
    Tool { program: "perf2bolt-16", package: "bolt-16" },
];
const BUSYBOX: Tool = Tool { program: "busybox", package: "busybox-static" };
pub const NODE: Tool = Tool { program: "node", package: "nodejs" };
pub const TMUX: Tool = Tool { program: "tmux", package: "tmux" };
pub const FOR_CLUSTER: [Tool; 2] = [UNSHARE, Tool { program: "ssh", package: "openssh-client" }];
pub const UNSHARE: Tool = Tool { program: "unshare", package: "util-linux" };

impl Tool {
    fn is_missing(&self) -> bool {
        let question = match self.program {
            "busybox" => "--list",
            "tmux" | "ssh" => "-V",
            "go" => "version",
            _ => "--version",
        };
        !Command::new(self.program).arg(question).works()
    }

    fn package_here(&self) -> String {
        let is_ubuntu = || fs::read_to_string("/etc/os-release").is_ok_and(|text| text.contains("ubuntu"));
        if self.program == PERF.program && is_ubuntu() {
            // Ubuntu builds a perf for each kernel.
            return format!("linux-tools-{}", rustix::system::uname().release().to_string_lossy());
        }
        self.package.to_owned()
    }
}

pub fn install(tools: &[Tool]) -> Result<()> {
    let mut seen = BTreeSet::new();
    let missing: Vec<Tool> =
        tools.iter().copied().filter(|tool| seen.insert(tool.program) && tool.is_missing()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let programs = missing.iter().map(|tool| tool.program).collect::<Vec<_>>().join(", ");
    let advice = format!("install {programs} with this system's package manager, and try again");
    ensure!(Command::new("apt-get").arg("--version").works(), advice);
    eprintln!("Installing {programs}");
    update_lists().context(advice.clone())?;
    let packages = missing.iter().map(Tool::package_here).collect::<Vec<_>>().join(" ");
    apt_get()
        .args(["install", "--yes", "--no-install-recommends"])
        .args(packages.split(' '))
        .run()
        .context(advice.clone())?;
    ensure!(!missing.iter().any(Tool::is_missing), advice);
    Ok(())
}

/// Not by `gcc-multilib`, which conflicts with the cross compilers.
pub fn install_32_bit_libraries() -> Result<()> {
    const TARGET: &str = "i686-unknown-linux-gnu";
    if !cfg!(target_arch = "x86_64") {
        return Ok(());
    }
    // For a library that it lacks, the compiler gives the bare name or the 64-bit one.
    let library = Command::new("c++").args(["-m32", "-print-file-name=libstdc++.a"]).read()?;
    let has_headers =
        Command::new("cc").args("-m32 -fsyntax-only -include time.h -xc /dev/null".split(' ')).works();
    if !library.contains("/32/") || !has_headers {
        let version = Command::new("c++").arg("-dumpversion").read()?;
        let package = format!("lib32stdc++-{}-dev", version.trim());
        let advice =
            "install the 32-bit C and C++ libraries with this system's package manager, and try again";
        update_lists().context(advice)?;
        apt_get()
            .args(["install", "--yes", "--no-install-recommends", "libc6-dev-i386", &package])
            .run()
            .context(advice)?;
    }
    let folder = Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]).read()?;
    if !PathBuf::from(folder.trim()).exists() {
        Command::new("rustup").args(["target", "add", TARGET]).run()?;
    }
    Ok(())
}

/// Gives a folder into which Slurm, munge and sshd are unpacked. Installing them would start their
/// daemons, now and at every boot. Only their libraries are installed. [`FOR_CLUSTER`] must be.
pub fn cluster() -> Result<PathBuf> {
    const PACKAGES: [&str; 5] = ["munge", "slurmctld", "slurmd", "slurm-client", "openssh-server"];
    const ADVICE: &str = "the tests of many machines take Slurm and sshd from Debian's or Ubuntu's packages";
    let root = workspace::output_folder("tools/cluster")?;
    // The folder can outlast the libraries, as in a cache of CI.
    let finished = root.join("finished");
    if finished.exists() && Command::new(root.join("usr/sbin/munged")).arg("-V").works() {
        return Ok(root);
    }
    eprintln!("Unpacking {}", PACKAGES.join(", "));
    fs::remove_dir_all(&root)?;
    let downloads = workspace::output_folder("tools/cluster/packages")?;
    update_lists().context(ADVICE)?;
    Command::new("apt-get").arg("download").args(PACKAGES).current_dir(&downloads).read().context(ADVICE)?;
    let mut libraries = Vec::new();
    for entry in fs::read_dir(&downloads)? {
        let package = entry?.path();
        Command::new("dpkg-deb").arg("--extract").arg(&package).arg(&root).run()?;
        let needs = Command::new("dpkg-deb").arg("--field").arg(&package).arg("Depends").read()?;
        let is_library = |need: &&str| need.starts_with("lib") || need.contains("-plugins");
        libraries.extend(needs.split(',').map(str::trim).filter(is_library).map(str::to_owned));
    }
    apt_get().args(["satisfy", "--yes", "--no-install-recommends"]).args(libraries).run().context(ADVICE)?;
    fs::write(finished, "")?;
    Ok(root)
}

/// Only the first call does anything.
fn update_lists() -> Result<()> {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.swap(true, Ordering::Relaxed) { Ok(()) } else { apt_get().arg("update").run() }
}

fn apt_get() -> Command {
    // Both programs take variables before the command to run.
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command
}

/// Installs rustfmt and clippy, which rustup's minimal profile leaves out.
pub fn install_rust_linters() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !workspace::cargo(subcommand).arg("--version").works() {
            Command::new("rustup").args(["component", "add", component]).run()?;
        }
    }
    Ok(())
}

/// How a tool is compiled.
#[derive(Clone, Copy)]
pub enum Build {
    /// Soon ready, for tests.
    Quick,
    /// For a fair race.
    Optimized,
}

/// Gives `inferno-collapse-perf`. Its licence (CDDL) is why it is only ever run, never linked.
pub fn inferno(build: Build) -> Result<PathBuf> {
    const PROGRAM: &str = "inferno-collapse-perf";
    let (folder, options) = match build {
        Build::Quick => ("tools/quick", "--debug --no-default-features --features cli"),
        Build::Optimized => ("tools/optimized", ""),
    };
    let root = workspace::output_folder(folder)?;
    let path = root.join("bin").join(PROGRAM);
    if !path.exists() {
        workspace::cargo(&format!("install --locked inferno@0.12.8 --bin {PROGRAM} {options} --root"))
            .arg(root)
            .envs(workspace::QUICK_BUILD)
            .run()?;
    }
    Ok(path)
}

/// Gives `flamegraph`, the part of cargo-flamegraph that runs a profiler.
pub fn flamegraph() -> Result<PathBuf> {
    quick_build("flamegraph", "0.6.11")
}

pub fn cargo_fuzz() -> Result<PathBuf> {
    quick_build("cargo-fuzz", "0.13.1")
}

fn quick_build(program: &str, version: &str) -> Result<PathBuf> {
    let root = workspace::output_folder("tools/quick")?;
    let path = root.join("bin").join(program);
    if !path.exists() {
        let mut install =
            workspace::cargo(&format!("install --locked --debug {program}@{version} --bin {program} --root"));
        install.arg(root).envs(workspace::QUICK_BUILD).run()?;
    }
    Ok(path)
}

/// Gives `samply`: conda-forge's build where micromamba can fetch it, because compiling it takes minutes.
pub fn samply(build: Build) -> Result<PathBuf> {
    const VERSION: &str = "0.13.1";
    let tools = workspace::output_folder("tools")?;
    let (folder, options) = match build {
        Build::Quick => ("quick", "--debug"),
        Build::Optimized => ("optimized", ""),
    };
    let (fetched, compiled) = (tools.join("samply"), tools.join(folder));
    let find =
        || [&fetched, &compiled].map(|root| root.join("bin/samply")).into_iter().find(|path| path.exists());
    if find().is_none() && !crate::conda::install_into(&fetched).arg(format!("samply={VERSION}")).works() {
        workspace::cargo(&format!("install --locked {options} samply@{VERSION} --root"))
            .arg(&compiled)
            .env("CARGO_PROFILE_DEV_DEBUG", "0")
            .run()?;
    }
    find().context("samply is still missing after it was installed")
}
