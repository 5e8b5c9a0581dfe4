//! The reader on sound recordings of each form, age and byte order.

use std::fs;

use perfpipe_common::abi::RecordType;
use perfpipe_common::{Body, ByteOrder, EventId, EventIndex, FeatureId, Form, Recording};

use crate::assemble::*;
use crate::read_back::{Contents, open, read, read_in_pieces};

#[test]
fn a_file_gives_its_event_features_and_samples() {
    for order in ORDERS {
        let contents = read(&PerfFile::new(order, samples(order, [1, 2])).assemble()).undamaged();
        assert_eq!((contents.form, contents.metadata.order()), (Form::File, order));
        let [event] = contents.metadata.events.as_slice() else { panic!("expected one event") };
        assert_eq!((&*event.name(), event.attr.sample_period), (&b"task-clock"[..], 1000));
        assert_eq!(event.ids, [EventId(EVENT_ID)]);
        assert_eq!(contents.metadata.features.string(FeatureId::HOSTNAME).unwrap(), b"host");
        assert_eq!(contents.sample_ips(), [1, 2]);
    }
}

#[test]
fn a_plain_file_is_mapped_and_its_records_know_their_offsets() {
    let order = ByteOrder::Little;
    let recording = open(&PerfFile::new(order, samples(order, [1, 2])).assemble()).unwrap();
    let Body::Mapped(sections) = recording.body else { panic!("the file was not mapped") };
    let offsets: Vec<_> =
        sections[0].records(order).map(|record| record.unwrap().offset.0 as usize).collect();
    assert_eq!(offsets, [PerfFile::DATA_OFFSET, PerfFile::DATA_OFFSET + 40]);
}

#[test]
fn the_oldest_header_has_its_own_magic_and_table_of_names() {
    for order in ORDERS {
        let header = bytes(order).raw(b"PERFFILE").words(&[72, 80, 72, 80, 224, 40, 152, 72]);
        // A tracepoint whose attr does not state its size, and which has no ids.
        let event = header.u32(2).u32(0).words(&[55, 1, SAMPLE_TYPE]).padded_to(152);
        let file = event.words(&[55]).raw(b"sched:sched_switch").padded_to(224).raw(&sample(order, 9));
        let contents = read(&file.bytes).undamaged();
        assert_eq!(&*contents.metadata.events[EventIndex(0)].name(), b"sched:sched_switch");
        assert_eq!(contents.sample_ips(), [9]);
    }
}

#[test]
fn the_feature_bitmap_is_read_with_longs_of_either_width() {
    for (order, long_bits) in ORDERS.into_iter().flat_map(|order| [(order, 32), (order, 64)]) {
        let names = [(HOSTNAME, "host"), (OSRELEASE, "3.4"), (40, "later"), (130, "foreign")];
        let features = names.iter().map(|&(bit, text)| (bit, string(order, text))).collect();
        let file = PerfFile { features, long_bits, ..PerfFile::new(order, sample(order, 1)) };
        let found = read(&file.assemble()).undamaged().metadata.features;
        for (bit, text) in names {
            assert_eq!(found.string(FeatureId(bit as u8)), Some(text.as_bytes()), "{order:?} {long_bits}");
        }
    }
}

#[test]
fn attrs_of_every_size_are_read_even_one_from_the_future() {
    for (order, size) in ORDERS.into_iter().flat_map(|order| [64, 72, 96, 136, 200].map(|size| (order, size)))
    {
        let file = PerfFile { attr: attr(order, size), ..PerfFile::new(order, sample(order, 3)) };
        let event = bytes(order).raw(&attr(order, size)).words(&[EVENT_ID]).record(64, 0);
        let piped = bytes(order).words(&[MAGIC, 16]).raw(&event).raw(&sample(order, 3)).bytes;
        for contents in [read(&file.assemble()), read(&piped)] {
            assert_eq!(contents.metadata.events[EventIndex(0)].ids, [EventId(EVENT_ID)], "size {size}");
            assert_eq!(contents.undamaged().sample_ips(), [3]);
        }
    }
}

#[test]
fn the_event_description_names_the_event() {
    for order in ORDERS {
        let mut file = PerfFile::new(order, sample(order, 1));
        let event = bytes(order).u32(1).u32(112).raw(&file.attr).u32(1).raw(&string(order, "mine:u"));
        file.features.push((12, event.words(&[EVENT_ID]).bytes));
        assert_eq!(&*read(&file.assemble()).metadata.events[EventIndex(0)].name(), b"mine:u");
    }
}

