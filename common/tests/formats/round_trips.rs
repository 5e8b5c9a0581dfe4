//! What the writer writes, the reader gives back.

use std::io::{ErrorKind, Seek};
use std::os::unix::fs::FileExt;

use perfpipe_common::abi::{AttrFlags, CpuMode, RecordType, SampleFormat};
use perfpipe_common::features::Group;
use perfpipe_common::records::*;
use perfpipe_common::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::assemble::{self, Carrier};
use crate::generate::{self, Original, SampleParts};
use crate::read_back::{Contents, file_of, only_record, read, read_in_pieces};

/// Encodes `$value`, and checks that it and `$id` come back under the layout of `$attr`.
macro_rules! assert_round_trip {
    ($value:expr, ($attr:expr, $trailer:expr, $id:expr, $order:expr), $decode:expr $(, $kind:expr)?) => {{
        let (value, mut encoded) = ($value, Vec::new());
        value.encode($($kind,)? $trailer, &mut Encoder::new(&mut encoded, $order)).unwrap();
        let record = only_record(&encoded, $order);
        let (fields, id) = SampleId::split(&record, $attr).unwrap();
        prop_assert_eq!((id, encoded.len() % 8), ($id, 0));
        prop_assert_eq!($decode(&record, fields), Some(value));
    }};
}

proptest! {
    #![proptest_config(generate::seeded(200))]

    #[test]
    fn an_attr_survives_in_its_smallest_size(attr in generate::attr(), order in generate::order()) {
        let mut encoded = Vec::new();
        attr.encode(attr.smallest_size(), &mut Encoder::new(&mut encoded, order));
        prop_assert_eq!(EventAttr::stated_size(&encoded, order), Some(encoded.len()));
        prop_assert_eq!(EventAttr::decode(&encoded, order), Some(attr));
    }

    #[test]
    fn a_sample_of_any_layout_survives(
        attr in generate::attr(), order in generate::order(), seed in any::<u64>(), count in 0..5_usize,
    ) {
        let (parts, mut encoded) = (SampleParts::new(order, seed, count), Vec::new());
        let (sample, tail) = parts.sample(&attr, 41);
        sample.encode(&tail, &attr, &mut Encoder::new(&mut encoded, order)).unwrap();
        let record = only_record(&encoded, order);
        let decoded = Sample::decode(&record, &attr).unwrap();
        prop_assert_eq!((Sample { tail: &[], ..decoded }, encoded.len() % 8), (sample, 0));
        prop_assert_eq!(SampleTail::decode(&decoded, &record, &attr), Ok(tail));
    }

    #[test]
    fn side_band_records_survive_with_either_trailer(
        attr in generate::attr(), order in generate::order(), name in generate::name(),
        words in any::<[u64; 4]>(), [pid, tid] in any::<[i32; 2]>(), [flag, synthesized] in any::<[bool; 2]>(),
    ) {
        let has_trailer = attr.flags.contains(AttrFlags::SAMPLE_ID_ALL);
        let format = if has_trailer { attr.sample_type } else { SampleFormat::empty() };
        let mut id = generate::sample_id(format, if synthesized { [0; 4] } else { words });
        id.cpu = id.cpu.map(|cpu| if synthesized { Cpu(0) } else { cpu });
        let trailer = if synthesized { Trailer::Synthesized } else { Trailer::Of(&attr, id) };
        let (pid, tid, name, [a, b, c, d]) = (Pid(pid), Tid(tid), &name[..], words);
        macro_rules! check {
            ($value:expr, $($rest:tt)*) => { assert_round_trip!($value, (&attr, trailer, id, order), $($rest)*) };
        }

        check!(Comm { pid, tid, name, exec: flag }, Comm::decode);
        let (parent_pid, parent_tid, time) = (Pid(a as i32), Tid(b as i32), Timestamp(c));
        check!(Task { pid, parent_pid, tid, parent_tid, time, synthesized: flag }, Task::decode, RecordType::FORK);
        check!(Lost { id: flag.then_some(EventId(a)), count: b }, Lost::decode);
        let symbol = Ksymbol { start: VirtAddr(a), length: b as u32, kind: c as u16, removed: flag, name };
        check!(symbol, |_, fields| Ksymbol::decode(fields));
        check!(Cgroup { id: a, path: name }, |_, fields| Cgroup::decode(fields));
        let deferred = DeferredCallchain { cookie: a, callchain: Words::new(name, order) };
        check!(deferred, |_, fields| DeferredCallchain::decode(fields));

        let protection = if flag { Mmap::PROT_EXEC } else { 0 };
        let (mode, start) = (CpuMode::User, VirtAddr(a));
        let old = Mmap { mode, pid, tid, start, length: b, file_offset: c, protection, path: name, ..Mmap::default() };
        check!(old, Mmap::decode);
        let inode = FileIdentity::Inode { major: a as u32, minor: b as u32, inode: d, generation: c };
        for identity in [inode, FileIdentity::BuildId(BuildId::new(name))] {
            check!(Mmap { identity, protection: protection | 1, flags: 2, ..old }, Mmap::decode);
        }
    }

    #[test]
    fn a_file_survives_whole(original in generate::recording()) {
        let contents = read(&original.write(false)).undamaged();
        let owners: Vec<_> = contents.records().map(|r| contents.metadata.events.owner(&r).unwrap()).collect();
        prop_assert_eq!(owners, original.owners);
        prop_assert_eq!((contents.metadata, contents.data), (original.metadata, original.data));
    }

    #[test]
    fn a_pipe_survives_but_for_the_padding_of_its_features(original in generate::recording()) {
        let contents = read(&original.write(true)).undamaged();
        let (found, sent) = (&contents.metadata.features, &original.metadata.features);
        prop_assert_eq!(found.string(FeatureId::HOSTNAME), sent.string(FeatureId::HOSTNAME));
        prop_assert_eq!(found.command_line(), sent.command_line());
        prop_assert!(found.build_ids().eq(sent.build_ids()));
        prop_assert_eq!(after_event_names(&contents), &original.data);
        prop_assert_eq!(contents.metadata.events, original.metadata.events);
    }
}

