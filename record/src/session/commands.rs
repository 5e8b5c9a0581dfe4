//! Carries out the commands of `--control`.

use std::io;

use anyhow::{Context, Result};
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::text::printable;
use perfpipe_common::{Event, EventIndex, Metadata};
use perfpipe_events::Handle;

use super::Session;
use crate::control::Command;
use crate::messages::{Verbosity, answer};
use crate::ring::Role;

impl<H: Handle> Session<'_, H> {
    /// Returns once every reader has acted. A command that means nothing gets a message, and costs no more.
    pub(super) fn obey(&mut self, command: &Command) -> Result<()> {
        match command {
            Command::Sample { on, event } => self.set_sampling(*on, event.as_deref())?,
            Command::Snapshot => self.dump()?,
            Command::ListEvents(detail) => answer(&list_events(&self.files.ledger.metadata, *detail)),
            Command::Ping | Command::Stop => {}
            Command::Unknown(line) => Verbosity::Normal.note(format_args!(
                "`{line}` is no command: send enable, disable, snapshot, evlist, ping or stop"
            )),
        }
        self.flush()
    }

    pub(super) fn set_sampling(&mut self, on: bool, name: Option<&str>) -> Result<()> {
        let state = if on { "enabled" } else { "disabled" };
        let Some(name) = name else {
            self.switch_events(on, None).context("cannot turn the events on or off")?;
            self.plan.verbosity.note(format_args!("Events {state}"));
            return Ok(());
        };
        // A fallback may have added a modifier to the name that the user knows.
        let is_named = |event: &Event| {
            event.name().strip_prefix(name.as_bytes()).is_some_and(|rest| rest.is_empty() || rest == b":u")
        };
        let named: Vec<_> = self
            .events
            .table
            .iter()
            .filter(|(index, event)| is_named(event) && self.events.role_of(*index) == Role::Samples)
            .map(|(index, _)| index)
            .collect();
        if named.is_empty() {
            Verbosity::Normal.note(format_args!("no sampled event is named `{name}`: `evlist` lists them"));
        }
        for index in named {
            self.switch_events(on, Some(index)).context("cannot turn an event on or off")?;
            self.plan.verbosity.note(format_args!("Event {name} {state}"));
        }
        Ok(())
    }

    fn switch_events(&mut self, on: bool, only: Option<EventIndex>) -> io::Result<()> {
        if self.aux_event().is_some_and(|event| only.is_none_or(|only| only == event)) {
            self.is_aux_on = on;
        }
        let mut marks = self.marks.as_mut().filter(|marks| only.is_none_or(|only| only == marks.index));
        if let Some(marks) = marks.take_if(|_| !on) {
            self.files.output.append(&marks.stop());
        }
        self.events.set_sampling(on, only)?;
        marks.into_iter().for_each(|marks| self.files.output.append(&marks.start()));
        Ok(())
    }
}

fn list_events(metadata: &Metadata, detail: Option<char>) -> String {
    let mut groups = metadata.features.groups().filter(|_| detail == Some('g')).unwrap_or_default();
    groups.retain(|group| group.members > 1);
    let mut text = String::new();
    for (index, event) in metadata.events.iter() {
        let (attr, name) = (&event.attr, event.name());
        let group = groups.iter().find(|group| index.0.wrapping_sub(group.leader.0) < group.members);
        text += if group.is_some_and(|group| group.leader == index) { "{" } else { "" };
        text += &printable(&name);
        let rate = if attr.flags.contains(AttrFlags::FREQ) { "sample_freq" } else { "sample_period" };
        if detail == Some('v') {
            let fields: Vec<_> = attr.sample_type.iter_names().map(|(name, _)| name).collect();
            let flags: String =
                attr.flags.iter_names().map(|(name, _)| format!(", {name}: 1").to_lowercase()).collect();
            text +=
                &format!(": type: {}, config: {:#x}, {rate}: {}", attr.kind, attr.config, attr.sample_period);
            text += &format!(", sample_type: {}{flags}", fields.join("|"));
        } else if detail == Some('F') {
            text += &format!(": {rate}={}", attr.sample_period);
        }
        text += match group {
            Some(group) if index.0 + 1 < group.leader.0 + group.members => ",",
            Some(_) => "}\n",
            None => "\n",
        };
    }
    text
}
