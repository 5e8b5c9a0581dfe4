//! Recordings of samples that this machine cannot take, in a real static program.

use std::fs::File;

use perfpipe_common::abi::{CpuMode, Misc};
use perfpipe_common::records::{Comm, FileIdentity, Mmap, Sample, SampleId, SampleTail, Trailer};
use perfpipe_common::{
    BuildId, ByteOrder, Encoder, Event, EventAttr, FeatureId, Metadata, Pid, Tid, VirtAddr, Words, Writer,
};
use perfpipe_tests::Scratch;

/// Where a static program's first segment is loaded.
const BASE: u64 = 0x40_0000;
const TASK: (Pid, Tid) = (Pid(i32::MAX), Tid(i32::MAX));

/// One event's samples of the file `program` in a scratch folder.
pub struct MadeUp<'a> {
    scratch: &'a Scratch,
    attr: EventAttr,
    records: Vec<u8>,
    pub metadata: Metadata,
    /// The thread and the time of the next samples.
    pub origin: SampleId,
}

pub fn bytes_of(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl<'a> MadeUp<'a> {
    pub fn new(scratch: &'a Scratch, machine: &str, attr: EventAttr) -> MadeUp<'a> {
        let (attr, path) =
            (EventAttr { sample_period: attr.sample_period.max(1), ..attr }, scratch.path("program"));
        let map = Mmap {
            mode: CpuMode::User,
            pid: TASK.0,
            tid: TASK.1,
            start: VirtAddr(BASE),
            length: 1 << 20,
            protection: Mmap::PROT_EXEC,
            path: path.as_os_str().as_encoded_bytes(),
            ..Mmap::default()
        };
        let (mut records, mut metadata) = (Vec::new(), Metadata::new(ByteOrder::Little));
        map.encode(Trailer::Synthesized, &mut Encoder::new(&mut records, ByteOrder::Little)).unwrap();
        metadata.events.push(Event { attr: attr.clone(), ..Event::default() });
        metadata.features.set_string(FeatureId::ARCH, machine.as_bytes());
        MadeUp {
            scratch,
            attr,
            records,
            metadata,
            origin: SampleId { task: Some(TASK), ..SampleId::default() },
        }
    }

    /// Starts anew, with the page of code that a small program has if it is not static.
    pub fn map_code(&mut self, start: u64, file_offset: u64) {
        let path = self.scratch.path("program");
        let map = Mmap {
            mode: CpuMode::User,
            pid: TASK.0,
            tid: TASK.1,
            start: VirtAddr(start),
            length: 0x1000,
            file_offset,
            identity: FileIdentity::BuildId(BuildId::of_elf(&File::open(&path).unwrap()).unwrap()),
            protection: Mmap::PROT_READ | Mmap::PROT_EXEC,
            flags: Mmap::MAP_PRIVATE,
            path: path.as_os_str().as_encoded_bytes(),
        };
        self.records.clear();
        self.thread(TASK.1.0, "program");
        map.encode(Trailer::Synthesized, &mut Encoder::new(&mut self.records, ByteOrder::Little)).unwrap();
    }

    /// Names a further thread of the process.
    pub fn thread(&mut self, tid: i32, name: &str) -> (Pid, Tid) {
        let comm = Comm { pid: TASK.0, tid: Tid(tid), name: name.as_bytes(), ..Comm::default() };
        comm.encode(Trailer::Synthesized, &mut Encoder::new(&mut self.records, ByteOrder::Little)).unwrap();
        (comm.pid, comm.tid)
    }

    pub fn sample(&mut self, ip: u64, chain: &[u64], tail: &SampleTail<'_>) {
        let chain = bytes_of(chain.iter().copied());
        let sample = Sample {
            misc: Misc::new(if ip >> 63 == 0 { CpuMode::User } else { CpuMode::Kernel }),
            origin: self.origin,
            ip: Some(VirtAddr(ip)),
            callchain: Words::new(&chain, ByteOrder::Little),
            ..Sample::default()
        };
        sample.encode(tail, &self.attr, &mut Encoder::new(&mut self.records, ByteOrder::Little)).unwrap();
    }

    /// As `perf.data`.
    pub fn save(&self) {
        let file = File::create(self.scratch.path("perf.data")).unwrap();
        let mut writer = Writer::file(&file, &self.metadata).unwrap();
        writer.write(&self.records).unwrap();
        writer.finish(&self.metadata).unwrap();
    }
}
