//! Counts of a recording's records, by type and by event.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use perfpipe_common::abi::RecordType;
use perfpipe_common::text::printable;
use perfpipe_common::{Body, CANNOT_WRITE, EventIndex, FileOffset, Recording, Records};
use perfpipe_engine::{Diagnostic, Engine, Naming, Needs, Outcome, Visit, Visitor};

/// Writes the counts, and gives the warnings.
pub fn stats(engine: Engine, out: &mut dyn Write) -> Result<Vec<Diagnostic>> {
    let counter = Counter::new(&engine.recording);
    let outcome = engine.fold(Needs::naming(Naming::Nothing), &counter)?;
    counter.write(&outcome, |counts| counts, out).context(CANNOT_WRITE)?;
    Ok(outcome.index.diagnostics())
}

/// The records that a pipe began with. They are not part of its body.
pub(super) fn prologue(recording: &Recording) -> Records<'_> {
    let placement = &recording.placement;
    let start = FileOffset(placement.data_offset.0 - placement.prologue.len() as u64);
    Records::new(&placement.prologue, start, recording.metadata.order())
}

#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    records: BTreeMap<RecordType, u64>,
    samples: BTreeMap<EventIndex, u64>,
}

#[derive(Debug)]
pub(super) struct Counter {
    of_prologue: Counts,
    /// The reader replaces compressed records with their content, so only it can count them.
    unpacked: Vec<Arc<AtomicU64>>,
}

impl Counts {
    pub fn add(&mut self, visit: &mut Visit<'_, '_>) {
        *self.records.entry(visit.record.kind).or_default() += 1;
        visit.unfiltered_samples(|hit, _| *self.samples.entry(hit.event).or_default() += 1);
    }
}

impl Visitor for Counter {
    type State = Counts;

    fn visit(&self, counts: &mut Counts, mut visit: Visit<'_, '_>) {
        counts.add(&mut visit);
    }
}

impl Counter {
    pub fn new(recording: &Recording) -> Counter {
        let mut of_prologue = Counts::default();
        prologue(recording)
            .flatten()
            .for_each(|record| *of_prologue.records.entry(record.kind).or_default() += 1);
        let unpacked =
            if let Body::Streamed(blocks) = &recording.body { blocks.unpacked() } else { Vec::new() };
        Counter { of_prologue, unpacked }
    }

    pub fn write<S>(
        self,
        outcome: &Outcome<S>,
        counts: fn(&S) -> &Counts,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (mut all, index) = (self.of_prologue, &outcome.index);
        let compressed: u64 = self.unpacked.iter().map(|count| count.load(Ordering::Relaxed)).sum();
        *all.records.entry(RecordType::COMPRESSED).or_default() += compressed;
        for Counts { records, samples } in outcome.harvest.states.iter().map(counts) {
            records.iter().for_each(|(&kind, count)| *all.records.entry(kind).or_default() += count);
            samples.iter().for_each(|(&event, count)| *all.samples.entry(event).or_default() += count);
        }
        let row = |name: &str, count: u64| format!("{name:>16} events: {count:10}");
        let total = all.records.values().sum();
        writeln!(out, "\nAggregated stats:\n{}", row("TOTAL", total))?;
        for (kind, count) in all.records.into_iter().filter(|&(_, count)| count > 0) {
            let name = kind.name().map_or_else(|| format!("UNKNOWN_{}", kind.0), str::to_owned);
            writeln!(out, "{}  ({:4.1}%)", row(&name, count), 100.0 * count as f64 / total as f64)?;
        }
        for (number, event) in index.metadata.events.iter() {
            let samples = all.samples.get(&number).copied().unwrap_or(0);
            let lost = index.tally.losses.get(&number).map_or(0, |losses| losses.samples);
            if samples > 0 || lost > 0 {
                writeln!(out, "{} stats:", printable(&event.name()))?;
            }
            for (name, count) in
                [("SAMPLE", samples), ("LOST_SAMPLES", lost)].into_iter().filter(|row| row.1 > 0)
            {
                writeln!(out, "{}", row(name, count))?;
            }
        }
        Ok(())
    }
}
