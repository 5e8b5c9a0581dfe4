//! Completions of `perfpipe` for a shell.
//!
//! clap_complete would offer what is hidden, such as the flags that are only there to be refused. So it
//! gets an outline of the commands, which holds just what should be offered.

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, ArgAction, Command, ValueHint};
use clap_complete::Shell;

use crate::topics::Topic;

pub fn script(shell: Shell, topics: &[Topic]) -> Result<Vec<u8>> {
    let recorder = topics.iter().find(|topic| topic.name() == "record").context("`record` is no command")?;
    let outliner = Outliner { shell, recorder: &recorder.command };
    let names = topics.iter().map(|topic| bare(topic.name(), &topic.about));
    let mut launcher = bare("perfpipe", "")
        .subcommands(topics.iter().map(|topic| outliner.outline(topic)))
        .subcommand(bare("help", "Show the options of a command").subcommands(names))
        .subcommand(bare("version", "Show the version"));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut launcher, "perfpipe", &mut script);
    Ok(script)
}

struct Outliner<'a> {
    shell: Shell,
    recorder: &'a Command,
}

impl Outliner<'_> {
    fn outline(&self, topic: &Topic) -> Command {
        // The `record` of a kernel tool passes its arguments on.
        let command = if topic.name() == "record" { self.recorder } else { &topic.command };
        let with_flags =
            |name: &str, about: &str| bare(name, about).args(command.get_arguments().filter_map(flag));
        let mut outline = with_flags(topic.name(), &topic.about)
            .subcommands(topic.subtopics.iter().map(|subtopic| self.outline(subtopic)));
        // Words such as the `stat` of `kmem stat` are subcommands to all but the parser.
        for word in command.get_positionals().filter(|it| it.is_required_set()).flat_map(values) {
            if outline.find_subcommand(word.get_name()).is_none() {
                outline = outline.subcommand(with_flags(word.get_name(), &topic.about));
            }
        }
        // The other shells complete file names unasked, and bash would offer the placeholder.
        if self.shell != Shell::Zsh || outline.has_subcommands() {
            return outline;
        }
        outline.args(command.get_positionals().find(|it| !it.is_hide_set()).map(operands))
    }
}

fn bare(name: &str, about: &str) -> Command {
    Command::new(keep(name)).about(about.to_owned()).disable_help_flag(true).disable_help_subcommand(true)
}

fn flag(original: &Arg) -> Option<Arg> {
    if original.is_hide_set() || original.is_positional() {
        return None;
    }
    let mut flag = Arg::new(original.get_id())
        .short(original.get_short())
        .visible_aliases(original.get_visible_aliases().into_iter().flatten().map(keep))
        .help(original.get_help().cloned().unwrap_or_default());
    if let Some(long) = original.get_long() {
        flag = flag.long(keep(long));
    }
    // A value that must follow `=` is never the next word.
    if !original.get_action().takes_values() || original.is_require_equals_set() {
        return Some(flag.action(ArgAction::SetTrue));
    }
    flag = flag.action(ArgAction::Append).num_args(original.get_num_args().unwrap_or_default());
    Some(match values(original) {
        values if values.is_empty() => flag.value_hint(original.get_value_hint()),
        values => flag.value_parser(PossibleValuesParser::new(values)),
    })
}

fn operands(first: &Arg) -> Arg {
    let is_command = first.is_trailing_var_arg_set();
    let hint = if is_command { ValueHint::CommandWithArguments } else { ValueHint::AnyPath };
    Arg::new(first.get_id()).num_args(1..).trailing_var_arg(is_command).value_hint(hint)
}

fn values(argument: &Arg) -> Vec<PossibleValue> {
    argument.get_possible_values().into_iter().filter(|value| !value.is_hide_set()).collect()
}

/// clap takes names that are not static only with a feature, which would have the stages compiled again.
fn keep(name: &str) -> &'static str {
    name.to_owned().leak()
}
