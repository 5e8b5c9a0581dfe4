//! Every record of a recording, in the order that it is stored: its bytes, then what they mean.

mod recorder;
mod registers;
mod sample;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use perfpipe_common::abi::{RecordType, SampleFormat};
use perfpipe_common::records::{DeferredCallchain, Lost, SampleId};
use perfpipe_common::text::printable_path;
use perfpipe_common::{EventTable, Form, Record, Recording};

use super::stats::{Counter, prologue};
use super::{Hex, describe};
use crate::index::{Chunk, Index, Sequence};
use crate::progress::Progress;
use crate::resolve::SampleReader;
use crate::warnings;
use crate::workers::{Workers, share_out};

const BYTES_PER_ROW: usize = 16;
const CANNOT_WRITE: &str = "cannot write the output";

/// Writes the records and then their counts, and gives the warnings.
pub fn dump(recording: Recording, path: &Path, workers: Workers, out: &mut dyn Write) -> Result<Vec<String>> {
    let (form, name) = (recording.form, printable_path(path));
    let source = |section: usize| match (form, section) {
        (Form::Pipe, _) => "pipe".to_owned(),
        (Form::File, _) => name.to_string(),
        (Form::Directory, 0) => format!("{name}/data"),
        (Form::Directory, _) => format!("{name}/data.{}", section - 1),
    };
    let mut text = Vec::new();
    for record in prologue(&recording).flatten() {
        bytes(&record, &source(0), &mut text);
        other_record(&record, &recording.metadata.events, &mut text);
    }
    out.write_all(&text).context(CANNOT_WRITE)?;

    let mut counter = Counter::new(&recording, workers);
    // A stream's chunks come as their times allow, so some must wait for those before them.
    let (mut waiting, mut next) = (BTreeMap::new(), recording.placement.data_offset);
    let index = Index::build(recording, workers, Sequence::Any, &Progress::new(false), &mut |batch| {
        counter.count(&batch);
        for chunks in batch.chunks.chunks(workers.count()) {
            let mut texts = workers.states(Vec::new);
            share_out(&mut texts, chunks, |texts, chunk| {
                let text = chunk_text(chunk, batch.index, &source(chunk.section));
                texts.push(((chunk.section, chunk.offset), (chunk.offset.plus(chunk.bytes.len()), text)));
            });
            waiting.extend(texts.into_iter().flatten());
            while let Some(first) = waiting.first_entry()
                && (batch.is_whole || form == Form::Directory || first.key().1 == next)
            {
                let (end, text) = first.remove();
                next = end;
                out.write_all(&text).context(CANNOT_WRITE)?;
            }
        }
        Ok(())
    })?;
    waiting.values().try_for_each(|(_, text)| out.write_all(text)).context(CANNOT_WRITE)?;
    counter.write(&index, out).context(CANNOT_WRITE)?;
    Ok(warnings::about_recording(&index))
}

fn chunk_text(chunk: &Chunk<'_>, index: &Index, source: &str) -> Vec<u8> {
    let (mut text, mut reader, events) = (Vec::new(), SampleReader::new(index), &index.metadata.events);
    for record in chunk.records().flatten() {
        bytes(&record, source, &mut text);
        if record.kind != RecordType::SAMPLE {
            other_record(&record, events, &mut text);
            continue;
        }
        match events.sample(&record) {
            Ok((event, decoded)) => {
                title(&record, decoded.origin, events, &mut text);
                sample::fields(&decoded, &record, &events[event].attr, &index.metadata.features, &mut text);
                reader.read(&record, chunk, |hit| sample::place(hit, &mut text));
            }
            Err(error) => {
                title(&record, SampleId::default(), events, &mut text);
                _ = writeln!(text, ": {error}");
            }
        }
    }
    text
}

fn bytes(record: &Record<'_>, source: &str, out: &mut Vec<u8>) {
    let (offset, size) = (Hex(record.offset.0), record.size);
    _ = writeln!(
        out,
        "\n{offset}@{source} [{size:#x}]: event: {}\n.\n. ... raw event: size {size} bytes",
        record.kind.0
    );
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    for (number, row) in record.bytes[..size.into()].chunks(BYTES_PER_ROW).enumerate() {
        _ = write!(out, ".  {:04x}: ", number * BYTES_PER_ROW);
        out.extend(row.iter().flat_map(|byte| [b' ', digit(byte >> 4), digit(byte & 15)]));
        out.resize(out.len() + 3 * (BYTES_PER_ROW - row.len()) + 2, b' ');
        out.extend(row.iter().map(|&byte| if byte == b' ' || byte.is_ascii_graphic() { byte } else { b'.' }));
        out.push(b'\n');
    }
    out.push(b'\n');
}

/// The CPU and the time, if any event records them, and then the record's place.
fn position(record: &Record<'_>, origin: SampleId, events: &EventTable, out: &mut Vec<u8>) {
    let has = |field| events.iter().any(|(_, event)| event.attr.sample_type.contains(field));
    if record.kind.is_from_kernel() && origin == SampleId::default() {
        out.extend_from_slice(b"-1 -1 ");
    } else {
        if has(SampleFormat::CPU) {
            let unknown = if record.kind.is_from_kernel() { u32::MAX } else { 0 };
            _ = write!(out, "{} ", origin.cpu.map_or(unknown, |cpu| cpu.0));
        }
        if has(SampleFormat::TIME) {
            _ = write!(out, "{} ", origin.time.unwrap_or_default());
        }
    }
    _ = write!(out, "{} [{:#x}]: ", Hex(record.offset.0), record.size);
}

fn title(record: &Record<'_>, origin: SampleId, events: &EventTable, out: &mut Vec<u8>) {
    position(record, origin, events, out);
    _ = write!(out, "PERF_RECORD_{}", record.kind.name().unwrap_or("UNKNOWN"));
}

fn other_record(record: &Record<'_>, events: &EventTable, out: &mut Vec<u8>) {
    let split = events.split(record).ok().filter(|_| record.kind.is_from_kernel());
    let (fields, origin) = split.unwrap_or((record.body(), SampleId::default()));
    if let RecordType::LOST | RecordType::LOST_SAMPLES = record.kind
        && let Some(Lost { id, count }) = Lost::decode(record, fields)
    {
        title(record, origin, events, out);
        _ = match id {
            Some(id) => writeln!(out, ": id:{id}: lost:{count}"),
            None => writeln!(out, ": id:{}: lost samples :{count}", origin.id.unwrap_or_default()),
        };
        return;
    }
    position(record, origin, events, out);
    describe(record, events, out);
    // A record that is too short shows the fields that it has.
    _ = recorder::fields(record, out);
    if record.kind == RecordType::CALLCHAIN_DEFERRED
        && let Some(deferred) = DeferredCallchain::decode(fields)
    {
        _ = writeln!(out, "(IP, {:#x}): cookie {:#x}", record.misc.0, deferred.cookie);
        sample::callchain(deferred.callchain, out);
    } else {
        out.push(b'\n');
    }
}
