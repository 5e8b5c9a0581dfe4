//! Parquet: a row for each sample, in time order.
//!
//! Rows wait as numbers until there is a row group for each worker. Then every column of those groups is
//! encoded as a job of its own. Where a group ends depends on the rows alone.

mod columns;

use std::io::Write;

use anyhow::{Context, Result};
use columns::{COLUMNS, Names};
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;
use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::{Cpu, EventIndex, FeatureId, Pid, Recording, Tid, Timestamp, VirtAddr};
use serde_json::json;

use super::samples::{self, Outcome, Request, Resolved, Resolver, Scope};
use super::{command_line, header_text};
use crate::index::{Batch, Index, Sequence};
use crate::model::ThreadName;
use crate::ordered::{self, Entry};
use crate::profile::{FrameId, Profile};
use crate::resolve::{Hit, Library, SampleReader};
use crate::script::weights;
use crate::workers::{Workers, share_out};

const RECORDS_PER_JOB: usize = 256;
/// A group ends at whichever it reaches first.
const ROWS_PER_GROUP: usize = 1 << 16;
const FRAMES_PER_GROUP: usize = 1 << 21;
/// Bounds the memory on a machine with many cores.
const MOST_WAITING_GROUPS: usize = 16;

#[derive(Clone, Copy)]
struct Row {
    time: Option<Timestamp>,
    event: EventIndex,
    task: Option<(Pid, Tid)>,
    name: ThreadName,
    cpu: Option<Cpu>,
    period: u64,
    mode: CpuMode,
    ip: Option<VirtAddr>,
    leaf: FrameId,
    addr: Option<VirtAddr>,
    weight: Option<u64>,
    cgroup: Option<u64>,
    /// How many frames its stack has.
    depth: usize,
}

/// Rows, and their stacks end to end.
#[derive(Default)]
struct Group {
    rows: Vec<Row>,
    frames: Vec<FrameId>,
}

struct Table<'a> {
    file: SerializedFileWriter<&'a mut (dyn Write + Send)>,
    full: Vec<Group>,
    growing: Group,
    workers: Workers,
}

/// Gives the warnings.
pub fn write(
    recording: Recording,
    library: Library,
    request: &Request<'_>,
    out: &mut (dyn Write + Send),
) -> Result<Vec<String>> {
    let (workers, mut catalog) = (request.recipe.workers, Profile::default());
    let file = SerializedFileWriter::new(out, columns::schema()?, columns::properties()?)?;
    let mut table = Table { file, full: Vec::new(), growing: Group::default(), workers };
    let consume = |batch: &Batch<'_>, scope: &Scope<'_>, resolvers: &mut [Resolver]| {
        let mut states: Vec<_> =
            resolvers.iter_mut().map(|own| (own, SampleReader::new(batch.index))).collect();
        ordered::sweep(
            batch,
            &mut states,
            |_, record, _, _| record.kind == RecordType::SAMPLE,
            |states, entries| {
                for found in resolve(states, entries, batch, scope) {
                    table.add(&found);
                    if table.full.len() >= workers.count().min(MOST_WAITING_GROUPS) {
                        scope.extend_catalog(&mut catalog);
                        table.flush(batch.index, &catalog)?;
                    }
                }
                Ok(())
            },
        )
    };
    let Outcome { index, catalog } = samples::read(recording, library, request, Sequence::ByTime, consume)?;
    table.full.extend(Some(std::mem::take(&mut table.growing)).filter(|group| !group.rows.is_empty()));
    table.flush(&index, &catalog)?;
    describe(&index, &catalog).for_each(|pair| table.file.append_key_value_metadata(pair));
    table.file.close().context("cannot write the output")?;
    Ok(catalog.into_warnings())
}

