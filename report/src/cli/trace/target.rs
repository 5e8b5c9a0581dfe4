//! Whom `trace` follows, and how the recorder is told so.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::parent_id;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use perfpipe_common::{Pid, Tid};
use perfpipe_system::family;
use perfpipe_tools::Cpus;
use perfpipe_tools::trace::{Abi, FaultKind, Options, Tasks};

use super::EventArgs;

/// Programs that carry our own output to the screen, each line of which would cause another.
const RELAYS: [&str; 6] = ["sshd", "gnome-terminal", "konsole", "xterm", "tmux", "sudo"];

#[derive(Args, Debug)]
#[command(next_help_heading = "Whom to trace")]
pub struct TargetArgs {
    /// Every CPU, as happens anyway without a command or another target
    #[arg(short, long, conflicts_with = "input")]
    all_cpus: bool,
    /// These processes
    #[arg(short, long, value_name = "PID,…", value_delimiter = ',')]
    pid: Vec<i32>,
    /// These threads
    #[arg(short, long, value_name = "TID,…", value_delimiter = ',')]
    tid: Vec<i32>,
    /// The processes of this user
    #[arg(short, long, value_name = "USER", conflicts_with = "input")]
    uid: Option<String>,
    /// These CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// This cgroup
    #[arg(short = 'G', long, value_name = "NAME", conflicts_with = "input")]
    cgroup: Option<String>,
    /// Leave out these processes or threads
    #[arg(long, value_name = "PID,…", value_delimiter = ',')]
    filter_pids: Vec<i32>,
    /// Leave out the threads and children that start later
    #[arg(long, conflicts_with = "input")]
    no_inherit: bool,
    /// Leave out the processes that the target has started or will start
    #[arg(long, conflicts_with = "input")]
    no_descendants: bool,
    /// Start after so many milliseconds
    #[arg(short = 'D', long, value_name = "MS", conflicts_with = "input")]
    delay: Option<u32>,
    /// The size of each ring buffer
    #[arg(short, long, value_name = "SIZE", conflicts_with = "input")]
    mmap_pages: Option<String>,
    /// A command to start and trace. With another target, it only sets how long to trace
    #[arg(trailing_var_arg = true, help_heading = "Arguments", conflicts_with = "input")]
    command: Vec<OsString>,
}

impl TargetArgs {
    /// For a recording.
    pub fn recorded_tasks(&self) -> Result<Tasks> {
        Ok(Tasks {
            pids: self.pid.iter().copied().map(Pid).collect(),
            tids: self.tid.iter().copied().map(Tid).collect(),
            cpus: Cpus::parse(self.cpu.as_deref())?,
            left_out: self.filter_pids.iter().copied().map(Pid).collect(),
        })
    }

    /// Live, the kernel has chosen already, and has added the targets' children.
    pub fn live_tasks(&self) -> Tasks {
        let mut left_out: Vec<Pid> = self.filter_pids.iter().copied().map(Pid).collect();
        if self.may_include_us() {
            left_out.push(Pid(std::process::id() as i32));
            left_out.extend(rest_of_pipeline());
            left_out.extend(relays().filter(|relay| !self.pid.contains(&relay.0)));
        }
        Tasks { left_out, ..Tasks::default() }
    }

    fn may_include_us(&self) -> bool {
        let names_tasks = !self.pid.is_empty() || !self.tid.is_empty();
        let is_wide = self.all_cpus || self.cpu.is_some() || self.cgroup.is_some() || self.command.is_empty();
        let (named, parent) = (Vec::from_iter(self.pid.iter().copied().map(Pid)), Pid(parent_id() as i32));
        let names_ancestor =
            named.contains(&parent) || family::descendants(Path::new("/proc"), &named).contains(&parent);
        self.uid.is_some() || (is_wide && !names_tasks) || names_ancestor
    }

