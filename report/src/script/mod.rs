//! `perfpipe script`: every sample in time order, as perf's text or as lines of JSON.

mod code;
mod fields;
mod jsonl;
mod memory;
mod registers;
mod text;

use std::io::Write;

use anyhow::{Context, Result};
use code::CodeTexts;
pub use fields::FieldOption;
use fields::Layouts;
pub use jsonl::mode_name;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{AuxError, SampleId};
use perfpipe_common::text::printable;
use perfpipe_common::{Record, Recording, Timestamp, VirtAddr};
pub use text::weights;

use crate::filter::{Selection, Window};
use crate::index::{Batch, Chunk, Index, Sequence};
use crate::ordered::{self, Entry};
use crate::progress::Progress;
use crate::resolve::{AddressCache, Hit, Library, SampleReader, StackEnds, Walker};
use crate::tracepoints::{FunctionNames, Printers};
use crate::warnings::{self, Unnamed};
use crate::workers::{Workers, write_in_order};

/// Their text stays within a core's own cache.
const RECORDS_PER_JOB: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// perf's text
    #[default]
    Text,
    /// A JSON object on each line
    Jsonl,
}

/// What the times that are shown count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBase {
    Clock,
    First,
    Previous,
}

/// What to print.
#[derive(Debug)]
pub struct Script<'a> {
    pub format: Format,
    pub fields: &'a [FieldOption],
    pub callchains: bool,
    pub max_stack: usize,
    pub nanoseconds: bool,
    pub time_base: TimeBase,
    /// The records to show besides samples.
    pub side_band: Vec<RecordType>,
    pub selection: &'a Selection,
    pub workers: Workers,
}

/// What the workers share during a batch.
struct Shared<'a> {
    script: &'a Script<'a>,
    index: &'a Index,
    library: &'a Library,
    layouts: Layouts,
    printers: &'a Printers,
    window: Window,
}

/// What one worker owns, from the first batch to the last.
#[derive(Default)]
struct Worker {
    code: CodeTexts,
    /// Whether the filters on binaries and functions admit a place.
    admitted: AddressCache,
    walker: Walker,
    functions: FunctionNames,
    /// The text of a tracepoint, before it is quoted.
    trace: Vec<u8>,
    unnamed: Unnamed,
}

/// Gives the warnings.
pub fn write(
    recording: Recording,
    mut library: Library,
    script: &Script<'_>,
    out: &mut (dyn Write + Send),
) -> Result<Vec<String>> {
    // A bad choice of fields fails before anything is read.
    Layouts::new(&recording.metadata, script)?;
    let mut printers = Printers::default();
    let mut workers = script.workers.states(Worker::default);
    let (mut first, mut previous) = (None, None);
    let jits = library.jit_search();
    let mut consume = |batch: Batch<'_>| {
        let index = batch.index;
        if library.follow_perf_maps(&index.model) {
            workers.iter_mut().for_each(|worker| (worker.code, worker.admitted) = Default::default());
        }
        library.catch_up(&index.model);
        let (layouts, window) = (Layouts::new(&index.metadata, script)?, script.selection.window(&batch)?);
        printers.catch_up(&index.metadata);
        let shared = Shared { script, index, library: &library, layouts, printers: &printers, window };
        let mut states: Vec<_> =
            workers.iter_mut().map(|worker| (worker, SampleReader::new(index))).collect();
        ordered::sweep(
            &batch,
            &mut states,
            |(worker, reader), record, chunk, origin| worker.wants(reader, record, chunk, origin, &shared),
            |states, entries| {
                // Synthesized records have no time to count from.
                let real = |entry: &Entry| Some(entry.moment.time).filter(|time| time.0 != 0);
                first = first.or_else(|| entries.iter().find_map(real));
                let base = |position: usize| match script.time_base {
                    TimeBase::Clock => Timestamp(0),
                    TimeBase::First => first.unwrap_or_default(),
                    TimeBase::Previous => position
                        .checked_sub(1)
                        .map_or(previous, |before| real(&entries[before]))
                        .unwrap_or(entries[position].moment.time),
                };
                let jobs = entries.chunks(RECORDS_PER_JOB).enumerate();
                write_in_order(states, jobs, out, |(worker, reader), (job, entries), text| {
                    entries.iter().for_each(|entry| entry.prefetch(&batch));
                    for (position, entry) in (job * RECORDS_PER_JOB..).zip(entries) {
                        if let Some((record, chunk)) = entry.record(&batch) {
                            worker.write(reader, &record, chunk, base(position), &shared, text);
                        }
                    }
                })
                .context("cannot write the output")?;
                previous = entries.last().and_then(real).or(previous);
                Ok(())
            },
        )
    };
    let index = Index::build_with_jits(
        recording,
        jits,
        script.workers,
        Sequence::ByTime,
        &Progress::new(false),
        &mut consume,
    )?;

    let (mut ends, mut unnamed) = (StackEnds::default(), Unnamed::default());
    for worker in &workers {
        ends.add(&worker.walker.ends);
        unnamed.add(&worker.unnamed);
    }
    printers.catch_up(&index.metadata);
    let notes = Layouts::new(&index.metadata, script)?.missing_formats(&index.metadata, &printers);
    Ok(notes.into_iter().chain(warnings::gather(&index, &library, &ends, &unnamed)).collect())
}

