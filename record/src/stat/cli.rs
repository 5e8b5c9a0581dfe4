//! The command line of `stat`, in perf's spelling.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, Args, Parser};
use perfpipe_common::text::{format_cpu_list, printable};
use perfpipe_events::Target;
use perfpipe_events::catalog::Catalog;

use super::places::{Aggregation, AggregationArgs};
use super::plan::{Comparison, Form, Output, Plan, Style};
use super::rows::EventArgs;
use crate::cli::target::TargetArgs;
use crate::control::Channel;
use crate::messages::id_list;
use crate::schedule::Schedule;

const EXAMPLES: &str = "\
Examples:
  perfpipe stat ./app --its-flag                    the usual counts
  perfpipe stat --topdown ./app                     what bounds it
  perfpipe stat -I 1000 -p 1234                     a running process, every second
  perfpipe stat --compare './old in' './new in'     which is faster, and how sure that is";
const RUNS_OF_A_COMPARISON: usize = 10;

/// Count the events of a command, running processes or whole CPUs, or compare commands
#[derive(Debug, Parser)]
#[command(name = "perfpipe-record", bin_name = "perfpipe stat", args_override_self = true, after_help = EXAMPLES)]
#[command(mut_args = for_counting, infer_long_args = true)]
pub struct Cli {
    /// The command to count, with its children. With -p, -t, -a, -C or -G it only sets how long to count
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
    /// Leave out the threads and children that start later
    #[arg(short = 'i', long, help_heading = "What to count")]
    no_inherit: bool,
    /// Leave out the processes that the target has started or will start
    #[arg(long, help_heading = "What to count")]
    no_descendants: bool,
    #[command(flatten)]
    events: EventArgs,
    #[command(flatten)]
    timing: TimingArgs,
    #[command(flatten)]
    aggregation: AggregationArgs,
    #[command(flatten)]
    style: StyleArgs,
    #[command(flatten)]
    pub(super) comparing: CompareArgs,
    /// perf's flags for what perfpipe does anyway, or what changes no figure.
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    #[arg(aliases = ["inherit", "scale", "affinity", "no-affinity", "metric-no-group", "metric-no-merge", "metric-no-threshold"])]
    verbose: u8,
}

