//! The command line, in perf's spelling.

mod unsupported;
mod values;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgAction, Parser, ValueEnum};
use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::{Pid, Tid};

use crate::events::{CallGraph, EventSpec, Rate, Request, Side};
use crate::messages::Verbosity;
use crate::plan::Plan;
use crate::target::{Target, process_of};

const EXAMPLES: &str = "\
Examples:
  perfpipe record -g ./app --its-flag       a command, with call chains
  perfpipe record -g -p 1234 -- sleep 10    a running process, for ten seconds
  perfpipe record -a -F 99                  every CPU, until Ctrl-C
  perfpipe record -g -o - ./app | perfpipe report -i -";

/// Sample a command, running processes or whole CPUs into perf.data
#[derive(Debug, Parser)]
#[command(name = "perfpipe-record", bin_name = "perfpipe record", version, args_override_self = true)]
#[command(after_help = EXAMPLES)]
pub struct Cli {
    /// The command to sample, with its children. With -p, -t, -a or -C it only sets how long to record
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,

    /// Sample these running processes, with the threads and children that they start
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::task_id)]
    #[arg(conflicts_with_all = ["tid", "all_cpus", "cpu"], help_heading = "What to sample")]
    pid: Vec<i32>,
    /// Sample these running threads only
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', value_parser = values::task_id)]
    #[arg(conflicts_with_all = ["all_cpus", "cpu"], help_heading = "What to sample")]
    tid: Vec<i32>,
    /// Sample every CPU [default without a command]
    #[arg(short, long, help_heading = "What to sample")]
    all_cpus: bool,
    /// Sample all that runs on these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", help_heading = "What to sample")]
    cpu: Option<String>,

    /// Events to sample; add :u for user space only, or :k for the kernel [default: cycles, else cpu-clock]
    #[arg(short, long, value_name = "EVENT,...", help_heading = "How to sample")]
    event: Vec<String>,
    /// Samples a second, or `max` [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, help_heading = "How to sample")]
    freq: Option<Rate>,
    /// Fail, instead of slowing down, if the kernel's limit is below the frequency
    #[arg(long, help_heading = "How to sample")]
    strict_freq: bool,
    /// Take a sample every N events
    #[arg(short, long, value_name = "N", value_parser = values::period, conflicts_with = "freq")]
    #[arg(help_heading = "How to sample")]
    count: Option<Rate>,
    /// Record call chains, by frame pointers
    #[arg(short = 'g', help_heading = "How to sample")]
    call_chains: bool,
    /// Record call chains: fp[,DEPTH] is -g; dwarf[,SIZE] copies SIZE bytes of stack (8192), and needs no frame pointers
    #[arg(long, value_name = "METHOD", value_parser = values::call_graph, help_heading = "How to sample")]
    call_graph: Option<CallGraph>,
    /// Leave the kernel's frames out of call chains
    #[arg(long, conflicts_with = "kernel_callchains", help_heading = "How to sample")]
    user_callchains: bool,
    /// Leave user space's frames out of call chains
    #[arg(long, help_heading = "How to sample")]
    kernel_callchains: bool,
    /// Take times from this clock: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = values::clock, help_heading = "How to sample")]
    clockid: Option<libc::clockid_t>,
    /// The size of each CPU's ring of samples, in pages or with B, K, M or G [default: 1M, more with dwarf, or what fits]
    #[arg(short, long, value_name = "SIZE", value_parser = values::ring_size, help_heading = "How to sample")]
    mmap_pages: Option<usize>,

    /// Where to write; `-` is standard output. An older file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "perf.data", help_heading = "Output")]
    output: PathBuf,
    /// Whether to describe the tasks and maps that were there before the recording
    #[arg(long, value_name = "WHAT", default_value = "all", help_heading = "Output")]
    synth: Synth,
    /// How many threads describe them
    #[arg(long, value_name = "N", help_heading = "Output")]
    num_thread_synthesize: Option<NonZeroUsize>,
    /// Leave out the table of build ids, and the build-id cache
    #[arg(short = 'B', long, help_heading = "Output")]
    no_buildid: bool,
    /// Do not keep the binaries in the build-id cache, ~/.debug or PERF_BUILDID_DIR
    #[arg(short = 'N', long, help_heading = "Output")]
    no_buildid_cache: bool,
    /// Print errors only
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Also print what was opened
    #[arg(short, long, action = ArgAction::Count, help_heading = "Output")]
    verbose: u8,

    /// perf's flags for what perfpipe does anyway.
    #[arg(short = 'T', long, hide = true)]
    #[arg(aliases = ["timestamp-boundary", "sample-identifier", "no-bpf-event"])]
    #[arg(aliases = ["buildid-mmap", "buildid-all"])]
    timestamp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Synth {
    No,
    // In perf, `mmap` includes the tasks.
    #[value(alias = "mmap")]
    All,
}

