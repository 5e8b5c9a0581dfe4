//! `perfpipe unwind`: a recording like the input, with plain callchains in place of copied stacks.

mod chain;
pub mod live;

use std::io::{self, Write};

use anyhow::{Context, Result};
use perfpipe_common::abi::{AttrFlags, Misc, RecordType, SampleFormat};
use perfpipe_common::records::{Sample, SampleTail, StreamMark, finished_round, spare_chain};
use perfpipe_common::unwinding::MOST_FRAMES;
use perfpipe_common::{Encoder, Event, Fault, FeatureId, Metadata, Record, Recording, Words, Writer};
use perfpipe_system::Destination;

use crate::index::{Batch, Chunk, Index, Sequence};
use crate::ordered;
use crate::progress::Progress;
use crate::resolve::{Hit, Library, SampleReader, StackEnds, Walker};
use crate::warnings::{self, Unnamed};
use crate::workers::{Workers, write_in_order};

const RECORDS_PER_JOB: usize = 64;
/// Rounds end by count, so that the output is the same for any number of workers.
const RECORDS_PER_ROUND: usize = 1024;
/// What describes the layout of the input, and not its content.
const OUTDATED: [FeatureId; 3] = [FeatureId::COMPRESSED, FeatureId::DIR_FORMAT, FeatureId::AUXTRACE];

#[derive(Default)]
struct Worker {
    walker: Walker,
    chain: Vec<u8>,
}

/// Records come out in time order, so the output's rounds are true whatever form the input had.
/// Gives the warnings.
pub fn write(
    recording: Recording,
    mut library: Library,
    max_stack: usize,
    workers: Workers,
    progress: &Progress,
    destination: &Destination,
) -> Result<Vec<String>> {
    const CANNOT_WRITE: &str = "cannot write the output";
    let has_copies = recording.metadata.events.iter().any(|(_, event)| Walker::unwinds(&event.attr));
    let mut out = Output(destination.writer(&without_copies(&recording.metadata)).context(CANNOT_WRITE)?);
    let is_stream = destination.is_stream();
    let needs_data_maps = !has_copies
        || recording
            .metadata
            .events
            .iter()
            .any(|(_, event)| event.attr.sample_type.contains(SampleFormat::ADDR));
    let is_kept = |record: &Record<'_>| match record.kind {
        RecordType::FINISHED_ROUND => false,
        RecordType::ID_INDEX => StreamMark::of(record).is_none(),
        // They were recorded for perf's unwinder, and are most of what a short recording has left.
        RecordType::MMAP | RecordType::MMAP2 => {
            needs_data_maps || !record.misc.has(Misc::MMAP_DATA) || record.misc.cpu_mode().is_kernel()
        }
        // A file has these in its header.
        kind => is_stream || !kind.is_metadata(),
    };
    let mut own = workers.states(Worker::default);
    let mut written = 0;
    let index = Index::build(recording, workers, Sequence::ByTime, progress, &mut |batch: Batch<'_>| {
        library.catch_up(&batch.index.model);
        let plain = without_copies(&batch.index.metadata);
        let mut states: Vec<_> =
            own.iter_mut().map(|worker| (worker, SampleReader::new(batch.index))).collect();
        ordered::sweep(
            &batch,
            &mut states,
            |_, record, _, _| is_kept(record),
            |states, entries| {
                let first = written;
                written += entries.len();
                write_in_order(
                    states,
                    entries.chunks(RECORDS_PER_JOB).enumerate(),
                    &mut out,
                    |(worker, reader), (job, entries), bytes| {
                        let mut read = 0;
                        for (count, entry) in (first + job * RECORDS_PER_JOB + 1..).zip(entries) {
                            let Some((record, chunk)) = entry.record(&batch) else { continue };
                            worker.rewrite(reader, (&record, chunk), &plain, &library, max_stack, bytes);
                            read += record.bytes.len();
                            if count.is_multiple_of(RECORDS_PER_ROUND) {
                                bytes.extend_from_slice(&finished_round(plain.order()));
                            }
                        }
                        progress.advance(read);
                    },
                )
                .context(CANNOT_WRITE)
            },
        )?;
        out.write_all(&finished_round(plain.order())).context(CANNOT_WRITE)
    })?;
    let (mut metadata, times) = (without_copies(&index.metadata), index.tally.sample_times);
    if times.last.0 > 0 {
        metadata.features.set_sample_time(times.first, times.last);
    }
    let broke_off = index.tally.damage.iter().any(|damage| damage.fault == Fault::BrokenOff);
    if broke_off { out.0.break_off(&metadata) } else { out.0.finish(&metadata) }.context(CANNOT_WRITE)?;

    let mut ends = StackEnds::default();
    own.iter().for_each(|worker| ends.add(&worker.walker.ends));
    let mut warnings = warnings::gather(&index, &library, &ends, &Unnamed::default());
    warnings.extend(
        (!has_copies).then(|| "the recording has no copied stacks, so nothing was unwound".to_owned()),
    );
    Ok(warnings)
}

fn without_copies(metadata: &Metadata) -> Metadata {
    let plain = |event: &Event| {
        let mut event = event.clone();
        let attr = &mut event.attr;
        if Walker::unwinds(attr) {
            attr.sample_type -= SampleFormat::REGS_USER | SampleFormat::STACK_USER;
            attr.sample_type |= SampleFormat::CALLCHAIN;
            attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_USER;
            (attr.sample_regs_user, attr.sample_stack_user, attr.sample_max_stack) = (0, 0, MOST_FRAMES);
        }
        event
    };
    let mut features = metadata.features.clone();
    OUTDATED.into_iter().for_each(|id| features.remove(id));
    Metadata { events: metadata.events.as_slice().iter().map(plain).collect(), features }
}

impl Worker {
    fn rewrite(
        &mut self,
        reader: &mut SampleReader<'_>,
        (record, chunk): (&Record<'_>, &Chunk<'_>),
        plain: &Metadata,
        library: &Library,
        limit: usize,
        bytes: &mut Vec<u8>,
    ) {
        if record.kind != RecordType::SAMPLE {
            return bytes.extend_from_slice(record.bytes);
        }
        reader.read_record(record, chunk, |hit: &Hit<'_>| {
            if !Walker::unwinds(hit.attr) {
                return bytes.extend_from_slice(record.bytes);
            }
            self.chain.clear();
            chain::write(
                &mut self.walker,
                hit,
                library,
                limit,
                None,
                &mut Encoder::new(&mut self.chain, record.order),
            );
            let sample = Sample { callchain: Words::new(&self.chain, record.order), ..*hit.sample };
            let raw = hit.tail().raw;
            let tail = SampleTail {
                raw: if spare_chain::in_raw(raw, record.order).is_some() { &[] } else { raw },
                user_registers: Default::default(),
                user_stack: Default::default(),
                ..hit.tail()
            };
            let (attr, out) = (&plain.events[hit.event].attr, &mut Encoder::new(bytes, record.order));
            // Next to a very large field, a long chain may not fit. The sample still counts.
            _ = sample
                .encode(&tail, attr, out)
                .or_else(|_| Sample { callchain: Words::default(), ..sample }.encode(&tail, attr, out));
        });
    }
}

struct Output<'a>(Writer<'a>);

impl Write for Output<'_> {
    fn write(&mut self, records: &[u8]) -> io::Result<usize> {
        self.0.write(records).map(|()| records.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
