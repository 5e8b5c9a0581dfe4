//! Damaged input gives what is sound and an exact error, and never a panic.

use std::io::ErrorKind;

use perfpipe_common::abi::RecordType;
use perfpipe_common::records::{Comm, DeferredCallchain, Ksymbol, Lost, Mmap, SampleTail, Task};
use perfpipe_common::{ByteOrder, EventTable, Fault, FeatureId, FormatError, ReadError, Record, Recording};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::assemble::*;
use crate::generate;
use crate::read_back::{Contents, at, format_error, open, read};

const ORDER: ByteOrder = ByteOrder::Little;
const DATA: usize = PerfFile::DATA_OFFSET;

fn three_samples() -> Vec<u8> {
    PerfFile::new(ORDER, samples(ORDER, 1..=3)).assemble()
}

fn with_word(mut file: Vec<u8>, offset: usize, word: u64) -> Vec<u8> {
    file[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
    file
}

fn refusal(bytes: &[u8]) -> FormatError {
    format_error(open(bytes).unwrap_err())
}

#[test]
fn what_is_not_a_recording_is_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(open(b""), Err(ReadError::Empty)));
    assert!(matches!(open(b"\x7fELF and so on, for a while"), Err(ReadError::Foreign)));
    assert!(matches!(open(b"x"), Err(ReadError::Foreign)));
    assert!(matches!(Recording::open(folder.path()), Err(ReadError::PlainFolder)));
    let missing = Recording::open(&folder.path().join("missing"));
    assert!(matches!(missing, Err(ReadError::Io(error)) if error.kind() == ErrorKind::NotFound));
}

#[test]
fn a_file_cut_before_its_records_is_refused_with_the_place() {
    let file = three_samples();
    for length in [4, 12, 16, 103] {
        assert_eq!(refusal(&file[..length]), at(Fault::Truncated("header"), length));
    }
    assert_eq!(refusal(&file[..DATA - 1]), at(Fault::Truncated("event table"), PerfFile::ATTRS_OFFSET));
}

#[test]
fn the_message_gives_the_offset_in_hexadecimal() {
    let message = open(&three_samples()[..100]).unwrap_err().to_string();
    assert!(message.starts_with("the header is cut short at offset 0x64"), "{message}");
}

#[test]
fn impossible_sizes_in_the_header_are_refused() {
    let table = at(Fault::Invalid("event table"), PerfFile::ATTRS_OFFSET);
    assert_eq!(refusal(&with_word(three_samples(), 8, 24)), at(Fault::Invalid("header size"), 8));
    assert_eq!(refusal(&with_word(three_samples(), 16, 0)), table);
    assert_eq!(refusal(&with_word(three_samples(), 32, 0)), table);
    let ids = at(Fault::Truncated("list of event ids"), 104);
    assert_eq!(refusal(&with_word(three_samples(), DATA - 8, u64::MAX)), ids);
}

#[test]
fn a_file_of_a_killed_perf_gives_every_sample() {
    let contents = read(&with_word(three_samples(), PerfFile::DATA_SIZE_FIELD, 0)[..DATA + 120]);
    assert_eq!(contents.sample_ips(), [1, 2, 3]);
    assert_eq!(contents.header_damage, Some(at(Fault::Unfinished, DATA + 120)));
}

#[test]
fn a_file_without_features_is_read_up_to_its_stated_size() {
    let file = PerfFile { features: Vec::new(), ..PerfFile::new(ORDER, samples(ORDER, 1..=2)) };
    let contents = read(&[file.assemble(), vec![0; 13]].concat());
    assert_eq!((contents.sample_ips(), contents.record_damage), (vec![1, 2], vec![]));
    assert_eq!(contents.header_damage, Some(at(Fault::Unfinished, DATA + 80)));
}

#[test]
fn a_file_cut_among_its_records_gives_the_whole_ones() {
    let contents = read(&three_samples()[..DATA + 100]);
    assert_eq!(contents.sample_ips(), [1, 2]);
    assert_eq!(contents.header_damage, Some(at(Fault::Truncated("file"), DATA + 100)));
    assert_eq!(contents.record_damage, [at(Fault::Truncated("last record"), DATA + 80)]);
}

