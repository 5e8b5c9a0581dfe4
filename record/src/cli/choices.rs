//! `-e` and the flags that refer to the one before them. Derived parsers forget the order of flags.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use perfpipe_events::catalog::Catalog;
use perfpipe_events::parse::{self, Choice};

#[derive(Debug)]
pub struct Choices {
    pub all: Vec<Choice>,
    pub cgroups: Vec<String>,
    /// How many of `all` come before the first `-G`, if some do and some do not.
    pub before_cgroups: Option<usize>,
}

impl Choices {
    /// How many events a single cgroup is for, if not all.
    pub fn events_before_cgroups(&self, catalog: &Catalog) -> anyhow::Result<Option<usize>> {
        self.before_cgroups.map(|count| Ok(parse::events(catalog, &self.all[..count])?.len())).transpose()
    }

    /// Puts these before all that the user chose.
    pub fn prepend(&mut self, choices: Vec<Choice>) {
        self.before_cgroups = self.before_cgroups.map(|count| count + choices.len());
        self.all.splice(..0, choices);
    }
}

impl Args for Choices {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).action(ArgAction::Append).help_heading("How to sample");
        command.args([
            flag("event").short('e').value_name("EVENT,...").help(
                "Events to sample, such as cycles:u, sched:sched_switch or '{cycles,instructions}:S'; \
                 see `perfpipe list` [default: cycles, else cpu-clock]",
            ),
            flag("filter")
                .value_name("FILTER")
                .help("Keep only the matches among the tracepoints of the -e before, as in 'fd == 1'; for cs_etm, the code to trace, as in 'filter main@./app'"),
            flag("exclude-perf")
                .num_args(0)
                .default_missing_value("")
                .help("Leave perfpipe itself out of the tracepoints of the -e before"),
            flag("cgroup").short('G').value_name("NAME,...").value_delimiter(',').help_heading("What to sample").help(
                "Sample only in these cgroups: the first for the first event, and so on, or one for all before it",
            ),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Choices::augment_args(command)
    }
}

impl FromArgMatches for Choices {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Choices, clap::Error> {
        let placed = |name, choice: fn(String) -> Choice| {
            let values = matches.get_many::<String>(name).into_iter().flatten().cloned().map(choice);
            matches.indices_of(name).into_iter().flatten().zip(values)
        };
        let mut all: Vec<_> = placed("event", Choice::Events)
            .chain(placed("filter", Choice::Filter))
            .chain(placed("exclude-perf", |_| Choice::ExcludeRecorder))
            .collect();
        all.sort_by_key(|&(place, _)| place);
        let before = matches.index_of("cgroup").map(|first| all.partition_point(|&(place, _)| place < first));
        Ok(Choices {
            cgroups: matches.get_many::<String>("cgroup").into_iter().flatten().cloned().collect(),
            before_cgroups: before.filter(|before| (1..all.len()).contains(before)),
            all: all.into_iter().map(|(_, choice)| choice).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Choices::from_arg_matches(matches).map(|later| *self = later)
    }
}
