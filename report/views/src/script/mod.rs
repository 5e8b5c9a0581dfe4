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
pub(crate) use jsonl::mode_name;
use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{AuxError, SampleId};
use perfpipe_common::{Timestamp, VirtAddr};
use perfpipe_engine::tracepoints::Printers;
use perfpipe_engine::{Diagnostic, Engine, Hit, Index, Needs, Resolver, Run, Scene, Visit};
pub(crate) use text::weights;

/// The form of the output.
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
    /// The zero of the recording's clock.
    Clock,
    /// The first record that is shown.
    First,
    /// The record before.
    Previous,
}

/// What to print.
#[derive(Debug)]
pub struct Script<'a> {
    /// Its form.
    pub format: Format,
    /// The values of `-F`.
    pub fields: &'a [FieldOption],
    /// Whether samples are shown with their stacks.
    pub callchains: bool,
    /// Times are shown to the nanosecond.
    pub nanoseconds: bool,
    /// What they count from.
    pub time_base: TimeBase,
    /// The records to show besides samples.
    pub side_band: Vec<RecordType>,
}

/// What the workers share during a run of records.
struct Shared<'a> {
    script: &'a Script<'a>,
    scene: &'a Scene<'a>,
    index: &'a Index,
    layouts: Layouts,
    max_stack: usize,
}

/// What one worker owns, from the start of the recording to its end.
#[derive(Default)]
struct Worker {
    code: CodeTexts,
    /// The text of a tracepoint, before it is quoted.
    tracepoint: Vec<u8>,
}

/// Gives the warnings.
pub fn write(engine: Engine, script: &Script<'_>, out: &mut (dyn Write + Send)) -> Result<Vec<Diagnostic>> {
    // A bad choice of fields fails before anything is read.
    Layouts::new(engine.metadata(), script)?;
    let (max_stack, mut first, mut previous) = (engine.options.max_stack, None, None);
    let wants = |visit: &mut Visit<'_, '_>, origin: &SampleId| {
        if visit.is_sample() {
            visit.is_admitted(origin)
        } else {
            script.side_band.contains(&visit.record.kind) && visit.scene.window.admits_cpu(origin.cpu)
        }
    };
    let outcome = engine.records_in_order(Needs::default(), wants, |mut run: Run<'_, Worker>| {
        let (scene, index) = (run.scene, run.scene.index);
        let shared =
            Shared { script, scene, index, layouts: Layouts::new(&index.metadata, script)?, max_stack };
        // Synthesized records have no time to count from.
        let (count, time_at, real) =
            (run.count(), run.times(), |time: Timestamp| Some(time).filter(|time| time.0 != 0));
        first = first.or_else(|| (0..count).map(time_at).find_map(real));
        let base = |position: usize| match script.time_base {
            TimeBase::Clock => Timestamp(0),
            TimeBase::First => first.unwrap_or_default(),
            TimeBase::Previous => position
                .checked_sub(1)
                .map_or(previous, |before| real(time_at(before)))
                .unwrap_or(time_at(position)),
        };
        run.write(out, |worker, position, visit, text| worker.write(visit, base(position), &shared, text))
            .context("cannot write the output")?;
        previous = count.checked_sub(1).map(time_at).and_then(real).or(previous);
        Ok(())
    })?;
    let metadata = &outcome.index.metadata;
    let notes = Layouts::new(metadata, script)?.missing_formats(metadata, &Printers::of(metadata));
    Ok(notes.into_iter().map(Diagnostic::Remark).chain(outcome.diagnostics()).collect())
}

/// A branch from outside the hardware trace has no code to name.
#[inline]
fn count_leaf(leaf: &code::Text, hit: &Hit<'_>, layout: &fields::Layout, resolver: &mut Resolver<'_>) {
    let is_from_outside = layout.is_branch && hit.sample.ip == Some(VirtAddr(0));
    resolver.count_leaf(leaf.binary, leaf.is_named || is_from_outside);
}

impl Worker {
    /// `base` is the time that counts as zero.
    #[inline]
    fn write(&mut self, mut visit: Visit<'_, '_>, base: Timestamp, shared: &Shared<'_>, out: &mut Vec<u8>) {
        let (record, is_text) = (visit.record, shared.script.format == Format::Text);
        if visit.is_sample() {
            return visit.unfiltered_samples(|hit, resolver| {
                if is_text {
                    text::sample(self, hit, resolver, base, shared, out)
                } else {
                    jsonl::sample(self, hit, resolver, shared, out)
                }
            });
        }
        if let Some(gap) =
            (record.kind == RecordType::AUXTRACE_ERROR).then(|| AuxError::decode(record)).flatten()
        {
            return if is_text { text::gap(gap, out) } else { jsonl::gap(gap, out) };
        }
        let Some(note) = visit.note() else { return };
        if is_text { text::side_band(&note, base, shared, out) } else { jsonl::side_band(&note, shared, out) }
    }
}
