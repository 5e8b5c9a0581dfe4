//! `perfpipe unwind`: a recording like the input, with plain callchains in place of copied stacks.

mod chain;
pub mod live;

use std::io::{self, Write};

use anyhow::{Context, Result};
use perfpipe_common::abi::{AttrFlags, Misc, RecordType, SampleFormat};
use perfpipe_common::records::{Sample, SampleTail, StreamMark, finished_round, spare_chain};
use perfpipe_common::unwinding::MOST_FRAMES;
use perfpipe_common::{Encoder, Event, Fault, FeatureId, Metadata, Record, Words, Writer};
use perfpipe_engine::{Diagnostic, Engine, Hit, Naming, Needs, Run, Visit, Walker};
use perfpipe_system::Destination;

/// Rounds end by count, so that the output is the same for any number of workers.
const RECORDS_PER_ROUND: usize = 1024;
/// What describes the layout of the input, and not its content.
const OUTDATED: [FeatureId; 3] = [FeatureId::COMPRESSED, FeatureId::DIR_FORMAT, FeatureId::AUXTRACE];

#[derive(Default)]
struct Worker {
    chain: Vec<u8>,
}

/// Records come out in time order, so the output's rounds are true whatever form the input had.
/// Gives the warnings.
pub fn write(engine: Engine, destination: &Destination) -> Result<Vec<Diagnostic>> {
    const CANNOT_WRITE: &str = "cannot write the output";
    let (recording, max_stack) = (&engine.recording, engine.options.max_stack);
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
    let mut written = 0;
    let take = |mut run: Run<'_, Worker>| {
        let plain = without_copies(&run.scene.index.metadata);
        run.write(&mut out, |worker, position, visit, bytes| {
            worker.rewrite(visit, &plain, max_stack, bytes);
            if (written + position + 1).is_multiple_of(RECORDS_PER_ROUND) {
                bytes.extend_from_slice(&finished_round(plain.order()));
            }
        })
        .context(CANNOT_WRITE)?;
        written += run.count();
        if run.is_before_pause {
            out.write_all(&finished_round(plain.order())).context(CANNOT_WRITE)
        } else {
            Ok(())
        }
    };
    let outcome =
        engine.records_in_order(Needs::naming(Naming::Nothing), |visit, _| is_kept(visit.record), take)?;
    let index = &outcome.index;
    let (mut metadata, times) = (without_copies(&index.metadata), index.tally.sample_times);
    if times.last.0 > 0 {
        metadata.features.set_sample_time(times.first, times.last);
    }
    let broke_off = index.tally.damage.iter().any(|damage| damage.fault == Fault::BrokenOff);
    if broke_off { out.0.break_off(&metadata) } else { out.0.finish(&metadata) }.context(CANNOT_WRITE)?;

    let idle = "the recording has no copied stacks, so nothing was unwound";
    Ok(outcome.diagnostics().into_iter().chain((!has_copies).then(|| idle.to_owned().into())).collect())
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
    fn rewrite(&mut self, mut visit: Visit<'_, '_>, plain: &Metadata, limit: usize, bytes: &mut Vec<u8>) {
        let record = visit.record;
        if !visit.is_sample() {
            return bytes.extend_from_slice(record.bytes);
        }
        visit.whole_sample(|hit: &Hit<'_>, resolver| {
            if !Walker::unwinds(hit.attr) {
                return bytes.extend_from_slice(record.bytes);
            }
            self.chain.clear();
            chain::write(resolver, hit, limit, None, &mut Encoder::new(&mut self.chain, record.order));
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