impl Worker {
    #[inline]
    fn wants(
        &mut self,
        reader: &mut SampleReader<'_>,
        record: &Record<'_>,
        chunk: &Chunk<'_>,
        origin: &SampleId,
        shared: &Shared<'_>,
    ) -> bool {
        if record.kind != RecordType::SAMPLE {
            return shared.script.side_band.contains(&record.kind) && shared.window.admits_cpu(origin.cpu);
        }
        let mut admitted = shared.window.admits(origin.time, origin.cpu);
        if admitted && shared.script.selection.names_something() {
            reader.read(record, chunk, |hit| admitted = self.admits(hit, shared));
        }
        admitted
    }

    /// A branch from outside the trace has no code to name.
    #[inline]
    fn count_leaf(&mut self, leaf: &code::Text, hit: &Hit<'_>, layout: &fields::Layout) {
        let is_from_outside = layout.is_branch && hit.sample.ip == Some(VirtAddr(0));
        self.unnamed.count(leaf.binary, leaf.is_named || is_from_outside, 1);
    }

    fn admits(&mut self, hit: &Hit<'_>, shared: &Shared<'_>) -> bool {
        let (selection, model, library) = (shared.script.selection, &shared.index.model, shared.library);
        let in_code = |place: crate::resolve::Place| {
            let Some(id) = place.binary else { return selection.admits_code("[unknown]", "", None) };
            let binary = &model.binaries()[id.0 as usize];
            let function = library.locate(model, place).map(|(symbol, _)| library.name(id, symbol));
            selection.admits_code(
                &printable(&binary.short_name()),
                &printable(&binary.path),
                function.as_deref(),
            )
        };
        selection.admits_thread(hit.thread.pid, hit.thread.tid)
            && selection.comms.admits(&model.name(hit.thread.name))
            && self.admitted.get(hit.leaf(), model, |place| in_code(place).into()) != 0
    }

    /// `base` is the time that counts as zero.
    #[inline]
    fn write(
        &mut self,
        reader: &mut SampleReader<'_>,
        record: &Record<'_>,
        chunk: &Chunk<'_>,
        base: Timestamp,
        shared: &Shared<'_>,
        out: &mut Vec<u8>,
    ) {
        let is_text = shared.script.format == Format::Text;
        if record.kind == RecordType::SAMPLE {
            return reader.read(record, chunk, |hit| {
                if is_text {
                    text::sample(self, hit, base, shared, out)
                } else {
                    jsonl::sample(self, hit, shared, out)
                }
            });
        }
        if let Some(gap) =
            (record.kind == RecordType::AUXTRACE_ERROR).then(|| AuxError::decode(record)).flatten()
        {
            return if is_text { text::gap(gap, out) } else { jsonl::gap(gap, out) };
        }
        let Some(note) = reader.read_other(record, chunk) else { return };
        if is_text { text::side_band(&note, base, shared, out) } else { jsonl::side_band(&note, shared, out) }
    }
}
