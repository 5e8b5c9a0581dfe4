//! The flags for what to sample.

use anyhow::{Result, ensure};
use clap::Args;
use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::{Pid, Tid, Uid};
use perfpipe_events::Target;
use perfpipe_events::target::{find_user, process_of};

use super::values;

#[derive(Args, Debug)]
pub struct TargetArgs {
    /// Sample these running processes, with their descendants
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::task_id)]
    #[arg(conflicts_with_all = ["tid", "all_cpus", "cpu", "cgroup"], help_heading = "What to sample")]
    pid: Vec<i32>,
    /// Sample these running threads only
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', value_parser = values::task_id)]
    #[arg(conflicts_with_all = ["all_cpus", "cpu", "cgroup"], help_heading = "What to sample")]
    tid: Vec<i32>,
    /// Sample every CPU [default without a command]
    #[arg(short, long, help_heading = "What to sample")]
    all_cpus: bool,
    /// Sample all that runs on these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", help_heading = "What to sample")]
    cpu: Option<String>,
    /// Sample the running processes of this user, by name or number, with all that they start
    #[arg(short, long, value_name = "USER", value_parser = user, help_heading = "What to sample")]
    #[arg(conflicts_with_all = ["pid", "tid", "all_cpus", "cpu", "cgroup"])]
    uid: Option<Uid>,
}

impl TargetArgs {
    /// `None` if it is the command. `all_by_default` chooses every CPU if no flag says otherwise.
    pub fn target(&self, all_by_default: bool) -> Result<Option<Target>> {
        Ok(if !self.pid.is_empty() {
            // perf takes the id of any thread for its whole process.
            let pids = self.pid.iter().map(|&id| process_of(Tid(id)).unwrap_or(Pid(id)));
            Some(Target::Processes(distinct(pids)))
        } else if !self.tid.is_empty() {
            Some(Target::Threads(distinct(self.tid.iter().copied().map(Tid))))
        } else if let Some(uid) = self.uid {
            Some(Target::User(uid))
        } else if let Some(list) = &self.cpu {
            let cpus = parse_cpu_list(list)?;
            ensure!(!cpus.is_empty(), "-C names no CPU: write a list such as 0,2-5");
            Some(Target::Cpus(Some(cpus)))
        } else {
            (self.all_cpus || all_by_default).then_some(Target::Cpus(None))
        })
    }
}

fn user(text: &str) -> Result<Uid, &'static str> {
    find_user(text).ok_or("there is no such user: write a name that `id` knows, or a number")
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<T>>().into_iter().collect()
}