/// Rewords the flags that `record` has too.
fn for_counting(flag: Arg) -> Arg {
    let help = flag.get_help().map(|help| help.to_string().replace("Sample", "Count"));
    let flag = match flag.get_help_heading() {
        Some("What to sample") => flag.help_heading("What to count").help(help.unwrap_or_default()),
        Some("How to sample") => flag.help_heading("Events"),
        _ => flag,
    };
    match flag.get_id().as_str() {
        "event" => {
            flag.help("Events to count, such as cycles:u or '{cycles,instructions}'; see `perfpipe list`")
        }
        "filter" => {
            flag.help("Count only the matches among the tracepoints of the -e before, as in 'fd == 1'")
        }
        _ => flag,
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "When to count")]
struct TimingArgs {
    /// Run the command so many times, and give means with their standard errors; 0 repeats until Ctrl-C
    #[arg(short, long, value_name = "N")]
    repeat: Option<usize>,
    /// Print the counts every so many milliseconds
    #[arg(short = 'I', long, value_name = "MS")]
    interval_print: Option<NonZeroU64>,
    /// Stop after so many intervals
    #[arg(long, value_name = "N", requires = "interval_print")]
    interval_count: Option<NonZeroU32>,
    /// Stop, and end the command, after so many milliseconds
    #[arg(long, value_name = "MS")]
    timeout: Option<NonZeroU64>,
    /// Start counting after so many milliseconds, or count in ranges such as 10-20,30-40; -1 waits for `enable`
    #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true)]
    delay: Option<Schedule>,
    /// Take commands from fifo:CTL[,ACK] or fd:CTL[,ACK]: enable, disable, evlist, ping, stop
    #[arg(long, value_name = "CHANNEL")]
    control: Option<Channel>,
    /// A shell command to run before each run
    #[arg(long, value_name = "COMMAND")]
    pre: Option<OsString>,
    /// A shell command to run after each run
    #[arg(long, value_name = "COMMAND")]
    post: Option<OsString>,
    /// Write all changed files to disk before each run
    #[arg(short = 'S', long)]
    sync: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
struct StyleArgs {
    /// Print fields with this between them
    #[arg(short = 'x', long, value_name = "TEXT", allow_hyphen_values = true)]
    field_separator: Option<String>,
    /// Print a JSON object on each line
    #[arg(short, long, alias = "json", conflicts_with = "field_separator")]
    json_output: bool,
    /// Write here, and not to standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to that file
    #[arg(long)]
    append: bool,
    /// Write to this descriptor
    #[arg(long, value_name = "N", conflicts_with = "output", value_parser = clap::value_parser!(i32).range(0..))]
    log_fd: Option<i32>,
    /// Print only the derived figures
    #[arg(long)]
    metric_only: bool,
    /// After the intervals, print their sum
    #[arg(long)]
    summary: bool,
    /// With -x, do not start the lines of that sum with `summary`
    #[arg(long)]
    no_csv_summary: bool,
    /// Clear the screen before each interval
    #[arg(long)]
    interval_clear: bool,
    /// With -r, list the time of each run
    #[arg(long)]
    table: bool,
    /// Group digits as the locale does [default]
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    big_num: bool,
    /// Never group digits
    #[arg(long)]
    no_big_num: bool,
    /// Do not scale up the counts of events that had to take turns
    #[arg(long)]
    no_scale: bool,
    /// Print errors only
    #[arg(long)]
    quiet: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Comparing")]
pub struct CompareArgs {
    /// Take each argument for a command, run them in turns, and compare each with the first [default: -r 10]
    #[arg(long, conflicts_with_all = ["pid", "tid", "uid", "interval_print", "timeout", "delay", "control", "per", "metrics", "topdown", "metric_only"])]
    pub compare: bool,
    /// How often to run each command before counting
    #[arg(long, value_name = "N", default_value_t = 1, requires = "compare")]
    warmup: usize,
    /// Exit with 1 if a command takes more than so many percent above the first, and more than noise
    #[arg(long, value_name = "PCT", requires = "compare", value_parser = percentage)]
    fail_above: Option<f64>,
    /// The rows that --fail-above judges
    #[arg(
        long,
        value_name = "ROW,...",
        value_delimiter = ',',
        default_value = "duration_time",
        requires = "fail_above"
    )]
    gate: Vec<String>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|limit: &f64| limit.is_finite() && *limit >= 0.0)
        .ok_or("write a percentage, such as 5")
}

impl Cli {
    pub(super) fn into_plan(self, catalog: &Catalog) -> Result<Plan> {
        let Cli { command, timing, comparing, .. } = self;
        ensure!(
            command.first().is_none_or(|word| word != "record" && word != "report"),
            "perf's `stat record` and `stat report` are not supported: keep the counts with -j -o FILE, or write ./NAME for a program"
        );
        let named = self.target.target(command.is_empty() || self.events.has_cgroups())?;
        let aggregation = self.aggregation.aggregation();
        let is_top_down = self.events.topdown;
        let rows =
            self.events.rows(catalog, named.as_ref(), aggregation != Aggregation::Cpu, comparing.compare)?;
        let target = named.or(rows.are_all_uncore().then_some(Target::Cpus(None)));
        aggregation.check(target.as_ref())?;
        let schedule = timing.delay.unwrap_or_default();
        ensure!(
            !schedule.never_starts() || timing.control.is_some(),
            "-D -1 waits for the command `enable`, which needs --control"
        );
        let runs = timing.repeat.unwrap_or(if comparing.compare { RUNS_OF_A_COMPARISON } else { 1 });
        ensure!(
            runs == 1 || !command.is_empty() || timing.timeout.is_some(),
            "-r needs a command to repeat, or --timeout"
        );
        let milliseconds = |count: NonZeroU64| Duration::from_millis(count.get());
        Ok(Plan {
            subject: subject(target.as_ref(), &command),
            comparison: comparing.compare.then(|| comparing.comparison(&command, runs)).transpose()?,
            command,
            target,
            rows,
            no_inherit: self.no_inherit,
            no_descendants: self.no_descendants,
            scales: !self.style.no_scale,
            aggregation,
            runs: (runs > 0).then_some(runs),
            interval: timing.interval_print.map(milliseconds),
            most_intervals: timing.interval_count.map(NonZeroU32::get),
            timeout: timing.timeout.map(milliseconds),
            schedule,
            control: timing.control,
            hooks: [timing.pre, timing.post],
            syncs: timing.sync,
            style: self.style.style(is_top_down),
        })
    }
}

