//! The reader on the output of `perf record -z`.

use std::fs;

use perfpipe_common::{ByteOrder, Fault, Recording};

use crate::assemble::*;
use crate::read_back::{Contents, at, open, read};

const ORDER: ByteOrder = ByteOrder::Little;

#[test]
fn records_may_span_the_compressed_records_that_hold_them() {
    for order in ORDERS {
        for carrier in [Carrier::Compressed, Carrier::Compressed2] {
            for piece in [1, 13, 60_000] {
                let data = compressed(order, carrier, &samples(order, 0..200), piece);
                for input in [pipe(order, &data), PerfFile::new(order, data.clone()).assemble()] {
                    let ips = read(&input).undamaged().sample_ips();
                    assert_eq!(ips, Vec::from_iter(0..200), "{order:?} {carrier:?} in pieces of {piece}");
                }
            }
        }
    }
}

#[test]
fn a_plain_record_between_compressed_ones_does_not_split_a_record() {
    let round = bytes(ORDER).record(68, 0);
    let carriers = compressed(ORDER, Carrier::Compressed, &samples(ORDER, 0..200), 24);
    let data = carriers.chunks(8 + 24).collect::<Vec<_>>().join(&round[..]);
    let contents = read(&pipe(ORDER, &data)).undamaged();
    assert_eq!(contents.sample_ips(), Vec::from_iter(0..200));
    assert_eq!(contents.records().count(), 200 + carriers.len().div_ceil(8 + 24) - 1);
}

#[test]
fn one_record_that_inflates_to_megabytes_comes_in_bounded_blocks() {
    let data = compressed(ORDER, Carrier::Compressed2, &sample(ORDER, 1).repeat(300_000), 60_000);
    assert!(data.len() < 60_000);
    let recording = open(&pipe(ORDER, &data)).unwrap();
    let blocks = recording.body.into_blocks(&recording.metadata);
    let sizes: Vec<usize> = blocks.map(|block| block.unwrap().bytes.len()).collect();
    assert_eq!(sizes.iter().sum::<usize>(), 300_000 * 40);
    assert!(sizes.iter().all(|&size| size <= 4 << 20), "{sizes:?}");
}

#[test]
fn each_file_of_a_folder_is_a_stream_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("data"), PerfFile::new(ORDER, bytes(ORDER).record(82, 0)).assemble())
        .unwrap();
    for (name, ips) in [("data.0", 0..50), ("data.1", 50..100)] {
        let data = compressed(ORDER, Carrier::Compressed, &samples(ORDER, ips), 100);
        fs::write(folder.path().join(name), data).unwrap();
    }
    let contents = Contents::of(Recording::open(folder.path()).unwrap());
    assert_eq!(contents.undamaged().sample_ips(), Vec::from_iter(0..100));
}

#[test]
fn a_stream_that_ends_inside_a_record_gives_the_whole_ones() {
    let input = pipe(ORDER, &compressed(ORDER, Carrier::Compressed, &samples(ORDER, 0..3)[..100], 50));
    let contents = read(&input);
    assert_eq!(contents.sample_ips(), [0, 1]);
    assert_eq!(contents.record_damage, [at(Fault::Truncated("compressed data"), input.len())]);
}

#[test]
fn bytes_that_are_not_zstd_end_the_stream_after_what_was_sound() {
    let sound = pipe(ORDER, &compressed(ORDER, Carrier::Compressed, &samples(ORDER, 0..3), 1000));
    let junk = bytes(ORDER).raw(&[0xff; 32]).record(81, 0);
    let contents = read(&[&sound[..], &junk, &sample(ORDER, 666)].concat());
    assert_eq!(contents.sample_ips(), [0, 1, 2]);
    assert_eq!(contents.record_damage, [at(Fault::Invalid("compressed data"), sound.len())]);
}
