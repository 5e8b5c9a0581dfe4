//! Profiles of a recording that is still being made, in which old samples fade.
//!
//! The samples between two refreshes make a profile of their own. That and what is left of the last
//! one are copied into the next, so no stack, frame or thread outlasts its samples.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use perfpipe_engine::workers::Workers;
use perfpipe_engine::{Engine, Frame, FrameId, Interner, Outcome};

use crate::addresses::AddressTable;
use crate::build::reduce;
use crate::stacks::{Batch, StackTable};
use crate::worker::Adder;
use crate::{Context, ContextId, Dimensions, Profile, Weight};

/// As in perf, each refresh keeps seven eighths.
const KEPT: u64 = 7;
const OF: u64 = 8;

/// Publishes a profile every `delay`, and one at the end. While `zeroes` is set, each starts from nothing.
pub fn follow(
    engine: Engine,
    dimensions: Dimensions,
    delay: Duration,
    zeroes: &AtomicBool,
    publish: &mut dyn FnMut(Arc<Profile>),
) -> Result<()> {
    let (dimensions, full_names) = (dimensions.for_filter(&engine.filter), engine.options.full_names);
    let (adder, filter, mut fading) =
        (Adder::new(&engine, dimensions), engine.filter.clone(), Fading { full_names, ..Fading::default() });
    let mut refresh = |mut fresh: Profile| {
        fresh.filter(&filter, adder.workers);
        publish(fading.add(fresh, zeroes.load(Ordering::Relaxed), adder.workers));
    };
    let Outcome { index, library, harvest } =
        engine.fold_live(dimensions.needs(), &adder, delay, |index, library, harvest| {
            refresh(reduce(&adder, index, library, harvest, None));
        })?;
    // The last picture stays, so an end that brought nothing must not wipe it.
    let last = reduce(&adder, &index, &library, harvest, None);
    if last.had_samples() {
        refresh(last);
    }
    Ok(())
}

#[derive(Default)]
struct Fading {
    profile: Arc<Profile>,
    /// The eighths of a sample that rounding has left over. Passing them on keeps the sums exact, though
    /// most stacks have a single sample.
    remainder: u64,
    full_names: bool,
}

impl Fading {
    fn add(&mut self, mut fresh: Profile, from_zero: bool, workers: Workers) -> Arc<Profile> {
        if !from_zero {
            let old = std::mem::take(&mut self.profile);
            // What a filter took out still counts in the totals.
            let mut filtered: Vec<Weight> = old.events.iter().map(|event| event.total).collect();
            let mut blend = Blend::default();
            blend.add_stacks(&fresh, |_, weight| weight);
            blend.add_addresses(&fresh, |weight| weight);
            blend.add_addresses(&old, |weight| self.fade(weight));
            blend.add_stacks(&old, |context, weight| {
                let (event, faded) = (context.event.0 as usize, self.fade(weight));
                filtered[event].period = filtered[event].period.saturating_sub(weight.period);
                filtered[event].samples -= weight.samples;
                fresh.events[event].total += faded;
                faded
            });
            fresh
                .events
                .iter_mut()
                .zip(filtered)
                .for_each(|(event, weight)| event.total += self.fade(weight));
            fresh
                .addresses
                .iter_mut()
                .for_each(|addresses| addresses.sampled = blend.addresses.iter().collect());
            (fresh.catalog.frames, fresh.contexts) =
                (blend.frames.into_values(), blend.contexts.into_values());
            fresh.buckets = blend.stacks.finish([blend.batch], workers);
        }
        if !self.full_names {
            fresh.shorten_names(workers);
        }
        self.profile = Arc::new(fresh);
        self.profile.clone()
    }

    fn fade(&mut self, weight: Weight) -> Weight {
        let eighths = weight.samples * KEPT + self.remainder;
        let samples = eighths / OF;
        self.remainder = eighths % OF;
        let period = u128::from(weight.period) * u128::from(samples) / u128::from(weight.samples.max(1));
        Weight { period: period as u64, samples }
    }
}

