//! The records that stand in for a header in the pipe form.

use std::io;

use crate::abi::{Misc, RecordType};
use crate::metadata::EVENT_UPDATE_NAME;
use crate::read::{MAGIC, PIPE_HEADER_SIZE};
use crate::records::{RecordTooLong, encode_record};
use crate::{Encoder, FeatureId, Metadata};

/// Sections that point into a file, or that have records of their own in a pipe.
const NOT_AS_FEATURE: [FeatureId; 4] =
    [FeatureId::TRACING_DATA, FeatureId::BUILD_ID, FeatureId::AUXTRACE, FeatureId::DIR_FORMAT];

/// All that a pipe holds before its first ordinary record.
///
/// It fails for an event with more ids than fit in one record, which is about 8,000.
pub fn pipe_prologue(metadata: &Metadata) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let out = &mut Encoder::new(&mut bytes, metadata.order());
    out.u64(MAGIC).u64(PIPE_HEADER_SIZE as u64);
    encode_events(metadata, out).map_err(|RecordTooLong| {
        io::Error::other(
            "an event was opened too many times (over 8,000) for the pipe form: write a file instead",
        )
    })?;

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

fn encode_events(metadata: &Metadata, out: &mut Encoder<'_>) -> Result<(), RecordTooLong> {
    // perf 6.1 looks for the ids after an attr of its own size, whatever size the attr states.
    let size = metadata.attr_size().max(128);
    metadata.events.iter().try_for_each(|(_, event)| {
        encode_record(out, RecordType::ATTR, Misc::default(), |out| {
            event.attr.encode(size, out);
            event.ids.iter().for_each(|id| _ = out.u64(id.0));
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
    for (_, event) in metadata.events.iter() {
        if let Some(id) = event.ids.first() {
            _ = encode_record(out, RecordType::EVENT_UPDATE, Misc::default(), |out| {
                out.u64(EVENT_UPDATE_NAME).u64(id.0).c_string(&event.name());
            });
        }
    }
}
