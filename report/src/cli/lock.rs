//! `perfpipe lock`.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args, Subcommand, ValueEnum};
use perfpipe_tools::analyse;
use perfpipe_tools::lock::{Column, Contention, Grouping, Layout, LockKind, Options, Style};

use super::analysis::{AnalysisArgs, Format};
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
    /// One row for each thread
    #[arg(short, long, conflicts_with = "lock_addr")]
    threads: bool,
    /// One row for each lock
    #[arg(short, long)]
    lock_addr: bool,
    /// Sort by this column
    #[arg(short, long, value_name = "COLUMN", default_value = "wait_total")]
    key: Column,
    /// Show these columns, and the one that sorts
    #[arg(
        short = 'F',
        long,
        value_name = "COLUMN,…",
        value_delimiter = ',',
        default_value = "contended,wait_total,wait_max,avg_wait"
    )]
    field: Vec<Column>,
    /// Show at most this many rows
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<usize>,
    /// Only these kinds of lock, such as spinlock, mutex or rwsem:W
    #[arg(short = 'Y', long, value_name = "TYPE,…")]
    type_filter: Vec<String>,
    /// Only these locks, by address or by the name of their variable
    #[arg(short = 'L', long, value_name = "LOCK,…")]
    lock_filter: Vec<String>,
    /// Only waits beneath a kernel function whose name contains one of these
    #[arg(short = 'S', long, value_name = "TEXT,…")]
    callstack_filter: Vec<String>,
    /// Pass over this many frames before looking for the caller. Locking functions are passed over anyway
    #[arg(long, value_name = "N", default_value_t = 0)]
    stack_skip: usize,
    /// Show the callchain of each caller's row
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Part the columns with this, and give times in nanoseconds
    #[arg(short = 'x', long, value_name = "SEPARATOR")]
    field_separator: Option<String>,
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
        let (options, layout) = (self.options()?, self.layout()?);
        self.analysis.run(|engine, out| analyse(engine, Contention::new(options, layout, out)))
    }

    fn options(&self) -> Result<Options> {
        let grouping = match (self.threads, self.lock_addr) {
            (true, _) => Grouping::Thread,
            (_, true) => Grouping::Lock,
            _ => Grouping::Caller,
        };
        let mut kinds = Vec::new();
        for word in words(&self.type_filter) {
            match LockKind::named(&word) {
                Ok(named) => kinds.extend(named),
                Err(advice) => bail!("`{}` is no type of lock: {advice}", word.escape_debug()),
            }
        }
        let max_stack = self.analysis.symbols.max_stack();
        Ok(Options {
            grouping,
            max_stack: if max_stack == usize::MAX { USUAL_MAX_STACK } else { max_stack },
            stack_skip: self.stack_skip,
            callchains: self.verbose > 0 && grouping == Grouping::Caller,
            kinds,
            locks: words(&self.lock_filter).collect(),
            functions: words(&self.callstack_filter).collect(),
        })
    }

    fn layout(&self) -> Result<Layout> {
        let style = match (self.analysis.format(), &self.field_separator) {
            (Format::Json, None) => Style::Json,
            (Format::Json, Some(_)) => bail!("-x is for text: leave it out to get JSON"),
            (Format::Text, None) => Style::Table,
            (Format::Text, Some(separator)) => {
                ensure!(
                    !separator.is_empty()
                        && !separator.contains(|c: char| c.is_alphanumeric() || ":+.".contains(c)),
                    "the columns hold letters, digits, `:`, `+` and `.`: give -x another separator, such as a comma"
                );
                Style::Separated(separator.clone())
            }
        };
        let mut columns = Vec::new();
        for &column in self.field.iter().chain([&self.key]) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        let most_rows = self.entries.unwrap_or(usize::MAX);
        Ok(Layout { style, columns, sort_by: self.key, most_rows, has_heading: !self.analysis.run.quiet })
    }
}

/// As in perf, commas or spaces part the words of a filter.
fn words(lists: &[String]) -> impl Iterator<Item = String> {
    lists.iter().flat_map(|list| list.split([',', ' '])).filter(|word| !word.is_empty()).map(str::to_owned)
}
