//! Folded stacks have one number on a line, and do not say whether it counts samples or events. A comparison needs
//! both: the one for its noise, and the other for its costs.

use perfpipe_common::EventIndex;

use super::measure::mean_period;
use crate::{Profile, Weight, folded};

/// Gives folded stacks the number that they lack. It says so where that rests on an assumption.
pub fn complete(profiles: [&mut Profile; 2], events: [EventIndex; 2], names: &[String; 2]) -> Vec<String> {
    let totals = [0, 1].map(|side| profiles[side].events[events[side].0 as usize].total);
    let mut notes = Vec::new();
    for (side, profile) in profiles.into_iter().enumerate() {
        let (own, other) = (totals[side], totals[1 - side]);
        if profile.events[events[side].0 as usize].name != folded::EVENT || own.samples != own.period {
            continue;
        }
        let known_period = (other.samples != other.period).then(|| mean_period(other));
        // Their sum is nearer, by its ratio, to the other side's period than to its samples.
        let are_periods =
            u128::from(own.period).pow(2) > u128::from(other.samples) * u128::from(other.period);
        match known_period {
            Some(period) if !are_periods => {
                reweigh(profile, |weight| weight.period = (weight.samples as f64 * period).round() as u64);
                notes.push(format!(
                    "the weights in {} count samples, so both runs are taken to be sampled at the same rate",
                    names[side]
                ));
            }
            _ => {
                let Some(period) = known_period.or_else(|| guess_period(profile)) else { continue };
                reweigh(profile, |weight| {
                    weight.samples = (weight.period as f64 / period).round().max(1.0) as u64
                });
            }
        }
    }
    notes
}

/// Every real profile has a tail of stacks with one sample each. `None` if the weights are counts.
fn guess_period(profile: &Profile) -> Option<f64> {
    let mut weights: Vec<u64> = profile.stacks().map(|(stack, _)| stack.weight.period).collect();
    weights.sort_unstable();
    let common = weights.iter().fold(0, |common, &weight| greatest_divisor(common, weight));
    if common >= folded::SHORTEST_PERIOD
        && weights.len() > 1
        && weights.iter().any(|&weight| weight != common)
    {
        return Some(common as f64);
    }
    let light = weights.partition_point(|&weight| weight < folded::SHORTEST_PERIOD);
    let heavy = &weights[light..];
    (heavy.len() as u64 >= folded::LINES_TO_TELL_A_PERIOD && heavy.len() > light)
        .then(|| heavy[heavy.len() / 4] as f64)
}

fn greatest_divisor(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { greatest_divisor(other, one % other) }
}

fn reweigh(profile: &mut Profile, change: impl Fn(&mut Weight)) {
    let stacks = profile.buckets.iter_mut().flat_map(|bucket| &mut bucket.stacks);
    stacks.for_each(|stack| change(&mut stack.weight));
    profile.events.iter_mut().for_each(|event| change(&mut event.total));
}
