//! The events of a recording, and which of them a record belongs to.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::abi::{AttrFlags, RecordType, SampleFormat};
use crate::records::{Sample, SampleId};
use crate::{Cursor, EventAttr, EventId, Fault, FormatError, Record, event_names};

/// An event's position in its [`EventTable`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventIndex(pub u32);

/// One event, as opened on any number of CPUs and threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventTable {
    events: Vec<Event>,
    by_id: HashMap<EventId, EventIndex>,
}

impl EventTable {
    pub fn push(&mut self, event: Event) -> EventIndex {
        let index = EventIndex(self.events.len() as u32);
        self.by_id.extend(event.ids.iter().map(|&id| (id, index)));
        self.events.push(event);
        index
    }

    /// Lets the event at `index` be found by `id` too.
    pub fn add_id(&mut self, index: EventIndex, id: EventId) {
        if let Some(event) = self.events.get_mut(index.0 as usize)
            && self.by_id.insert(id, index) != Some(index)
        {
            event.ids.push(id);
        }
    }

    pub fn set_name(&mut self, index: EventIndex, name: &[u8]) {
        if let Some(event) = self.events.get_mut(index.0 as usize) {
            event.name = (!name.is_empty()).then(|| name.to_vec());
        }
    }

    pub fn as_slice(&self) -> &[Event] {
        &self.events
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (EventIndex, &Event)> {
        (0..).map(EventIndex).zip(&self.events)
    }

    #[inline]
    pub fn by_id(&self, id: EventId) -> Option<EventIndex> {
        self.by_id.get(&id).copied()
    }

    /// The event that wrote a kernel record, and so decides its layout.
    #[inline(always)]
    pub fn owner(&self, record: &Record<'_>) -> Result<EventIndex, FormatError> {
        let unknown = Fault::UnknownEvent.at(record.offset);
        match self.events.as_slice() {
            [] => Err(unknown),
            [_] => Ok(EventIndex(0)),
            [first, ..] => match find_id(&first.attr, record) {
                // Synthesized records have id 0, and count as the first event's.
                None | Some(EventId(0)) => Ok(EventIndex(0)),
                Some(id) => self.by_id(id).ok_or(unknown),
            },
        }
    }

    /// Decodes a SAMPLE record.
    #[inline(always)]
    pub fn sample<'a>(&self, record: &Record<'a>) -> Result<(EventIndex, Sample<'a>), FormatError> {
        let index = self.owner(record)?;
        Ok((index, Sample::decode(record, &self[index].attr)?))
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

/// The format requires all events of a recording to keep the id in the same place.
#[inline(always)]
fn find_id(attr: &EventAttr, record: &Record<'_>) -> Option<EventId> {
    use SampleFormat as F;
    let format = attr.sample_type;
    let count = |fields: F| (format & fields).bits().count_ones() as usize;
    let first_or_last = format.contains(F::IDENTIFIER);
    if !first_or_last && !format.contains(F::ID) {
        return None;
    }
    let body = record.body().rest();
    let position = if record.kind == RecordType::SAMPLE {
        if first_or_last { 0 } else { 8 * count(F::IP | F::TID | F::TIME | F::ADDR) }
    } else if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
        let after = if first_or_last { 0 } else { count(F::STREAM_ID | F::CPU) };
        body.len().checked_sub(8 * (after + 1))?
    } else {
        return None;
    };
    Cursor::new(body.get(position..)?, record.order).u64().map(EventId)
}
