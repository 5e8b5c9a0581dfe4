//! Real reader threads and a real output, on rings in plain memory.

use std::fs;
use std::path::PathBuf;

use perfpipe_common::abi::{AttrFlags, Misc, RecordType, SampleFormat};
use perfpipe_common::records::{Lost, SampleId, Task, Trailer, encode_record};
use perfpipe_common::{
    Encoder, Event, EventAttr, EventId, EventTable, Metadata, Pid, Recording, Tid, Timestamp,
};
use tempfile::TempDir;

use super::*;
use crate::ring::Ring;

/// No multiple of a sample's size, so that samples come to lie across the end.
const RING_SIZE: usize = 256;
const EARLY: EventId = EventId(1);
const LATE: EventId = EventId(2);

fn attr() -> EventAttr {
    let sample_type = SampleFormat::IDENTIFIER | SampleFormat::IP | SampleFormat::TID | SampleFormat::TIME;
    EventAttr { sample_type, flags: AttrFlags::SAMPLE_ID_ALL, ..EventAttr::dummy() }
}

fn table() -> EventTable {
    [Event { attr: attr(), ids: vec![EARLY, LATE], name: None }].into_iter().collect()
}

fn encoded(write: impl FnOnce(&mut Encoder<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut Encoder::native(&mut bytes));
    bytes
}

fn sample(id: EventId, tid: i32, time: u64) -> Vec<u8> {
    let fields = |out: &mut Encoder<'_>| _ = out.u64(id.0).u64(0x1000).i32(1).i32(tid).u64(time);
    encoded(|out| encode_record(out, RecordType::SAMPLE, Misc::default(), fields).unwrap())
}

/// Two CPUs with a reader each.
struct Rig {
    readers: Readers,
    output: Output,
    /// The kernel's ends.
    rings: Vec<Ring>,
    path: PathBuf,
    _folder: TempDir,
}

impl Rig {
    fn new() -> Rig {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("perf.data");
        let mut output = Output::create(
            &path,
            &Metadata { events: table(), ..Metadata::default() },
            &Default::default(),
            2,
        )
        .unwrap();
        output.publish().unwrap();
        let (mut rings, mut sources, mut groups) = (Vec::new(), Vec::new(), Vec::new());
        for cpu in [Cpu(0), Cpu(1)] {
            let [kernels_end, ring] = Ring::both_ends(RING_SIZE);
            let owner = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
            rings.push(kernels_end);
            sources.push(Source { cpu, role: Role::Samples, ring, aux: None, copies: None, owner });
            groups.push(Group { cpus: vec![cpu], affinity: Vec::new() });
        }
        let readers = Readers::start(sources, groups, Duties::default(), &output, &channel().0).unwrap();
        Rig { readers, output, rings, path, _folder: folder }
    }

    /// The sorted times of the samples in each round, as a reader of the file would find them now.
    fn rounds_on_disk(&self) -> Vec<Vec<u64>> {
        let Recording { metadata, body, .. } =
            Recording::from_file(fs::File::open(&self.path).unwrap()).unwrap();
        let (mut rounds, mut times) = (Vec::new(), Vec::new());
        for block in body.into_blocks(&metadata) {
            for record in block.unwrap().records(metadata.order()).map(Result::unwrap) {
                if record.kind == RecordType::FINISHED_ROUND {
                    times.sort_unstable();
                    rounds.push(std::mem::take(&mut times));
                } else {
                    times.push(metadata.events.sample(&record).unwrap().1.origin.time.unwrap().0);
                }
            }
        }
        assert!(times.is_empty());
        rounds
    }
}

#[test]
fn an_acknowledged_drain_puts_every_sample_in_its_round_and_on_disk() {
    let (mut rig, mut expected) = (Rig::new(), Vec::new());
    for round in 0..20 {
        let times: Vec<u64> = (round * 10 + 1..=round * 10 + 10).collect();
        times.iter().for_each(|&time| rig.rings[time as usize % 2].produce(&sample(EARLY, 1, time)));
        expected.push(times);
        assert!(rig.readers.drain());
        rig.output.end_round();
        // An empty round gets no marker.
        rig.output.end_round();
        rig.output.commit();
        assert_eq!(rig.rounds_on_disk(), expected);
    }
    let tally = rig.readers.stop().unwrap().0.tally;
    assert_eq!((tally.samples, tally.span), (200, Some((Timestamp(1), Timestamp(200)))));
}

#[test]
fn stopping_collects_what_is_left_and_adds_up_the_losses() {
    let mut rig = Rig::new();
    for (ring, count) in rig.rings.iter_mut().zip([3, 40]) {
        let lost = Lost { id: Some(EARLY), count };
        ring.produce(&encoded(|out| lost.encode(Trailer::Of(&attr(), SampleId::default()), out).unwrap()));
        ring.produce(&sample(EARLY, 1, count));
    }
    let tally = rig.readers.stop().unwrap().0.tally;
    assert_eq!((tally.samples, tally.lost_samples, tally.lost_tracking), (2, 43, 0));
}

fn filter() -> DuplicateFilter {
    DuplicateFilter::if_needed(&table(), &[LATE].into_iter().collect()).unwrap()
}

#[test]
fn a_thread_with_an_event_twice_is_sampled_once() {
    assert!(DuplicateFilter::if_needed(&table(), &Default::default()).is_none());
    let kept = [sample(LATE, 5, 1), sample(EARLY, 6, 2), sample(LATE, 5, 3)];
    let all = [kept[0].clone(), sample(EARLY, 5, 1), kept[1].clone(), sample(EARLY, 5, 3), kept[2].clone()];
    assert_eq!(filter().filter(Cpu(0), &all.concat()), kept.concat());
}

#[test]
fn a_thread_with_an_event_twice_switches_once() {
    let [first, second] = [LATE, EARLY].map(|id| {
        // The record has only its trailer: the task, the time and the id.
        let trailer = |out: &mut Encoder<'_>| _ = out.u32(1).u32(5).u64(1).u64(id.0);
        encoded(|out| encode_record(out, RecordType::SWITCH, Misc::default(), trailer).unwrap())
    });
    assert_eq!(filter().filter(Cpu(0), &[first.clone(), second].concat()), first);
}

#[test]
fn a_reused_thread_id_starts_afresh() {
    let time = Timestamp(2);
    let parent =
        SampleId { task: Some((Pid(1), Tid(1))), time: Some(time), id: Some(EARLY), ..SampleId::default() };
    let born = Task { tid: Tid(5), time, ..Task::default() };
    let fork = encoded(|out| born.encode(RecordType::FORK, Trailer::Of(&attr(), parent), out).unwrap());
    let records = [sample(LATE, 5, 1), fork, sample(EARLY, 5, 3)].concat();
    assert_eq!(filter().filter(Cpu(0), &records), records);
}
