//! The records that stand in for a header in the pipe form.

use std::io;

use crate::abi::{Misc, RecordType};
use crate::metadata::EVENT_UPDATE_NAME;
use crate::read::{MAGIC, PIPE_HEADER_SIZE};
use crate::records::{HEADER_SIZE, RecordTooLong, encode_record};
use crate::{Encoder, Event, EventAttr, EventId, FeatureId, Metadata};

/// Sections that point into a file, or that have records of their own in a pipe.
const NOT_AS_FEATURE: [FeatureId; 4] =
    [FeatureId::TRACING_DATA, FeatureId::BUILD_ID, FeatureId::AUXTRACE, FeatureId::DIR_FORMAT];

/// How many ids fit in an ATTR record with room for one more, whatever the size of its attr.
const IDS_PER_RECORD: usize = (u16::MAX as usize - HEADER_SIZE - EventAttr::MAX_SIZE) / 8 - 1;

/// All that a pipe holds before its first ordinary record.
pub fn pipe_prologue(metadata: &Metadata) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let out = &mut Encoder::new(&mut bytes, metadata.order());
    out.u64(MAGIC).u64(PIPE_HEADER_SIZE as u64);
    encode_events(metadata, out).map_err(|RecordTooLong| io::Error::other("an attr is too long"))?;

    for (id, section) in metadata.features.iter() {
        if id < FeatureId::PIPE_END && !NOT_AS_FEATURE.contains(&id) {
            // A section too long for a record only describes the host, so it can be done without.
            _ = encode_feature(id, section, out);
        }
    }
    _ = encode_feature(FeatureId::EVENT_DESC, &metadata.event_descriptions(1), out);
    if let Some(formats) = metadata.features.get(FeatureId::TRACING_DATA).map(|fields| fields.rest()) {
        let padded = formats.len().next_multiple_of(8);
        _ = encode_record(out, RecordType::TRACING_DATA, Misc::default(), |out| {
            _ = out.u32(padded as u32).u32(0)
        });
        out.bytes(formats).zeros(padded - formats.len());
    }
    for entry in metadata.features.build_ids() {
        _ = entry.encode(out);
    }
    // Last, because readers take the first record of another kind for the end of the header.
    encode_names(metadata, out);
    Ok(bytes)
}

/// The ids of one ATTR record.
struct Part<'a> {
    event: &'a Event,
    /// For a record that continues an event: an id from the event's first record.
    link: Option<EventId>,
    ids: &'a [EventId],
}

/// An event with more ids than fit in a record continues in further ones. perf takes each for another event
/// of the same name. They come last, so that the real events keep their positions.
fn parts(metadata: &Metadata) -> impl Iterator<Item = Part<'_>> {
    let events = metadata.events.as_slice().iter();
    let firsts = events.clone().map(|event| Part {
        event,
        link: None,
        ids: event.ids.chunks(IDS_PER_RECORD).next().unwrap_or_default(),
    });
    // The link is not the first id, by which the first part gets its name.
    firsts.chain(events.flat_map(|event| {
        let rest = event.ids.chunks(IDS_PER_RECORD).skip(1);
        rest.map(move |ids| Part { event, link: Some(event.ids[1]), ids })
    }))
}

fn encode_events(metadata: &Metadata, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
    // perf 6.1 looks for the ids after an attr of its own size, whatever size the attr states.
    let size = metadata.attr_size().max(128);
    parts(metadata).try_for_each(|Part { event, link, ids }| {
        encode_record(out, RecordType::ATTR, Misc::default(), |out| {
            event.attr.encode(size, out);
            link.iter().chain(ids).for_each(|id| _ = out.u64(id.0));
        })
    })
}

fn encode_feature(id: FeatureId, section: &[u8], out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
    encode_record(out, RecordType::FEATURE, Misc::default(), |out| {
        out.u64(id.0.into()).bytes(section).zeros(section.len().next_multiple_of(8) - section.len());
    })
}

/// Names the events one record at a time. `perf script` takes a pipe's names from these only, and
/// EVENT_DESC may not fit in a record.
fn encode_names(metadata: &Metadata, out: &mut Encoder<'_>) {
    for Part { event, ids, .. } in parts(metadata) {
        if let Some(id) = ids.first() {
            _ = encode_record(out, RecordType::EVENT_UPDATE, Misc::default(), |out| {
                out.u64(EVENT_UPDATE_NAME).u64(id.0).c_string(&event.name());
            });
        }
    }
}
