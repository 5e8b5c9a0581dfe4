//! Recordings that were killed, cut short or garbled.

use std::fs;

use perfpipe_common::abi::event_type;
use perfpipe_common::{FeatureId, FileOffset, Records};
use perfpipe_merge::merge;

use crate::parts::{Part, event};
use crate::workshop::{Merged, Workshop};

const SAMPLE_SIZE: usize = 32;

#[test]
fn a_cut_anywhere_keeps_every_whole_record() {
    let (shop, part) = (Workshop::with(&[]), Part::clock(1).samples(1..=4));
    for save in [Part::save, Part::save_as_pipe] {
        save(&part, &shop.path("whole"));
        let whole = fs::read(shop.path("whole")).unwrap();
        let start = whole.windows(part.records.len()).position(|bytes| bytes == part.records).unwrap();
        for length in start..whole.len() {
            fs::write(shop.path("cut"), &whole[..length]).unwrap();
            let summary = merge(&[shop.path("cut")], &shop.path("out")).unwrap();
            let (merged, kept) = (shop.read("out"), ((length - start) / SAMPLE_SIZE).min(4) as u64);
            assert_eq!((merged.times(), summary.samples), ((1..=kept).collect(), kept), "{length} bytes");
            // Only a pipe that is cut between two records cannot be told from a whole one.
            let is_clean = whole.ends_with(&part.records) && (length - start).is_multiple_of(SAMPLE_SIZE);
            assert_eq!(summary.warnings.len(), usize::from(!is_clean), "{length} bytes");
            fs::remove_file(shop.path("out")).unwrap();
        }
    }
}

#[test]
fn any_garbled_byte_gives_sound_records_or_no_output() {
    let shop = Workshop::with(&[Part::clock(1).samples(1..=3).round(), Part::description()]);
    let whole = fs::read(shop.path("a")).unwrap();
    for position in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[position] ^= 0xff;
        fs::write(shop.path("a"), bytes).unwrap();
        let result = merge(&[shop.path("a"), shop.path("b")], &shop.path("out"));
        assert_eq!(result.is_ok(), shop.path("out").exists(), "byte {position}");
        if let Ok(output) = perfpipe_common::Recording::open(&shop.path("out")) {
            let order = output.metadata.order();
            for block in output.body.into_blocks(&output.metadata) {
                assert!(
                    Records::new(&block.unwrap().bytes, FileOffset(0), order).all(|record| record.is_ok())
                );
            }
            fs::remove_file(shop.path("out")).unwrap();
        }
    }
}

#[test]
fn a_killed_recording_is_repaired_but_never_in_place() {
    let shop = Workshop::with(&[]);
    Part::clock(1).samples(1..=3).save_unfinished(&shop.path("killed"));
    shop.assert_refuses("merge -o killed killed", "killed is damaged");
    let merged = shop.merge("merge -o out killed");
    assert_eq!(merged.times(), [1, 2, 3]);
    assert!(merged.warnings[0].contains("was kept (samples: 3)"), "{merged:?}");
}

fn tracepoint(number: u64, id: u64) -> Part {
    let mut event = event("sched:switch", number, id);
    event.attr.kind = event_type::TRACEPOINT;
    Part::of([event]).samples([id])
}

fn formats(merged: &Merged) -> String {
    String::from_utf8_lossy(merged.metadata.features.get(FeatureId::TRACING_DATA).unwrap().rest())
        .into_owned()
}

#[test]
fn lost_tracepoint_formats_get_stand_ins_which_unite_with_others() {
    let shop = Workshop::with(&[]);
    tracepoint(300, 1).save_unfinished(&shop.path("first"));
    tracepoint(400, 2).save_unfinished(&shop.path("second"));
    let repaired = shop.merge("merge -o out first");
    assert!(formats(&repaired).contains("name: 300\nID: 300\n"));
    assert!(repaired.warnings[1].contains("shown by number"));

    let united = shop.merge("mv out repaired; merge -o out repaired second");
    assert!(["ID: 300\n", "ID: 400\n"].iter().all(|line| formats(&united).matches(line).count() == 1));
    assert_eq!(united.event_names(), ["tracepoint:300", "tracepoint:400"]);
}

#[test]
fn a_finished_recording_gives_a_killed_one_its_names_and_formats_back() {
    let mut finished = tracepoint(300, 1);
    finished.metadata.features.set_bytes(FeatureId::TRACING_DATA, b"name: switch\nID: 300\n");
    let shop = Workshop::with(&[finished]);
    tracepoint(300, 2).save_unfinished(&shop.path("killed"));
    let merged = shop.merge("merge -o out killed a");
    assert_eq!(merged.samples, [("sched:switch".into(), 1), ("sched:switch".into(), 2)]);
    assert_eq!((formats(&merged).as_str(), merged.warnings.len()), ("name: switch\nID: 300\n", 1));
}
