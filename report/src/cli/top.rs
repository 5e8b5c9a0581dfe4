//! `perfpipe top`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use crossbeam::channel::{self, select_biased};
use perfpipe_browser as browser;
use perfpipe_browser::{Ending, Feed, Setup};
use perfpipe_common::CANNOT_WRITE;
use perfpipe_common::text::printable;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Engine, Filter, Input, JoinedEvents, Names, Recorder, Terminal};
use perfpipe_profile::live;
use perfpipe_views::graph::GraphOption;
use perfpipe_views::table_flags::{LiveTableArgs, Table};
use perfpipe_views::{inspect, text};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::browse::BrowseArgs;
use super::reshape::ReshapeArgs;
use super::shared::SymbolArgs;

/// A table that is printed again and again should fit on a screen.
const USUAL_PRINTED_ROWS: usize = 20;

#[derive(Args, Debug)]
pub struct TopArgs {
    /// Seconds between refreshes
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = parse_delay)]
    delay: Duration,
    /// Show only the samples since the last refresh, and not older ones fading away
    #[arg(short, long)]
    zero: bool,
    /// Show at most this many rows [default: all; 20 as text]
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<NonZeroUsize>,
    /// Print a table at each refresh, also on a terminal
    #[arg(long)]
    stdio: bool,
    #[command(flatten)]
    browse: BrowseArgs,
    /// Only these commands. In each list, file://PATH stands for the lines of a file
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', help_heading = "Filters")]
    comms: Vec<String>,
    /// Only samples that hit these binaries
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', help_heading = "Filters")]
    dsos: Vec<String>,
    /// Only samples that hit these functions
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', help_heading = "Filters")]
    symbols: Vec<String>,
    #[command(flatten)]
    reshape: ReshapeArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    table: LiveTableArgs,
    #[command(flatten)]
    names: SymbolArgs,
    /// A command to start and watch. It ends with top
    #[arg(trailing_var_arg = true, help_heading = "Arguments")]
    command: Vec<OsString>,
}

/// The recorder checks these.
#[derive(Args, Debug)]
#[command(next_help_heading = "Sampling")]
struct SamplingArgs {
    /// Sample every CPU, as happens anyway without a command or another target
    #[arg(short, long)]
    all_cpus: bool,
    /// Sample these processes
    #[arg(short, long, value_name = "PID,…")]
    pid: Vec<OsString>,
    /// Sample these threads
    #[arg(short, long, value_name = "TID,…")]
    tid: Vec<OsString>,
    /// Sample the processes of this user
    #[arg(short, long, value_name = "USER")]
    uid: Option<OsString>,
    /// Sample these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<OsString>,
    /// Sample these cgroups
    #[arg(short = 'G', long, value_name = "NAME,…")]
    cgroup: Option<OsString>,
    /// The events, as for record
    #[arg(short, long, value_name = "EVENT,…")]
    event: Vec<OsString>,
    /// Samples a second
    #[arg(short = 'F', long, value_name = "HZ")]
    freq: Option<OsString>,
    /// Events between two samples
    #[arg(short, long, value_name = "N")]
    count: Option<OsString>,
    /// The size of each ring buffer
    #[arg(short, long, value_name = "SIZE")]
    mmap_pages: Option<OsString>,
    /// Leave out the children of the target, and the threads that start later
    #[arg(short = 'i', long)]
    no_inherit: bool,
    /// Leave out the processes that the target has started or will start, but not its threads
    #[arg(long)]
    no_descendants: bool,
    /// Record whole stacks, as `record -g` does
    #[arg(short = 'g')]
    callchains: bool,
    /// Record callchains by fp, dwarf[,SIZE] or lbr. A style as for `report -g` may follow
    #[arg(long, value_name = "METHOD[,STYLE]")]
    call_graph: Option<String>,
    /// Leave out the kernel
    #[arg(short = 'K', long, alias = "hide_kernel_symbols", conflicts_with = "hide_user_symbols")]
    hide_kernel_symbols: bool,
    /// Leave out user space
    #[arg(short = 'U', long, alias = "hide_user_symbols")]
    hide_user_symbols: bool,
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give seconds, from 0.1 to 86400")
}

impl SamplingArgs {
    /// The words of `--call-graph` that are for the recorder, and those that are for the table.
    fn split_call_graph(&self) -> Option<(String, String)> {
        let words: Vec<&str> = self.call_graph.as_ref()?.split(',').collect();
        let own = match words[..] {
            ["fp" | "dwarf", size, ..] if size.parse::<u32>().is_ok() => 2,
            ["fp" | "dwarf" | "lbr", ..] => 1,
            _ => return Some(("dwarf".to_owned(), words.join(","))),
        };
        Some((words[..own].join(","), words[own..].join(",")))
    }

