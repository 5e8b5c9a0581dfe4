//! The table as JSON. Keys may be added, never removed.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use perfpipe_engine::workers::Workers;
use perfpipe_profile::Profile;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::Grouping;
use super::keys::{Column, Key, Measure};
use super::order::RowOrder;
use super::ratios::Ratios;
use super::rows::{Row, Rows};

#[derive(Serialize)]
struct Report<'a> {
    events: Vec<Event<'a>>,
    warnings: &'a [perfpipe_engine::Diagnostic],
}

#[derive(Serialize)]
struct Event<'a> {
    name: &'a str,
    samples: u64,
    period: u64,
    lost: u64,
    rows: Vec<Entry<'a>>,
}

struct Entry<'a> {
    rows: &'a Rows<'a>,
    row: &'a Row,
    ratios: &'a Ratios,
}

impl Serialize for Entry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, figures) = (serializer.serialize_map(None)?, &self.row.figures);
        for key in self.rows.grouping.keys().filter(|&key| !key.is_field() && !is_shadowed(key)) {
            map.serialize_entry(key.json_name(), &self.rows.text(key, self.row.key))?;
        }
        if self.rows.grouping.keys().any(Key::is_field) {
            map.serialize_entry("fields", &Fields(self))?;
        }
        let labels = self.rows.grouping.keys().filter(|key| matches!(key, Key::Label(_)));
        let labels: BTreeMap<_, _> =
            labels.map(|key| (key.json_name(), self.rows.text(key, self.row.key))).collect();
        if !labels.is_empty() {
            map.serialize_entry("labels", &labels)?;
        }
        map.serialize_entry("samples", &figures.own.samples)?;
        map.serialize_entry("period", &figures.own.period)?;
        if self.rows.grouping.children {
            map.serialize_entry("children_samples", &figures.with_children.samples)?;
            map.serialize_entry("children_period", &figures.with_children.period)?;
        }
        let ratios =
            BTreeMap::from_iter(self.ratios.named(self.row.key).map(|(it, value)| (&it.name, value)));
        if !ratios.is_empty() {
            map.serialize_entry("ratios", &ratios)?;
        }
        map.end()
    }
}

/// A label that is named like another key of a row is only among its `labels`.
fn is_shadowed(key: Key) -> bool {
    let others =
        ["sym", "samples", "children_samples", "children_period", "fields", "labels", "ratios", "trace"];
    matches!(key, Key::Label(name) if Column::names().chain(others).any(|other| other == name))
}

/// Those of a tracepoint stand apart, because they may be named like any key.
struct Fields<'a>(&'a Entry<'a>);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Entry { rows, row, .. } = self.0;
        let keys = rows.grouping.keys().filter(|key| key.is_field() && key.is_about(row.key.scope.event));
        serializer.collect_map(keys.map(|key| (key.json_name(), rows.text(key, row.key))))
    }
}

/// Rows with less than `percent_limit` of their event's period are left out.
pub fn write(
    profile: &Profile,
    grouping: &Grouping,
    percent_limit: f64,
    workers: Workers,
    out: &mut dyn Write,
) -> io::Result<()> {
    let rows = Rows::new(profile, grouping, workers);
    let (order, contexts) = (RowOrder::new(&rows, workers), vec![true; profile.contexts.len()]);
    let (gathered, ratios) =
        (rows.gather(&contexts, workers), Ratios::new(&rows, &order, &contexts, workers));
    let mut events: Vec<Event<'_>> = (profile.events.iter())
        .map(|event| Event {
            name: &event.name,
            samples: event.total.samples,
            period: event.total.period,
            lost: event.lost,
            rows: Vec::new(),
        })
        .collect();
    for row in order.sort(&gathered, workers) {
        let event = &mut events[row.key.scope.event.0 as usize];
        if perfpipe_profile::percent(row.figures.measure(Measure::Children), event.period) >= percent_limit {
            event.rows.push(Entry { rows: &rows, row, ratios: &ratios });
        }
    }
    let mut summaries = profile.events.iter();
    events.retain(|_| summaries.next().is_some_and(|summary| !summary.is_hidden));

    write_line(&Report { events, warnings: &profile.warnings }, out)
}

/// Writes a whole document, on one line.
pub(crate) fn write_line(document: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    serde_json::to_writer(&mut out, document)?;
    out.write_all(b"\n")?;
    out.flush()
}
