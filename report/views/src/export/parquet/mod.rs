//! Parquet: a row for each sample, in time order.
//!
//! Rows wait as numbers until there is a row group for each worker. Then every column of those groups is
//! encoded as a job of its own. Where a group ends depends on the rows alone.

mod columns;

use std::io::Write;

use anyhow::Result;
use columns::{COLUMNS, Names};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::{CANNOT_WRITE, Cpu, EventIndex, FeatureId, Pid, Tid, Timestamp, VirtAddr};
use perfpipe_engine::model::ThreadName;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Catalog, Diagnostic, Engine, FrameId, Hit, Index, Resolved, Run};
use serde_json::json;

use super::{command_line, conclude, header_text, needs};
use crate::script::weights;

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
pub fn write(engine: Engine, out: &mut (dyn Write + Send)) -> Result<Vec<Diagnostic>> {
    let (workers, mut catalog) = (engine.options.workers, Catalog::default());
    let file = SerializedFileWriter::new(out, columns::schema()?, columns::properties()?)?;
    let mut table = Table { file, full: Vec::new(), growing: Group::default(), workers };
    let take = |mut run: Run<'_, ()>| {
        let groups = run.map(|(), mut visit, found: &mut Group| {
            visit.samples(|hit, resolver| {
                let (name, resolved) = (resolver.thread_name(hit), resolver.resolve(hit));
                found.push(Row::new(hit, name, &resolved), resolved.stack);
            });
        });
        for found in groups {
            table.add(&found);
            if table.full.len() >= workers.count().min(MOST_WAITING_GROUPS) {
                run.scene.update(&mut catalog);
                table.flush(run.scene.index, &catalog)?;
            }
        }
        Ok(())
    };
    let (index, _, catalog, warnings) =
        conclude(engine.records_in_order(needs(true), |visit, _| visit.is_sample(), take)?);
    table.full.extend(Some(std::mem::take(&mut table.growing)).filter(|group| !group.rows.is_empty()));
    table.flush(&index, &catalog)?;
    describe(&index, &catalog, &warnings).for_each(|pair| table.file.append_key_value_metadata(pair));
    table.file.close().map_err(unwritten)?;
    Ok(warnings)
}

impl Row {
    fn new(hit: &Hit<'_>, name: ThreadName, resolved: &Resolved<'_>) -> Row {
        let (origin, tail) = (&hit.sample.origin, (!hit.sample.tail.is_empty()).then(|| hit.tail()));
        Row {
            time: origin.time,
            event: hit.event,
            task: origin.task,
            name,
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
    fn flush(&mut self, index: &Index, catalog: &Catalog) -> Result<()> {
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
        encoded.into_iter().try_for_each(append).map_err(unwritten)
    }
}

/// The file's metadata.
fn describe(index: &Index, catalog: &Catalog, warnings: &[Diagnostic]) -> impl Iterator<Item = KeyValue> {
    let events = catalog.events.iter().filter(|event| !event.is_hidden || event.lost > 0);
    let events = events.map(|event| json!({"name": event.name, "lost": event.lost}));
    let pairs = [
        ("warnings", Some(json!(warnings).to_string())),
        ("events", Some(serde_json::Value::from_iter(events).to_string())),
        ("host", header_text(&index.metadata, FeatureId::HOSTNAME)),
        ("kernel", header_text(&index.metadata, FeatureId::OSRELEASE)),
        ("arch", header_text(&index.metadata, FeatureId::ARCH)),
        ("command", command_line(&index.metadata)),
    ];
    pairs.into_iter().filter_map(|(key, value)| Some(KeyValue::new(format!("perfpipe.{key}"), value?)))
}

/// The library's wrapper would say the cause twice, and a box would hide a closed pipe.
fn unwritten(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast::<std::io::Error>().map_or_else(anyhow::Error::from_boxed, |cause| (*cause).into())
        }
        other => other.into(),
    }
    .context(CANNOT_WRITE)
}
