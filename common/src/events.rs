//! The events of a recording, and which of them a record belongs to.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::abi::{AttrFlags, RecordType, SampleFormat};
use crate::records::{Sample, SampleId, SampleLayout};
use crate::{Cursor, EventAttr, EventId, Fault, FormatError, Record, event_names};

/// An event's position in its [`EventTable`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventIndex(pub u32);

/// One event, as opened on any number of CPUs and threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// What it counts, and how its records are laid out.
    pub attr: EventAttr,
    /// An id for each time the event was opened.
    pub ids: Vec<EventId>,
    /// The name that the user gave, if the recording has it.
    pub name: Option<Vec<u8>>,
}

impl Event {
    /// The stored name, or else one made from the attr.
    pub fn name(&self) -> Cow<'_, [u8]> {
        match &self.name {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(event_names::describe(&self.attr).into_bytes()),
        }
    }
}

/// All events of a recording, in the order of its header.
#[derive(Clone, Debug, Default)]
pub struct EventTable {
    events: Vec<Event>,
    layouts: Vec<SampleLayout>,
    by_id: HashMap<EventId, EventIndex>,
    /// A part of `by_id` that needs no hashing. The kernel counts its ids up, so few share a slot.
    by_low_bits: Vec<Option<(EventId, EventIndex)>>,
}

const LOW_BIT_SLOTS: usize = 1024;

impl PartialEq for EventTable {
    fn eq(&self, other: &EventTable) -> bool {
        self.events == other.events
    }
}

impl Eq for EventTable {}

impl EventTable {
    /// Appends an event, and learns its ids.
    pub fn push(&mut self, event: Event) -> EventIndex {
        let index = EventIndex(self.events.len() as u32);
        event.ids.iter().for_each(|&id| _ = self.assign(id, index));
        self.layouts.push(SampleLayout::of(&event.attr));
        self.events.push(event);
        index
    }

    /// Lets the event at `index` be found by `id` too.
    pub fn add_id(&mut self, index: EventIndex, id: EventId) {
        if (index.0 as usize) < self.events.len() && self.assign(id, index) != Some(index) {
            self.events[index.0 as usize].ids.push(id);
        }
    }

    /// Gives the event that had the id before.
    fn assign(&mut self, id: EventId, index: EventIndex) -> Option<EventIndex> {
        self.by_low_bits.resize(LOW_BIT_SLOTS, None);
        self.by_low_bits[id.0 as usize % LOW_BIT_SLOTS] = Some((id, index));
        self.by_id.insert(id, index)
    }

    /// An empty name is none. An index beyond the table is ignored.
    pub fn set_name(&mut self, index: EventIndex, name: &[u8]) {
        if let Some(event) = self.events.get_mut(index.0 as usize) {
            event.name = (!name.is_empty()).then(|| name.to_vec());
        }
    }

    /// In the order of their [`EventIndex`].
    pub fn as_slice(&self) -> &[Event] {
        &self.events
    }

    /// How many events there are, however many ids each has.
    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Whether no event is known yet, as at the start of a pipe.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Each event with its position.
    pub fn iter(&self) -> impl Iterator<Item = (EventIndex, &Event)> {
        (0..).map(EventIndex).zip(&self.events)
    }

    /// The event that a record with this id belongs to.
    #[inline(always)]
    pub fn by_id(&self, id: EventId) -> Option<EventIndex> {
        match self.by_low_bits.get(id.0 as usize % LOW_BIT_SLOTS) {
            Some(&Some((known, index))) if known == id => Some(index),
            _ => self.by_hash(id),
        }
    }

    #[cold]
    fn by_hash(&self, id: EventId) -> Option<EventIndex> {
        self.by_id.get(&id).copied()
    }

    /// The event that wrote a kernel record, and so decides its layout.
    #[inline(always)]
    pub fn owner(&self, record: &Record<'_>) -> Result<EventIndex, FormatError> {
        if record.kind == RecordType::SAMPLE {
            self.owner_by(record, |first| first.id_in(record))
        } else {
            self.owner_by(record, |_| id_in_trailer(&self.events[0].attr, record))
        }
    }

    /// The format requires all events of a recording to keep the id in the same place.
    #[inline(always)]
    fn owner_by(
        &self,
        record: &Record<'_>,
        find_id: impl FnOnce(&SampleLayout) -> Option<EventId>,
    ) -> Result<EventIndex, FormatError> {
        let unknown = Fault::UnknownEvent.at(record.offset);
        match self.layouts.as_slice() {
            [] => Err(unknown),
            [_] => Ok(EventIndex(0)),
            [first, ..] => match find_id(first) {
                // Synthesized records have id 0, and count as the first event's.
                None | Some(EventId(0)) => Ok(EventIndex(0)),
                Some(id) => self.by_id(id).ok_or(unknown),
            },
        }
    }

    /// Decodes a SAMPLE record.
    #[inline(always)]
    pub fn sample<'a>(&self, record: &Record<'a>) -> Result<(EventIndex, Sample<'a>), FormatError> {
        let index = self.owner_by(record, |first| first.id_in(record))?;
        let sample = self.layouts[index.0 as usize].decode(record);
        Ok((index, sample.ok_or_else(|| record.too_short())?))
    }

    /// Splits any other kernel record into its own fields and the [`SampleId`] that ends it.
    pub fn split<'a>(&self, record: &Record<'a>) -> Result<(Cursor<'a>, SampleId), FormatError> {
        // Most such records mean the same whichever event wrote them, so an unknown id is no reason
        // to drop one.
        let index =
            self.owner(record).or_else(|error| self.iter().next().map(|(first, _)| first).ok_or(error))?;
        SampleId::split(record, &self[index].attr)
    }
}

impl std::ops::Index<EventIndex> for EventTable {
    type Output = Event;

    #[inline]
    fn index(&self, index: EventIndex) -> &Event {
        &self.events[index.0 as usize]
    }
}

impl FromIterator<Event> for EventTable {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut table = EventTable::default();
        for event in events {
            table.push(event);
        }
        table
    }
}

#[inline]
fn id_in_trailer(attr: &EventAttr, record: &Record<'_>) -> Option<EventId> {
    use SampleFormat as F;
    let after = match attr.sample_type {
        _ if !attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) => return None,
        format if format.contains(F::IDENTIFIER) => 0,
        format if format.contains(F::ID) => (format & (F::STREAM_ID | F::CPU)).bits().count_ones() as usize,
        _ => return None,
    };
    let body = record.body().rest();
    Cursor::new(&body[body.len().checked_sub(8 * (after + 1))?..], record.order).u64().map(EventId)
}
