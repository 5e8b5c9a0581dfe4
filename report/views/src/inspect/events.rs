//! The list of a recording's events.

use anyhow::{Context, Result};
use perfpipe_common::abi::{AttrFlags, event_type};
use perfpipe_common::features::Group;
use perfpipe_common::text::printable;
use perfpipe_common::{Event, EventTable, FeatureId, Form, Metadata, ReadError, Recording};

use super::{attr, joined};

/// What perf calls a group that the user did not name.
const NAMELESS_GROUP: &[u8] = b"{anon_group}";

/// What to say of each event besides its name.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Details {
    /// Show how often each event samples
    #[arg(short = 'F', long)]
    freq: bool,
    /// Show each group of events on one line
    #[arg(short, long)]
    group: bool,
    /// Show every attribute that is set
    #[arg(short, long)]
    verbose: bool,
    /// Show the fields of tracepoints
    #[arg(long)]
    trace_fields: bool,
}

/// A line for each event, or for a group with the details of its leader.
pub fn list(recording: Recording, details: Details) -> Result<Vec<String>> {
    let attr_size = recording.placement.attr_size;
    let metadata = final_metadata(recording)?;
    let mut groups = metadata.features.groups().filter(|_| details.group).unwrap_or_default();
    groups.retain(|group| group.members > 1);
    let (mut lines, mut next_leader) = (Vec::new(), 0);
    for (index, event) in metadata.events.iter() {
        if index.0 < next_leader {
            continue;
        }
        let group = groups.iter().find(|group| group.leader == index);
        next_leader = index.0.saturating_add(group.map_or(1, |group| group.members));
        let name = group
            .map_or_else(|| printable(&event.name()).into(), |group| group_name(group, &metadata.events));
        let mut facts = Vec::new();
        if details.verbose {
            facts.extend(
                attr::fields(&event.attr, attr_size).iter().map(|(name, value)| format!("{name}: {value}")),
            );
        } else if details.freq {
            let unit = if event.attr.flags.contains(AttrFlags::FREQ) { "freq" } else { "period" };
            facts.push(format!("sample_{unit}={}", event.attr.sample_period));
        }
        facts.extend(details.trace_fields.then(|| trace_fields(event, &metadata)));
        lines.push(if facts.is_empty() { name } else { format!("{name}: {}", facts.join(", ")) });
    }
    Ok(lines)
}

/// Such as `{cycles,instructions}`.
pub(super) fn group_name(group: &Group, events: &EventTable) -> String {
    let members = events.iter().skip(group.leader.0 as usize).take(group.members as usize);
    let members = joined(members.map(|(_, event)| printable(&event.name()).into_owned()), ",");
    format!("{}{{{members}}}", printable(if group.name == NAMELESS_GROUP { b"" } else { &group.name }))
}

/// A pipe may add and name events anywhere, so it is read to its end.
fn final_metadata(recording: Recording) -> Result<Metadata> {
    let Recording { form, mut metadata, body, .. } = recording;
    if form == Form::Pipe {
        for block in body.into_blocks(&metadata) {
            let block = match block {
                Err(ReadError::Format(_)) => break,
                block => block.context("cannot read the recording")?,
            };
            block.records(metadata.order()).flatten().for_each(|record| _ = metadata.absorb(&record));
        }
    }
    Ok(metadata)
}

fn trace_fields(event: &Event, metadata: &Metadata) -> String {
    if event.attr.kind != event_type::TRACEPOINT {
        return "(not a tracepoint)".to_owned();
    }
    // The section holds the text of each tracepoint's `format` file.
    let section = metadata.features.get(FeatureId::TRACING_DATA).map_or(&[][..], |section| section.rest());
    let (text, id) = (String::from_utf8_lossy(section), format!("ID: {}", event.attr.config));
    let format =
        text.lines().skip_while(|&line| line != id).take_while(|line| !line.starts_with("print fmt:"));
    let names = format.filter_map(|line| {
        let declaration = line.trim_start().strip_prefix("field:")?.split(';').next()?;
        let name = declaration.rsplit([' ', '*']).next()?.split('[').next()?;
        (!name.starts_with("common_")).then(|| printable(name.as_bytes()))
    });
    match joined(names, ",") {
        names if names.is_empty() => "(no trace field)".to_owned(),
        names => format!("trace_fields: {names}"),
    }
}
