//! Parts that cannot belong together, and files that are no parts at all.

use std::fs;

use perfpipe_common::abi::{AttrFlags, SampleFormat};
use perfpipe_common::{EventAttr, FeatureId};

use crate::parts::{Part, event};
use crate::workshop::Workshop;

fn assert_refused(first: Part, second: Part, reason: &str) {
    Workshop::with(&[first, second]).assert_refuses("merge -o out a b", reason);
}

fn altered(id: u64, change: impl FnOnce(&mut EventAttr)) -> Part {
    let mut event = event("altered", 0, id);
    change(&mut event.attr);
    Part::of([event])
}

#[test]
fn other_hosts_kernels_and_boots() {
    let marks = [
        (FeatureId::HOSTNAME, "hosts"),
        (FeatureId::ARCH, "architectures"),
        (FeatureId::OSRELEASE, "kernels"),
    ];
    for (id, what) in marks {
        let (first, second) =
            (Part::clock(1).with_feature(id, "x"), Part::description().with_feature(id, "y"));
        assert_refused(first, second, &format!("a and b have different {what} (x and y)"));
    }
    assert_refused(
        Part::clock(1).with_kernel_at(0x1000),
        Part::description().with_kernel_at(0x2000),
        "boots",
    );
}

#[test]
fn other_clocks() {
    let monotonic = altered(2, |attr| (attr.flags, attr.clockid) = (attr.flags | AttrFlags::USE_CLOCKID, 1));
    assert_refused(Part::clock(1), monotonic, "different clocks (the default and monotonic)");
}

#[test]
fn events_whose_records_could_not_be_told_apart() {
    assert_refused(
        Part::clock(1),
        Part::of([event("faults", 2, 1)]),
        "event id 1 is cpu-clock of a but faults of b",
    );
    let without_id = altered(2, |attr| attr.sample_type -= SampleFormat::IDENTIFIER);
    assert_refused(Part::clock(1), without_id, "--sample-identifier");
}

#[test]
fn two_boots_of_one_host() {
    let [one, other] = [1, 2].map(|id| {
        let mut part = Part::clock(id);
        part.metadata.features.set_host(b"host", id.to_string().as_bytes());
        part
    });
    assert_refused(one, other, "different boots (1 and 2)");
}

#[test]
fn samples_that_would_count_twice() {
    let part = Part::clock(1).samples([10, 20]);
    let shop = Workshop::with(&[part.clone(), part]);
    shop.assert_refuses("merge -o out a b", "hold the same samples");
    for [one, other] in [[[10, 20, 30], [15, 25, 30]], [[10, 1021, 2000], [15, 1021, 3000]]] {
        let shop = Workshop::with(&[Part::clock(1).samples(one), Part::clock(1).samples(other)]);
        shop.assert_refuses("merge -o out a b", "hold the same samples");
    }
    shop.assert_refuses("merge -o out a ./a", "are the same part");
}

#[test]
fn two_hardware_traces() {
    assert_refused(
        Part::clock(1).aux(b"branches"),
        Part::clock(2).aux(b"branches"),
        "both hold a hardware trace",
    );
}

#[test]
fn missing_empty_headless_and_foreign_files() {
    let shop = Workshop::with(&[Part::clock(1).samples([1])]);
    fs::write(shop.path("empty"), "").unwrap();
    fs::write(shop.path("foreign"), "a shopping list, and no recording").unwrap();
    fs::write(shop.path("stub"), &fs::read(shop.path("a")).unwrap()[..60]).unwrap();
    fs::create_dir(shop.path("folder")).unwrap();
    let cases = [
        ("missing", "No such file"),
        ("empty", "it is empty"),
        ("foreign", "it is not a perf.data"),
        ("stub", "the header is cut short"),
        ("folder", "it is a folder with no `data` file"),
    ];
    for (name, reason) in cases {
        shop.assert_refuses(&format!("merge -o out a {name}"), &format!("cannot read {name}: {reason}"));
    }
    shop.assert_refuses("merge -o absent/out a", "cannot write absent/out");
}
