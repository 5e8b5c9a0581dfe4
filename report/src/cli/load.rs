//! From an input to a filtered [`Profile`], for every command that shows one.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use perfpipe_common::event_names::{OFF_CPU_SWITCHES, OFF_CPU_TIME, OFF_CPU_WAKERS, OFF_CPU_WAKEUPS};
use perfpipe_common::text::printable;
use perfpipe_common::{EventIndex, Metadata};
use perfpipe_engine::{Diagnostic, Filter, Input, JoinedEvents, Options, WhyEmpty};
use perfpipe_profile::off_cpu::WALL_CLOCK;
use perfpipe_profile::{Dimensions, Profile, Source};

use super::labels::{self, Label};
use super::shared::{FilterArgs, RunArgs, SymbolArgs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Percentage {
    /// Of all samples
    Absolute,
    /// Of the samples that pass the filters
    Relative,
}

#[derive(Args, Debug)]
pub struct LoadArgs {
    /// Show only this event [default: all; where only one fits, that with the most samples]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Add the time that threads waited to their CPU time. It needs `record --off-cpu`
    #[arg(long, conflicts_with = "event")]
    pub wall_clock: bool,
    /// Add up each event over the kinds of core of a hybrid processor [default, except for json and profile]
    #[arg(long, overrides_with = "no_hybrid_merge")]
    hybrid_merge: bool,
    /// Show each kind of core's event by itself
    #[arg(long)]
    no_hybrid_merge: bool,
    #[command(flatten)]
    pub filters: FilterArgs,
    /// Only samples with this label. Of several values for one key, any will do
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = labels::parse)]
    pub labels: Vec<Label>,
    /// Only samples that hit a known function
    #[arg(short = 'U', long)]
    hide_unresolved: bool,
    /// Call each process by its command line, wherever its command's name would be shown
    #[arg(long)]
    by_cmdline: bool,
    /// What percentages are shares of, when there are filters
    #[arg(long, default_value = "absolute", ignore_case = true)]
    percentage: Percentage,
    #[command(flatten)]
    pub symbols: SymbolArgs,
}

/// An opened input, and the flags that say how to read it.
pub struct Job<'a> {
    pub source: Source,
    pub input: &'a Input,
    pub run: &'a RunArgs,
    pub args: &'a LoadArgs,
    pub filter: Filter,
    /// False for a part of a sum, which is filtered as a whole.
    pub is_filtered: bool,
    pub reader: Reader,
}

/// Who will read the names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Program,
    Person,
    /// It shortens the names of its functions by itself.
    Graph,
}

impl LoadArgs {
    fn options(&self, run: &RunArgs) -> Options {
        self.symbols.options(run.workers(), !run.quiet)
    }

    pub fn open(&self, input: &Input, run: &RunArgs) -> Result<Source> {
        Source::open(input, &self.options(run))
    }

    pub fn job<'a>(&'a self, source: Source, input: &'a Input, run: &'a RunArgs) -> Result<Job<'a>> {
        let source = self.sampled(source)?;
        let is_sum = matches!(source, Source::Stored(..));
        ensure!(
            !(is_sum && self.filters.needs_samples()),
            "a profile or a sum has no threads, CPUs or times: filter each recording as you make a profile of it"
        );
        let mut filter = Filter {
            label_keys: source.label_keys(),
            hides_unresolved: self.hide_unresolved,
            ..self.filters.filter(source.metadata())?
        };
        filter.require_labels(&self.labels)?;
        if !self.no_hybrid_merge && !self.wall_clock {
            filter.joined = JoinedEvents::of(&source.metadata().events);
        }
        if let Some(name) = &self.event {
            choose_event(name, source.metadata(), &mut filter)?;
        }
        let needs_more = filter.names_threads() || !filter.dsos.is_empty();
        ensure!(
            !(source.is_folded() && needs_more),
            "folded stacks name no processes, threads or binaries: filter with --comms or --symbols"
        );
        ensure!(
            !(source.is_folded() && self.wall_clock),
            "folded stacks do not tell waiting from running: pass --wall-clock to the command that folds them"
        );
        ensure!(
            !(is_sum
                && self.wall_clock
                && source.metadata().events.iter().all(|(_, event)| *event.name() != *WALL_CLOCK.as_bytes())),
            "a profile has its events already: pass --wall-clock to the command that makes it"
        );
        Ok(Job { source, input, run, args: self, filter, is_filtered: true, reader: Reader::Program })
    }

    pub fn sampled(&self, source: Source) -> Result<Source> {
        let Source::Recording(engine) = source else { return Ok(source) };
        self.symbols.sampled(engine, false).map(Source::Recording)
    }

    /// The flags that choose among a recording's samples or change them, as they would be typed.
    pub fn variation(&self) -> Vec<String> {
        let labels = self.labels.iter().map(|(key, value)| format!("--where {}={}", &**key, &**value));
        let switches = [
            (self.hide_unresolved, "-U"),
            (self.wall_clock, "--wall-clock"),
            (self.by_cmdline, "--by-cmdline"),
        ];
        let switches = switches.into_iter().filter(|switch| switch.0).map(|switch| switch.1.to_owned());
        let mut flags = self.filters.given();
        flags.extend(self.event.iter().map(|event| format!("--event {event}")).chain(labels).chain(switches));
        flags.sort();
        flags
    }

    pub fn is_relative(&self) -> bool {
        self.percentage == Percentage::Relative
    }
}

