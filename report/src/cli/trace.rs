//! `perfpipe trace`.

mod live;
mod target;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use perfpipe_common::abi::SampleFormat;
use perfpipe_engine::Engine;
use perfpipe_tools::trace::{FaultKind, Options, Selector, ShowArgs, Tasks, Tracer};
use target::TargetArgs;

use super::analysis::{Format, publish};
use super::preset::PresetArgs;
use super::shared::{InputArgs, RunArgs, SymbolArgs};

#[derive(Args, Debug)]
#[command(
    mut_arg("input", |flag| flag.help("Read this recording, or - for standard input, and trace nothing live")),
    disable_help_subcommand = true,
    override_usage = "perfpipe trace [OPTIONS] [COMMAND]...\n       perfpipe trace [OPTIONS] -i FILE\n       \
                      perfpipe trace record [RECORD_ARGS]..."
)]
pub struct TraceArgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    input: InputArgs,
    /// Where to write, or - for standard output [default: standard error; with -i, standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to write [default: json if the output's name ends so, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// How many threads to use [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Show no warnings
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    events: EventArgs,
    #[command(flatten)]
    show: ShowArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Records system calls into perf.data, for `perfpipe trace -i`
    Record(PresetArgs),
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Events")]
struct EventArgs {
    /// System calls by name, pattern or group (%file, %desc, %network, %process, %signal, %ipc, %memory), all
    /// but those after a !, and tracepoints such as sched:sched_switch
    #[arg(short, long, visible_alias = "expr", value_name = "NAME,…")]
    event: Vec<String>,
    /// Keep only the matches among the tracepoints of an -e, as in 'prev_pid == 1'
    #[arg(long, conflicts_with = "input")]
    filter: Vec<String>,
    /// Also show page faults
    #[arg(short = 'F', long, value_name = "KIND", num_args = 0..=1, default_missing_value = "maj",
          value_parser = PossibleValuesParser::new(["maj", "min", "all"]).map(|kind| match &*kind {
              "maj" => FaultKind::Major,
              "min" => FaultKind::Minor,
              _ => FaultKind::Either,
          }))]
    pf: Option<FaultKind>,
    /// Show system calls, although -e names only tracepoints
    #[arg(long, overrides_with = "no_syscalls")]
    syscalls: bool,
    /// Show no system calls
    #[arg(long)]
    no_syscalls: bool,
    /// Show callchains, by fp, dwarf[,SIZE] or lbr
    #[arg(long, value_name = "METHOD")]
    call_graph: Option<String>,
    /// Keep the kernel's frames in the callchains of system calls
    #[arg(long)]
    kernel_syscall_graph: bool,
    /// Show only events with at least so many frames. Live, this and --max-stack imply --call-graph dwarf
    #[arg(long, value_name = "N")]
    min_stack: Option<usize>,
}

impl TraceArgs {
    pub fn run(&self) -> Result<()> {
        match &self.action {
            Some(Action::Record(preset)) => self.record(preset),
            None if self.input.named().is_some() => self.replay(),
            None => live::trace(self),
        }
    }

    fn record(&self, preset: &PresetArgs) -> Result<()> {
        let EventArgs { event, filter, no_syscalls, .. } = &self.events;
        ensure!(
            event.is_empty() && filter.is_empty() && !no_syscalls,
            "-e, --filter and --no-syscalls cannot come before `record`: choose calls when you read the recording, \
             and add tracepoints with `perfpipe trace record -e`"
        );
        let mut words = target::fault_words(self.events.pf);
        words.extend(self.output.iter().flat_map(|path| ["--output".into(), path.into()]));
        words.extend(self.events.call_graph.iter().flat_map(|method| ["--call-graph".into(), method.into()]));
        words.extend(self.target.words());
        preset.preceded_by(words).record(&["trace"])
    }

    fn replay(&self) -> Result<()> {
        let (options, run) = (self.options(self.target.recorded_tasks()?)?, self.run_args());
        let engine = Engine::open(&self.input, self.symbols.options(run.workers(), false))?;
        let have =
            |field| engine.metadata().events.iter().any(|(_, event)| event.attr.sample_type.contains(field));
        ensure!(
            have(SampleFormat::CALLCHAIN) || (options.min_stack == 0 && self.events.call_graph.is_none()),
            "--call-graph and --min-stack need callchains, which this recording lacks: record with -g"
        );
        ensure!(
            have(SampleFormat::TIME) && have(SampleFormat::TID),
            "trace needs the time and the thread of each sample: record with `perfpipe trace record`"
        );
        publish(engine, Tracer::new(&options, &|| ()), &self.input, &run, options.is_json)
    }

    fn run_args(&self) -> RunArgs {
        RunArgs { jobs: self.jobs, output: self.output.clone().unwrap_or("-".into()), quiet: self.quiet }
    }

    fn options(&self, tasks: Tasks) -> Result<Options> {
        let events = &self.events;
        let (selector, is_live) = (Selector::parse(&events.event)?, self.input.named().is_none());
        let wants_calls = events.syscalls || selector.names_calls() || selector.tracepoints.is_empty();
        Ok(Options {
            is_live,
            selector,
            tasks,
            shows_calls: wants_calls && !events.no_syscalls,
            faults: events.pf,
            show: self.show,
            min_stack: events.min_stack.unwrap_or(0),
            max_stack: self.symbols.max_stack(),
            hides_kernel_frames: is_live && !events.kernel_syscall_graph,
            is_json: Format::is_json(self.format, &self.run_args()),
        })
    }
}
