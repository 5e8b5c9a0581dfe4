//! `perfpipe sched`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, Args, Subcommand};
use perfpipe_tools::sched::{Latency, LatencyFlags, Timehist, TimehistFlags};

use super::analysis::AnalysisArgs;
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
    #[command(flatten)]
    flags: LatencyFlags,
    #[command(flatten)]
    shared: AnalysisArgs,
}

#[derive(Args, Debug)]
#[command(mut_arg("vmlinux", |flag| flag.short('k')))]
#[command(mut_arg("max_stack", |flag| flag.help("Show about this many frames of each callchain [default: 5]")))]
struct TimehistArgs {
    #[command(flatten)]
    flags: TimehistFlags,
    #[command(flatten)]
    shared: AnalysisArgs,
}

impl SchedArgs {
    pub fn run(&self) -> Result<()> {
        match &self.command {
            Command::Record(preset) => preset.record(&["sched"]),
            Command::Latency(latency) => latency.shared.run(Latency::new(&latency.flags)?),
            Command::Timehist(timehist) => {
                let TimehistArgs { flags, shared } = &**timehist;
                shared.run(Timehist::new(flags, shared.max_stack_or(USUAL_MAX_STACK))?)
            }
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
