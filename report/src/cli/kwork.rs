//! `perfpipe kwork`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{Arg, ArgAction, Args, Subcommand, ValueEnum};
use perfpipe_engine::TimeRanges;
use perfpipe_tools::kwork::{Class, Options, SortKey, Table, Timehist};
use perfpipe_tools::{Cpus, only_span};

use super::analysis::AnalysisArgs;
use super::preset::PresetArgs;

const USUAL_MAX_STACK: usize = 5;

// Being global, -i and -f fill in the subcommands' flags of the same names.
#[derive(Args, Debug)]
pub struct KworkArgs {
    /// The recording [default: perf.data]
    #[arg(short, long, value_name = "FILE", global = true)]
    input: Option<PathBuf>,
    /// Read a file that another user owns
    #[arg(short, long, global = true)]
    force: bool,
    /// Only these kinds of work: irq, softirq or workqueue
    #[arg(short, long, value_name = "KIND,…", value_delimiter = ',', value_parser = class)]
    kwork: Vec<Class>,
    // In perf it only adds messages about perf itself.
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Records the interrupts and work queues of the whole machine, while a command runs
    // These take the place of the global flags, whose letters mean something else to the recorder.
    #[command(arg = Arg::new("input").long("input").hide(true).value_parser(clap::value_parser!(PathBuf)))]
    #[command(arg = Arg::new("force").long("force").hide(true).action(ArgAction::SetTrue))]
    #[command(alias = "rec")]
    Record(PresetArgs),
    /// Shows how long each work ran
    #[command(alias = "rep", args_override_self = true, infer_long_args = true)]
    Report(Box<ReportArgs>),
    /// Shows how long each work waited after it was raised
    #[command(alias = "lat", args_override_self = true, infer_long_args = true)]
    Latency(Box<LatencyArgs>),
    /// Shows each run, with the delay before it
    #[command(args_override_self = true, infer_long_args = true)]
    Timehist(Box<TimehistArgs>),
    #[command(hide = true)]
    Top {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
}

#[derive(Args, Debug)]
struct ViewArgs {
    /// Only these kinds of work: irq, softirq or workqueue
    #[arg(long, value_name = "KIND,…", value_delimiter = ',', value_parser = class)]
    kwork: Vec<Class>,
    /// Only what began on these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// Only the work of this name, such as eth0, NET_RX or vmstat_update
    #[arg(short, long)]
    name: Option<String>,
    /// Only the events between these times, in seconds. Either may be left out
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRanges>,
    #[arg(short = 'b', long, hide = true)]
    use_bpf: bool,
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    analysis: AnalysisArgs,
}

#[derive(Args, Debug)]
struct DelayArgs {
    /// Time a softirq that is raised again while it waits from the first raise, and not from the last
    #[arg(long)]
    first_raise: bool,
}

#[derive(Args, Debug)]
#[command(mut_arg("kwork", |flag| flag.short('k')), mut_arg("max_stack", |flag| flag.hide(true)))]
struct ReportArgs {
    /// What to sort by, largest first: runtime, max or count
    #[arg(short, long, value_name = "KEY,…", value_delimiter = ',', default_value = "runtime,max,count")]
    #[arg(value_parser = |text: &str| sort_key(text, ("runtime", SortKey::Total)))]
    sort: Vec<SortKey>,
    /// Add the totals
    #[arg(short = 'S', long)]
    with_summary: bool,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(Args, Debug)]
#[command(mut_arg("kwork", |flag| flag.short('k')), mut_arg("max_stack", |flag| flag.hide(true)))]
struct LatencyArgs {
    /// What to sort by, largest first: avg, max or count
    #[arg(short, long, value_name = "KEY,…", value_delimiter = ',', default_value = "avg,max,count")]
    #[arg(value_parser = |text: &str| sort_key(text, ("avg", SortKey::Mean)))]
    sort: Vec<SortKey>,
    #[command(flatten)]
    delay: DelayArgs,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(Args, Debug)]
#[command(mut_arg("vmlinux", |flag| flag.short('k')))]
#[command(mut_arg("max_stack", |flag| flag.help("Show about this many frames of each callchain [default: 5]")))]
struct TimehistArgs {
    /// Show the callchain at which each run began
    #[arg(short = 'g', long)]
    call_graph: bool,
    #[command(flatten)]
    delay: DelayArgs,
    #[command(flatten)]
    view: ViewArgs,
}

fn class(text: &str) -> Result<Class, &'static str> {
    Class::from_str(text.trim(), true)
        .map_err(|_| "the kinds are irq, softirq and workqueue; `perfpipe sched` shows threads")
}

/// Each table has one key of its own. perf allows spaces after the commas.
fn sort_key(text: &str, own: (&str, SortKey)) -> Result<SortKey, String> {
    let keys = [own, ("max", SortKey::Max), ("count", SortKey::Count)];
    let found = keys.into_iter().find(|(name, _)| *name == text.trim());
    found.map(|(_, key)| key).ok_or_else(|| format!("the keys are {}, max and count", own.0))
}

impl KworkArgs {
    pub fn run(&self) -> Result<()> {
        match &self.command {
            Command::Record(preset) => {
                let classes = if self.kwork.is_empty() { &Class::ALL[..] } else { &self.kwork };
                preset.record(&classes.iter().map(|class| class.name()).collect::<Vec<_>>())
            }
            Command::Report(report) => {
                let ReportArgs { sort, with_summary, view } = &**report;
                view.analysis.run(Table::of_runtimes(&self.options(view, false)?, sort, *with_summary))
            }
            Command::Latency(latency) => {
                let LatencyArgs { sort, delay, view } = &**latency;
                view.analysis.run(Table::of_delays(&self.options(view, delay.first_raise)?, sort))
            }
            Command::Timehist(timehist) => {
                let TimehistArgs { call_graph, delay, view } = &**timehist;
                let max_stack = call_graph.then(|| view.analysis.max_stack_or(USUAL_MAX_STACK));
                view.analysis.run(Timehist::new(&self.options(view, delay.first_raise)?, max_stack))
            }
            Command::Top { .. } => {
                bail!("`kwork top` is not supported: `perfpipe sched timehist -s` shows each thread's time")
            }
        }
    }

    fn options(&self, view: &ViewArgs, from_first_raise: bool) -> Result<Options> {
        ensure!(
            !view.use_bpf,
            "-b (--use-bpf) needs BPF, which perfpipe does not use: run `perfpipe kwork record` first"
        );
        let is_chosen = |class: &Class| self.kwork.contains(class) || view.kwork.contains(class);
        Ok(Options {
            classes: Class::ALL.into_iter().filter(is_chosen).collect(),
            cpus: Cpus::parse(view.cpu.as_deref())?,
            name: view.name.clone(),
            time: only_span(view.time.as_ref())?,
            from_first_raise,
        })
    }
}
