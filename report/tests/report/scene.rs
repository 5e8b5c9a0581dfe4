//! A made-up machine: its programs, and a recording of what they did.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use perfpipe_common::abi::{AttrFlags, CpuMode, Misc, RecordType, SampleFormat as F, context, event_type};
use perfpipe_common::records::{
    Comm, Lost, Mmap, Sample, SampleId, SampleTail, Task, Trailer, finished_round,
};
use perfpipe_common::{
    ByteOrder, Cpu, Encoder, Event, EventAttr, EventId, Metadata, Pid, Tid, Timestamp, VirtAddr, Words,
    Writer,
};
use tempfile::TempDir;

use crate::elf::{self, FUNCTION, TEXT};

pub const KERNEL: u64 = 0xffff_ffff_8100_0000;
/// Where tests map a program, and a library.
pub const PROGRAM: u64 = 0x40_0000;
pub const LIBRARY: u64 = 0x7f00_0000_0000;

/// An address inside function `number` of whatever is mapped at `base`.
pub fn at(base: u64, number: u64) -> u64 {
    base + number * FUNCTION + 0x10
}

/// Each record is a microsecond later than the one before.
pub struct Scene {
    pub folder: TempDir,
    pub metadata: Metadata,
    pub records: Vec<u8>,
    pub time: u64,
    pub cpu: u32,
    pub event: usize,
    pub period: u64,
}

impl Scene {
    pub fn new() -> Scene {
        Scene::with(ByteOrder::NATIVE, &["cpu-clock"])
    }

    pub fn with(order: ByteOrder, events: &[&str]) -> Scene {
        let mut metadata = Metadata::new(order);
        for (number, name) in (0..).zip(events) {
            let attr = EventAttr {
                kind: event_type::SOFTWARE,
                config: number,
                sample_type: F::IDENTIFIER | F::IP | F::TID | F::TIME | F::CPU | F::PERIOD | F::CALLCHAIN,
                flags: AttrFlags::SAMPLE_ID_ALL,
                ..EventAttr::default()
            };
            metadata.events.push(Event {
                attr,
                ids: vec![EventId(number + 1)],
                name: Some(name.as_bytes().into()),
            });
        }
        let folder = tempfile::tempdir().unwrap();
        let kallsyms =
            format!("{KERNEL:x} T _text\n{:x} T sys_read\n{:x} t copy\n", KERNEL + 0x100, KERNEL + 0x200);
        fs::write(folder.path().join("kallsyms"), kallsyms).unwrap();
        let mut scene = Scene {
            folder,
            metadata,
            records: Vec::new(),
            time: 1_000_000_000,
            cpu: 0,
            event: 0,
            period: 10,
        };
        let path = b"[kernel.kallsyms]_text";
        let (start, mode) = (VirtAddr(KERNEL), CpuMode::Kernel);
        let map = Mmap {
            mode,
            pid: Pid::NONE,
            start,
            length: 0x1000,
            file_offset: KERNEL,
            path,
            ..Mmap::default()
        };
        map.encode(Trailer::Synthesized, &mut Encoder::new(&mut scene.records, order)).unwrap();
        scene.program("app", &["main", "parse", "eval"]).program("lib.so", &["hash", "_ZN2ns4sortEv"]);
        scene
    }