/// The rows of the entries, in their order.
fn resolve(
    states: &mut [(&mut Resolver, SampleReader<'_>)],
    entries: &[Entry],
    batch: &Batch<'_>,
    scope: &Scope<'_>,
) -> Vec<Group> {
    let mut found: Vec<Group> = entries.chunks(RECORDS_PER_JOB).map(|_| Group::default()).collect();
    share_out(
        states,
        entries.chunks(RECORDS_PER_JOB).zip(&mut found),
        |(resolver, reader), (entries, found)| {
            let mut bytes = 0;
            found.rows.reserve(entries.len());
            for (record, chunk) in entries.iter().filter_map(|entry| entry.record(batch)) {
                bytes += record.bytes.len();
                reader.read(&record, chunk, |hit| {
                    if let Some(resolved) = resolver.resolve(hit, scope) {
                        found.push(Row::new(hit, &resolved), resolved.stack);
                    }
                });
            }
            scope.request.progress.advance(bytes);
        },
    );
    found
}

impl Row {
    fn new(hit: &Hit<'_>, resolved: &Resolved<'_>) -> Row {
        let (origin, tail) = (&hit.sample.origin, (!hit.sample.tail.is_empty()).then(|| hit.tail()));
        Row {
            time: origin.time,
            event: hit.event,
            task: origin.task,
            name: resolved.name,
            cpu: origin.cpu.filter(|cpu| cpu.0 != u32::MAX),
            period: hit.period,
            mode: hit.mode,
            ip: hit.sample.ip,
            leaf: resolved.leaf,
            addr: hit.sample.addr,
            weight: tail.and_then(|tail| weights(&tail, hit.attr).0),
            cgroup: tail.and_then(|tail| tail.cgroup),
            depth: resolved.stack.len(),
        }
    }
}

impl Group {
    fn push(&mut self, row: Row, stack: &[FrameId]) {
        self.rows.push(row);
        self.frames.extend_from_slice(stack);
    }

    fn iter(&self) -> impl Iterator<Item = (&Row, &[FrameId])> {
        self.rows.iter().scan(&self.frames[..], |rest, row| Some((row, rest.split_off(..row.depth)?)))
    }
}

impl Table<'_> {
    fn add(&mut self, found: &Group) {
        for (row, stack) in found.iter() {
            self.growing.push(*row, stack);
            if self.growing.rows.len() == ROWS_PER_GROUP || self.growing.frames.len() >= FRAMES_PER_GROUP {
                self.full.push(std::mem::take(&mut self.growing));
            }
        }
    }

    /// Writes the groups that are full.
    fn flush(&mut self, index: &Index, catalog: &Profile) -> Result<()> {
        let (groups, names) = (std::mem::take(&mut self.full), Names { index, catalog });
        let (schema, properties) = (self.file.schema_descr(), self.file.properties());
        let mut encoded: Vec<Vec<_>> = groups.iter().map(|_| Vec::new()).collect();
        // The last column is the stack, which takes longest and so starts first.
        let jobs =
            (0..COLUMNS.len()).rev().flat_map(|column| (0..groups.len()).map(move |group| (group, column)));
        let done = self.workers.map(Vec::from_iter(jobs), |(group, column)| {
            (group, COLUMNS[column].encode(&groups[group], &names, schema.column(column), properties.clone()))
        });
        for (group, column) in done.into_iter().rev() {
            encoded[group].push(column?);
        }
        let append = |columns: Vec<_>| {
            let mut group = self.file.next_row_group()?;
            columns.into_iter().try_for_each(|(bytes, summary)| group.append_column(&bytes, summary))?;
            group.close().map(drop)
        };
        encoded.into_iter().try_for_each(append).context("cannot write the output")
    }
}

/// The file's metadata.
fn describe(index: &Index, catalog: &Profile) -> impl Iterator<Item = KeyValue> {
    let events = catalog.events.iter().filter(|event| !event.is_hidden || event.lost > 0);
    let events = events.map(|event| json!({"name": event.name, "lost": event.lost}));
    let pairs = [
        ("warnings", Some(json!(catalog.warnings).to_string())),
        ("events", Some(serde_json::Value::from_iter(events).to_string())),
        ("host", header_text(&index.metadata, FeatureId::HOSTNAME)),
        ("kernel", header_text(&index.metadata, FeatureId::OSRELEASE)),
        ("arch", header_text(&index.metadata, FeatureId::ARCH)),
        ("command", command_line(&index.metadata)),
    ];
    pairs.into_iter().filter_map(|(key, value)| Some(KeyValue::new(format!("perfpipe.{key}"), value?)))
}
