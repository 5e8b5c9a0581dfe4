//! A man page for the launcher, and one for each command and subcommand.

use std::io;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use perfpipe_record::commands::{ABOUT, FIRST_STEP};

use crate::VERSION;
use crate::places::DOCUMENTS;
use crate::topics::Topic;

/// Each page with its name, such as `perfpipe-record`.
pub fn pages(topics: &[Topic]) -> io::Result<Vec<(String, Vec<u8>)>> {
    let launcher = Command::new("perfpipe")
        .override_usage("perfpipe COMMAND [ARGS]...\nperfpipe help [COMMAND]\nperfpipe version")
        .after_help(format!("Example:\n  {FIRST_STEP}"))
        .disable_help_flag(true);
    let mut pages = Vec::new();
    add_pages(&mut pages, "perfpipe", ABOUT, &launcher, topics)?;
    Ok(pages)
}

fn add_pages(
    pages: &mut Vec<(String, Vec<u8>)>,
    line: &str,
    about: &str,
    command: &Command,
    subtopics: &[Topic],
) -> io::Result<()> {
    let name = page_name(line);
    let man = Man::new(command.clone())
        .title(name.to_uppercase())
        // No date, so that a page depends only on the source. An empty one would shift the other fields.
        .date(" ")
        .source(format!("perfpipe {VERSION}"))
        .manual("perfpipe manual");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    opening(&name, about, command).to_writer(&mut page)?;
    list_of_commands(subtopics).to_writer(&mut page)?;
    if command.get_arguments().any(|argument| !argument.is_hide_set()) {
        man.render_options_section(&mut page)?;
    }
    closing(line, command).to_writer(&mut page)?;
    pages.push((name, page));
    subtopics.iter().try_for_each(|it| add_pages(pages, &it.line, &it.about, &it.command, &it.subtopics))
}

fn page_name(line: &str) -> String {
    line.replace(' ', "-")
}

/// The synopsis is the usage of `--help`, where clap_mangen's would list every flag.
fn opening(name: &str, about: &str, command: &Command) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["NAME"]).text([roman(format!("{name} - {about}"))]);
    let usage = command.clone().render_usage().to_string();
    roff.control("SH", ["SYNOPSIS"]);
    add_verbatim(&mut roff, usage.trim_start_matches("Usage:").lines().map(str::trim));
    if let Some(description) = command.get_long_about() {
        roff.control("SH", ["DESCRIPTION"]).text([roman(description.to_string())]);
    }
    roff
}

fn list_of_commands(topics: &[Topic]) -> Roff {
    let mut roff = Roff::new();
    if !topics.is_empty() {
        roff.control("SH", ["COMMANDS"]);
    }
    for topic in topics {
        let heading = [bold(topic.name()), roman(", in "), bold(page_name(&topic.line)), roman("(1)")];
        roff.control("TP", []).text(heading).text([roman(&topic.about)]);
    }
    roff
}

fn closing(line: &str, command: &Command) -> Roff {
    let mut roff = Roff::new();
    if let Some(text) = command.get_after_long_help().or(command.get_after_help()) {
        let text = text.to_string();
        let (heading, body) = match text.split_once(":\n") {
            Some((heading, body)) if !heading.contains('\n') => (heading.to_uppercase(), body),
            _ => ("NOTES".to_owned(), text.as_str()),
        };
        roff.control("SH", [heading.as_str()]);
        add_verbatim(&mut roff, body.lines());
    }
    roff.control("SH", ["SEE ALSO"]);
    if let Some((parent, _)) = line.rsplit_once(' ') {
        roff.text([bold(page_name(parent)), roman("(1)")]).control("PP", []);
    }
    roff.text([roman(format!(
        "The full manual starts at {DOCUMENTS}/docs/README.md, where perfpipe is installed."
    ))]);
    roff
}

fn add_verbatim<'a>(roff: &mut Roff, lines: impl Iterator<Item = &'a str>) {
    roff.control("nf", []);
    lines.for_each(|line| _ = roff.text([roman(line)]));
    roff.control("fi", []);
}
