//! Every record of a recording, in the order that it is stored: its bytes, then what they mean.

mod recorder;

mod sample;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Mutex;

use anyhow::{Context, Result};
use perfpipe_common::abi::{RecordType, SampleFormat};
use perfpipe_common::records::{DeferredCallchain, Lost, SampleId};
use perfpipe_common::text::printable_path;
use perfpipe_common::{CANNOT_WRITE, EventTable, Form, Record};
use perfpipe_engine::workers::lock;
use perfpipe_engine::{ChunkNumber, Diagnostic, Engine, Naming, Needs, Resolver, Visit, Visitor};

use super::stats::{Counter, Counts, prologue};
use super::{Hex, describe};

const BYTES_PER_ROW: usize = 16;

struct Dump<'a> {
    form: Form,
    name: String,
    output: Mutex<Output<'a>>,
}

/// Chunks are done in any order, so some texts must wait for those before them.
struct Output<'a> {
    out: &'a mut (dyn Write + Send),
    waiting: BTreeMap<ChunkNumber, Vec<u8>>,
    next: ChunkNumber,
}

/// Writes the records and then their counts, and gives the warnings.
pub fn dump(engine: Engine, out: &mut (dyn Write + Send)) -> Result<Vec<Diagnostic>> {
    let (recording, name) = (&engine.recording, printable_path(engine.input.path()).into_owned());
    let output = Mutex::new(Output { out, waiting: BTreeMap::new(), next: ChunkNumber(0) });
    let (dump, counter, mut text) =
        (Dump { form: recording.form, name, output }, Counter::new(recording), Vec::new());
    for record in prologue(recording).flatten() {
        bytes(&record, &dump.source(0), &mut text);
        other_record(&record, &recording.metadata.events, &mut text);
    }
    lock(&dump.output).out.write_all(&text).context(CANNOT_WRITE)?;
    let outcome = engine.fold(Needs::naming(Naming::Nothing), &dump)?;
    counter.write(&outcome, |(counts, _)| counts, lock(&dump.output).out).context(CANNOT_WRITE)?;
    Ok(outcome.index.diagnostics())
}

impl Dump<'_> {
    fn source(&self, section: usize) -> String {
        match (self.form, section) {
            (Form::Pipe, _) => "pipe".to_owned(),
            (Form::File, _) => self.name.clone(),
            (Form::Directory, 0) => format!("{}/data", self.name),
            (Form::Directory, _) => format!("{}/data.{}", self.name, section - 1),
        }
    }
}

impl Visitor for Dump<'_> {
    type State = (Counts, Vec<u8>);

    fn visit(&self, (counts, text): &mut Self::State, mut visit: Visit<'_, '_>) {
        let (record, metadata) = (visit.record, &visit.scene.index.metadata);
        counts.add(&mut visit);
        bytes(record, &self.source(visit.section()), text);
        if !visit.is_sample() {
            return other_record(record, &metadata.events, text);
        }
        match metadata.events.sample(record) {
            Ok((event, decoded)) => {
                title(record, decoded.origin, &metadata.events, text);
                sample::fields(&decoded, record, &metadata.events[event].attr, &metadata.features, text);
                visit.unfiltered_samples(|hit, _| sample::place(hit, text));
            }
            Err(error) => {
                title(record, SampleId::default(), &metadata.events, text);
                _ = writeln!(text, ": {error}");
            }
        }
    }

    fn settle(
        &self,
        (_, text): &mut Self::State,
        _: &mut Resolver<'_>,
        chunk: Option<ChunkNumber>,
    ) -> Result<()> {
        let Output { out, waiting, next } = &mut *lock(&self.output);
        waiting.extend(chunk.map(|chunk| (chunk, std::mem::take(text))));
        while let Some(text) = waiting.remove(next) {
            out.write_all(&text).context(CANNOT_WRITE)?;
            next.0 += 1;
        }
        Ok(())
    }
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
