//! `perfpipe lock`.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use perfpipe_tools::lock::{Contention, Flags};

use super::analysis::AnalysisArgs;
use super::preset::PresetArgs;

const USUAL_MAX_STACK: usize = 8;
const RECORD_FIRST: &str =
    "run `perfpipe lock record [-a | -p PID] [COMMAND]`, then `perfpipe lock contention`";

// `contention` is a plain word and no subcommand, so that the flags may stand on either side of it.
#[derive(Args, Debug)]
#[command(
    override_usage = "perfpipe lock record [RECORD_ARGS]...\n       perfpipe lock contention [OPTIONS]",
    subcommand_negates_reqs = true,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    mut_arg("output", |flag| flag.short(None)),
    mut_arg("max_stack", |flag| flag.help("Tell callchains apart by this many frames [default: 8]"))
)]
pub struct LockArgs {
    #[command(subcommand)]
    record: Option<Record>,
    #[arg(required = true, hide = true)]
    action: Option<Action>,
    #[arg(hide = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    refused: RefusedArgs,
    #[command(flatten)]
    analysis: AnalysisArgs,
}

#[derive(Debug, Subcommand)]
enum Record {
    /// Records the waits for the kernel's locks, with callchains
    Record(PresetArgs),
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Action {
    #[value(alias = "con")]
    Contention,
    Record,
    #[value(hide = true)]
    Report,
    #[value(hide = true)]
    Info,
    #[value(hide = true)]
    Script,
}

// perf's flags for what its BPF program does.
#[derive(Args, Debug)]
struct RefusedArgs {
    #[arg(short = 'b', long, hide = true)]
    use_bpf: bool,
    #[arg(short, long, hide = true)]
    all_cpus: bool,
    #[arg(short = 'C', long, hide = true)]
    cpu: Option<OsString>,
    #[arg(short, long, hide = true)]
    pid: Option<OsString>,
    #[arg(long, hide = true)]
    tid: Option<OsString>,
    #[arg(short = 'M', long, hide = true)]
    map_nr_entries: Option<OsString>,
    #[arg(short = 'o', long, hide = true)]
    lock_owner: bool,
    #[arg(long, hide = true)]
    lock_cgroup: bool,
    #[arg(short = 'G', long, hide = true)]
    cgroup_filter: Option<OsString>,
    #[arg(short = 'J', long, hide = true)]
    inject_delay: Option<OsString>,
}

impl RefusedArgs {
    fn check(&self) -> Result<()> {
        let by_cgroup = "record one cgroup with `perfpipe lock record -a -G NAME`";
        for (is_given, flag, advice) in [
            (
                self.lock_owner,
                "-o (--lock-owner)",
                "-t shows the threads that waited, and --output names a file",
            ),
            (self.lock_cgroup, "--lock-cgroup", by_cgroup),
            (self.cgroup_filter.is_some(), "-G (--cgroup-filter)", by_cgroup),
            (self.inject_delay.is_some(), "-J (--inject-delay)", "perfpipe only watches"),
            (self.use_bpf, "-b (--use-bpf)", RECORD_FIRST),
            (self.all_cpus, "-a (--all-cpus)", RECORD_FIRST),
            (self.cpu.is_some(), "-C (--cpu)", "give it to `perfpipe lock record`"),
            (self.pid.is_some(), "-p (--pid)", RECORD_FIRST),
            (self.tid.is_some(), "--tid", "give it to `perfpipe lock record`"),
            (
                self.map_nr_entries.is_some(),
                "-M (--map-nr-entries)",
                "leave it out, since the rows have no limit",
            ),
        ] {
            ensure!(!is_given, "{flag} needs BPF, which perfpipe does not use: {advice}");
        }
        Ok(())
    }
}

impl LockArgs {
    pub fn run(&self) -> Result<()> {
        if let Some(Record::Record(record)) = &self.record {
            return record.record(&["lock"]);
        }
        match self.action {
            Some(Action::Contention) | None => {}
            Some(Action::Record) => bail!("put the flags after `record`"),
            Some(Action::Report) => bail!(
                "`lock report` is for kernels built with lockdep, and is not supported: use `perfpipe lock contention`"
            ),
            Some(Action::Info) => bail!(
                "`lock info` is for kernels built with lockdep, and is not supported: `perfpipe lock contention` \
                 lists the threads with -t, and the locks with -l"
            ),
            Some(Action::Script) => {
                bail!("`lock script` is not supported: `perfpipe script` prints the events")
            }
        }
        self.refused.check()?;
        ensure!(
            self.command.is_empty(),
            "`lock contention` reads a recording, and runs no command: {RECORD_FIRST}"
        );
        let (flags, analysis) = (&self.flags, &self.analysis);
        let contention = Contention::new(flags, analysis.max_stack_or(USUAL_MAX_STACK), !analysis.run.quiet)?;
        flags.check_separator(analysis.is_json())?;
        analysis.run(contention)
    }
}
