//! `perfpipe unwind` and `inject`: a recording like the input, with plain callchains or with build ids.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use perfpipe_common::abi::{AttrFlags, Misc, RecordType, SampleFormat};
use perfpipe_common::records::{BuildIdEntry, Sample, SampleTail, StreamMark, finished_round, spare_chain};
use perfpipe_common::unwinding::MOST_FRAMES;
use perfpipe_common::{
    BuildId, CANNOT_WRITE, Encoder, Event, Fault, FeatureId, Metadata, Pid, Record, Words, Writer,
};
use perfpipe_engine::model::{Binary, BinaryId, BinaryKind};
use perfpipe_engine::{Diagnostic, Engine, Hit, Naming, Needs, Run, Scene, StackEnd, Visit, Walker};
use perfpipe_symbols::Identity;
use perfpipe_system::Destination;

use crate::unwind::chain;

/// Rounds end by count, so that the output is the same for any number of workers.
const RECORDS_PER_ROUND: usize = 1024;
/// What describes the layout of the input, and not its content.
const OUTDATED: [FeatureId; 3] = [FeatureId::COMPRESSED, FeatureId::DIR_FORMAT, FeatureId::AUXTRACE];

/// How the output differs from the input. By default it has the same records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    /// Copied stacks become callchains.
    pub unwinds: bool,
    /// The mapped binaries get the build ids that the recording lacks.
    pub adds_build_ids: bool,
}

#[derive(Default)]
struct Worker {
    chain: Vec<u8>,
}

/// Records come out in time order, so the output's rounds are true whatever form the input had.
/// Gives the warnings.
pub fn write(engine: Engine, changes: Changes, destination: &Destination) -> Result<Vec<Diagnostic>> {
    let (recording, max_stack) = (&engine.recording, engine.options.max_stack);
    let has_copies =
        changes.unwinds && recording.metadata.events.iter().any(|(_, event)| Walker::unwinds(&event.attr));
    let mut out = Output(destination.writer(&changes.of(&recording.metadata)).context(CANNOT_WRITE)?);
    let (is_stream, first_events) = (destination.is_stream(), recording.metadata.events.as_slice().len());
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
    let (mut written, mut binaries_seen, mut ids) = (0, 0, Vec::new());
    let take = |mut run: Run<'_, Worker>| {
        let plain = changes.of(&run.scene.index.metadata);
        let mut later_events = run.scene.index.metadata.events.iter().skip(first_events);
        ensure!(
            !(changes.unwinds && is_stream && later_events.any(|(_, event)| Walker::unwinds(&event.attr))),
            "the input adds an event with copied stacks after its start: write to a file with -o"
        );
        if changes.adds_build_ids {
            let (model, mut records) = (&run.scene.index.model, Vec::new());
            for entry in
                model.numbered_binaries().skip(binaries_seen).filter_map(|it| lacking_id(run.scene, it))
            {
                _ = entry.encode(&mut Encoder::new(&mut records, plain.order()));
                ids.push(entry);
            }
            binaries_seen = model.binaries().len();
            out.write_all(if is_stream { &records } else { &[] }).context(CANNOT_WRITE)?;
        }
        run.write(&mut out, |worker, position, visit, bytes| {
            match changes.unwinds {
                true => worker.rewrite(visit, &plain, max_stack, bytes),
                false => bytes.extend_from_slice(visit.record.bytes),
            }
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
    let (mut metadata, times) = (changes.of(&index.metadata), index.tally.sample_times);
    ids.iter().for_each(|entry| metadata.features.add_build_id(entry));
    if times.last.0 > 0 {
        metadata.features.set_sample_time(times.first, times.last);
    }
    let broke_off = index.tally.damage.iter().any(|damage| damage.fault == Fault::BrokenOff);
    if broke_off { out.0.break_off(&metadata) } else { out.0.finish(&metadata) }.context(CANNOT_WRITE)?;

    let idle = "the recording has no copied stacks, so nothing was unwound";
    Ok(outcome
        .diagnostics()
        .into_iter()
        .chain((changes.unwinds && !has_copies).then(|| idle.to_owned().into()))
        .collect())
}

/// A file that was changed since the recording must not pass for the recorded one.
fn lacking_id(scene: &Scene<'_>, (id, binary): (BinaryId, &Binary)) -> Option<BuildIdEntry> {
    if binary.build_id.is_some() || !matches!(binary.kind, BinaryKind::File | BinaryKind::Vdso { .. }) {
        return None;
    }
    scene.library.code_of(&scene.index.model, id);
    let image = scene.library.image(id).filter(|image| image.identity() != Identity::ChangedSince)?;
    let id = BuildId::of_image(image.bytes())?;
    Some(BuildIdEntry { mode: binary.mode, machine: Pid::NONE, path: binary.path.clone(), id })
}

impl Changes {
    fn of(self, metadata: &Metadata) -> Metadata {
        let plain = |event: &Event| {
            let mut event = event.clone();
            let attr = &mut event.attr;
            if self.unwinds && Walker::unwinds(attr) {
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
            let raw = hit.tail().raw;
            let tail = SampleTail {
                raw: if spare_chain::in_raw(raw, record.order).is_some() { &[] } else { raw },
                user_registers: Default::default(),
                user_stack: Default::default(),
                ..hit.tail()
            };
            let (attr, out) = (&plain.events[hit.event].attr, &mut Encoder::new(bytes, record.order));
            let mut fits = |chain: &[u8]| {
                Sample { callchain: Words::new(chain, record.order), ..*hit.sample }
                    .encode(&tail, attr, out)
                    .is_ok()
            };
            // Next to a very large field, a long chain may not fit. The sample still counts.
            let mut kept = self.chain.len() / size_of::<u64>();
            while !fits(&self.chain) && (kept > 0 || !self.chain.is_empty()) {
                self.chain.truncate(kept / 2 * size_of::<u64>());
                let words = &mut Encoder::new(&mut self.chain, record.order);
                StackEnd::TooDeep.markers().filter(|_| kept > 0).for_each(|marker| _ = words.u64(marker));
                kept /= 2;
            }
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
