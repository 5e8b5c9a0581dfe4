//! perf.data through report and merge, and with hardware trace through the decoder.

use std::fs;
use std::path::{Path, PathBuf};

use perfpipe_common::abi::{AttrFlags, CpuMode, Misc, SampleFormat, context};
use perfpipe_common::records::{Comm, Mmap, Sample, SampleId, SampleTail, StackEnd, Trailer};
use perfpipe_common::{
    ByteOrder, Encoder, Event, EventAttr, Metadata, Pid, Tid, Timestamp, VirtAddr, Words, Writer,
};
use perfpipe_tests::{Scratch, needs, released};

use super::{report, testdata};

/// Larger ones would slow the search, and hold nothing new.
const LARGEST_SEED: usize = 32 << 10;

fn small(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Vec<u8>> {
    let is_recording = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "data");
    paths
        .into_iter()
        .filter(is_recording)
        .flat_map(fs::read)
        .filter(|bytes| bytes.len() <= LARGEST_SEED)
        .collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folded = b"app;main;parse 30\r\n\r\napp;main;read_[k] 1.5\n".to_vec();
    [
        small(testdata("corpus/files")),
        small(released::recordings()),
        vec![made_up(false), made_up(true), folded],
    ]
    .concat()
}

/// A process with a map and two samples, one of them with a cut stack.
fn made_up(as_pipe: bool) -> Vec<u8> {
    use SampleFormat as F;
    let sample_type = F::IP | F::TID | F::TIME | F::CPU | F::PERIOD | F::CALLCHAIN;
    let attr = EventAttr { sample_type, flags: AttrFlags::SAMPLE_ID_ALL, ..EventAttr::default() };
    let (pid, tid, mut records) = (Pid(7), Tid(7), Vec::new());
    let (out, trailer) = (&mut Encoder::native(&mut records), Trailer::Of(&attr, SampleId::default()));
    let map = Mmap { mode: CpuMode::User, pid, tid, length: 0x2000, path: b"/app", ..Mmap::default() };
    let described =
        Comm { pid, tid, name: b"app", exec: false }.encode(trailer, out).and(map.encode(trailer, out));
    described.expect("the records are short");
    for (time, end) in [(1, StackEnd::Whole), (2, StackEnd::NoRules)] {
        let chain = [context::USER, 0x1000, 0x1100].into_iter().chain(end.markers());
        let chain: Vec<u8> = chain.flat_map(u64::to_ne_bytes).collect();
        let sample = Sample {
            misc: Misc::new(CpuMode::User),
            origin: SampleId { task: Some((pid, tid)), time: Some(Timestamp(time)), ..SampleId::default() },
            ip: Some(VirtAddr(0x1000)),
            period: Some(1),
            callchain: Words::new(&chain, ByteOrder::NATIVE),
            ..Sample::default()
        };
        sample.encode(&SampleTail::default(), &attr, out).expect("the sample is short");
    }
    let metadata = Metadata {
        events: [Event { attr, ..Event::default() }].into_iter().collect(),
        ..Metadata::default()
    };
    let scratch = Scratch::new();
    let write = || {
        let file = fs::File::create(scratch.path("seed"))?;
        let mut writer =
            if as_pipe { Writer::pipe(&file, &metadata) } else { Writer::file(&file, &metadata) }?;
        writer.write(&records).and_then(|()| writer.finish(&metadata))
    };
    write().expect("the seed can be written");
    scratch.read("seed")
}

pub fn feed(input: &[u8], scratch: &Scratch) -> bool {
    const COMMANDS: [&str; 12] = [
        "--stdio --header -I",
        "--stdio -s pid,cpu,time,parent -H",
        "--stdio -D",
        "--format folded",
        "--format json",
        "--format svg",
        "--format pprof",
        "--format firefox",
        "--format profile",
        "script --show-mmap-events --show-task-events --show-switch-events --show-lost-events",
        "script --format jsonl",
        "unwind",
    ];
    let is_read = report(&COMMANDS, input, scratch.folder(), scratch);
    _ = perfpipe_merge::merge(&[scratch.path("input")], Path::new("/dev/null"));
    is_read
}

pub fn hardware_trace_seeds() -> Vec<Vec<u8>> {
    let cases = ["ete-cid", "ete-speculation", "ete-timestamps", "simpleperf", "synthetic"];
    small(cases.into_iter().flat_map(|case| testdata(&format!("coresight/{case}"))))
}

pub fn feed_hardware_trace(input: &[u8], scratch: &Scratch) -> bool {
    const COMMANDS: [&str; 3] =
        ["--format folded --itrace=i1000ig", "script --itrace=ce", "inject --itrace=i5000ilT"];
    let images = needs::testdata("coresight/ete-cid/symfs");
    report(&COMMANDS, input, images.as_deref().unwrap_or(scratch.folder()), scratch)
}