/// The stacks of several profiles of one recording, which agree on the numbers of its binaries and events.
#[derive(Default)]
struct Blend {
    frames: Interner<Frame>,
    contexts: Interner<Context>,
    stacks: StackTable,
    batch: Batch,
    addresses: AddressTable,
}

impl Blend {
    fn add_addresses(&mut self, profile: &Profile, mut weigh: impl FnMut(Weight) -> Weight) {
        let mut frame = renumbering(&profile.frames, &mut self.frames, without_label);
        let mut context = renumbering(&profile.contexts, &mut self.contexts, |context| Context {
            short_command_line: None,
            ..context
        });
        for sample in profile.addresses.iter().flat_map(|addresses| &addresses.sampled) {
            let weight = weigh(sample.weight);
            if weight.samples > 0 {
                self.addresses.add(
                    ContextId(context(sample.context.0)),
                    FrameId(frame(sample.leaf.0)),
                    sample.offset,
                    weight,
                );
            }
        }
    }

    fn add_stacks(&mut self, profile: &Profile, mut weigh: impl FnMut(&Context, Weight) -> Weight) {
        let mut frame = renumbering(&profile.frames, &mut self.frames, without_label);
        let mut context = renumbering(&profile.contexts, &mut self.contexts, |context| Context {
            short_command_line: None,
            ..context
        });
        let mut chain = Vec::new();
        for bucket in &profile.buckets {
            for stack in &bucket.stacks {
                let weight = weigh(profile.context(stack.context), stack.weight);
                if weight.samples > 0 {
                    chain.clear();
                    chain.extend(bucket.chain(stack).iter().map(|id| FrameId(frame(id.0))));
                    self.stacks.add(
                        &mut self.batch,
                        ContextId(context(stack.context.0)),
                        FrameId(frame(stack.leaf.0)),
                        &chain,
                        weight,
                    );
                }
            }
        }
    }
}

fn without_label(mut frame: Frame) -> Frame {
    frame.set_label(None);
    frame
}

/// Gives the number in `new` of a position in `old`. Only what is asked for is copied, in its `plain` form,
/// since a short name depends on the names beside it.
fn renumbering<T: Clone + Eq + Hash>(
    old: &[T],
    new: &mut Interner<T>,
    plain: fn(T) -> T,
) -> impl FnMut(u32) -> u32 {
    let mut numbers = vec![None; old.len()];
    move |position| {
        *numbers[position as usize].get_or_insert_with(|| new.intern(plain(old[position as usize].clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::folded::FoldedText;

    /// A hundred stacks that no other generation has, with a sample each.
    fn generation(number: u32) -> Profile {
        let stacks: String = (0..100).map(|leaf| format!("task{number};main;f{number}_{leaf} 1\n")).collect();
        let text = FoldedText::read(stacks.into(), std::fs::File::open("/dev/null").unwrap()).unwrap();
        text.profile(Dimensions { callchain: true, ..Dimensions::default() }, &Default::default()).unwrap()
    }

    #[test]
    fn old_samples_fade_by_an_eighth_and_take_their_names_along() {
        let (mut fading, workers) = (Fading::default(), Workers::new(None));
        let profiles: Vec<_> = (0..80).map(|number| fading.add(generation(number), false, workers)).collect();
        let samples = |profile: &Profile| profile.events[0].total.samples;
        assert_eq!([0, 1, 2].map(|refresh| samples(&profiles[refresh])), [100, 187, 264]);
        let last = &profiles[79];
        let in_stacks =
            last.buckets.iter().flat_map(|bucket| &bucket.stacks).map(|stack| stack.weight.samples);
        assert_eq!(in_stacks.sum::<u64>(), samples(last));
        assert!((790..=800).contains(&samples(last)) && last.frames.len() <= 801, "{}", last.frames.len());
        assert_eq!(samples(&fading.add(generation(80), true, workers)), 100);
    }
}
