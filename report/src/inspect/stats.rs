//! Counts of a recording's records, by type and by event.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use perfpipe_common::abi::RecordType;
use perfpipe_common::text::printable;
use perfpipe_common::{Body, EventIndex, FileOffset, Recording, Records};

use crate::index::{Batch, Index, Sequence};
use crate::progress::Progress;
use crate::resolve::SampleReader;
use crate::warnings;
use crate::workers::{Workers, share_out};

/// Writes the counts, and gives the warnings.
pub fn stats(recording: Recording, workers: Workers, out: &mut dyn Write) -> Result<Vec<String>> {
    let mut counter = Counter::new(&recording, workers);
    let index = Index::build(recording, workers, Sequence::Any, &Progress::new(false), &mut |batch| {
        counter.count(&batch);
        Ok(())
    })?;
    counter.write(&index, out).context("cannot write the output")?;
    Ok(warnings::about_recording(&index))
}

/// The records that a pipe began with. They are not part of its body.
pub(super) fn prologue(recording: &Recording) -> Records<'_> {
    let placement = &recording.placement;
    let start = FileOffset(placement.data_offset.0 - placement.prologue.len() as u64);
    Records::new(&placement.prologue, start, recording.metadata.order())
}

#[derive(Debug, Default)]
struct Counts {
    records: BTreeMap<RecordType, u64>,
    samples: BTreeMap<EventIndex, u64>,
}

#[derive(Debug)]
pub(super) struct Counter {
    /// One for each worker.
    counts: Vec<Counts>,
    /// The reader replaces compressed records with their content, so only it can count them.
    unpacked: Vec<Arc<AtomicU64>>,
}

impl Counter {
    pub fn new(recording: &Recording, workers: Workers) -> Counter {
        let mut counts = workers.states(Counts::default);
        prologue(recording)
            .flatten()
            .for_each(|record| *counts[0].records.entry(record.kind).or_default() += 1);
        let unpacked =
            if let Body::Streamed(blocks) = &recording.body { blocks.unpacked() } else { Vec::new() };
        Counter { counts, unpacked }
    }

    pub fn count(&mut self, batch: &Batch<'_>) {
        let mut states: Vec<_> =
            self.counts.iter_mut().map(|counts| (counts, SampleReader::new(batch.index))).collect();
        share_out(&mut states, &batch.chunks, |(counts, reader), chunk| {
            for record in chunk.records().flatten() {
                chunk.read_ahead(&record);
                *counts.records.entry(record.kind).or_default() += 1;
                if record.kind == RecordType::SAMPLE {
                    reader.read(&record, chunk, |hit| *counts.samples.entry(hit.event).or_default() += 1);
                }
            }
        });
    }

    pub fn write(self, index: &Index, out: &mut dyn Write) -> io::Result<()> {
        let mut all = Counts::default();
        let compressed = self.unpacked.iter().map(|count| count.load(Ordering::Relaxed)).sum();
        all.records.insert(RecordType::COMPRESSED, compressed);
        for Counts { records, samples } in self.counts {
            records.into_iter().for_each(|(kind, count)| *all.records.entry(kind).or_default() += count);
            samples.into_iter().for_each(|(event, count)| *all.samples.entry(event).or_default() += count);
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