    /// The recorder's flags for the target.
    pub fn words(&self) -> Vec<OsString> {
        let list = |ids: &[i32]| ids.iter().map(i32::to_string).reduce(|list, id| format!("{list},{id}"));
        let settings = [
            ("pid", list(&self.pid)),
            ("tid", list(&self.tid)),
            ("uid", self.uid.clone()),
            ("cpu", self.cpu.clone()),
            ("cgroup", self.cgroup.clone()),
            ("delay", self.delay.map(|delay| delay.to_string())),
            ("mmap-pages", self.mmap_pages.clone()),
        ];
        let settings = settings.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        let switches = [
            ("--all-cpus", self.all_cpus),
            ("--no-inherit", self.no_inherit),
            ("--no-descendants", self.no_descendants),
        ];
        let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned());
        settings.chain(switches).map(OsString::from).collect()
    }

    /// The recorder's whole command line for a live trace.
    pub(super) fn for_recorder(&self, events: &EventArgs, options: &Options) -> Result<Vec<OsString>> {
        let tracepoints = &options.selector.tracepoints;
        ensure!(
            events.filter.is_empty() || events.filter.len() == tracepoints.len(),
            "--filter is for tracepoints: give one after each -e that names some"
        );
        ensure!(
            options.shows_calls || options.faults.is_some() || !tracepoints.is_empty(),
            "--no-syscalls leaves nothing to trace: add -F, or tracepoints with -e"
        );
        let mut words: Vec<OsString> = ["--quiet", "--sample-cpu", "--count=1"].map(OsString::from).into();
        let mut add = |list: &str, filter: Option<&String>| {
            let others = options.tasks.left_out.iter().map(|pid| format!("common_pid != {}", pid.0));
            words.push(format!("--event={list}").into());
            words.extend(
                filter.cloned().into_iter().chain(others).map(|test| format!("--filter={test}").into()),
            );
            words.extend(self.may_include_us().then(|| "--exclude-perf".into()));
        };
        if options.shows_calls {
            // A call's callchain is taken as it returns.
            let both = "raw_syscalls:sys_enter/call-graph=no/,raw_syscalls:sys_exit";
            add(both, options.selector.kernel_filter(Abi::here())?.as_ref());
        }
        for (position, list) in tracepoints.iter().enumerate() {
            add(&list.join(","), events.filter.get(position));
        }
        words.extend(fault_words(options.faults));

        let limits_stack = options.min_stack > 0 || (1..usize::MAX).contains(&options.max_stack);
        let method = events.call_graph.as_deref().or(limits_stack.then_some("dwarf"));
        words.extend(
            method.filter(|_| options.show.has_lines()).map(|method| format!("--call-graph={method}").into()),
        );
        words.extend(self.words());
        words.extend((!self.command.is_empty()).then(|| "--".into()));
        words.extend_from_slice(&self.command);
        Ok(words)
    }
}

/// The recorder's flags for `-F`.
pub fn fault_words(faults: Option<FaultKind>) -> Vec<OsString> {
    let events = faults.map(|kind| match kind {
        FaultKind::Major => "--event=major-faults/period=1/",
        FaultKind::Minor => "--event=minor-faults/period=1/",
        FaultKind::Either => "--event=major-faults/period=1/,minor-faults/period=1/",
    });
    events.into_iter().flat_map(|events| [events.into(), "--data".into()]).collect()
}

/// The processes that our output flows through. Each line would make them cause another.
fn rest_of_pipeline() -> Vec<Pid> {
    let pipe = |pid: Pid, descriptor: u32| {
        fs::read_link(format!("/proc/{pid}/fd/{descriptor}"))
            .ok()
            .filter(|link| link.to_string_lossy().starts_with("pipe:"))
    };
    let mut others = family::descendants(Path::new("/proc"), &[Pid(parent_id() as i32)]);
    let (mut found, mut next) = (vec![Pid(std::process::id() as i32)], 0);
    while let Some(&writer) = found.get(next) {
        let outputs = [1, 2].map(|descriptor| pipe(writer, descriptor));
        found.extend(
            others
                .extract_if(.., |&mut pid| pipe(pid, 0).is_some_and(|input| outputs.contains(&Some(input)))),
        );
        next += 1;
    }
    found.split_off(1)
}

/// Those of our ancestors that are among the [`RELAYS`].
fn relays() -> impl Iterator<Item = Pid> {
    let describe = |pid: i32| {
        let status = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
        let value = |key| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let is_relay = RELAYS.iter().any(|relay| value("Name:").is_some_and(|name| name.starts_with(relay)));
        Some((Pid(pid), is_relay, value("PPid:")?.parse().ok()?))
    };
    std::iter::successors(describe(std::process::id() as i32), move |&(_, _, parent)| describe(parent))
        .filter_map(|(pid, is_relay, _)| is_relay.then_some(pid))
}
