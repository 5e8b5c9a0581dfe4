//! The events and features of the whole.

use perfpipe_common::abi::CpuMode;
use perfpipe_common::features::Group;
use perfpipe_common::{BuildId, BuildIdEntry, EventId, EventIndex, Pid};

use crate::parts::{Part, event};
use crate::workshop::Workshop;

#[test]
fn like_events_become_one_and_others_stay_apart() {
    let faults = Part::of([event("faults", 2, 3)]).samples([30]);
    let shop = Workshop::with(&[Part::clock(1).samples([10]), Part::clock(2).samples([20]), faults]);
    let merged = shop.merge("merge -o out a b c");
    assert_eq!(merged.metadata.events.as_slice()[0].ids, [EventId(1), EventId(2)]);
    assert_eq!(merged.event_names(), ["cpu-clock", "faults"]);
    assert_eq!(merged.samples, [("cpu-clock".into(), 10), ("cpu-clock".into(), 20), ("faults".into(), 30)]);
}

#[test]
fn a_group_follows_its_leader_to_a_new_position() {
    let mut grouped = Part::of([event("faults", 2, 2), event("switches", 3, 3)]).samples([20]);
    let group = |leader| Group { name: b"pair".to_vec(), leader: EventIndex(leader), members: 2 };
    grouped.metadata.features.set_groups(&[group(0)]);
    let merged = Workshop::with(&[Part::clock(1).samples([10]), grouped]).merge("merge -o out a b");
    assert_eq!(merged.metadata.features.groups(), Some(vec![group(1)]));
}

#[test]
fn build_ids_are_listed_once_and_a_clash_is_reported() {
    let with_builds = |mut part: Part, builds: [(&str, u8); 2]| {
        for (path, byte) in builds {
            let (path, id) = (path.into(), BuildId::new(&[byte; 20]));
            part.metadata.features.add_build_id(&BuildIdEntry {
                mode: CpuMode::User,
                machine: Pid::NONE,
                path,
                id,
            });
        }
        part
    };
    let first = with_builds(Part::clock(1), [("/libc", 1), ("/app", 2)]);
    let second = with_builds(Part::description(), [("/libc", 1), ("/app", 3)]);
    let merged = Workshop::with(&[first, second]).merge("merge -o out a b");
    let ids: Vec<u8> = merged.metadata.features.build_ids().map(|entry| entry.id.as_bytes()[0]).collect();
    assert_eq!((ids, merged.warnings.len()), (vec![1, 2, 3], 1));
    assert!(merged.warnings[0].contains("a and b saw different builds of /app"));
}

#[test]
fn descriptions_alone_make_a_description() {
    let merged = Workshop::with(&[Part::description(), Part::description()]).merge("merge -o out a b");
    assert!(merged.metadata.is_description());
    assert_eq!(merged.kinds.len(), 2);
}
