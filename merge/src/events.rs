//! Unites the event tables of the parts.

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::{AttrFlags, SampleFormat as F};
use perfpipe_common::features::Group;
use perfpipe_common::text::printable;
use perfpipe_common::{Event, EventAttr, EventIndex, EventTable};

use crate::part::Part;

/// Flags that say how an event was started or which other records it brings, and not what its samples mean.
const INCIDENTAL: AttrFlags = AttrFlags::DISABLED
    .union(AttrFlags::INHERIT)
    .union(AttrFlags::ENABLE_ON_EXEC)
    .union(AttrFlags::WATERMARK)
    .union(AttrFlags::MMAP)
    .union(AttrFlags::MMAP2)
    .union(AttrFlags::BUILD_ID)
    .union(AttrFlags::COMM)
    .union(AttrFlags::COMM_EXEC)
    .union(AttrFlags::TASK)
    .union(AttrFlags::KSYMBOL)
    .union(AttrFlags::BPF_EVENT);

/// A group, or an event that is in none. The members of a group must stay side by side.
struct Unit<'a> {
    group_name: Option<Vec<u8>>,
    events: &'a [Event],
}

/// Units with the same signature become one.
type Signature = Vec<(EventAttr, Vec<u8>)>;

impl Unit<'_> {
    fn signature(&self) -> Signature {
        self.events.iter().map(|event| (essence(&event.attr), event.name().into_owned())).collect()
    }
}

fn essence(attr: &EventAttr) -> EventAttr {
    EventAttr { flags: attr.flags - INCIDENTAL, wakeup: 0, ..attr.clone() }
}

/// A recording that was killed has no names, so its events take those of their like in other parts.
pub fn share_names(parts: &mut [Part]) {
    let mut names = HashMap::default();
    for event in parts.iter().flat_map(|part| part.metadata.events.as_slice()) {
        if let Some(name) = &event.name {
            names.entry(essence(&event.attr)).or_insert_with(|| name.clone());
        }
    }
    for events in parts.iter_mut().map(|part| &mut part.metadata.events) {
        for index in (0..events.len() as u32).map(EventIndex) {
            if let Some(name) =
                names.get(&essence(&events[index].attr)).filter(|_| events[index].name.is_none())
            {
                events.set_name(index, name);
            }
        }
    }
}

#[derive(Default)]
struct Union<'a> {
    table: EventTable,
    groups: Vec<Group>,
    /// The part that each event was first seen in.
    sources: Vec<&'a str>,
    leaders: HashMap<Signature, Vec<EventIndex>>,
}

/// One table that has the events of all parts, and its groups.
pub fn unite(parts: &[Part]) -> Result<(EventTable, Vec<Group>)> {
    let mut sources: Vec<&Part> = parts.iter().filter(|part| !part.metadata.is_description()).collect();
    if sources.is_empty() {
        sources.extend(parts.first());
    }
    // Synthesized records have no id, and are read in the layout of the first event. Their trailer is
    // all zeros, so it may be longer than that event's but not shorter. Next, some readers take the
    // first event for the profile, so it should not be a dummy.
    sources.sort_by_key(|part| {
        part.metadata
            .events
            .as_slice()
            .first()
            .map(|first| (trailer_words(&first.attr), first.attr.is_dummy()))
    });

    let mut union = Union::default();
    sources.iter().try_for_each(|part| union.add(part))?;
    if sources.iter().any(|part| part.metadata.events.len() < union.table.len()) {
        union.check_layouts()?;
    }
    Ok((union.table, union.groups))
}

