//! `perfpipe sched`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, Args, Subcommand};
use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::{Cpu, Pid, Tid};
use perfpipe_engine::{TimeRanges, TimeSpan};
use perfpipe_tools::analyse;
use perfpipe_tools::sched::{Columns, Filters, Latency, LatencyOptions, SortKey, Timehist, TimehistOptions};

use super::analysis::{AnalysisArgs, Format};
use super::preset::PresetArgs;
use super::script::ScriptArgs;

const USUAL_MAX_STACK: usize = 5;

// Being global, these two fill in the subcommands' flags of the same names.
#[derive(Args, Debug)]
pub struct SchedArgs {
    /// The recording [default: perf.data]
    #[arg(short, long, value_name = "FILE", global = true)]
    input: Option<PathBuf>,
    /// Read a file that another user owns
    #[arg(short, long, global = true)]
    force: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Records the scheduler's events on the whole machine, while a command runs
    // These take the place of the global flags, whose letters mean something else to the recorder.
    #[command(arg = Arg::new("input").long("input").hide(true).value_parser(clap::value_parser!(PathBuf)))]
    #[command(arg = Arg::new("force").long("force").hide(true).action(ArgAction::SetTrue))]
    Record(PresetArgs),
    /// Shows how long each thread waited for a CPU
    #[command(alias = "lat", args_override_self = true, infer_long_args = true)]
    Latency(Box<LatencyArgs>),
    /// Shows each run of a thread, with the wait before it
    #[command(args_override_self = true, infer_long_args = true)]
    Timehist(Box<TimehistArgs>),
    /// Prints the events, as `perfpipe script` does
    #[command(args_override_self = true, infer_long_args = true)]
    Script(Box<ScriptArgs>),
    #[command(hide = true)]
    Map(Ignored),
    #[command(hide = true)]
    Replay(Ignored),
    #[command(hide = true)]
    Stats(Ignored),
}

#[derive(Args, Debug)]
struct Ignored {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

#[derive(Args, Debug)]
struct LatencyArgs {
    /// What to sort by, largest first
    #[arg(short, long, value_name = "KEY,…", value_delimiter = ',', value_parser = sort_key, default_value = "avg,max,switch,runtime")]
    sort: Vec<SortKey>,
    /// Only what ran on these CPUs, such as 0,2-5
    #[arg(short = 'C', long = "CPU", alias = "cpu", value_name = "LIST")]
    cpu: Option<String>,
    /// Show a row for each thread, and not for each name
    #[arg(short, long)]
    pids: bool,
    #[command(flatten)]
    shared: AnalysisArgs,
}

#[derive(Args, Debug)]
#[command(mut_arg("vmlinux", |flag| flag.short('k')))]
#[command(mut_arg("max_stack", |flag| flag.help("Show about this many frames of each callchain [default: 5]")))]
struct TimehistArgs {
    /// Show only the summary
    #[arg(short, long, conflicts_with_all = ["wakeups", "next"])]
    summary: bool,
    /// Add the summary to the lines
    #[arg(short = 'S', long)]
    with_summary: bool,
    /// Also show wake-ups
    #[arg(short, long)]
    wakeups: bool,
    /// Also show migrations
    #[arg(short = 'M', long)]
    migrations: bool,
    /// Show only idle time; the summary credits it to the thread that ran before
    #[arg(short = 'I', long)]
    idle_hist: bool,
    /// Mark each line's CPU in a column of its own
    #[arg(short = 'V', long)]
    cpu_visual: bool,
    /// Show the thread that ran next
    #[arg(short, long)]
    next: bool,
    /// Show the state that the thread left in, and in the summary the kinds of wait
    #[arg(long)]
    state: bool,
    /// Show the thread's priority
    #[arg(long)]
    show_prio: bool,
    /// Show the part of each delay that passed before a migration
    #[arg(short = 'P', long)]
    pre_migrations: bool,
    /// Show callchains, if the recording has them (the default)
    #[arg(short = 'g', long, overrides_with = "no_call_graph")]
    call_graph: bool,
    /// Leave out callchains
    #[arg(long)]
    no_call_graph: bool,
    /// Only these processes
    #[arg(short, long, value_name = "PID,…", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(short, long, value_name = "TID,…", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// Only these priorities, such as 0,100-119
    #[arg(long, value_name = "LIST")]
    prio: Option<String>,
    /// Only this time, in seconds; either end may be left out
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRanges>,
    #[command(flatten)]
    shared: AnalysisArgs,
}

impl SchedArgs {
    pub fn run(&self) -> Result<()> {
        match &self.command {
            Command::Record(preset) => preset.record(&["sched"]),
            Command::Latency(latency) => latency.run(),
            Command::Timehist(timehist) => timehist.run(),
            Command::Script(script) => script.run(),
            Command::Map(_) => {
                bail!("`sched map` is not supported: `sched timehist -V` shows what ran on which CPU")
            }
            Command::Replay(_) => {
                bail!("`sched replay` is not supported: perf's can read the same recording")
            }
            Command::Stats(_) => bail!("`sched stats` is not supported: use perf's"),
        }
    }
}

/// perf allows spaces after the commas.
fn sort_key(text: &str) -> Result<SortKey, &'static str> {
    clap::ValueEnum::from_str(text.trim(), true).map_err(|_| "the keys are avg, max, switch, runtime and pid")
}

fn cpus(list: Option<&str>) -> Result<Vec<Cpu>> {
    Ok(parse_cpu_list(list.unwrap_or_default())?)
}

impl LatencyArgs {
    fn run(&self) -> Result<()> {
        let options = LatencyOptions {
            is_json: self.shared.format() == Format::Json,
            sort: self.sort.clone(),
            cpus: cpus(self.cpu.as_deref())?,
            per_thread: self.pids,
        };
        self.shared.run(|engine, out| analyse(engine, Latency::new(&options, out)))
    }
}

impl TimehistArgs {
    fn run(&self) -> Result<()> {
        let max_stack = Some(self.shared.symbols.max_stack()).filter(|&frames| frames != usize::MAX);
        let options = TimehistOptions {
            is_json: self.shared.format() == Format::Json,
            columns: Columns {
                visual: self.cpu_visual,
                priority: self.show_prio,
                pre_migration: self.pre_migrations,
                state: self.state,
                next: self.next,
            },
            filters: self.filters()?,
            lines: !self.summary,
            summary: self.summary || self.with_summary,
            wakeups: self.wakeups,
            migrations: self.migrations,
            idle: self.idle_hist,
            max_stack: (!self.no_call_graph).then(|| max_stack.unwrap_or(USUAL_MAX_STACK)),
        };
        self.shared.run(|engine, out| {
            let timehist = Timehist::new(&options, engine.options.workers, out);
            analyse(engine, timehist)
        })
    }

    fn filters(&self) -> Result<Filters> {
        // Priorities are listed as CPUs are.
        let priorities =
            cpus(self.prio.as_deref()).ok().filter(|list| list.iter().all(|number| number.0 < 140));
        let priorities =
            priorities.ok_or_else(|| anyhow!("--prio takes priorities from 0 to 139, such as 0,100-119"))?;
        let time = self.time.as_ref().map_or(Some(TimeSpan::ALL), TimeRanges::only_span);
        Ok(Filters {
            pids: self.pid.iter().copied().map(Pid).collect(),
            tids: self.tid.iter().copied().map(Tid).collect(),
            cpus: cpus(self.cpu.as_deref())?,
            priorities: priorities.iter().map(|number| number.0 as i16).collect(),
            time: time.context("--time takes one range here: write START,STOP in seconds")?,
        })
    }
}
