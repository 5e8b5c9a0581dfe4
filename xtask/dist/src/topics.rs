//! The launcher's commands, each with the definition that its stage parses it by.

use anyhow::{Context, Result, bail};
use clap::{Command, CommandFactory};
use perfpipe_record::commands::COMMANDS;

/// A command or subcommand that users are told of.
pub struct Topic {
    /// What is typed, such as `perfpipe sched latency`.
    pub line: String,
    pub about: String,
    pub command: Command,
    pub subtopics: Vec<Topic>,
}

impl Topic {
    fn new(line: String, about: &str, command: &Command) -> Topic {
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
        let subtopic = |it: &Command| {
            let about = it.get_about().map(ToString::to_string).unwrap_or_default();
            Topic::new(format!("{line} {}", it.get_name()), &about, it)
        };
        let subtopics = shown.map(subtopic).collect();
        Topic { line, about: about.to_owned(), command: command.clone(), subtopics }
    }

    /// The last word of the line.
    pub fn name(&self) -> &str {
        self.line.rsplit(' ').next().unwrap_or_default()
    }
}

pub fn all() -> Result<Vec<Topic>> {
    let topic = |&(name, stage, about): &(&str, &str, &str)| {
        let line = format!("perfpipe {name}");
        let command = definition(name, stage)?.bin_name(&line);
        let mut topic = Topic::new(line, about, &command);
        if name == stage {
            // The subcommands of a stage are commands of the launcher.
            topic.subtopics.clear();
        }
        Ok(topic)
    };
    COMMANDS.iter().map(topic).collect()
}

fn definition(name: &str, stage: &str) -> Result<Command> {
    let mut program = match stage {
        "record" if name == "buildid-cache" => perfpipe_record::buildid_cache::Cli::command(),
        "record" if name == "list" => perfpipe_record::list::Cli::command(),
        "record" if name == "stat" => perfpipe_record::stat::Cli::command(),
        "record" => perfpipe_record::Cli::command(),
        "synth" => perfpipe_synth::Cli::command(),
        "merge" => perfpipe_merge::Cli::command(),
        "report" => perfpipe_report::Cli::command(),
        _ => bail!("`{name}` belongs to the unknown stage `{stage}`"),
    };
    // This hands global flags down to the subcommands, and adds --help.
    program.build();
    if name == stage || stage == "record" {
        return Ok(program);
    }
    program.find_subcommand(name).cloned().with_context(|| format!("perfpipe-{stage} has no `{name}`"))
}
