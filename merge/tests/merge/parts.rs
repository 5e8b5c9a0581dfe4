//! Builds parts.

use std::fs::{self, File};
use std::path::Path;

use perfpipe_common::abi::{AttrFlags, CpuMode, Misc, RecordType, SampleFormat as F, event_type};
use perfpipe_common::records::{Comm, Mmap, Trailer, encode_record, finished_round};
use perfpipe_common::{
    ByteOrder, Encoder, Event, EventAttr, EventId, FeatureId, Metadata, Pid, Tid, VirtAddr, Writer,
    pipe_prologue,
};

#[derive(Clone)]
pub struct Part {
    pub metadata: Metadata,
    pub records: Vec<u8>,
}

/// An event whose samples hold an id, an address and a time.
pub fn event(name: &str, config: u64, id: u64) -> Event {
    let attr = EventAttr {
        kind: event_type::SOFTWARE,
        config,
        sample_period: 1,
        sample_type: F::IDENTIFIER | F::IP | F::TIME,
        flags: AttrFlags::SAMPLE_ID_ALL,
        ..EventAttr::default()
    };
    Event { attr, ids: vec![EventId(id)], name: Some(name.into()) }
}

impl Part {
    pub fn of(events: impl IntoIterator<Item = Event>) -> Part {
        let metadata = Metadata { events: events.into_iter().collect(), ..Metadata::default() };
        Part { metadata, records: Vec::new() }.with_feature(FeatureId::HOSTNAME, "here")
    }

    /// A recording of one event, which has this id.
    pub fn clock(id: u64) -> Part {
        Part::of([event("cpu-clock", 0, id)])
    }

    /// Like synth's output.
    pub fn description() -> Part {
        let mut part = Part::of([Event { attr: EventAttr::dummy(), ..Event::default() }]);
        let comm = Comm { pid: Pid(7), tid: Tid(7), name: b"app", exec: false };
        comm.encode(Trailer::Synthesized, &mut Encoder::native(&mut part.records)).unwrap();
        part
    }

    pub fn with_feature(mut self, id: FeatureId, text: &str) -> Part {
        self.metadata.features.set_string(id, text.as_bytes());
        self
    }

    pub fn with_kernel_at(mut self, file_offset: u64) -> Part {
        let (start, path) = (VirtAddr(file_offset), b"[kernel.kallsyms]_text");
        let map = Mmap { mode: CpuMode::Kernel, start, file_offset, path, ..Mmap::default() };
        map.encode(Trailer::Synthesized, &mut Encoder::native(&mut self.records)).unwrap();
        self
    }

    pub fn record(mut self, kind: RecordType, body: impl FnOnce(&mut Encoder<'_>)) -> Part {
        encode_record(&mut Encoder::native(&mut self.records), kind, Misc::default(), body).unwrap();
        self
    }

    /// Adds samples of the first event.
    pub fn samples(self, times: impl IntoIterator<Item = u64>) -> Part {
        let id = self.metadata.events.as_slice()[0].ids[0].0;
        let add =
            |part: Part, time| part.record(RecordType::SAMPLE, |out| _ = out.u64(id).u64(0x1000).u64(time));
        times.into_iter().fold(self, add)
    }

    pub fn round(mut self) -> Part {
        self.records.extend(finished_round(ByteOrder::NATIVE));
        self
    }

    /// Adds an AUXTRACE record, and the hardware trace that follows it.
    pub fn aux(self, payload: &[u8]) -> Part {
        let mut part = self.record(RecordType::AUXTRACE, |out| _ = out.u64(payload.len() as u64).zeros(32));
        part.records.extend(payload);
        part
    }

    pub fn save(&self, path: &Path) {
        let file = File::create(path).unwrap();
        let mut writer = Writer::file(&file, &self.metadata).unwrap();
        writer.write(&self.records).unwrap();
        writer.finish(&self.metadata).unwrap();
    }

    /// Saves it as a killed perf leaves it: with no data size, names or features.
    pub fn save_unfinished(&self, path: &Path) {
        Writer::file(&File::create(path).unwrap(), &self.metadata).unwrap().write(&self.records).unwrap();
    }

    pub fn save_as_pipe(&self, path: &Path) {
        fs::write(path, [pipe_prologue(&self.metadata).unwrap(), self.records.clone()].concat()).unwrap();
    }
}
