//! The command line, and the order of the steps.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use perfpipe_common::text::{counted, printable_path};
use perfpipe_system::siblings;

use crate::parts::Parts;
use crate::plan::Plan;
use crate::slurm::{Queue, Request};
use crate::{AddUp, Voice, recordings, sum, task};

const EXAMPLES: &str = "\
Examples:
  srun perfpipe record -g -o 'run/%h.%r.data' ./app
  perfpipe batch run -o fleet.profile --wait                 run it again to do what is missing
  perfpipe batch run -o fleet.profile --sbatch=--time=10     with a flag for sbatch
  perfpipe batch run -o fleet.profile -- --label build=42    with flags for report";

/// The launcher offers `batch` as a command of its own, so the help of `merge` leaves it out.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// Turn a folder of recordings into one profile, as Slurm jobs or on local cores
    #[command(hide = true, override_usage = "perfpipe batch [OPTIONS] -o FILE FOLDER [-- REPORT FLAGS]", after_help = EXAMPLES)]
    Batch(BatchArgs),
    /// What the jobs of `batch` run
    #[command(hide = true)]
    BatchJob(JobArgs),
}

#[derive(Debug, Args)]
pub struct BatchArgs {
    /// Holds the recordings, at any depth
    folder: PathBuf,
    /// The profile to write. The work is kept in FILE.parts, which all nodes must see
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Wait for the jobs, and fail unless the profile is whole
    #[arg(long)]
    wait: bool,
    /// Use this machine's cores, even if it has Slurm
    #[arg(long, conflicts_with_all = ["sbatch", "array_size"])]
    local: bool,
    /// How many tasks run at once [default: one for each core, or as many as Slurm allows]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Cut each recording into this many tasks
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shards: u16,
    /// A flag for sbatch, as in --sbatch=--partition=short; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    sbatch: Vec<OsString>,
    /// The most jobs in the array, which then share the tasks [default: what MaxArraySize allows]
    #[arg(long, value_name = "N")]
    array_size: Option<NonZeroUsize>,
    /// Read recordings that another user owns
    #[arg(short, long)]
    force: bool,
    /// Print errors only
    #[arg(short, long)]
    quiet: bool,
    /// Flags for `perfpipe report`, such as --label, --symfs and filters
    #[arg(last = true, value_name = "REPORT FLAGS")]
    report_flags: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct JobArgs {
    parts: PathBuf,
    /// Do a share of the tasks, as one of this many jobs. Without it, add up the parts
    #[arg(long)]
    array_size: Option<NonZeroUsize>,
}

impl Command {
    /// Does what the arguments ask, and reports on standard error.
    pub fn run(&self, add_up: AddUp) -> ExitCode {
        let result = match self {
            Command::Batch(batch) => batch.run(add_up),
            Command::BatchJob(job) => job.run(add_up),
        };
        result.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
            Voice::ALOUD.say(format!("{error:#}"));
            ExitCode::FAILURE
        })
    }
}

impl BatchArgs {
    fn run(&self, add_up: AddUp) -> Result<()> {
        let voice = Voice { is_quiet: self.quiet };
        let report = std::path::absolute(siblings::find("report")?)?;
        task::check_flags(&report, &self.report_flags)?;
        sum::check_output(&self.output)?;
        let parts = Parts::of(&self.output);
        let recordings = recordings::find(&self.folder, parts.folder(), voice)?;
        let _lock = parts.create_and_lock()?;

        // Even a local run must not overtake jobs, whose sum would later replace its own.
        let queue = if self.local && !parts.plan().exists() { None } else { Queue::find(&parts)? };
        if let Some(queue) = &queue {
            self.await_earlier_jobs(queue, voice)?;
        }
        let flags: Vec<OsString> =
            self.report_flags.iter().cloned().chain(self.force.then(|| "-f".into())).collect();
        let plan = Plan::new(report, &flags, &self.output, &recordings, self.shards, &parts)?;
        let due = plan.due().count();
        if due == 0 {
            return sum::write(&plan, &parts, add_up, voice);
        }
        sum::set_aside(&self.output)?;
        // What an earlier attempt said must not pass for the reason why this one failed.
        plan.due().for_each(|task| parts.forget_messages(&task.part));
        let work = format!("{due} of {}", counted(plan.tasks.len(), "task"));

        let Some(queue) = queue.filter(|_| !self.local) else {
            let reason = if self.local { "" } else { ", which has no Slurm" };
            voice.say(format!("running {work} on this machine{reason}"));
            parts.forget_plan();
            task::run_here(&plan, &parts, self.jobs.map_or_else(cores, NonZeroUsize::get), cores());
            return sum::write(&plan, &parts, add_up, voice);
        };
        plan.save(&parts.plan())?;
        let request =
            Request { flags: &self.sbatch, tasks: due, array_size: self.array_size, at_once: self.jobs };
        let (array, adder) = queue.submit(&request, &parts)?;
        let output = printable_path(&self.output);
        voice.say(format!("submitted {work} as job {array}; job {adder} will add them up to {output}"));
        if !self.wait {
            return Ok(());
        }
        queue.await_empty()?;
        if self.output.exists() {
            sum::announce(&plan, &parts, voice);
            return Ok(());
        }
        // This meets whatever stopped the last job, and says it here.
        sum::write(&plan, &parts, add_up, voice)
    }

    fn await_earlier_jobs(&self, queue: &Queue, voice: Voice) -> Result<()> {
        let jobs = queue.jobs()?.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        if jobs.is_empty() {
            return Ok(());
        }
        ensure!(
            self.wait,
            "an earlier run for {} is still in Slurm's queue: pass --wait, or end it with `scancel {jobs}`",
            printable_path(&self.output)
        );
        voice.say(format!("waiting for the jobs of an earlier run: {jobs}"));
        queue.await_empty()
    }
}

impl JobArgs {
    fn run(&self, add_up: AddUp) -> Result<()> {
        let parts = Parts::at(self.parts.clone());
        let plan = Plan::load(&parts.plan())?;
        env::set_current_dir(&plan.start).with_context(|| {
            format!("cannot enter {}: start in a folder that all nodes see", printable_path(&plan.start))
        })?;
        let Some(array_size) = self.array_size else {
            return sum::write(&plan, &parts, add_up, Voice::ALOUD);
        };
        let number = |name| env::var(name).ok()?.parse::<usize>().ok();
        // A single job may be no array, and then has the number of whichever job submitted it.
        let index = number("SLURM_ARRAY_TASK_ID").unwrap_or(0) % array_size;
        // Not every cluster confines a job to the cores that it was given.
        let threads = number("SLURM_CPUS_ON_NODE").unwrap_or(usize::MAX).clamp(1, cores());
        let share = plan.due().skip(index).step_by(array_size.get());
        let failures = share.filter(|task| !task::run(&plan, task, &parts, threads)).count();
        ensure!(failures == 0, "{} failed", counted(failures, "task"));
        Ok(())
    }
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}
