//! The time that threads spent off the CPUs, and the wall-clock view that adds it to their time on them.
//!
//! The recording has a sample of the stack at each switch, and a record of each leaving and return. Workers
//! reduce those to `turns`, `waits` pairs the turns in time order, and `charges` adds the waits up.

mod charges;
mod roles;
mod speed;
mod turns;
mod waits;

use std::mem::take;
use std::sync::{Mutex, PoisonError};

use charges::{Charges, Terms};
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::event_names::OFF_CPU_TIME;
pub use roles::Roles;
use speed::Speed;
use turns::{Chains, Collector, Scene, Turn};
use waits::{Doubts, Waits};

use super::stacks::StackTable;
use super::{FrameCache, Profile, Recipe, Shared};
use crate::filter::Window;
use crate::index::{Batch, Index};
use crate::resolve::{SampleReader, StackEnds};
use crate::workers::share_out;

/// The one event of the wall-clock view.
pub const WALL_CLOCK: &str = "wall-clock";
/// The binary of the frames that name the cause of a wait.
pub const OFF_CPU_MODULE: &str = "[off-cpu]";
pub const PREEMPTED: &str = "[preempted]";

pub(super) struct OffCpu {
    pub roles: Roles,
    collectors: Vec<Collector>,
    chains: Mutex<Chains>,
    /// Those that a later batch may still precede.
    turns: Vec<Turn>,
    waits: Waits,
    speed: Speed,
    charges: Charges,
    window: Window,
}

impl OffCpu {
    pub fn new(roles: Roles) -> OffCpu {
        let (collectors, chains, turns, waits, speed, charges, window) = Default::default();
        OffCpu { roles, collectors, chains, turns, waits, speed, charges, window }
    }

    pub fn forget_names(&mut self) {
        self.collectors.iter_mut().for_each(|collector| collector.frames = FrameCache::default());
    }

    pub fn add(&mut self, batch: &Batch<'_>, shared: &Shared<'_>) {
        let OffCpu { roles, collectors, chains, turns, waits, speed, charges, window } = self;
        let Recipe { workers, dimensions, .. } = *shared.recipe;
        window.clone_from(&shared.window);
        collectors.resize_with(workers.count(), Collector::default);
        let scene = Scene { shared, index: batch.index, roles, chains };
        let mut states: Vec<_> =
            collectors.iter_mut().map(|own| (own, SampleReader::new(batch.index))).collect();
        share_out(&mut states, &batch.chunks, |(collector, reader), chunk| {
            collector.collect(chunk, reader, &scene)
        });
        collectors.iter_mut().for_each(|collector| turns.extend(take(&mut collector.turns)));

        workers.sort_by(turns, |a, b| a.moment.cmp(&b.moment));
        let complete = turns.partition_point(|turn| turn.moment.time < batch.complete_before);
        let terms = Terms { event: roles.waiting, window, dimensions, model: shared.model };
        for turn in turns.drain(..complete) {
            if roles.runs_in_cycles {
                speed.take(&turn);
            }
            waits.take(&turn).inspect(|wait| charges.add_wait(wait, &terms));
        }
    }

    /// Completes a profile that has everything but its stacks, and gives it those of `tables` and of the waits.
    pub fn finish(
        self,
        profile: &mut Profile,
        mut tables: Vec<StackTable>,
        ends: &mut StackEnds,
        index: &Index,
        recipe: &Recipe<'_>,
    ) {
        let OffCpu { roles, collectors, chains, waits, speed, mut charges, window, .. } = self;
        let terms = Terms {
            event: roles.waiting,
            window: &window,
            dimensions: recipe.dimensions,
            model: &index.model,
        };
        let doubts = waits.finish(index.tally.sample_times.last, |wait| charges.add_wait(&wait, &terms));
        for collector in collectors {
            ends.add(&collector.walker.ends);
            charges.absorb(collector.measured);
        }
        let chains = chains.into_inner().unwrap_or_else(PoisonError::into_inner);
        tables.push(charges.into_stacks(&chains, profile, &terms));
        profile.shards = StackTable::reduce(tables, recipe.workers);

        profile.events[roles.waiting.0 as usize].name = OFF_CPU_TIME.to_owned();
        profile.warnings.extend(warnings(doubts, &roles, index));
        if roles.runs_in_cycles {
            turn_cycles_into_time(profile, &roles, &speed);
        }
        if roles.is_wall_clock() {
            join_events(profile, &roles);
        }
    }
}

fn turn_cycles_into_time(profile: &mut Profile, roles: &Roles, speed: &Speed) {
    let stacks = profile.shards.iter_mut().flat_map(|shard| &mut shard.stacks);
    let addresses = profile.addresses.iter_mut().flat_map(|addresses| &mut addresses.sampled);
    let weights = stacks
        .map(|stack| (stack.context, &mut stack.weight))
        .chain(addresses.map(|sampled| (sampled.context, &mut sampled.weight)));
    for (context, weight) in weights {
        if profile.contexts[context.0 as usize].event != roles.waiting {
            weight.period = speed.nanoseconds_of(weight.period);
        }
    }
    profile.warnings.push(format!(
        "CPU time is estimated from cycles, at their average of {:.2} GHz; record with -e cpu-clock to measure it",
        speed.gigahertz()
    ));
}

fn join_events(profile: &mut Profile, roles: &Roles) {
    profile.contexts.iter_mut().for_each(|context| context.event = roles.waiting);
    let lost = profile.events.iter_mut().fold(0_u64, |lost, event| {
        event.is_hidden = true;
        lost.saturating_add(take(&mut event.lost))
    });
    let joined = &mut profile.events[roles.waiting.0 as usize];
    (joined.name, joined.lost, joined.is_hidden) = (WALL_CLOCK.to_owned(), lost, false);
}

fn warnings(Doubts { cut, unpaired }: Doubts, roles: &Roles, index: &Index) -> impl Iterator<Item = String> {
    let waits = |count| if count == 1 { "1 wait was".to_owned() } else { format!("{count} waits were") };
    let flags = index.metadata.events[roles.waiting].attr.flags;
    let lacks_stacks = !roles.is_measured && flags.contains(AttrFlags::EXCLUDE_KERNEL);
    [
        lacks_stacks.then(|| {
            "waits have no stacks, because the kernel could not be sampled; record as root, with CAP_PERFMON, or \
             with kernel.perf_event_paranoid at 1"
                .to_owned()
        }),
        (cut > 0).then(|| {
            format!(
                "{} cut short or left out where records were lost, so waiting is undercounted; record with a larger -m",
                waits(cut)
            )
        }),
        (unpaired > 0).then(|| format!("{} left out for lack of a beginning or an end", waits(unpaired))),
    ]
    .into_iter()
    .flatten()
}
