//! What some tests need of the machine. A test that lacks it says so and returns; with `CI` set it
//! fails instead, so that no check goes missing unseen.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

/// Gives `is_met` back, after reporting the test as skipped if it is false.
pub fn holds(is_met: bool, need: &str) -> bool {
    if !is_met {
        assert!(
            env::var_os("CI").is_none_or(|ci| ci.is_empty()),
            "in CI no test is skipped: it needs {need}"
        );
        let line = format!("SKIPPED {}: it needs {need}\n", thread::current().name().unwrap_or("a test"));
        // The harness hides what `eprintln!` says in a test that passes.
        _ = io::stderr().write_all(line.as_bytes());
    }
    is_met
}

/// A file or folder of the test data: other people's recordings, which are kept outside the project.
pub fn testdata(name: &str) -> Option<PathBuf> {
    // `cargo xtask test` runs these tests once more without the data, as a fresh clone would.
    if let Some((folder, test)) = path_in("PERFPIPE_TESTDATA_USERS").zip(thread::current().name()) {
        fs::write(folder.join(test), "").expect("the folder can be written");
    }
    let path = path_in("PERFPIPE_TESTDATA").map(|folder| folder.join(name)).filter(|path| path.exists());
    holds(path.is_some(), &format!("PERFPIPE_TESTDATA to name a folder with `{name}`"));
    path
}

/// `inferno-collapse-perf`, which `cargo xtask test` installs.
pub fn inferno() -> Option<PathBuf> {
    let path = path_in("PERFPIPE_INFERNO");
    holds(path.is_some(), "PERFPIPE_INFERNO to name inferno-collapse-perf");
    path
}

/// A Go that has profile-guided builds, which `cargo xtask test` fetches.
pub fn new_go() -> Option<PathBuf> {
    let path = path_in("PERFPIPE_NEW_GO");
    holds(path.is_some(), "PERFPIPE_NEW_GO to name the `go` of Go 1.21 or later");
    path
}

/// `samply`, which `cargo xtask test` installs.
pub fn samply() -> Option<PathBuf> {
    let path = path_in("PERFPIPE_SAMPLY");
    holds(path.is_some(), "PERFPIPE_SAMPLY to name samply");
    path
}

/// cargo-flamegraph's `flamegraph`, which `cargo xtask test` installs.
pub fn flamegraph() -> Option<PathBuf> {
    let path = path_in("PERFPIPE_FLAMEGRAPH");
    holds(path.is_some(), "PERFPIPE_FLAMEGRAPH to name flamegraph");
    path
}

/// The folder in which `cargo xtask test` has built the recorder for aarch64.
pub fn aarch64_stages() -> Option<PathBuf> {
    let path = path_in("PERFPIPE_AARCH64_DIR");
    holds(path.is_some(), "PERFPIPE_AARCH64_DIR to name a folder with perfpipe-record for aarch64");
    path
}

/// What `cargo xtask test` has fetched and named in this variable.
pub fn fetched(variable: &str) -> Option<PathBuf> {
    let path = path_in(variable);
    holds(path.is_some(), &format!("{variable}, which `cargo xtask test` sets on Debian"));
    path
}

/// A program that runs its arguments as a command, with tracefs mounted for that command alone.
pub fn tracefs() -> Option<&'static str> {
    const WITH_TRACEFS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/with_tracefs.sh");
    let trial =
        Command::new(WITH_TRACEFS).args(["test", "-d", "/sys/kernel/tracing/events/syscalls"]).output();
    let works = trial.is_ok_and(|output| output.status.success());
    holds(works, "root, and a kernel with tracepoints for system calls").then_some(WITH_TRACEFS)
}

/// The folder into which `cargo xtask test` unpacks Slurm and sshd, and the right to run them in namespaces.
pub fn cluster() -> Option<PathBuf> {
    let trial = Command::new("unshare").args("--net --uts --mount --pid --fork true".split(' ')).output();
    let may_unshare = trial.is_ok_and(|output| output.status.success());
    let path = path_in("PERFPIPE_CLUSTER").filter(|_| may_unshare);
    holds(path.is_some(), "root, and PERFPIPE_CLUSTER to name a folder with Slurm's and sshd's packages");
    path
}

/// The right to mount, and to give files away.
pub fn root() -> bool {
    holds(rustix::process::geteuid().is_root(), "root")
}

/// A machine whose programs run in the guest.
pub fn x86_64() -> bool {
    holds(cfg!(target_arch = "x86_64"), "an x86_64 machine")
}

/// The system from whose mirror the guests take their kernels.
pub fn debian() -> bool {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    holds(release.lines().any(|line| line == "ID=debian"), "Debian, whose kernels the guests boot")
}

/// The right to sample the kernel, and to see its addresses.
pub fn kernel_samples() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let is_open =
        read("/proc/sys/kernel/perf_event_paranoid").trim().parse().is_ok_and(|level: i32| level < 2);
    let shows_addresses = read("/proc/kallsyms").lines().any(|line| !line.starts_with("0000000000000000"));
    let may_sample = is_open || rustix::process::geteuid().is_root();
    holds(may_sample && shows_addresses, "root, or perf_event_paranoid below 2 and kptr_restrict at 0")
}

/// A kernel that runs 32-bit x86 programs. `cargo xtask test` installs their libraries.
pub fn x86_32_bit() -> bool {
    let runs = Command::new("/lib/ld-linux.so.2").arg("--version").output();
    holds(runs.is_ok_and(|output| output.status.success()), "an x86 machine that runs 32-bit programs")
}

/// The arguments with which `unshare` runs a command alone in a PID namespace, with a `/proc` to match.
pub fn pid_namespace() -> Option<&'static str> {
    let works = |options: &&str| {
        let trial = Command::new("unshare").args(options.split(' ')).arg("true").output();
        trial.is_ok_and(|output| output.status.success())
    };
    let options = ["--pid --kill-child --mount-proc", "--map-root-user --pid --kill-child --mount-proc"];
    let working = options.into_iter().find(works);
    holds(working.is_some(), "the right to make a PID namespace");
    working
}

/// The path in a variable, made absolute because commands run in scratch folders.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}
