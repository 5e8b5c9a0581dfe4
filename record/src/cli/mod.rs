//! The command line, in perf's spelling.

pub mod choices;
mod flow;
mod presets;
mod sampling;
pub mod target;
pub mod unsupported;
mod values;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Parser, ValueEnum};
use flow::FlowArgs;
use perfpipe_events::catalog::Catalog;
use perfpipe_events::{EventSpec, Target};
use presets::Preset;
use sampling::SamplingArgs;
use target::TargetArgs;
pub use values::parse_size;

use crate::messages::Verbosity;
use crate::plan::{Flow, Plan};
use crate::sampling::Request;

const EXAMPLES: &str = "\
Examples:
  perfpipe record -g ./app --its-flag       a command, with call chains
  perfpipe record -g -p 1234 -- sleep 10    a running process, for ten seconds
  perfpipe record -a -F 99                  every CPU, until Ctrl-C
  srun perfpipe record -o %h.%r.data ./app  a file for each host and rank
  perfpipe record -g -o - ./app | perfpipe report -i -";

/// Sample a command, running processes or whole CPUs into perf.data
#[derive(Debug, Parser)]
#[command(name = "perfpipe-record", bin_name = "perfpipe record", version, args_override_self = true)]
#[command(after_help = EXAMPLES)]
pub struct Cli {
    /// The command to sample, with its children. With -p, -t, -u, -a, -C or -G it only sets how long to record
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    /// Record the tracepoints that a kernel tool reads. All but lock and trace record every CPU by default
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "How to sample")]
    preset: Vec<Preset>,

    #[command(flatten)]
    flow: FlowArgs,

    /// Where to write; `-` is standard output. An older file is kept as FILE.old. %h stands for the host, %r for
    /// the rank, %j for the job, %p for the process id and %% for %
    #[arg(short, long, value_name = "FILE", default_value = "perf.data", help_heading = "Output")]
    output: PathBuf,
    /// Whether to describe the tasks and maps that were there before the recording
    #[arg(long, value_name = "WHAT", default_value = "all", help_heading = "Output")]
    synth: Synth,
    /// How many threads describe them
    #[arg(long, value_name = "N", help_heading = "Output")]
    num_thread_synthesize: Option<NonZeroUsize>,
    /// Store the command line of each process [default for a command and its children]
    #[arg(long, overrides_with = "no_cmdline", help_heading = "Output")]
    cmdline: bool,
    /// Store no command line but perfpipe's own
    #[arg(long, help_heading = "Output")]
    no_cmdline: bool,
    /// Leave out the table of build ids, and the build-id cache
    #[arg(short = 'B', long, help_heading = "Output")]
    no_buildid: bool,
    /// Do not keep the binaries in the build-id cache, ~/.debug or PERF_BUILDID_DIR
    #[arg(short = 'N', long, help_heading = "Output")]
    no_buildid_cache: bool,
    /// Check the flags and the names of the events, and record nothing
    #[arg(long, help_heading = "Output")]
    pub(crate) dry_run: bool,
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
        let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
        // perf takes `-Se`, which clap would read as `-S -e`.
        let attached = |(place, arg): (usize, &OsString)| {
            let value = arg.to_str()?.strip_prefix("-S")?;
            (!value.is_empty() && values::snapshot(value).is_ok()).then(|| (place, format!("-S={value}")))
        };
        if let Some((place, flag)) = args.iter().enumerate().find_map(attached) {
            let mut respelled = args.clone();
            respelled[place] = flag.into();
            match Cli::from_respelled(respelled) {
                // It was an argument of the command.
                Ok(cli) if place + cli.command.len() >= args.len() => {}
                result => return result,
            }
        }
        Cli::from_respelled(args)
    }

    fn from_respelled(mut args: Vec<OsString>) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(&args)
            .or_else(|error| {
                // perf takes `-z3`, and clap takes an optional value only after `=`.
                let level = |arg: &OsString| arg.to_str()?.strip_prefix("-z")?.parse::<u8>().ok();
                let Some((level, arg)) = args.iter_mut().find_map(|arg| Some((level(arg)?, arg))) else {
                    return Err(error);
                };
                *arg = format!("-z={level}").into();
                Cli::try_parse_from(&args)
            })
            .map_err(|error| unsupported::explain(error, &unsupported::OF_RECORD))
    }

    pub(crate) fn into_plan(mut self, catalog: &Catalog) -> Result<Plan> {
        let has_cgroups = self.sampling.has_cgroups();
        let all_by_default = self.command.is_empty()
            || has_cgroups
            || self.preset.iter().any(|preset| preset.records_whole_system());
        let target = self.target.target(all_by_default)?;
        if !self.preset.is_empty() {
            let sees_recorder = matches!(target, Some(Target::Cpus(_) | Target::User(_)));
            self.sampling.add_presets(&self.preset, sees_recorder, catalog)?;
        }
        let (flow, request) = (self.flow.into_flow()?, self.sampling.request_from(catalog)?);
        let request = Request { starts_off: flow.schedule.starts_off, overwrite: flow.overwrite, ..request };
        if request.events.iter().any(EventSpec::samples_switches) {
            let sees_part = matches!(target, Some(Target::Cpus(Some(_)))) || has_cgroups;
            ensure!(
                !sees_part && !flow.overwrite,
                "--off-cpu must see every switch of a thread, which -C, -G and --overwrite do not: record a \
                 command, -p or -a"
            );
        }
        ensure!(
            !request.per_thread || !matches!(target, Some(Target::Cpus(_))),
            "--per-thread cannot go with -a, -C or -G, which follow CPUs: record a command, -p or -t"
        );
        if request.hardware_trace.is_some() {
            check_flow_of_hardware_trace(&flow)?;
        }
        ensure!(
            !request.samples_heap || target.is_none(),
            "--heap must start the program itself: name a command"
        );
        Ok(Plan {
            command_lines: self.cmdline || (target.is_none() && !self.no_cmdline),
            target,
            command: self.command,
            request,
            flow,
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
}

/// Decoders find hardware trace by its offset in one plain file, whose start describes the units.
fn check_flow_of_hardware_trace(flow: &Flow) -> Result<()> {
    let conflicts = [
        (flow.compression.is_some(), "-z", "compress the finished file"),
        (flow.directory, "--directory", "leave it out; --threads works without it"),
        (flow.rotation.is_some(), "--switch-output", "bound the size with --max-size or -S"),
        (flow.overwrite, "--overwrite", "keep only the newest trace with -S"),
    ];
    match conflicts.into_iter().find(|conflict| conflict.0) {
        Some((_, flag, fix)) => bail!("hardware trace cannot go with {flag}: {fix}"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use perfpipe_common::{Cpu, Tid};

    use super::*;
    use crate::fake::Machine;
    use crate::sampling::Method;
    use perfpipe_events::Rate;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::from_args(["perfpipe-record"].into_iter().chain(line.split_whitespace()))
    }

    fn plan(line: &str) -> Plan {
        parse(line).unwrap().into_plan(&Machine::with_one_kind_of_core().catalog()).unwrap()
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
        assert_eq!(call_graph("--call-graph dwarf,64000 -g true").method, Method::Copied(64000));
    }

    #[test]
    fn a_level_of_compression_may_follow_its_flag_directly() {
        let level = |line| plan(line).flow.compression;
        assert_eq!(
            ["-z true", "-z3 xz -z9", "-z=4 true", "xz -z9"].map(level),
            [Some(1), Some(3), Some(4), None]
        );
    }

    #[test]
    fn harmless_flags_are_accepted_and_the_last_value_wins() {
        assert_eq!(
            plan("-N -T -B --no-bpf-event --buildid-all --aio --aio=2 -o a -o b true").output,
            PathBuf::from("b")
        );
    }

    #[test]
    fn unsupported_flags_are_refused_by_name() {
        for (line, flag) in [("-gs", "-s"), ("--aux-sample=5", "--aux-sample"), ("-r 5", "-r")] {
            let message = parse(&format!("{line} true")).unwrap_err().to_string();
            assert!(message.contains(&format!("perf's `{flag}` is not supported")), "{message}");
        }
        assert!(parse("--frq 9 true").unwrap_err().to_string().contains("--freq"));
    }
}
