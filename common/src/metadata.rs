//! All that a recording holds besides its records.

use crate::abi::{RecordType, event_type};
use crate::wire::until_nul;
use crate::{
    BuildIdEntry, ByteOrder, Cursor, Encoder, Event, EventAttr, EventId, EventIndex, EventTable, FeatureId,
    Features, FormatError, Record, event_names,
};

/// The size of an entry of the oldest table of event names: a config, then a name.
pub(crate) const EVENT_TYPE_SIZE: usize = 72;
/// The kind of EVENT_UPDATE record that gives a name.
pub(crate) const EVENT_UPDATE_NAME: u64 = 2;

/// The events and features of a recording. The default is empty, in this machine's byte order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// What was recorded, and so how each record is laid out.
    pub events: EventTable,
    /// EVENT_DESC is never among these: its names are in `events`, and the writer makes it anew.
    pub features: Features,
}

impl Metadata {
    /// Empty, for a recording of this byte order.
    pub fn new(order: ByteOrder) -> Metadata {
        Metadata { events: EventTable::default(), features: Features::new(order) }
    }

    /// The byte order of the whole recording.
    pub fn order(&self) -> ByteOrder {
        self.features.order()
    }

    /// Whether this part only describes tasks and maps, as synth's output does: its one event is a dummy
    /// that was never opened. The records of such a part fit any recording of the same byte order.
    pub fn is_description(&self) -> bool {
        matches!(self.events.as_slice(), [event] if event.attr.is_dummy() && event.ids.is_empty())
    }

    /// Takes in a record that tells about events or features. Any other is ignored.
    pub fn absorb(&mut self, record: &Record<'_>) -> Result<(), FormatError> {
        self.try_absorb(record).ok_or_else(|| record.too_short())
    }

    fn try_absorb(&mut self, record: &Record<'_>) -> Option<()> {
        let mut fields = record.body();
        match record.kind {
            RecordType::ATTR => {
                let size = EventAttr::stated_size(fields.rest(), record.order)?;
                let attr = EventAttr::decode(fields.bytes(size as u64)?, record.order)?;
                let ids: Vec<_> = std::iter::from_fn(|| fields.u64().map(EventId)).collect();
                // An event with too many ids for one record continues in those that start with a known id.
                let known = ids.first().and_then(|&id| self.events.by_id(id));
                match known.filter(|&index| ids.len() > 1 && self.events[index].attr == attr) {
                    Some(index) => ids.into_iter().for_each(|id| self.events.add_id(index, id)),
                    None => _ = self.events.push(Event { attr, ids, name: None }),
                }
            }
            RecordType::EVENT_TYPE => self.name_tracepoint(fields)?,
            RecordType::TRACING_DATA => self.features.set_bytes(FeatureId::TRACING_DATA, record.payload()),
            RecordType::BUILD_ID => self.features.add_build_id(&BuildIdEntry::decode(record)?),
            RecordType::FEATURE => {
                let id = FeatureId(fields.u64()?.try_into().ok()?);
                // An empty section from here up only marks the end of the list.
                if id < FeatureId::PIPE_END || !fields.rest().is_empty() {
                    self.add_feature(id, fields.rest());
                }
            }
            RecordType::EVENT_UPDATE => {
                let (what, id) = (fields.u64()?, EventId(fields.u64()?));
                if let Some(index) = self.events.by_id(id).filter(|_| what == EVENT_UPDATE_NAME) {
                    self.events.set_name(index, fields.c_string());
                }
            }
            _ => {}
        }
        Some(())
    }

    pub(crate) fn add_feature(&mut self, id: FeatureId, bytes: &[u8]) {
        if id == FeatureId::EVENT_DESC {
            // Events that a damaged section does not reach are named after their attrs.
            _ = self.name_events(Cursor::new(bytes, self.order()));
        } else {
            self.features.set_bytes(id, bytes);
        }
    }

    fn name_events(&mut self, mut fields: Cursor<'_>) -> Option<()> {
        let (count, attr_size) = (fields.u32()?, fields.u32()?);
        for position in 0..count {
            fields.bytes(attr_size.into())?;
            let (id_count, name) = (fields.u32()?, fields.counted_string()?);
            let by_id = fields.words(id_count.into())?.get(0).and_then(|id| self.events.by_id(EventId(id)));
            self.events.set_name(by_id.unwrap_or(EventIndex(position)), name);
        }
        Some(())
    }

    /// hiperf has words of its own for counters, such as `hw-cpu-cycles`. They get the names that perf
    /// shows for its files, where an event that counts at every level is marked as host and guest.
    pub(crate) fn translate_hiperf_names(&mut self) {
        if !self.features.iter().any(|(id, _)| FeatureId::HIPERF.contains(&id)) {
            return;
        }
        let counters = self.events.iter().filter(|(_, event)| event.attr.kind != event_type::TRACEPOINT);
        let names: Vec<_> =
            counters.map(|(index, event)| (index, event_names::describe(&event.attr))).collect();
        for (index, name) in names {
            let name = if name.contains(':') { name } else { name + ":HG" };
            self.events.set_name(index, name.as_bytes());
        }
    }

    pub(crate) fn name_tracepoint(&mut self, mut entry: Cursor<'_>) -> Option<()> {
        let (config, name) = (entry.u64()?, until_nul(entry.rest()));
        let unnamed = |event: &Event| {
            event.attr.kind == event_type::TRACEPOINT && event.attr.config == config && event.name.is_none()
        };
        let found = self.events.iter().find(|(_, event)| unnamed(event)).map(|(index, _)| index);
        if let Some(index) = found {
            self.events.set_name(index, name);
        }
        Some(())
    }

    /// The one attr size that a file of these events is written with.
    pub(crate) fn attr_size(&self) -> usize {
        self.events.iter().map(|(_, event)| event.attr.smallest_size()).max().unwrap_or(EventAttr::MIN_SIZE)
    }

    /// The EVENT_DESC section, with at most `max_ids` ids of each event.
    pub(crate) fn event_descriptions(&self, max_ids: usize) -> Vec<u8> {
        let (mut bytes, attr_size) = (Vec::new(), self.attr_size());
        let mut out = Encoder::new(&mut bytes, self.order());
        out.u32(self.events.len() as u32).u32(attr_size as u32);
        for (_, event) in self.events.iter() {
            let ids = &event.ids[..event.ids.len().min(max_ids)];
            event.attr.encode(attr_size, &mut out);
            out.u32(ids.len() as u32).counted_string(&event.name());
            ids.iter().for_each(|id| _ = out.u64(id.0));
        }
        bytes
    }
}