impl<'a> Union<'a> {
    fn add(&mut self, part: &'a Part) -> Result<()> {
        // An event that one part has twice stays two events.
        let mut taken = HashSet::default();
        for unit in units(part) {
            let signature = unit.signature();
            let first_id = unit.events.first().and_then(|leader| leader.ids.first());
            let same_id = first_id.and_then(|&id| self.table.by_id(id));
            let alike = self.leaders.get(&signature).into_iter().flatten().copied();
            let found = alike.filter(|leader| !taken.contains(leader)).min_by_key(|&l| Some(l) != same_id);
            let leader = found.unwrap_or_else(|| self.push(&unit, signature, &part.name));
            taken.insert(leader);
            for (index, event) in (leader.0..).map(EventIndex).zip(unit.events) {
                self.add_ids(index, event, &part.name)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, unit: &Unit<'_>, signature: Signature, source: &'a str) -> EventIndex {
        let leader = EventIndex(self.table.len() as u32);
        for event in unit.events {
            self.table.push(Event { attr: event.attr.clone(), ids: Vec::new(), name: event.name.clone() });
            self.sources.push(source);
        }
        let members = unit.events.len() as u32;
        self.groups.extend(unit.group_name.clone().map(|name| Group { name, leader, members }));
        self.leaders.entry(signature).or_default().push(leader);
        leader
    }

    fn add_ids(&mut self, index: EventIndex, event: &Event, source: &str) -> Result<()> {
        for &id in &event.ids {
            // What one part says of itself is passed on as it is.
            let is_rival = |&other: &EventIndex| other != index && self.sources[other.0 as usize] != source;
            if let Some(other) = self.table.by_id(id).filter(is_rival) {
                bail!(
                    "event id {id} is {} but {} of {source}, so they come from different boots or were \
                     rewritten: report them separately",
                    self.describe(other),
                    printable(&event.name())
                );
            }
            self.table.add_id(index, id);
        }
        Ok(())
    }

    /// A reader must find a record's id before it knows the record's event.
    fn check_layouts(&self) -> Result<()> {
        let first = EventIndex(0);
        let stranger = self.sources.iter().position(|&source| source != self.sources[0]).unwrap_or(1);
        for (index, event) in self.table.iter() {
            let place = id_place(&event.attr);
            let other = if index == first { EventIndex(stranger as u32) } else { first };
            ensure!(
                place.is_some() && place == id_place(&self.table[first].attr) && !event.ids.is_empty(),
                "{} and {} differ in name or settings, and their records have no id in the same place to \
                 tell them apart: record both with `perfpipe record` or `perf record --sample-identifier`, \
                 or report them separately",
                self.describe(other.min(index)),
                self.describe(other.max(index))
            );
        }
        Ok(())
    }

    fn describe(&self, index: EventIndex) -> String {
        format!("{} of {}", printable(&self.table[index].name()), self.sources[index.0 as usize])
    }
}

fn units(part: &Part) -> Vec<Unit<'_>> {
    let (events, groups) = (part.metadata.events.as_slice(), part.metadata.features.groups());
    let (mut units, mut next) = (Vec::new(), 0);
    while next < events.len() {
        let fits = |group: &&Group| (1..=events.len() - next).contains(&(group.members as usize));
        let group = groups.iter().flatten().find(|group| group.leader.0 as usize == next).filter(fits);
        let count = group.map_or(1, |group| group.members as usize);
        units.push(Unit {
            group_name: group.map(|group| group.name.clone()),
            events: &events[next..][..count],
        });
        next += count;
    }
    units
}

fn count(attr: &EventAttr, fields: F) -> u32 {
    (attr.sample_type & fields).bits().count_ones()
}

fn trailer_words(attr: &EventAttr) -> u32 {
    let fields = F::TID | F::TIME | F::ID | F::STREAM_ID | F::CPU | F::IDENTIFIER;
    if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) { count(attr, fields) } else { 0 }
}

/// How many words precede the id in a sample, and how many follow it in other records, if they have it.
fn id_place(attr: &EventAttr) -> Option<(u32, Option<u32>)> {
    let (before, after) = if attr.sample_type.contains(F::IDENTIFIER) {
        (0, 0)
    } else if attr.sample_type.contains(F::ID) {
        (count(attr, F::IP | F::TID | F::TIME | F::ADDR), count(attr, F::STREAM_ID | F::CPU))
    } else {
        return None;
    };
    Some((before, attr.flags.contains(AttrFlags::SAMPLE_ID_ALL).then_some(after)))
}
