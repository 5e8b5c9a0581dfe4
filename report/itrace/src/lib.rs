//! Turns a recording of CoreSight trace into one of samples, which every view reads as it would a pipe.
//!
//! `survey` finds the unbroken stretches of each CPU's trace. `schedule` has workers decode them, through the
//! code that `memory` reads, and follows them in order. `samples` and `stream` write the result.

mod copies;
mod gaps;
mod memory;
mod options;
mod samples;
mod schedule;
mod stream;
mod survey;

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::OwnedFd;
use std::thread;

use anyhow::{Context, Result};
use memory::Images;
pub use options::Itrace;
use perfpipe_common::abi::{CpuMode, RecordType, event_type};
use perfpipe_common::coresight::{self, Header};
use perfpipe_common::records::{Mmap, Trailer};
use perfpipe_common::{
    Body, Encoder, FileOffset, ReadError, Recording, Records, Section, VirtAddr, Writer, pipe_prologue,
};
use perfpipe_engine::model::Moment;
use perfpipe_engine::{Diagnostic, Engine, Index, Outcome};
use samples::Layout;
pub use samples::{TRACED_BRANCHES, branch_flags, samples_branches};
use stream::Stream;
use survey::Survey;

/// A recording that has turned out to hold CoreSight trace.
pub struct HardwareTrace {
    engine: Engine,
    header: Header,
}

/// What a recording holds.
pub enum Content {
    /// CoreSight trace, perhaps among samples.
    HardwareTrace(HardwareTrace),
    /// None.
    Other(Engine),
}

impl Content {
    /// A pipe that may hold hardware trace is read to its end.
    pub fn of(mut engine: Engine) -> Result<Content> {
        let metadata = engine.metadata();
        if metadata.events.iter().all(|(_, event)| event.attr.kind <= event_type::BREAKPOINT) {
            return Ok(Content::Other(engine));
        }
        let pmus = metadata.features.pmu_mappings().unwrap_or_default();
        let names_the_pmu = metadata.events.iter().any(|(_, event)| {
            event.name().starts_with(coresight::PMU.as_bytes())
                || pmus.contains(&(event.attr.kind, coresight::PMU.as_bytes()))
        });
        if names_the_pmu {
            engine.recording = mapped(engine.recording)
                .context("cannot keep a copy of the trace: set TMPDIR to a folder with room")?;
        }
        let Body::Mapped(sections) = &engine.recording.body else { return Ok(Content::Other(engine)) };
        let records =
            sections.iter().flat_map(|section| section.records(engine.metadata().order()).flatten());
        let header = records
            .take_while(|record| record.kind != RecordType::SAMPLE)
            .find_map(|record| Header::decode(&record));
        Ok(match header.transpose()? {
            Some(header) => Content::HardwareTrace(HardwareTrace { engine, header }),
            None => Content::Other(engine),
        })
    }
}

/// Trace comes long after the records that describe it, so a pipe goes to a file first.
fn mapped(recording: Recording) -> Result<Recording> {
    let Body::Streamed(blocks) = recording.body else { return Ok(recording) };
    let (mut file, mut metadata, mut damage) = (tempfile::tempfile()?, recording.metadata, recording.damage);
    let mut writer = Writer::file(&file, &metadata)?;
    for block in blocks {
        match block {
            Ok(block) => {
                block.records(metadata.order()).flatten().for_each(|record| _ = metadata.absorb(&record));
                writer.write(&block.bytes)?;
            }
            Err(ReadError::Format(fault)) => damage = damage.or(Some(fault)),
            Err(error) => return Err(error.into()),
        }
    }
    writer.finish(&metadata)?;
    file.rewind()?;
    Ok(Recording { metadata, damage, ..Recording::from_file(file)? })
}

impl HardwareTrace {
    /// Decoding goes on beside the reader of the result, and ends when that does.
    pub fn decode(self, options: Itrace) -> Result<Engine> {
        let HardwareTrace { engine, header } = self;
        let (origin, settings, notes) =
            (engine.input.clone(), engine.options.clone(), engine.decoder_notes.clone());
        let (workers, decoder_notes) = (settings.workers, notes.clone());
        let sections = match &engine.recording.body {
            Body::Mapped(sections) => sections.iter().map(Section::try_clone).collect::<io::Result<_>>()?,
            Body::Streamed(_) => Vec::new(),
        };
        let Outcome { mut index, mut library, .. } = engine.index()?;
        let opening =
            if settings.guest_vmlinux.is_some() { map_guest_kernel(&mut index) } else { Vec::new() };
        library.catch_up(&index.model);
        let survey = Survey::take(&sections, &header, &index, &options, workers)?;
        let layout = Layout::new(&index.metadata, &survey, &options);
        let metadata = layout.metadata.clone();

        // The reader counts the losses again, and the trace is no longer left out.
        (index.tally.losses, index.tally.throttles, index.tally.aux_bytes) = Default::default();
        let (output, input) = io::pipe()?;
        let prologue = [pipe_prologue(&metadata)?, opening].concat();
        let produce = move || {
            let mut stream =
                Stream::new(input, prologue, &sections, &survey.side_band, &index.metadata, &layout.metadata);
            let images = Images::new(&index.model, &library);
            let gaps = schedule::run(&survey, &layout, &options, &images, workers, &mut stream);
            let own = [options.warnings(), survey.warnings(), gaps.warnings(&index.model)].concat();
            _ = notes.set(
                index.diagnostics().into_iter().chain(own.into_iter().map(Diagnostic::Remark)).collect(),
            );
            stream.finish();
        };
        thread::Builder::new().spawn(produce).context("cannot start a thread to decode the trace")?;
        let samples = Recording { metadata, ..Recording::from_file(File::from(OwnedFd::from(output)))? };
        Ok(Engine { decoder_notes, ..Engine::new(samples, &origin, settings) })
    }
}

/// A recording of the host has no map of its guests' kernel. Gives the record that was made up in its place.
fn map_guest_kernel(index: &mut Index) -> Vec<u8> {
    let (mut bytes, order) = (Vec::new(), index.metadata.order());
    let map = Mmap {
        mode: CpuMode::GuestKernel,
        start: VirtAddr(1 << 63),
        length: 1 << 63,
        protection: Mmap::PROT_EXEC,
        path: b"[guest.kernel.kallsyms]",
        ..Mmap::default()
    };
    if index.model.binaries().iter().all(|binary| binary.mode != CpuMode::GuestKernel) {
        _ = map.encode(Trailer::Synthesized, &mut Encoder::new(&mut bytes, order));
    }
    for record in Records::new(&bytes, FileOffset(0), order).flatten() {
        _ = index.model.replay(&record, Moment::FIRST, &index.metadata.events);
    }
    index.model.settle();
    bytes
}
