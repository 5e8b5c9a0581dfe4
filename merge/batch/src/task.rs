//! Runs report on one recording, or on one shard of it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use perfpipe_common::profile::is_profile;
use perfpipe_common::text::{printable, printable_path};
use perfpipe_system::Destination;

use crate::parts::Parts;
use crate::plan::{Plan, Task};
use crate::{Voice, recordings};

/// Finds a mistake in the flags once, before a thousand jobs do.
pub fn check_flags(report: &Path, flags: &[OsString]) -> Result<()> {
    for flag in flags.iter().map(|flag| flag.as_bytes()) {
        let name = flag.split(|&byte| byte == b'=').next().unwrap_or_default();
        let is_ours = [&b"--input"[..], b"--output", b"--format", b"--shard"].contains(&name)
            || matches!(flag, [b'-', b'i' | b'o', ..]);
        ensure!(!is_ours, "batch sets report's {} itself: leave it out", printable(name));
    }
    // Report reads its flags from left to right, so it gets to the last only if the others are sound.
    let trial = Command::new(report).args(flags).arg("--help").stdin(Stdio::null()).output();
    let trial = trial.with_context(|| format!("cannot run {}", printable_path(report)))?;
    let complaint = trial.stderr.split(|&byte| byte == b'\n').next().unwrap_or_default();
    ensure!(
        trial.status.success(),
        "report refuses the flags after `--`: {}: see `perfpipe help report`",
        printable(complaint.strip_prefix(b"error: ").unwrap_or(complaint))
    );
    Ok(())
}

/// Runs all that is due. What fails is left for the sum to name.
pub fn run_here(plan: &Plan, parts: &Parts, at_once: usize, cores: usize) {
    let (tasks, next) = (plan.due().collect::<Vec<_>>(), AtomicUsize::new(0));
    let workers = at_once.min(tasks.len());
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Some(task) = tasks.get(next.fetch_add(1, Ordering::Relaxed)) {
                    run(plan, task, parts, cores.div_ceil(workers));
                }
            });
        }
    });
}

/// Gives whether the part is there now. If not, the task's log says why.
pub fn run(plan: &Plan, task: &Task, parts: &Parts, threads: usize) -> bool {
    // A job that Slurm has requeued goes through its share again.
    if parts.profile(&task.part).exists() {
        return true;
    }
    let outcome = File::create(parts.log(&task.part)).and_then(|mut log| {
        analyse(plan, task, parts, threads, &log).or_else(|error| writeln!(log, "{error:#}").map(|()| false))
    });
    outcome.unwrap_or_else(|error| {
        Voice::ALOUD.say(format!("cannot write {}: {error}", printable_path(&parts.log(&task.part))));
        false
    })
}

/// Gives false if report has failed and said why.
fn analyse(plan: &Plan, task: &Task, parts: &Parts, threads: usize, log: &File) -> Result<bool> {
    let path = parts.profile(&task.part);
    let cannot_write = || format!("cannot write {}", printable_path(&path));
    let part = Destination::create(&path, Destination::SHARED).with_context(cannot_write)?;
    let mut input = OsString::from("--input=");
    input.push(&task.recording);

    check_unchanged(task)?;
    let status = Command::new(&plan.report)
        .arg(format!("--jobs={threads}"))
        .args(&plan.flags)
        .arg(input)
        .args(task.shard.iter().map(|shard| format!("--shard={shard}")))
        .args(["--format=profile", "--output=-"])
        .stdin(Stdio::null())
        .stdout(part.file().try_clone()?)
        .stderr(log.try_clone()?)
        .status()
        .with_context(|| format!("cannot run {}", printable_path(&plan.report)))?;
    if let Some(signal) = status.signal() {
        bail!("report was killed by signal {signal}");
    }
    if !status.success() {
        ensure!(log.metadata()?.len() > 0, "report failed ({status})");
        return Ok(false);
    }
    let mut start = [0; 8];
    ensure!(
        part.file().read_exact_at(&mut start, 0).is_ok() && is_profile(&start),
        "report wrote no profile: leave out the flag after `--` that asks for something else"
    );
    // The name of the part promises the recording as it was when the plan was made.
    check_unchanged(task)?;
    // Nor may a node that loses power leave the name without the content.
    part.file().sync_data().and_then(|()| part.publish()).with_context(cannot_write)?;
    Ok(true)
}

fn check_unchanged(task: &Task) -> Result<()> {
    let (stamp, _) = recordings::measure(&task.recording).context("cannot read it")?;
    ensure!(stamp == task.stamp, "it has changed since the run began: wait until its recorder has ended");
    Ok(())
}
