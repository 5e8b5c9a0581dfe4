//! The sort keys that only a recording can explain: `trace`, `trace_fields`, `FIELD` and `EVENT.FIELD`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use perfpipe_common::abi::event_type;
use perfpipe_common::{EventIndex, Metadata};
use perfpipe_engine::tracepoints::Printers;
use perfpipe_profile::{Cell, TracepointKey};
use perfpipe_tracepoints::FieldId;

use crate::keys::Column;
use crate::wording;

/// A message lists no more.
const MOST_LISTED: usize = 60;

pub struct TracepointKeys<'a> {
    metadata: &'a Metadata,
    printers: Printers,
    /// `--raw-trace`.
    all_raw: bool,
    keys: Vec<TracepointKey>,
}

impl<'a> TracepointKeys<'a> {
    pub fn new(metadata: &'a Metadata, all_raw: bool) -> Self {
        TracepointKeys { metadata, printers: Printers::of(metadata), all_raw, keys: Vec::new() }
    }

    /// perf's default key, for a recording of nothing but tracepoints.
    pub fn usual(&self) -> Option<&'static str> {
        let mut events = self.metadata.events.iter();
        let suits = events.all(|(_, event)| event.attr.kind == event_type::TRACEPOINT)
            && self.fields().next().is_some();
        suits.then_some(if self.all_raw { "trace_fields" } else { "trace" })
    }

    fn fields(&self) -> impl Iterator<Item = (EventIndex, FieldId, &str)> {
        let printers =
            self.metadata.events.iter().filter_map(|(event, _)| Some((event, self.printers.get(event)?)));
        printers.flat_map(|(event, printer)| printer.fields().map(move |(id, name)| (event, id, name)))
    }

    /// Gives the positions of the keys that `word` stands for.
    pub fn add(&mut self, word: &str) -> Result<Vec<usize>> {
        let (name, suffix) = word.strip_suffix("/raw").map_or((word, ""), |name| (name, "/raw"));
        let is_raw = self.all_raw || !suffix.is_empty();
        let mut found: Vec<(EventIndex, Option<(FieldId, String)>)> = Vec::new();
        if name.eq_ignore_ascii_case("trace") {
            let events = self.metadata.events.iter().map(|(event, _)| event);
            found.extend(
                events.filter(|&event| self.printers.get(event).is_some()).map(|event| (event, None)),
            );
        } else {
            let (event, field) = match name.rsplit_once('.') {
                Some((event, field)) => (Some(self.events_named(event)?), field),
                None => (None, if name.eq_ignore_ascii_case("trace_fields") { "*" } else { name }),
            };
            let candidates =
                || self.fields().filter(|(own, ..)| event.as_ref().is_none_or(|events| events.contains(own)));
            let matching = candidates().filter(|(.., own)| field == "*" || field == *own);
            found.extend(matching.map(|(event, id, name)| (event, Some((id, format!("{name}{suffix}"))))));
            if found.is_empty() && field != "*" {
                bail!(unknown(word, candidates().map(|(.., name)| name).collect()));
            }
        }
        ensure!(
            !found.is_empty(),
            "`{}` needs the fields of tracepoints, which this recording lacks: record one, as with -e sched:sched_switch",
            word.escape_debug()
        );
        Ok(found.into_iter().map(|(event, field)| self.add_cell(event, field, is_raw)).collect())
    }

    /// Events share the key of a field that they all have.
    fn add_cell(&mut self, event: EventIndex, field: Option<(FieldId, String)>, is_raw: bool) -> usize {
        let (field, name) = field.unzip();
        let position = self.keys.iter().position(|key| key.name == name).unwrap_or_else(|| {
            self.keys.push(TracepointKey { name, is_raw, cells: vec![None; self.metadata.events.len()] });
            self.keys.len() - 1
        });
        self.keys[position].cells[event.0 as usize] = Some(Cell { position: 0, field });
        position
    }

    /// By its name, with or without the system; by a part of it that no other has; or as `%1` for the first.
    fn events_named(&self, wanted: &str) -> Result<Vec<EventIndex>> {
        let names: Vec<_> = (self.metadata.events.iter())
            .map(|(index, event)| (index, perfpipe_common::text::printable(&event.name()).into_owned()))
            .collect();
        let matching = |fits: &dyn Fn(EventIndex, &str) -> bool| -> Vec<EventIndex> {
            names.iter().filter(|(index, name)| fits(*index, name)).map(|(index, _)| *index).collect()
        };
        let exact = matching(&|index, name| {
            name == wanted || name.split(':').nth(1) == Some(wanted) || format!("%{}", index.0 + 1) == wanted
        });
        let close = matching(&|_, name| name.contains(wanted));
        if exact.is_empty() && close.len() != 1 {
            let names = listed(names.iter().map(|(_, name)| name.as_str()).collect());
            bail!("`{}` does not name one event; the recording has {names}", wanted.escape_debug());
        }
        Ok(if exact.is_empty() { close } else { exact })
    }

    /// They last as long as the command does, which lets a column be a plain value.
    pub fn finish(mut self) -> &'static [TracepointKey] {
        for event in 0..self.metadata.events.len() {
            let cells = self.keys.iter_mut().filter_map(|key| key.cells[event].as_mut());
            cells.enumerate().for_each(|(position, cell)| cell.position = position);
        }
        self.keys.leak()
    }
}

fn unknown(word: &str, fields: BTreeSet<&str>) -> String {
    let keys: Vec<&str> = Column::names().chain(["trace", "trace_fields"]).collect();
    let fields =
        if fields.is_empty() { String::new() } else { format!("; or from the fields {}", listed(fields)) };
    format!(
        "`{}` is not supported as a sort key or field; choose from {}{fields}",
        word.escape_debug(),
        keys.join(", ")
    )
}

fn listed(names: BTreeSet<&str>) -> String {
    wording::listed(&Vec::from_iter(names), MOST_LISTED)
}
