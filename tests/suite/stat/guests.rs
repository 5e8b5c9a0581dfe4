//! Whole machines, and real counters: what `programs/guest.sh` and `arm_guest.sh` have counted, with perf and with ours.

use perfpipe_tests::Scratch;
use perfpipe_tests::guest::Guest;

use crate::{aarch64, guest};

/// The lines of ours and of perf's, as fields.
fn both(guest: &Guest, name: &str) -> Option<[Vec<Vec<String>>; 2]> {
    let files = guest.files()?;
    Some(["perfpipe", "perf"].map(|tool| {
        let text = String::from_utf8_lossy(&files[&format!("{tool}-{name}.counts")]).into_owned();
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.map(|line| line.split(',').map(str::to_owned).collect()).collect()
    }))
}

fn number(field: &str) -> f64 {
    field.parse().unwrap()
}

#[test]
fn each_part_of_a_machine_has_perfs_label_and_count() {
    // The fields up to the event's name, or its cgroup's.
    for (name, fields, lines) in [
        ("all", 3, 1),
        ("cpus", 4, 3),
        ("core", 5, 4),
        ("socket", 5, 2),
        ("node", 5, 2),
        ("cgroup", 4, 1),
        ("each", 4, 2),
    ] {
        let Some(sides) = both(&guest::GUEST, name) else { return };
        let [ours, perfs] =
            sides.map(|side| Vec::from_iter(side.iter().map(|line| line[..fields].join(" "))));
        assert!(
            ours == perfs && ours.len() == lines && ours.iter().any(|line| !line.contains(" 0 ")),
            "{name}: {ours:?} {perfs:?}"
        );
    }
}

#[test]
fn a_user_without_privileges_gets_user_space_and_a_note() {
    let Some(files) = guest::GUEST.files() else { return };
    let said = String::from_utf8_lossy(&files["unprivileged.counts"]);
    let count =
        |event: &str| said.lines().find(|line| line.contains(event)).unwrap().split(',').next().unwrap();
    assert!(said.contains("perf_event_paranoid") && number(count(",page-faults:u,")) > 10.0, "{said}");
    assert_eq!(count(",context-switches:u,"), "<not counted>");
}

#[test]
fn real_counters_agree_with_perfs_alone_and_in_a_group() {
    // The emulator has one clock for both CPUs, so a count includes the little that the other does meanwhile.
    for name in ["alone", "group"] {
        let Some([ours, perfs]) = both(&aarch64::GUEST, name) else { return };
        assert_eq!(ours.len(), 2);
        for (own, other) in ours.iter().zip(&perfs) {
            assert!((number(&own[0]) / number(&other[0]) - 1.0).abs() < 0.02, "{own:?} {other:?}");
            assert_eq!((&own[2], &own[4], own[6].as_str()), (&other[2], &other[4], other[6].as_str()));
        }
    }
}

#[test]
fn more_events_than_counters_are_scaled_to_the_true_count() {
    let Some((alone, turns)) = both(&aarch64::GUEST, "alone").zip(both(&aarch64::GUEST, "turns")) else {
        return;
    };
    let truth = number(&alone[1][1][0]);
    for side in turns {
        assert_eq!(side.len(), 10);
        for line in &side {
            assert!(
                (number(&line[0]) / truth - 1.0).abs() < 0.1 && number(&line[4]) < 99.0,
                "{truth}: {side:?}"
            );
        }
    }
}

#[test]
fn samples_of_cycles_add_up_as_perfs_do() {
    let (Some(files), scratch) = (aarch64::GUEST.files(), Scratch::new()) else { return };
    let [ours, perfs] = ["perfpipe", "perf"].map(|tool| {
        scratch.write("perf.data", &files[&format!("{tool}-cycles.data")]);
        scratch.perfpipe("script -F period").text().lines().map(|line| number(line.trim())).sum::<f64>()
    });
    assert!(ours > 1e7 && (ours / perfs - 1.0).abs() < 0.05, "{ours} {perfs}");
}