    fn for_recorder(&self, command: &[OsString]) -> Vec<OsString> {
        let method = self.split_call_graph().map(|(method, _)| OsString::from(method));
        let targets = [
            ("--pid", &self.pid[..]),
            ("--tid", &self.tid),
            ("--uid", self.uid.as_slice()),
            ("--cpu", self.cpu.as_slice()),
        ];
        let has_target = !command.is_empty() || targets.iter().any(|(_, values)| !values.is_empty());
        let settings = [
            ("--event", &self.event[..]),
            ("--cgroup", self.cgroup.as_slice()),
            ("--freq", self.freq.as_slice()),
            ("--count", self.count.as_slice()),
            ("--mmap-pages", self.mmap_pages.as_slice()),
            ("--call-graph", method.as_slice()),
        ];
        let switches = [
            ("--all-cpus", self.all_cpus || !has_target),
            ("--no-inherit", self.no_inherit),
            ("--no-descendants", self.no_descendants),
            ("-g", self.callchains),
            ("--all-user", self.hide_kernel_symbols),
            ("--all-kernel", self.hide_user_symbols),
        ];
        let mut words: Vec<OsString> =
            switches.iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()).collect();
        for (flag, values) in targets.into_iter().chain(settings) {
            words.extend(values.iter().flat_map(|value| [flag.into(), value.clone()]));
        }
        words.extend((!command.is_empty()).then(|| "--".into()));
        words.extend_from_slice(command);
        words
    }
}

impl TopArgs {
    pub fn run(&self) -> Result<()> {
        let browses = self.browse.is_wanted(self.stdio)?;
        let style = self.sampling.split_call_graph().map(|(_, style)| style.parse::<GraphOption>());
        let style = style.transpose().map_err(|reason| anyhow!("--call-graph: {reason}"))?;
        let filter = Filter {
            comms: Names::gather(&self.comms)?,
            dsos: Names::gather(&self.dsos)?,
            symbols: Names::gather(&self.symbols)?,
            reshape: self.reshape.reshape()?,
            ..Filter::default()
        };
        let mut arguments = self.sampling.for_recorder(&self.command);
        let words: Vec<_> = arguments.iter().map(|word| printable(word.as_bytes())).collect();
        let title = format!("top {}", words.join(" "));
        arguments.splice(..0, self.table.needs_of_recorder()?.map(OsString::from));
        let terminal = if browses { Terminal::Withheld } else { Terminal::Messages };
        let (recorder, recording) = Recorder::start(&arguments, terminal)?;

        let workers = Workers::new(None);
        let mut table = self.table.table(style, &recording.metadata, &filter)?;
        let usual_rows = if browses { usize::MAX } else { USUAL_PRINTED_ROWS };
        table.style.most_rows = self.entries.map_or(usual_rows, NonZeroUsize::get);
        let header = inspect::header(&recording, Path::new("-"), false);
        let engine = Engine {
            filter: Filter { joined: JoinedEvents::of(&recording.metadata.events), ..filter },
            ..Engine::new(recording, &Input::of_pipe(), self.names.options(workers, false))
        };
        let (dimensions, delay) =
            (if browses { browser::dimensions(&table) } else { table.dimensions }, self.delay);
        let mut feed = Feed::start(recorder, self.zero, move |zeroes, publish| {
            live::follow(engine, dimensions, delay, zeroes, publish)
        })?;
        let ending = if browses {
            let setup = Setup { header, is_live: true, ..Setup::new(table, workers, title) };
            browser::run(&setup, Arc::default(), Some(&mut feed))?
        } else {
            print_tables(&mut feed, &table, workers)?
        };
        drop(feed);
        ending.carry_out()
    }
}

fn print_tables(feed: &mut Feed, table: &Table, workers: Workers) -> Result<Ending> {
    let (mut signals, (sender, signal)) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, channel::bounded(1));
    thread::Builder::new().spawn(move || sender.send(signals.forever().next().unwrap_or(SIGTERM)))?;
    let mut warnings = Vec::new();
    while feed.ending.is_none() {
        let profiles = feed.profiles();
        select_biased! {
            recv(signal) -> signal => return Ok(Ending::Signal(signal?)),
            recv(profiles) -> profile => feed.receive(profile.ok())?,
        }
        let Some(profile) = feed.take_due() else { continue };
        let mut out = io::stdout();
        text::write(&profile, &table.grouping, &table.style, workers, &mut out)
            .and_then(|()| out.flush())
            .context(CANNOT_WRITE)?;
        // A warning whose figures have changed is still the same one.
        for warning in &profile.warnings {
            let gist: String = warning.to_string().chars().filter(char::is_ascii_alphabetic).collect();
            if !warnings.contains(&gist) {
                crate::say(format_args!("warning: {warning}"));
                warnings.push(gist);
            }
        }
    }
    feed.failure().map_or(Ok(Ending::Quit), Err)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        top: TopArgs,
    }

    #[test]
    fn every_cpu_is_sampled_only_without_another_target() {
        let for_recorder = |flags: &str| {
            let top = Flags::parse_from(["top"].into_iter().chain(flags.split_whitespace())).top;
            top.sampling.for_recorder(&top.command).join(" ".as_ref())
        };
        assert_eq!(for_recorder("-K"), "--all-cpus --all-user");
        assert_eq!(for_recorder("-p 7 --call-graph dwarf,512,callee"), "--pid 7 --call-graph dwarf,512");
        assert_eq!(for_recorder("-u me --call-graph fractal"), "--uid me --call-graph dwarf");
        assert_eq!(for_recorder("-F 99 ls -a"), "--freq 99 -- ls -a");
    }
}