#[test]
fn records_of_odd_sizes_and_unknown_types_do_not_shift_the_next() {
    for order in ORDERS {
        let (cpu_map, foreign) =
            (bytes(order).raw(&[1; 5]).record(74, 0), bytes(order).u16(1).record(32769, 0));
        let data = [cpu_map, sample(order, 1), foreign, sample(order, 2)].concat();
        for input in [pipe(order, &data), PerfFile::new(order, data.clone()).assemble()] {
            assert_eq!(read(&input).undamaged().sample_ips(), [1, 2]);
        }
    }
}

#[test]
fn a_trace_payload_lies_outside_the_size_of_its_record() {
    for order in ORDERS {
        // The payload looks like a sample, and must not be taken for one.
        let payload = sample(order, 666);
        let auxtrace = bytes(order).words(&[payload.len() as u64]).padded_to(40).record(71, 0);
        let data = [auxtrace, payload.clone(), sample(order, 1)].concat();
        for input in [pipe(order, &data), PerfFile::new(order, data.clone()).assemble()] {
            let contents = read(&input).undamaged();
            let first = contents.records().next().unwrap();
            assert_eq!((first.kind, first.payload()), (RecordType::AUXTRACE, &payload[..]));
            assert_eq!(contents.sample_ips(), [1]);
        }
    }
}

#[test]
fn a_record_that_only_shares_the_number_of_auxtrace_has_no_payload() {
    let order = ByteOrder::Little;
    let data = [bytes(order).words(&[40, 0]).record(71, 0), sample(order, 1)].concat();
    assert_eq!(read(&pipe(order, &data)).undamaged().sample_ips(), [1]);
}

#[test]
fn a_pipe_carries_its_header_as_records() {
    for order in ORDERS {
        let data = [
            bytes(order).words(&[HOSTNAME.into()]).raw(&string(order, "host")).record(80, 0),
            bytes(order).words(&[32]).record(80, 0),
            bytes(order).u32(16).u32(0).record(66, 0),
            b"sixteen bytes...".to_vec(),
            sample(order, 1),
            bytes(order).words(&[2, EVENT_ID]).raw(b"renamed\0").record(78, 0),
        ];
        let contents = read(&pipe(order, &data.concat())).undamaged();
        let (events, features) = (&contents.metadata.events, &contents.metadata.features);
        assert_eq!(contents.form, Form::Pipe);
        assert_eq!(features.string(FeatureId::HOSTNAME).unwrap(), b"host");
        assert_eq!(features.get(FeatureId::TRACING_DATA).unwrap().rest(), b"sixteen bytes...");
        assert!(features.get(FeatureId(32)).is_none(), "the end marker was taken for a feature");
        assert_eq!(&*events[EventIndex(0)].name(), b"renamed");
        assert_eq!(contents.sample_ips(), [1]);
    }
}

#[test]
fn feature_32_is_kept_when_it_has_content() {
    let order = ByteOrder::Little;
    let contents = read(&pipe(order, &bytes(order).words(&[32, 7]).record(80, 0)));
    assert_eq!(contents.metadata.features.get(FeatureId(32)).unwrap().u64(), Some(7));
}

#[test]
fn the_file_form_can_arrive_through_a_pipe() {
    let file = PerfFile::new(ByteOrder::Big, samples(ByteOrder::Big, 0..10)).assemble();
    assert_eq!(read_in_pieces(&file, &[100]), read(&file));
}

#[test]
fn a_long_pipe_comes_in_blocks_of_bounded_size_that_follow_each_other() {
    let order = ByteOrder::Little;
    let recording = open(&pipe(order, &samples(order, 0..100_000))).unwrap();
    let mut offset = pipe(order, &[]).len();
    for block in recording.body.into_blocks(&recording.metadata).map(Result::unwrap) {
        assert_eq!(block.offset.0 as usize, offset);
        assert!(block.bytes.len() < 2 << 20);
        offset += block.bytes.len();
    }
    assert_eq!(offset, pipe(order, &[]).len() + 4_000_000);
}

#[test]
fn a_folder_gives_its_files_in_numeric_order_and_ignores_others() {
    let (order, folder) = (ByteOrder::Little, tempfile::tempdir().unwrap());
    let files = [
        ("data", PerfFile::new(order, sample(order, 1)).assemble()),
        ("data.0", Vec::new()),
        ("data.10", sample(order, 4)),
        ("data.2", samples(order, [2, 3])),
        ("data.old", sample(order, 666)),
    ];
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let contents = Contents::of(Recording::open(folder.path()).unwrap()).undamaged();
    assert_eq!((contents.form, contents.sample_ips()), (Form::Directory, vec![1, 2, 3, 4]));
}
