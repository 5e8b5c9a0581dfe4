//! All that is asked of Slurm, through its own commands.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, iter, path, thread};

use anyhow::{Context, Result, anyhow, ensure};
use perfpipe_common::text::{printable, printable_path};

use crate::digest;
use crate::parts::Parts;

/// Slurm hands a script its arguments as they are, so no name is ever quoted or read by a shell.
const SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";
/// What Slurm's commands say on a machine that has them but belongs to no cluster.
const NOT_SET_UP: &str = "Could not establish a configuration source";
/// Every question loads the controller, so they get rarer as the wait gets longer.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(u32);

impl Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub struct Request<'a> {
    pub flags: &'a [OsString],
    pub tasks: usize,
    pub array_size: Option<NonZeroUsize>,
    pub at_once: Option<NonZeroUsize>,
}

/// The jobs for one output. They are known by their name, so there is no list of them to go stale.
pub struct Queue {
    job_name: String,
    max_array_size: usize,
}

impl Queue {
    /// Gives `None` without Slurm. One that does not answer is an error: the work is too much for a login node.
    pub fn find(parts: &Parts) -> Result<Option<Queue>> {
        let is_absent = |error: &anyhow::Error| {
            error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
                || error.to_string().contains(NOT_SET_UP)
        };
        let configuration = match ask(Command::new("scontrol").args(["show", "config"])) {
            Err(error) if is_absent(&error) => return Ok(None),
            answer => answer.map_err(|error| {
                let plan = printable_path(&parts.plan()).into_owned();
                let first = if parts.plan().exists() { format!("remove {plan} and ") } else { String::new() };
                anyhow!("{error:#}: try again later, or {first}pass --local")
            })?,
        };
        let job_name = format!("perfpipe-{:016x}", digest(fs::canonicalize(parts.folder())?));
        Ok(Some(Queue { job_name, max_array_size: max_array_size(&configuration) }))
    }

    /// Those that wait, run or are still ending. An array counts as one.
    pub fn jobs(&self) -> Result<Vec<JobId>> {
        let mut squeue = Command::new("squeue");
        // A user's preferences could hide jobs.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"SQUEUE_")) {
            squeue.env_remove(name);
        }
        let list = ask(squeue.args(["--noheader", "--all", "--format=%F", "--name", &self.job_name]))?;
        let mut jobs: Vec<JobId> =
            list.lines().filter_map(|line| line.trim().parse().ok().map(JobId)).collect();
        jobs.sort_unstable();
        jobs.dedup();
        Ok(jobs)
    }

    pub fn await_empty(&self) -> Result<()> {
        let start = Instant::now();
        let lost_sight = |error| anyhow!("{error:#}: the jobs go on, so run the same command again");
        while !self.jobs().map_err(lost_sight)?.is_empty() {
            thread::sleep((start.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE));
        }
        Ok(())
    }

    /// Gives the array, and the job that adds up its parts.
    pub fn submit(&self, request: &Request<'_>, parts: &Parts) -> Result<(JobId, JobId)> {
        let allowed = request.array_size.map_or(usize::MAX, NonZeroUsize::get).min(self.max_array_size);
        let size = request.tasks.min(allowed).max(1);
        let throttle = request.at_once.map(|count| format!("%{count}")).unwrap_or_default();
        // A cluster can have arrays turned off.
        let array = (allowed > 0).then(|| format!("--array=0-{}{throttle}", size - 1));
        let tasks =
            self.sbatch(request, parts, array, Some(format!("--array-size={size}"))).map_err(|error| {
                anyhow!("{error:#}: see --sbatch, or --array-size if the number of jobs is limited")
            })?;
        // After a failure too, so that the job names what is missing, and does not wait for ever.
        let adder = self.sbatch(request, parts, Some(format!("--dependency=afterany:{tasks}")), None);
        let adder = adder.map_err(|error| {
            anyhow!("{error:#}: job {tasks} goes on, so run the same command with --wait to add up its parts")
        })?;
        Ok((tasks, adder))
    }

    fn sbatch(
        &self,
        request: &Request<'_>,
        parts: &Parts,
        flag: Option<String>,
        argument: Option<String>,
    ) -> Result<JobId> {
        let folder = path::absolute(parts.folder())?;
        let script = folder.join("job.sh");
        fs::write(&script, SCRIPT).with_context(|| format!("cannot write {}", printable_path(&script)))?;
        let mut sbatch = Command::new("sbatch");
        sbatch.env_remove("SBATCH_ARRAY_INX").args(["--open-mode=append", "--output"]).arg(log_in(&folder));
        // Of two flags the later one counts.
        sbatch.args(request.flags).args(["--parsable", "--job-name", &self.job_name]).args(flag);
        let answer =
            ask(sbatch.arg(script).arg(env::current_exe()?).arg("batch-job").arg(folder).args(argument))?;
        // A site's plugins may print before it, and the cluster's name may follow.
        let id = answer.lines().next_back().and_then(|line| line.split(';').next()?.trim().parse().ok());
        id.map(JobId).context("sbatch gave no job id")
    }
}

/// Slurm fills in what follows a `%` anywhere in the path, unless it has a backslash, which it then drops.
/// So in a folder with either in its name, the jobs share one log.
fn log_in(folder: &Path) -> OsString {
    let folder = folder.as_os_str().as_bytes();
    let is_plain = !folder.iter().any(|byte| b"%\\".contains(byte));
    let escaped = folder.iter().flat_map(|&byte| iter::repeat_n(byte, if byte == b'\\' { 2 } else { 1 }));
    let name = if is_plain { "/slurm-%j.log" } else { "/\\slurm.log" };
    OsString::from_vec(escaped.chain(name.bytes()).collect())
}

/// From the output of `scontrol show config`.
fn max_array_size(configuration: &str) -> usize {
    const DEFAULT: usize = 1001;
    let setting = |name: &str| -> Option<usize> {
        let value = configuration.split_once(name)?.1.trim_start_matches([' ', '=']);
        value.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    };
    setting("MaxArraySize").unwrap_or(DEFAULT).min(setting("max_array_tasks").unwrap_or(usize::MAX))
}

fn ask(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let said: Vec<_> = output.stderr.trim_ascii().split(|&byte| byte == b'\n').map(printable).collect();
    ensure!(output.status.success(), "{program} failed ({})", said.join("; "));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lower_of_both_limits_bounds_an_array() {
        assert_eq!(max_array_size("MaxArraySize            = 0\nMaxJobCount = 9\n"), 0);
        assert_eq!(
            max_array_size("MaxArraySize = 4001\nSchedulerParameters = defer,max_array_tasks=50,x\n"),
            50
        );
    }
}