impl Job<'_> {
    /// For a format that programs read or add up. It keeps the recording's own events, unless a flag asks for more.
    pub fn with_recorded_events(mut self) -> Self {
        if !self.args.hybrid_merge && self.filter.event.is_none() {
            self.filter.joined = JoinedEvents::default();
        }
        self
    }

    /// For a view that a person reads, and so has short names.
    pub fn for_people(self) -> Self {
        Job { reader: Reader::Person, ..self }
    }

    /// A filter may still go by a function's short name.
    pub fn for_graph(self) -> Self {
        let needs_labels = self.filter.names_code() || !self.filter.reshape.is_idle();
        Job { reader: if needs_labels { Reader::Person } else { Reader::Graph }, ..self }
    }

    /// For a view whose rows would be wrong without these dimensions. Others show what there is.
    pub fn require(&self, dimensions: Dimensions) -> Result<()> {
        let Dimensions { lines, thread, command_line, cpu, time, cgroup, .. } = dimensions;
        ensure!(
            !command_line || matches!(self.source, Source::Recording(_)),
            "only a recording has command lines: pass --by-cmdline to the command that reads it, and sort by comm"
        );
        let needs_more = lines || thread || cpu || time.is_some() || cgroup;
        ensure!(
            !(self.source.is_folded() && needs_more),
            "folded stacks name only commands and functions: sort by comm, sym or parent"
        );
        if let Source::Stored(profile, _) = &self.source {
            ensure!(
                !(thread || cpu || time.is_some() || cgroup),
                "a profile or a sum has no threads, CPUs, times or cgroups: sort by comm, dso, sym, parent or a label"
            );
            ensure!(
                !lines || profile.frames.iter().any(|frame| frame.line.is_some()),
                "the profile has no lines: make it with --sort srcline, of binaries that have debug information"
            );
        }
        Ok(())
    }

    pub fn profile(self, dimensions: Dimensions) -> Result<Profile> {
        let Job { source, input, run, args, filter, is_filtered, reader } = self;
        let needs_lines = args.by_cmdline || (dimensions.command_line && !dimensions.timeline);
        let command_line = dimensions.command_line || args.by_cmdline;
        let dimensions = Dimensions { wall_clock: args.wall_clock, command_line, ..dimensions };
        let is_recording = matches!(source, Source::Recording(_));
        let why_empty =
            if is_recording { WhyEmpty::of(&source.metadata().events) } else { WhyEmpty::Unknown };
        let mut profile = source.profile(input, dimensions, &filter, &args.options(run))?;
        match reader {
            _ if args.symbols.full_names => {}
            Reader::Program if !args.by_cmdline => {}
            Reader::Graph => profile.shorten_command_lines(),
            _ => profile.shorten_names(run.workers()),
        }
        if needs_lines
            && profile.had_samples()
            && profile.contexts.iter().all(|context| context.command_line.is_none())
        {
            profile.warnings.push("the input has no command lines: record with --cmdline".to_owned().into());
        }
        if is_filtered {
            let had_samples = profile.had_samples() || filter.narrows_window();
            profile.filter(&filter, run.workers());
            if args.is_relative() {
                profile.recount();
            }
            let emptiness =
                profile.is_empty().then(|| Diagnostic::empty(had_samples, why_empty, &profile.warnings));
            profile.warnings.extend(emptiness);
        }
        if args.by_cmdline {
            profile.contexts.iter_mut().for_each(|context| context.comm = context.command().to_owned());
        }
        Ok(profile)
    }
}

/// The name may leave out the modifiers, as `cycles` does of `cycles:ppp`.
fn choose_event(wanted: &str, metadata: &Metadata, filter: &mut Filter) -> Result<()> {
    let shown = |name: &str| {
        match name {
            OFF_CPU_SWITCHES => OFF_CPU_TIME,
            OFF_CPU_WAKEUPS => OFF_CPU_WAKERS,
            name => name,
        }
        .to_owned()
    };
    let names: Vec<_> =
        metadata.events.iter().map(|(index, event)| (index, shown(&printable(&event.name())))).collect();
    let wanted: &str = &shown(wanted);
    let find = |names: &[(EventIndex, String)]| {
        let is_close =
            |name: &str| name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with([':', '/']));
        let is_close = |name: &str| is_close(name) || wanted.ends_with('/') && name.starts_with(wanted);
        let close = Vec::from_iter(names.iter().filter(|(_, name)| is_close(name)));
        let only = close.first().copied().filter(|_| close.len() == 1);
        names.iter().find(|(_, name)| name == wanted).or(only).map(|(index, _)| *index)
    };
    filter.event =
        find(&Vec::from_iter(filter.joined.leaders().map(|(index, name)| (index, name.to_owned()))));
    if filter.event.is_none() {
        (filter.event, filter.joined) = (find(&names), JoinedEvents::default());
    }
    ensure!(
        filter.event.is_some(),
        "--event {} does not name one event; the recording has {}{}",
        wanted.escape_debug(),
        Vec::from_iter(names.into_iter().map(|(_, name)| name)).join(", "),
        if wanted == OFF_CPU_WAKERS {
            "; for wakers, record with --off-cpu as root, and with tracefs mounted"
        } else {
            ""
        }
    );
    Ok(())
}

/// For a view of one event. Where there was a choice, it leaves a note among the warnings.
pub fn busiest_event(profile: &mut Profile) -> EventIndex {
    let sampled: Vec<_> =
        (0..).zip(&profile.events).filter(|(_, event)| event.total.samples > 0 && !event.is_hidden).collect();
    let Some(&(index, busiest)) = sampled.iter().rev().max_by_key(|(_, event)| event.total.samples) else {
        return EventIndex(0);
    };
    if sampled.len() > 1 {
        let note = format!(
            "of {} events, this shows {}, which has the most samples; --event picks another",
            sampled.len(),
            busiest.name
        );
        profile.warnings.push(note.into());
    }
    EventIndex(index)
}