#[test]
fn a_file_cut_among_its_features_keeps_the_whole_ones() {
    let mut file = PerfFile::new(ORDER, sample(ORDER, 1));
    file.features.push((OSRELEASE, string(ORDER, "6.1")));
    let file = file.assemble();
    let contents = read(&file[..file.len() - 1]);
    assert_eq!(contents.header_damage, Some(at(Fault::Truncated("feature section"), file.len() - 68)));
    assert_eq!(
        contents.metadata.features.iter().map(|(id, _)| id).collect::<Vec<_>>(),
        [FeatureId::HOSTNAME]
    );
    assert_eq!(
        read(&file[..DATA + 48]).header_damage,
        Some(at(Fault::Truncated("feature table"), DATA + 40))
    );
}

#[test]
fn a_record_of_size_zero_ends_the_walk() {
    let data = [sample(ORDER, 1), vec![0; 8], sample(ORDER, 2)].concat();
    let contents = read(&PerfFile::new(ORDER, data).assemble());
    assert_eq!(contents.sample_ips(), [1]);
    assert_eq!(contents.record_damage, [at(Fault::Invalid("size of a record"), DATA + 40)]);
}

#[test]
fn a_payload_longer_than_memory_is_a_cut_record() {
    let auxtrace = bytes(ORDER).words(&[u64::MAX]).padded_to(40).record(71, 0);
    let contents = read(&PerfFile::new(ORDER, auxtrace).assemble());
    assert_eq!(contents.record_damage, [at(Fault::Truncated("last record"), DATA)]);
}

#[test]
fn a_pipe_that_ends_in_text_gives_its_samples() {
    let sound = pipe(ORDER, &samples(ORDER, 1..=2));
    let contents = read(&[&sound[..], b"[ perf record: Woken up 1 times to write data ]\n"].concat());
    assert_eq!(contents.sample_ips(), [1, 2]);
    assert_eq!(contents.record_damage, [at(Fault::Truncated("last record"), sound.len())]);
}

#[test]
fn a_pipe_that_ends_before_its_first_event_is_refused() {
    assert_eq!(refusal(&pipe(ORDER, &[])[..60]), at(Fault::Truncated("event table"), 16));
}

/// Decodes a record in every way that a stage might, whatever its type says.
fn decode_every_way(record: &Record<'_>, events: &EventTable) {
    if let Ok((index, sample)) = events.sample(record) {
        sample.reading.iter().for_each(|reading| _ = (reading.times(), reading.counters().count()));
        if let Ok(tail) = SampleTail::decode(&sample, record, &events[index].attr) {
            assert_eq!(tail.branches.iter().count() * 3, tail.branches.entries.len());
        }
    }
    if let Ok((fields, _)) = events.split(record) {
        _ = Mmap::decode(&Record { kind: RecordType::MMAP2, ..*record }, fields);
        _ = (Comm::decode(record, fields), Task::decode(record, fields), Lost::decode(record, fields));
        _ = (Ksymbol::decode(fields), DeferredCallchain::decode(fields));
    }
}

fn sound_recording() -> impl Strategy<Value = Vec<u8>> {
    let zipped = |order| compressed(order, Carrier::Compressed2, &samples(order, 0..20), 50);
    prop_oneof![
        (generate::recording(), any::<bool>()).prop_map(|(recording, as_pipe)| recording.write(as_pipe)),
        generate::order().prop_map(move |order| pipe(order, &zipped(order))),
        generate::order().prop_map(move |order| PerfFile::new(order, zipped(order)).assemble()),
    ]
}

proptest! {
    #![proptest_config(generate::seeded(400))]

    #[test]
    fn changed_bytes_never_cause_a_panic(
        mut input in sound_recording(),
        changes in vec((any::<Index>(), prop_oneof![Just(0), Just(0xff), any::<u8>()], 1..9_usize), 1..6),
    ) {
        for (place, byte, run) in changes {
            let start = place.index(input.len());
            input[start..].iter_mut().take(run).for_each(|old| *old = byte);
        }
        if let Ok(recording) = open(&input) {
            let contents = Contents::of(recording);
            let (events, features) = (&contents.metadata.events, &contents.metadata.features);
            prop_assert!(!events.is_empty());
            _ = (features.command_line(), features.groups(), features.build_ids().count());
            events.iter().for_each(|(_, event)| _ = event.name());
            contents.records().for_each(|record| decode_every_way(&record, events));
        }
    }

    #[test]
    fn a_cut_anywhere_gives_a_prefix_of_the_records(input in sound_recording(), cut in any::<Index>()) {
        if let Ok(recording) = open(&input[..cut.index(input.len())]) {
            let contents = Contents::of(recording);
            prop_assert!(read(&input).data.starts_with(&contents.data));
            // A pipe that is cut between two records cannot be told from a whole one.
            prop_assert!(contents.header_damage.is_some() || contents.form == perfpipe_common::Form::Pipe);
        }
    }
}
