//! Every form of input gives the same plain output.

use std::fs;

use perfpipe_common::abi::RecordType;
use perfpipe_common::{FeatureId, Form};

use crate::parts::Part;
use crate::workshop::Workshop;

#[test]
fn files_pipes_and_fifos_go_in_and_come_out() {
    let part = Part::clock(1).samples(1..5000);
    let shop = Workshop::with(std::slice::from_ref(&part));
    part.save_as_pipe(&shop.path("piped"));
    let cases = [
        ("merge -o out piped", Form::File),
        ("cat a | merge -o out -", Form::File),
        ("mkfifo fifo; cat piped >fifo & merge -o out fifo", Form::File),
        ("merge -o - a | cat >out", Form::Pipe),
        ("export TMPDIR=absent; cat piped | merge -o - - >out", Form::Pipe),
    ];
    for (script, form) in cases {
        let merged = shop.merge(script);
        assert_eq!((merged.form, merged.warnings.len()), (form, 0), "{script}");
        assert!(merged.times().into_iter().eq(1..5000), "{script}");
    }
}

#[test]
fn a_folder_becomes_one_file() {
    let shop = Workshop::with(&[]);
    fs::create_dir(shop.path("folder")).unwrap();
    Part::clock(1).with_feature(FeatureId::DIR_FORMAT, "").save(&shop.path("folder/data"));
    for (name, times) in [("data.0", vec![30, 40]), ("data.1", vec![]), ("data.2", vec![10, 20])] {
        fs::write(shop.path("folder").join(name), Part::clock(1).samples(times).records).unwrap();
    }
    let merged = shop.merge("merge -o out folder");
    assert_eq!(merged.times(), [10, 20, 30, 40]);
    assert!(merged.metadata.features.get(FeatureId::DIR_FORMAT).is_none());
    shop.assert_refuses("merge -o folder/out folder", "would lie inside the part folder");
}

#[test]
fn compressed_records_are_unpacked() {
    let packed = zstd::encode_all(Part::clock(1).samples(1..100).records.as_slice(), 1).unwrap();
    let (first, second) = packed.split_at(packed.len() / 2);
    let part = Part::clock(1)
        .with_feature(FeatureId::COMPRESSED, "")
        .record(RecordType::COMPRESSED, |out| _ = out.bytes(first))
        .record(RecordType::COMPRESSED, |out| _ = out.bytes(second));
    let merged = Workshop::with(&[part, Part::description()]).merge("merge -o out a b");
    assert!(merged.times().into_iter().eq(1..100));
    assert_eq!((merged.kinds[0], merged.kinds.len()), (RecordType::COMM, 100));
    assert!(merged.metadata.features.get(FeatureId::COMPRESSED).is_none());
}

#[test]
fn it_needs_no_threads_and_fewer_descriptors_than_parts() {
    let shop = Workshop::with(&[]);
    (1..=100).for_each(|id| Part::clock(id).samples([id]).save(&shop.path(&format!("part{id}"))));
    // No address space has room for such a stack, so no thread can start.
    for limit in ["ulimit -n 16", "export RUST_MIN_STACK=4000000000000000000"] {
        assert!(
            shop.merge(&format!("{limit}; merge -o out part*")).times().into_iter().eq(1..=100),
            "{limit}"
        );
    }
}

#[test]
fn a_topology_that_padding_would_spoil_stays_out_of_a_pipe() {
    for (has_dies, warnings) in [(false, 1), (true, 0)] {
        let mut part = Part::clock(1).samples([1]);
        part.metadata.features.set(FeatureId::NRCPUS, |out| _ = out.u32(1).u32(1));
        part.metadata.features.set(FeatureId::CPU_TOPOLOGY, |out| {
            out.u32(1).u32(8).c_string(b"0").u32(0).zeros(8).zeros(if has_dies { 8 } else { 0 });
        });
        let shop = Workshop::with(&[part]);
        assert!(shop.merge("merge -o out a").metadata.features.get(FeatureId::CPU_TOPOLOGY).is_some());
        let piped = shop.merge("merge -o - a >out");
        assert_eq!(piped.metadata.features.get(FeatureId::CPU_TOPOLOGY).is_some(), has_dies);
        assert_eq!(piped.warnings.len(), warnings);
    }
}
