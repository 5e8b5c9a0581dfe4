//! `-e` and the flags that refer to the one before them. Derived parsers forget the order of flags.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::events::Choice;

#[derive(Debug)]
pub struct Choices(pub Vec<Choice>);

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
                .help("Keep only the matches among the tracepoints of the -e before, as in 'fd == 1'"),
            flag("exclude-perf")
                .num_args(0)
                .default_missing_value("")
                .help("Leave perfpipe itself out of the tracepoints of the -e before"),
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
        Ok(Choices(all.into_iter().map(|(_, choice)| choice).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Choices::from_arg_matches(matches).map(|later| self.0.extend(later.0))
    }
}