    pub fn program(&mut self, name: &str, functions: &[&str]) -> &mut Self {
        fs::write(self.path(name), elf::with_functions(functions)).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Appends the record that `encode` makes.
    pub fn add(
        &mut self,
        pid: i32,
        tid: i32,
        encode: impl FnOnce(&EventAttr, SampleId, &mut Encoder<'_>),
    ) -> &mut Self {
        self.time += 1000;
        let event = &self.metadata.events.as_slice()[self.event];
        let origin = SampleId {
            task: Some((Pid(pid), Tid(tid))),
            time: Some(Timestamp(self.time)),
            id: Some(event.ids[0]),
            cpu: Some(Cpu(self.cpu)),
            stream_id: None,
        };
        encode(&event.attr, origin, &mut Encoder::new(&mut self.records, self.metadata.order()));
        self
    }

    pub fn name(&mut self, pid: i32, tid: i32, name: &[u8], exec: bool) -> &mut Self {
        let comm = Comm { pid: Pid(pid), tid: Tid(tid), name, exec };
        self.add(pid, tid, |attr, origin, out| comm.encode(Trailer::Of(attr, origin), out).unwrap())
    }

    pub fn exec(&mut self, pid: i32, program: &str) -> &mut Self {
        self.name(pid, pid, program.as_bytes(), true).map(pid, PROGRAM, program)
    }

    pub fn map(&mut self, pid: i32, start: u64, file: &str) -> &mut Self {
        let path = format!("/{file}");
        let map = Mmap {
            mode: CpuMode::User,
            pid: Pid(pid),
            tid: Tid(pid),
            start: VirtAddr(start),
            length: 0x1000,
            file_offset: TEXT,
            protection: Mmap::PROT_EXEC,
            path: path.as_bytes(),
            ..Mmap::default()
        };
        self.add(pid, pid, |attr, origin, out| map.encode(Trailer::Of(attr, origin), out).unwrap())
    }

    pub fn task(&mut self, kind: RecordType, parent: i32, pid: i32, tid: i32) -> &mut Self {
        self.add(parent, parent, |attr, origin, out| {
            let (parent_pid, parent_tid, time) = (Pid(parent), Tid(parent), origin.time.unwrap());
            let task =
                Task { pid: Pid(pid), tid: Tid(tid), parent_pid, parent_tid, time, synthesized: false };
            task.encode(kind, Trailer::Of(attr, origin), out).unwrap();
        })
    }

    pub fn fork(&mut self, parent: i32, child: i32) -> &mut Self {
        self.task(RecordType::FORK, parent, child, child)
    }

    pub fn lose(&mut self, count: u64) -> &mut Self {
        self.add(0, 0, |attr, origin, out| {
            Lost { id: origin.id, count }.encode(Trailer::Of(attr, origin), out).unwrap()
        })
    }

    pub fn round(&mut self) -> &mut Self {
        self.records.extend(finished_round(self.metadata.order()));
        self
    }

    /// `stack` has the leaf first.
    pub fn sample(&mut self, pid: i32, stack: &[u64]) -> &mut Self {
        self.sample_thread(pid, pid, stack)
    }

    pub fn sample_thread(&mut self, pid: i32, tid: i32, stack: &[u64]) -> &mut Self {
        let mut chain = Vec::new();
        for part in stack.chunk_by(|a, b| (*a >= KERNEL) == (*b >= KERNEL)) {
            chain.push(if part[0] >= KERNEL { context::KERNEL } else { context::USER });
            chain.extend(part);
        }
        let mode = if stack[0] >= KERNEL { CpuMode::Kernel } else { CpuMode::User };
        self.raw_sample(pid, tid, mode, stack[0], &chain, &SampleTail::default())
    }

    pub fn raw_sample(
        &mut self,
        pid: i32,
        tid: i32,
        mode: CpuMode,
        ip: u64,
        chain: &[u64],
        tail: &SampleTail<'_>,
    ) -> &mut Self {
        let bytes: Vec<u8> = chain.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let (callchain, period) = (Words::new(&bytes, ByteOrder::NATIVE), Some(self.period));
        self.add(pid, tid, |attr, origin, out| {
            let ip = Some(VirtAddr(ip));
            let sample = Sample { misc: Misc::new(mode), origin, ip, period, callchain, ..Sample::default() };
            sample.encode(tail, attr, out).unwrap();
        })
    }

    /// Writes `perf.data` in the file form, and `pipe.data` in the pipe form.
    pub fn save(&self) -> &Self {
        let mut metadata = self.metadata.clone();
        metadata.features.set_string(perfpipe_common::FeatureId::HOSTNAME, b"scene");
        let (file, pipe) =
            (File::create(self.path("perf.data")).unwrap(), File::create(self.path("pipe.data")).unwrap());
        for mut writer in [Writer::file(&file, &metadata).unwrap(), Writer::pipe(&pipe, &metadata).unwrap()] {
            writer.write(&self.records).unwrap();
            writer.finish(&metadata).unwrap();
        }
        self
    }

    /// Runs the binary with just these arguments, on what was last saved.
    pub fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_perfpipe-report"));
        command.args(arguments.split_whitespace()).current_dir(self.folder.path()).stdin(Stdio::null());
        command.output().unwrap()
    }

    /// The output and the warnings of a run that succeeds, with the scene's symbols.
    pub fn outputs(&self, arguments: &str) -> (String, String) {
        let output = self.run(&format!("{arguments} --symfs . --kallsyms kallsyms"));
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{arguments}: {warnings}");
        (String::from_utf8(output.stdout).unwrap(), warnings)
    }

    pub fn show(&self, arguments: &str) -> String {
        self.save().outputs(arguments).0
    }

    /// Folded stacks with counts, after checking that the pipe form gives the same.
    pub fn stacks(&self) -> Vec<String> {
        let folded = self.show("--format folded --weight samples");
        assert_eq!(folded, self.outputs("--format folded --weight samples -i pipe.data").0);
        folded.lines().map(str::to_owned).collect()
    }
}
