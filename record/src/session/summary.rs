//! The words that open and close a recording.

use perfpipe_common::text::{counted, format_cpu_list};
use perfpipe_events::{ANY_CPU, EventSpec, Target};

use crate::messages::size;
use crate::readers::{Tally, Totals};
use crate::ring::Role;
use crate::sampling::{Request, Snapshot, Source};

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
        format!("{} of {}", counted(sizes.len(), "ring"), size(sizes.first().map_or(0, |&size| size as u64)))
    };
    let aux_rings: Vec<_> = sources.iter().filter_map(|source| Some(source.aux.as_ref()?.1.size())).collect();
    let aux_rings = aux_rings.first().map_or_else(String::new, |&each| {
        format!("{} of {} for trace, ", counted(aux_rings.len(), "ring"), size(each as u64))
    });
    format!(
        "{} write to {aux_rings}{} for samples and {} for tasks and maps, read by {}",
        counted(descriptors, "event descriptor"),
        rings(Role::Samples),
        rings(Role::Tracking),
        counted(readers, "thread"),
    )
}

pub fn reader(number: usize, totals: &Totals) -> String {
    format!(
        "reader {number}: maps {}, affinity {}: {}, {}, {} bytes, {} lost",
        if totals.group.cpus == [ANY_CPU] {
            "every thread".to_owned()
        } else {
            format_cpu_list(&totals.group.cpus)
        },
        format_cpu_list(&totals.group.affinity),
        counted(totals.samples, "sample"),
        counted(totals.wakeups, "wake-up"),
        totals.bytes,
        totals.lost,
    )
}

/// What was written, then each kind of loss with its fix.
pub fn lines(tally: &Tally, events: &[String], request: &Request, output: &str, bytes: u64) -> Vec<String> {
    let samples = match request.hardware_trace {
        None => counted(tally.samples, "sample"),
        Some(_) if events.len() == 1 => format!("{} of trace", size(tally.aux_bytes)),
        Some(_) => format!("{} of trace and {}", size(tally.aux_bytes), counted(tally.samples, "sample")),
    };
    let events =
        if events.len() > NAMED_EVENTS { format!("{} events", events.len()) } else { events.join(", ") };
    let mut lines = vec![format!("wrote {samples} of {events} to {output} ({})", size(bytes))];
    if request.hardware_trace.is_some() {
        lines.extend(aux_losses(tally, request.snapshot));
    } else if tally.samples == 0 {
        lines.extend((tally.lost_samples == 0).then(|| why_empty(request).to_owned()));
    }
    if tally.lost_samples > 0 && request.hardware_trace.is_some() {
        let lost = counted(tally.lost_samples, "record");
        lines.push(format!(
            "lost {lost} to full rings, and any trace that they describe: raise the first size of -m"
        ));
    } else if tally.lost_samples > 0 {
        let share = 100.0 * tally.lost_samples as f64 / (tally.samples + tally.lost_samples) as f64;
        let lost = counted(tally.lost_samples, "sample");
        lines.push(format!(
            "lost {lost} ({share:.1}%) to full rings: raise -m, or sample less often with -F or -c"
        ));
    }
    if tally.not_unwound > 0 {
        let share = 100.0 * tally.not_unwound as f64 / tally.samples.max(1) as f64;
        let samples = counted(tally.not_unwound, "sample");
        lines.push(format!(
            "{samples} ({share:.1}%) kept the kernel's chain, because unwinding did not keep up or had ended: \
             sample less often with -F or -c, or narrow the events with --filter"
        ));
    }
    if tally.lost_tracking > 0 {
        let lost = counted(tally.lost_tracking, "record");
        lines.push(format!(
            "lost {lost} of tasks and maps, so samples of that moment may lack names: raise `ulimit -l` or -m"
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

fn why_empty(request: &Request) -> &'static str {
    if request.starts_off {
        "the events started off, and were not on for long enough"
    } else if request.events.iter().any(EventSpec::measures_time) {
        "the target used next to no CPU time, or is a set-user-ID program, which needs root: if it was waiting, use \
         --off-cpu, and if it is short, a higher -F"
    } else {
        "the events hardly occurred in the target, or that is a set-user-ID program, which needs root"
    }
}

fn aux_losses(tally: &Tally, snapshot: Option<Snapshot>) -> impl Iterator<Item = String> {
    let nothing = (tally.aux_bytes == 0).then_some(match snapshot {
        Some(snapshot) if !snapshot.at_exit => {
            "no snapshot found any trace: send SIGUSR2 while the target runs, or take one at the end with -Se"
        }
        _ => "no trace came: the target did not run, a filter matched nothing, or the sink is busy or out of reach",
    });
    let cut = (tally.aux_truncations > 0).then(|| {
        format!(
            "the trace was cut short {} by a full ring or sink: raise the second size of -m, as in -m ,64M, or \
             trace less with --filter",
            counted(tally.aux_truncations, "time")
        )
    });
    let gaps = (tally.aux_gaps > 0).then(|| {
        format!("the hardware left {} in the trace: a larger ring has fewer", counted(tally.aux_gaps, "gap"))
    });
    nothing.map(String::from).into_iter().chain(cut).chain(gaps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_are_shown_only_when_there_are_any() {
        let (events, request) = (["cpu-clock".to_owned()], Request::default());
        let clean = Tally { samples: 1, ..Tally::default() };
        assert_eq!(lines(&clean, &events, &request, "x", 2000), ["wrote 1 sample of cpu-clock to x (2 KiB)"]);
        let lossy = lines(&Tally { lost_samples: 3, lost_tracking: 2, ..clean }, &events, &request, "x", 0);
        assert!(
            lossy[1].starts_with("lost 3 samples (75.0%)") && lossy[2].starts_with("lost 2 records"),
            "{lossy:?}"
        );
    }
}