proptest! {
    #![proptest_config(generate::seeded(30))]

    #[test]
    fn a_pipe_reads_the_same_in_any_pieces(original in generate::recording(), sizes in vec(1..200_usize, 1..8)) {
        let order = original.metadata.order();
        let zipped = assemble::compressed(order, Carrier::Compressed2, &original.data, 70);
        for input in [original.write(true), assemble::pipe(order, &zipped)] {
            let contents = read_in_pieces(&input, &sizes).undamaged();
            prop_assert_eq!(after_event_names(&contents), &original.data);
        }
    }
}

/// The records of a pipe start with one that names each event. Those that we write lie between two marks.
fn after_event_names(contents: &Contents) -> &[u8] {
    let names = contents.records().take_while(|record| record.kind == RecordType::EVENT_UPDATE);
    let rest = &contents.data[names.map(|record| record.bytes.len()).sum()..];
    let [promise, end] =
        [StreamMark::Promise, StreamMark::End].map(|mark| mark.record(contents.metadata.order()));
    rest.strip_prefix(&promise[..]).map_or(rest, |rest| rest.strip_suffix(&end[..]).unwrap())
}

fn named_events(count: u64, ids_each: u64) -> Original {
    let event = |number| Event {
        attr: EventAttr::dummy(),
        ids: (1..=ids_each).map(|copy| EventId(number * ids_each + copy)).collect(),
        name: Some(format!("event {number}").into_bytes()),
    };
    let mut metadata = Metadata { events: (0..count).map(event).collect(), ..Metadata::default() };
    metadata.features.set_host(b"host", b"boot");
    Original { metadata, data: Vec::new(), owners: Vec::new() }
}

#[test]
fn a_recording_without_records_does_not_look_killed() {
    assert_eq!(read(&named_events(1, 1).write(false)).header_damage, None);
}

#[test]
fn a_pipe_names_more_events_than_one_record_can_describe() {
    let original = named_events(1000, 2);
    assert_eq!(read(&original.write(true)).undamaged().metadata.events, original.metadata.events);
}

#[test]
fn a_pipe_holds_more_ids_than_one_record_can() {
    let original = named_events(2, 20_000);
    assert_eq!(read(&original.write(true)).undamaged().metadata.events, original.metadata.events);
    assert_eq!(read(&original.write(false)).undamaged().metadata, original.metadata);
}

#[test]
fn a_file_is_readable_up_to_its_last_commit() {
    let (mut file, data) = (tempfile::tempfile().unwrap(), assemble::samples(ByteOrder::NATIVE, 0..3));
    let layout = FileLayout::begin(&file, &named_events(1, 1).metadata).unwrap();
    file.write_all_at(&data[..100], layout.data_offset()).unwrap();
    layout.commit(&file, 80).unwrap();
    file.rewind().unwrap();
    let contents = Contents::of(Recording::from_file(file).unwrap());
    assert_eq!((&contents.data[..], contents.record_damage), (&data[..80], vec![]));
    assert_eq!(contents.header_damage.unwrap().fault, Fault::Unfinished);
}

#[test]
fn records_are_copied_from_a_range_of_another_file_unless_it_is_short() {
    let (metadata, data) = (named_events(1, 1).metadata, assemble::samples(ByteOrder::NATIVE, 0..3));
    let (source, mut file) = (file_of(&data), tempfile::tempfile().unwrap());
    let mut writer = Writer::file(&file, &metadata).unwrap();
    writer.copy_from(&source, 40..120).unwrap();
    writer.write(&data[..40]).unwrap();
    assert_eq!(writer.copy_from(&source, 120..160).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    writer.finish(&metadata).unwrap();
    file.rewind().unwrap();
    assert_eq!(Contents::of(Recording::from_file(file).unwrap()).data, [&data[40..], &data[..40]].concat());
}

#[test]
fn a_record_that_is_too_long_leaves_the_buffer_as_it_was() {
    let (path, mut buffer) = (vec![b'a'; 65_536], vec![1, 2, 3]);
    let map = Mmap { path: &path, ..Mmap::default() };
    assert_eq!(map.encode(Trailer::Synthesized, &mut Encoder::native(&mut buffer)), Err(RecordTooLong));
    assert_eq!(buffer, [1, 2, 3]);
}

#[test]
fn groups_and_sample_times_survive() {
    let mut features = Features::new(ByteOrder::Big);
    let groups = [Group { name: b"{anon_group}".to_vec(), leader: EventIndex(1), members: 2 }];
    features.set_groups(&groups);
    features.set_sample_time(Timestamp(3), Timestamp(4));
    assert_eq!(features.groups().unwrap(), groups);
    assert_eq!(features.sample_time(), Some((Timestamp(3), Timestamp(4))));
}