impl Cli {
    /// Parses a command line. A flag of perf's that is missing here is refused as such.
    pub fn from_args(
        args: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(args).map_err(unsupported::explain)
    }

    pub(crate) fn into_plan(self) -> Result<Plan> {
        let mut events = Vec::new();
        for list in &self.event {
            events.extend(EventSpec::parse_list(list)?);
        }
        if events.is_empty() {
            events.push(EventSpec::best_available());
        }
        let only =
            self.user_callchains.then_some(Side::User).or(self.kernel_callchains.then_some(Side::Kernel));
        let call_graph = self.call_graph.or(self.call_chains.then(CallGraph::default));
        let request = Request {
            events,
            rate: self.count.or(self.freq).unwrap_or(Rate::Default),
            strict_frequency: self.strict_freq,
            call_graph: call_graph.map(|call_graph| CallGraph { only, ..call_graph }),
            clock: self.clockid,
            ring_size: self.mmap_pages,
        };
        Ok(Plan {
            target: self.target()?,
            command: self.command,
            request,
            output: self.output,
            describe_tasks: self.synth == Synth::All,
            synth_workers: self.num_thread_synthesize,
            build_id_table: !self.no_buildid,
            keep_binaries: !self.no_buildid && !self.no_buildid_cache,
            verbosity: match (self.quiet, self.verbose) {
                (true, _) => Verbosity::Quiet,
                (false, 0) => Verbosity::Normal,
                (false, _) => Verbosity::Verbose,
            },
        })
    }

    fn target(&self) -> Result<Option<Target>> {
        Ok(if !self.pid.is_empty() {
            // perf takes the id of any thread for its whole process.
            let pids = self.pid.iter().map(|&id| process_of(Tid(id)).unwrap_or(Pid(id)));
            Some(Target::Processes(distinct(pids)))
        } else if !self.tid.is_empty() {
            Some(Target::Threads(distinct(self.tid.iter().copied().map(Tid))))
        } else if let Some(list) = &self.cpu {
            let cpus = parse_cpu_list(list)?;
            ensure!(!cpus.is_empty(), "-C names no CPU: write a list such as 0,2-5");
            Some(Target::Cpus(Some(cpus)))
        } else {
            (self.all_cpus || self.command.is_empty()).then_some(Target::Cpus(None))
        })
    }
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<T>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use perfpipe_common::Cpu;

    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::from_args(["perfpipe-record"].into_iter().chain(line.split_whitespace()))
    }

    fn plan(line: &str) -> Plan {
        parse(line).unwrap().into_plan().unwrap()
    }

    #[test]
    fn options_end_at_the_command() {
        let plan = plan("-gF99 ls -a -o x -- --threads");
        assert_eq!(plan.command, ["ls", "-a", "-o", "x", "--", "--threads"]);
        assert_eq!((plan.target, plan.output), (None, "perf.data".into()));
        assert_eq!(plan.request.rate, Rate::Frequency(99));
    }

    #[test]
    fn targets() {
        assert_eq!(plan("").target, Some(Target::Cpus(None)));
        assert_eq!(plan("-a -C 2,0 sleep 1").target, Some(Target::Cpus(Some(vec![Cpu(0), Cpu(2)]))));
        assert_eq!(plan("-t 9,7,9").target, Some(Target::Threads(vec![Tid(7), Tid(9)])));
        assert!(parse("-p 1 -a").is_err());
        assert!(parse("-p 0").is_err());
    }

    #[test]
    fn a_later_g_keeps_the_call_graph_options() {
        let call_graph = |line| plan(line).request.call_graph.unwrap();
        assert_eq!(call_graph("--call-graph fp,16 -g true").max_depth, 16);
        assert_eq!(call_graph("--call-graph dwarf,64000 -g true").stack_copy, Some(64000));
    }

    #[test]
    fn harmless_flags_are_accepted_and_the_last_value_wins() {
        assert_eq!(plan("-N -T -B --no-bpf-event --buildid-all -o a -o b true").output, PathBuf::from("b"));
    }

    #[test]
    fn unsupported_flags_are_refused_by_name() {
        for (line, flag) in [("-z=3", "-z"), ("-gb", "-b"), ("--threads=cpu", "--threads"), ("-D 5", "-D")] {
            let message = parse(&format!("{line} true")).unwrap_err().to_string();
            assert!(message.contains(&format!("perf's `{flag}` is not supported")), "{message}");
        }
        assert!(parse("--frq 9 true").unwrap_err().to_string().contains("--freq"));
    }
}
