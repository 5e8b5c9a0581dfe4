//! A pipe may go on for ever, so its length must cost no memory. `inputs` and `perf_reads_ours` have the
//! pipes from perf and to perf.

use std::fs::File;

use perfpipe_common::abi::{AttrFlags, CpuMode, Misc, SampleFormat as F, context, event_type};
use perfpipe_common::records::{Sample, SampleId, SampleTail, finished_round};
use perfpipe_common::{
    ByteOrder, Encoder, Event, EventAttr, EventId, Metadata, Pid, Tid, Timestamp, VirtAddr, Words, Writer,
};
use perfpipe_tests::{Scratch, Tool};

const SAMPLES_PER_ROUND: u64 = 1000;
/// More than a batch, so that the short stream takes the same path as the long one.
const FEW_ROUNDS: u64 = 50;
/// For how full the queues between threads happen to get. The longer stream adds 32 MB of input.
const ALLOWANCE_KILOBYTES: u64 = 12 << 10;
/// Where a sample's time lies: after the header, the address and the task.
const TIME_FIELD: std::ops::Range<usize> = 24..32;

/// Writes a stream in the pipe form whose rounds all hold the same stacks.
fn write_stream(scratch: &Scratch, name: &str, rounds: u64) {
    let order = ByteOrder::NATIVE;
    let attr = EventAttr {
        kind: event_type::SOFTWARE,
        sample_type: F::IP | F::TID | F::TIME | F::PERIOD | F::CALLCHAIN,
        flags: AttrFlags::SAMPLE_ID_ALL,
        ..EventAttr::default()
    };
    let mut round = Vec::new();
    for number in 0..SAMPLES_PER_ROUND {
        // Addresses this close together also push each other out of the caches.
        let ip = 0x40_0000 + number % 50;
        let chain = [context::USER, ip, 0x50_0000 + number % 7].map(u64::to_ne_bytes);
        let origin =
            SampleId { task: Some((Pid(7), Tid(7))), time: Some(Timestamp(0)), ..SampleId::default() };
        let sample = Sample {
            misc: Misc::new(CpuMode::User),
            origin,
            ip: Some(VirtAddr(ip)),
            period: Some(1),
            callchain: Words::new(chain.as_flattened(), order),
            ..Sample::default()
        };
        sample.encode(&SampleTail::default(), &attr, &mut Encoder::new(&mut round, order)).unwrap();
    }
    let sample_size = round.len() / SAMPLES_PER_ROUND as usize;

    let mut metadata = Metadata::new(order);
    metadata.events.push(Event { attr, ids: vec![EventId(1)], name: Some(b"cpu-clock".as_slice().into()) });
    let file = File::create(scratch.path(name)).unwrap();
    let mut writer = Writer::pipe(&file, &metadata).unwrap();
    let mut times = (1_000_000_000_u64..).step_by(1000);
    for _ in 0..rounds {
        for (sample, time) in round.chunks_mut(sample_size).zip(&mut times) {
            sample[TIME_FIELD].copy_from_slice(&time.to_ne_bytes());
        }
        writer.write(&round).unwrap();
        writer.write(&finished_round(order)).unwrap();
    }
    writer.finish(&metadata).unwrap();
}

/// `command` must mention the number of samples through `counter`, which proves that it read them all.
fn assert_steady_memory(command: &str, counter: &str) {
    let scratch = Scratch::new();
    scratch.build("peak_memory.c");
    let [short, long] = [FEW_ROUNDS, 10 * FEW_ROUNDS].map(|rounds| {
        write_stream(&scratch, "stream", rounds);
        let line = format!("cat stream | ./peak_memory \"$0\" {command} -q -j 1 -i - | {counter}");
        let outcome = scratch.job("sh", "-c").arg(line).arg(Tool::perfpipe().path()).succeeds();
        assert!(outcome.text().contains(&(rounds * SAMPLES_PER_ROUND).to_string()), "{}", outcome.text());
        outcome.stderr.trim().parse::<u64>().unwrap_or_else(|_| panic!("{outcome}"))
    });
    eprintln!("PEAK {command} {short} {long}");
    assert!(long <= short + ALLOWANCE_KILOBYTES, "{short} kB, and {long} kB for ten times the samples");
}

#[test]
fn report_needs_no_more_memory_for_a_longer_pipe() {
    assert_steady_memory("report -n --sort pid", "cat");
}

#[test]
fn script_needs_no_more_memory_for_a_longer_pipe() {
    assert_steady_memory("script -F tid,time,ip", "grep -c :");
}
