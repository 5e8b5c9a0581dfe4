//! Divides rows into one table for each event, or for each group of events.

use foldhash::HashMap;
use perfpipe_common::EventIndex;
use perfpipe_common::features::Group;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::Weight;
use smallvec::{SmallVec, smallvec};

use crate::Grouping;
use crate::keys::{Column, Key};
use crate::order::RowOrder;
use crate::rows::{Figures, Row, RowKey, Rows};

/// A line of a table: a row, or a heading over some.
#[derive(Clone, Debug)]
pub struct Line {
    /// It names the first event of the section.
    pub key: RowKey,
    /// For each event of the section.
    pub figures: SmallVec<[Figures; 1]>,
    /// In a hierarchy, which key the line shows, and whether other lines are beneath it.
    pub level: usize,
    /// It only adds up the lines beneath it.
    pub is_heading: bool,
}

/// The table of one event, or of a group.
#[derive(Debug, Default)]
pub struct Section {
    /// The names of its events.
    pub title: String,
    /// For each event.
    pub totals: Vec<Weight>,
    /// From top to bottom.
    pub lines: Vec<Line>,
    /// Those whose figures stand side by side.
    pub events: Vec<EventIndex>,
}

impl Section {
    /// Whether any of its events was sampled.
    pub fn has_samples(&self) -> bool {
        self.totals.iter().any(|total| total.samples > 0)
    }

    /// It leaves out the fields of other events.
    pub fn shows(&self, column: Column) -> bool {
        column.key().is_none_or(|key| self.events.iter().any(|&event| key.is_about(event)))
    }

    /// The keys that are about its events.
    pub fn keys(&self, grouping: &Grouping) -> impl Iterator<Item = Key> {
        grouping.keys().filter(|&key| self.shows(Column::Key(key)))
    }
}

/// The tables of the stacks whose context is marked in `contexts`.
pub fn gather(
    rows: &Rows<'_>,
    order: &RowOrder,
    contexts: &[bool],
    groups: &[Group],
    workers: Workers,
) -> Vec<Section> {
    let gathered = rows.gather(contexts, workers);
    let sorted = order.sort(&gathered, workers);
    let (events, mut sections) = (&rows.profile.events, Vec::new());
    let (mut first, mut rest) = (0, &sorted[..]);
    while first < events.len() {
        let group = groups.iter().find(|group| group.leader.0 as usize == first && group.members > 1);
        let end = group.map_or(first + 1, |group| (first + group.members as usize).min(events.len()));
        let members: Vec<usize> = (first..end).filter(|&event| !events[event].is_hidden).collect();
        let own;
        (own, rest) = rest.split_at(rest.partition_point(|row| (row.key.scope.event.0 as usize) < end));
        first = end;
        if members.is_empty() {
            continue;
        }
        let names: Vec<&str> = members.iter().map(|&event| events[event].name.as_str()).collect();
        let title = match group.map(|group| perfpipe_common::text::printable(&group.name)) {
            Some(name) if name.is_empty() => format!("events '{}'", names.join(", ")),
            Some(name) => {
                format!("events '{} {{ {} }}'", name.replace("{anon_group}", "anon group"), names.join(", "))
            }
            None => format!("event '{}'", names[0]),
        };
        let totals = members.iter().map(|&event| events[event].total).collect();
        let events = members.iter().map(|&event| EventIndex(event as u32)).collect();
        sections.push(Section { title, totals, events, lines: join(order, own, &members) });
    }
    sections
}

fn join(order: &RowOrder, own: &[&Row], members: &[usize]) -> Vec<Line> {
    let line = |key, figures| Line { key, figures, level: 0, is_heading: false };
    if members.len() == 1 {
        return own.iter().map(|row| line(row.key, SmallVec::from_buf([row.figures.clone()]))).collect();
    }
    let (mut lines, mut positions) = (Vec::new(), HashMap::default());
    for row in own {
        let mut key = row.key;
        key.scope.event = EventIndex(members[0] as u32);
        let position = *positions.entry(key).or_insert(lines.len());
        if position == lines.len() {
            lines.push(line(key, smallvec![Figures::default(); members.len()]));
        }
        if let Ok(member) = members.binary_search(&(row.key.scope.event.0 as usize)) {
            lines[position].figures[member] = row.figures.clone();
        }
    }
    // Rows that the leader lacks are in the order of the first member that has them.
    let leading = |line: &Line| Row { key: line.key, figures: line.figures[0].clone() };
    let is_lacking = |line: &Line| line.figures[0].with_children.samples == 0;
    lines.sort_by(|a, b| match (is_lacking(a), is_lacking(b)) {
        (false, false) => order.compare(&leading(a), &leading(b)),
        (a, b) => a.cmp(&b),
    });
    lines
}
