//! The order of the records, and the promise of FINISHED_ROUND.

use perfpipe_common::abi::RecordType as T;
use perfpipe_common::{FeatureId, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::parts::Part;
use crate::workshop::{Merged, Workshop};

#[test]
fn descriptions_come_first_and_a_lone_recording_keeps_its_rounds() {
    let shop = Workshop::with(&[Part::clock(1).samples([20, 10]).round().samples([30]), Part::description()]);
    for script in ["merge -o out a b", "merge -o out b a", "merge -o - a b >out", "cat b | merge -o out a -"]
    {
        let merged = shop.merge(script);
        assert_eq!(merged.kinds, [T::COMM, T::SAMPLE, T::SAMPLE, T::FINISHED_ROUND, T::SAMPLE], "{script}");
        assert_eq!((merged.times(), merged.event_names()), (vec![20, 10, 30], vec!["cpu-clock".into()]));
        assert_eq!(merged.metadata.features.sample_time(), Some((Timestamp(10), Timestamp(30))));
    }
}

#[test]
fn long_parts_are_interleaved_so_that_readers_can_let_go() {
    let part = |id: u64| Part::clock(id).samples((0..40_000).map(|step| step * 100_000 + id));
    let merged = Workshop::with(&[part(1), part(2)]).merge("merge -o out a b");
    assert_eq!(merged.samples.len(), 80_000);
    assert!(keeps_promises(&merged));
    assert!(merged.kinds.split(|&kind| kind == T::FINISHED_ROUND).all(|round| round.len() < 20_000));
}

#[test]
fn the_index_of_a_hardware_trace_follows_it_to_its_new_place() {
    let with_aux = Part::clock(1).samples([5]).aux(b"branches").round().aux(b"and more");
    let shop = Workshop::with(&[with_aux, Part::description()]);
    let features = shop.merge("merge -o out a b").metadata.features;
    let (mut index, file) =
        (features.get(FeatureId::AUXTRACE).unwrap(), std::fs::read(shop.path("out")).unwrap());
    assert_eq!(index.u64(), Some(2));
    for payload in [b"branches", b"and more"] {
        let end_of_header = index.u64().unwrap() + index.u64().unwrap();
        assert!(file[end_of_header as usize..].starts_with(payload));
    }
}

/// Whether no sample is older than any that came two markers before it.
fn keeps_promises(merged: &Merged) -> bool {
    let (mut times, mut latest, mut at_marker, mut released) = (merged.times().into_iter(), 0, 0, 0);
    merged.kinds.iter().all(|&kind| match kind {
        T::FINISHED_ROUND => {
            (released, at_marker) = (at_marker, latest);
            true
        }
        _ => {
            let time = times.next().unwrap();
            latest = latest.max(time);
            time >= released
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn parts_keep_their_samples_in_order_and_every_marker_is_true(
        recorded in vec(vec(vec(0..300u64, 1..5), 1..12), 2..5),
    ) {
        // Rounds overlap a little, and the last digit of a time tells its part.
        let (mut parts, mut expected) = (Vec::new(), Vec::new());
        for (id, rounds) in (1..).zip(&recorded) {
            let (mut part, mut all) = (Part::clock(id), Vec::new());
            for (round, delays) in (0..).zip(rounds) {
                let times: Vec<_> = delays.iter().map(|delay| (round * 100 + delay) * 10 + id).collect();
                all.extend(&times);
                part = part.samples(times).round();
            }
            parts.push(part);
            expected.push(all);
        }
        let merged = Workshop::with(&parts).merge("merge -o out ?");
        prop_assert!(keeps_promises(&merged));
        for (id, expected) in (1..).zip(expected) {
            let own: Vec<u64> = merged.times().into_iter().filter(|time| time % 10 == id).collect();
            prop_assert_eq!(own, expected);
        }
    }
}