fn subject(target: Option<&Target>, command: &[OsString]) -> String {
    match target {
        Some(Target::Processes(pids)) => format!("process id '{}'", id_list(pids)),
        Some(Target::Threads(tids)) => format!("thread id '{}'", id_list(tids)),
        Some(Target::User(uid)) => format!("user '{uid}'"),
        Some(Target::Cpus(Some(cpus))) => format!("'CPU(s) {}'", format_cpu_list(cpus)),
        Some(Target::Cpus(None)) => "'system wide'".to_owned(),
        _ => format!("'{}'", printable(command.join(" ".as_ref()).as_bytes())),
    }
}

impl StyleArgs {
    fn style(self, is_top_down: bool) -> Style {
        // To a program, perf gives only the shares.
        let metrics_only =
            self.metric_only || (is_top_down && (self.json_output || self.field_separator.is_some()));
        let separator = self.field_separator.map(|text| if text == "\\t" { "\t".to_owned() } else { text });
        let file = self
            .output
            .filter(|path| path.as_os_str() != "-")
            .map(|path| Output::File { path, appends: self.append });
        Style {
            form: separator.map_or(if self.json_output { Form::Json } else { Form::Text }, Form::Fields),
            output: file.or(self.log_fd.map(Output::Descriptor)).unwrap_or(Output::StandardError),
            is_quiet: self.quiet,
            groups_digits: !self.no_big_num,
            metrics_only,
            summary: self.summary,
            marks_summary: !self.no_csv_summary,
            clears_screen: self.interval_clear,
            lists_runs: self.table,
        }
    }
}

impl CompareArgs {
    fn comparison(&self, lines: &[OsString], runs: usize) -> Result<Comparison> {
        ensure!(
            lines.len() >= 2,
            "--compare needs two commands or more, each in quotes: --compare './old in' './new in'"
        );
        ensure!(runs >= 2, "--compare needs two runs or more to tell a change from noise: raise -r");
        // A shell's own start is counted too, so there is one only if it is needed, and then for all.
        let needs_shell = |line: &OsString| {
            let first =
                line.as_bytes().trim_ascii().split(u8::is_ascii_whitespace).next().unwrap_or_default();
            first.contains(&b'=')
                || line.as_bytes().iter().any(|byte| b"|&;<>()$`\\\"'*?[]#~{}!\n".contains(byte))
        };
        let has_shell = lines.iter().any(needs_shell);
        let command = |line: &OsString| {
            let words = line.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let words = words.map(|word| std::ffi::OsStr::from_bytes(word).to_owned());
            let words =
                if has_shell { vec!["/bin/sh".into(), "-c".into(), line.clone()] } else { words.collect() };
            (printable(line.as_bytes()).into_owned(), words)
        };
        Ok(Comparison {
            commands: lines.iter().map(command).collect(),
            warm_ups: self.warmup,
            limit: self.fail_above,
            gated: self.gate.clone(),
        })
    }
}
