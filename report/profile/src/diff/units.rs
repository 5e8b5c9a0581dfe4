//! Folded stacks do not say what their weights count. These notes tell when a guess at that spoils a figure.

use perfpipe_common::EventIndex;

use crate::{Profile, Weight, folded};

/// Warns where the weights of two events do not count the same thing.
pub fn notes(profiles: [&Profile; 2], events: [EventIndex; 2], names: &[String; 2]) -> Vec<String> {
    let summaries = [0, 1].map(|side| &profiles[side].events[events[side].0 as usize]);
    let note = |side: usize| {
        let (own, other, name) = (summaries[side], summaries[1 - side], &names[side]);
        if own.name != folded::EVENT || own.total.samples != own.total.period {
            None
        } else if are_periods(profiles[side], own.total, other.total) {
            Some(format!(
                "the weights in {name} look like periods, not counts of samples, so noise is taken for change: fold with --weight samples"
            ))
        } else {
            (other.total.samples != other.total.period).then(|| {
                format!("the weights in {name} count samples and the other side's are periods, so only the shares can be compared")
            })
        }
    };
    [0, 1].into_iter().filter_map(note).collect()
}

fn are_periods(profile: &Profile, own: Weight, other: Weight) -> bool {
    if other.samples != other.period {
        // Their sum is nearer, by its ratio, to the other side's period than to its samples.
        return u128::from(own.period).pow(2) > u128::from(other.samples) * u128::from(other.period);
    }
    // Counts have a tail of stacks with a few samples each.
    let stacks = || profile.buckets.iter().flat_map(|bucket| &bucket.stacks);
    let heavy = stacks().filter(|stack| stack.weight.period >= folded::SHORTEST_PERIOD).count() as u64;
    heavy >= folded::LINES_TO_TELL_A_PERIOD && 2 * heavy > stacks().count() as u64
}
