//! The words that open and close a recording.

use crate::events::{Role, Source};
use crate::messages::{counted, size};
use crate::readers::groups::format_cpus;
use crate::readers::{Tally, Totals};
use crate::target::Target;

/// More are only counted.
const NAMED_EVENTS: usize = 4;

/// For a recording that no command bounds, which would otherwise look like a hang.
pub fn until_when(target: &Target) -> &'static str {
    match target {
        Target::Cpus(None) => "sampling every CPU until Ctrl-C",
        Target::Cpus(Some(_)) | Target::User(_) => "sampling until Ctrl-C",
        _ => "sampling until the target ends, or Ctrl-C",
    }
}

pub fn opened<H>(descriptors: usize, sources: &[Source<H>], readers: usize) -> String {
    let rings = |role| {
        let sizes: Vec<_> =
            sources.iter().filter(|source| source.role == role).map(|s| s.ring.size()).collect();
        format!(
            "{} of {}",
            counted(sizes.len() as u64, "ring"),
            size(sizes.first().map_or(0, |&size| size as u64))
        )
    };
    format!(
        "{} write to {} for samples and {} for tasks and maps, read by {}",
        counted(descriptors as u64, "event descriptor"),
        rings(Role::Samples),
        rings(Role::Tracking),
        counted(readers as u64, "thread"),
    )
}

pub fn reader(number: usize, totals: &Totals) -> String {
    format!(
        "reader {number}: maps {}, affinity {}: {}, {}, {} bytes, {} lost",
        format_cpus(&totals.group.cpus),
        format_cpus(&totals.group.affinity),
        counted(totals.samples, "sample"),
        counted(totals.wakeups, "wake-up"),
        totals.bytes,
        totals.lost,
    )
}

/// What was written, then each kind of loss with its fix.
pub fn lines(tally: &Tally, events: &[String], output: &str, bytes: u64) -> Vec<String> {
    let samples = counted(tally.samples, "sample");
    let events =
        if events.len() > NAMED_EVENTS { format!("{} events", events.len()) } else { events.join(", ") };
    let mut lines = vec![format!("wrote {samples} of {events} to {output} ({})", size(bytes))];
    if tally.samples == 0 {
        lines.push(
            "the events were off or never occurred, or the target ran too briefly, or is a set-user-ID program, which needs root"
                .to_owned(),
        );
    }
    if tally.lost_samples > 0 {
        let share = 100.0 * tally.lost_samples as f64 / (tally.samples + tally.lost_samples) as f64;
        let lost = counted(tally.lost_samples, "sample");
        lines.push(format!(
            "lost {lost} ({share:.1}%) to full rings: raise -m, or sample less often with -F or -c"
        ));
    }
    if tally.lost_tracking > 0 {
        let lost = counted(tally.lost_tracking, "record");
        lines.push(format!(
            "lost {lost} of tasks and maps, so some samples may lack names: write to a faster output"
        ));
    }
    if tally.dropped_samples > 0 {
        let dropped = counted(tally.dropped_samples, "sample");
        lines.push(format!("the hardware dropped {dropped}: sample less often with -F or -c"));
    }
    if tally.throttles > 0 {
        let times = counted(tally.throttles, "time");
        lines.push(format!(
            "the kernel paused sampling {times} to limit its cost: sample less often with -F or -c"
        ));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_are_shown_only_when_there_are_any() {
        let events = ["cpu-clock".to_owned()];
        let clean = Tally { samples: 1, ..Tally::default() };
        assert_eq!(lines(&clean, &events, "x", 2000), ["wrote 1 sample of cpu-clock to x (2 KiB)"]);
        let lossy = lines(&Tally { lost_samples: 3, lost_tracking: 2, ..clean }, &events, "x", 0);
        assert!(
            lossy[1].starts_with("lost 3 samples (75.0%)") && lossy[2].starts_with("lost 2 records"),
            "{lossy:?}"
        );
    }
}
