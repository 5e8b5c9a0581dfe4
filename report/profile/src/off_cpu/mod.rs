//! The time that threads spent off the CPUs, and the wall-clock view that adds it to their time on them.
//!
//! The recording has a sample of the stack at each switch, and a record of each leaving and return. The
//! `collector` reduces those to `turns`, `waits` pairs the turns in time order, and `charges` adds the waits up.

mod charges;
mod collector;
mod roles;
mod speed;
mod turns;
mod waits;
mod wakers;

use std::mem::take;
use std::sync::Arc;

use anyhow::Result;
use charges::{Charges, Terms};
use perfpipe_common::Metadata;
use perfpipe_common::abi::AttrFlags;
use perfpipe_common::event_names::{OFF_CPU_TIME, OFF_CPU_WAKERS};
use perfpipe_engine::workers::lock;
use perfpipe_engine::{InOrder, Index, Merged, Scene, Window};
pub(crate) use roles::Roles;
use speed::Speed;
use turns::Turn;
use waits::{Doubts, Waits};

use self::collector::Collector;
use crate::stacks::Batch;
use crate::worker::{Adder, Worker};
use crate::{ContextId, Profile};

/// The one event of the wall-clock view.
pub const WALL_CLOCK: &str = "wall-clock";
/// The binary of the frames that name the cause of a wait.
pub const OFF_CPU_MODULE: &str = "[off-cpu]";
/// The frame of a wait for a CPU.
pub const PREEMPTED: &str = "[preempted]";
/// How the frame starts that joins a wait to the stack of its waker.
pub(crate) const WOKEN_BY: &str = "[woken by ";

pub(crate) struct OffCpu<'a> {
    collector: Collector<'a>,
    waits: Waits,
    speed: Speed,
    charges: Charges,
    window: Window,
}

impl<'a> InOrder for OffCpu<'a> {
    type Item = Turn;
    type State = Worker;
    type Visitor = Collector<'a>;

    const IS_WATCHED: bool = false;

    fn visitor(&mut self, _: &Metadata) -> Result<Collector<'a>> {
        Ok(self.collector.clone())
    }

    fn take(&mut self, turns: Merged<'_, Turn>, scene: &Scene<'_>) -> Result<()> {
        let Collector { adder, roles, .. } = self.collector;
        self.window.clone_from(&scene.window);
        let (window, model) = (&self.window, &scene.index.model);
        let terms = Terms {
            event: roles.waiting,
            with_wakers: roles.with_wakers(),
            window,
            dimensions: adder.dimensions,
            model,
        };
        for turn in turns {
            if roles.runs_in_cycles {
                self.speed.take(turn);
            }
            self.waits.take(turn).inspect(|wait| self.charges.add_wait(wait, &terms));
        }
        Ok(())
    }
}

impl<'a> OffCpu<'a> {
    pub fn new(adder: &'a Adder, roles: &'a Roles) -> OffCpu<'a> {
        let (waits, speed, charges, window) = Default::default();
        OffCpu {
            collector: Collector { adder, roles, measured: Arc::default() },
            waits,
            speed,
            charges,
            window,
        }
    }

    /// Completes a profile that has everything but its stacks, and gives it those of the samples and of the waits.
    pub fn finish(self, profile: &mut Profile, mut batches: Vec<Batch>, index: &Index) {
        let OffCpu { collector: Collector { adder, roles, measured }, waits, speed, mut charges, window } =
            self;
        let terms = Terms {
            event: roles.waiting,
            with_wakers: roles.with_wakers(),
            window: &window,
            dimensions: adder.dimensions,
            model: &index.model,
        };
        let doubts = waits.finish(index.tally.sample_times.last, |wait| charges.add_wait(&wait, &terms));
        charges.absorb(take(&mut lock(&measured)));
        batches.push(charges.into_stacks(&adder.stacks, profile, &terms));
        profile.buckets = adder.stacks.finish(batches, adder.workers);

        profile.events[roles.waiting.0 as usize].name = OFF_CPU_TIME.to_owned();
        roles
            .wakeups
            .inspect(|wakeups| profile.events[wakeups.event.0 as usize].name = OFF_CPU_WAKERS.to_owned());
        profile.warnings.extend(warnings(doubts, roles, index).map(Into::into));
        if roles.runs_in_cycles {
            turn_cycles_into_time(profile, roles, &speed);
        }
        if roles.is_wall_clock() {
            join_events(profile, roles);
        }
    }
}

fn turn_cycles_into_time(profile: &mut Profile, roles: &Roles, speed: &Speed) {
    let is_running = |context: ContextId| profile.contexts[context.0 as usize].event != roles.waiting;
    for bucket in &mut profile.buckets {
        bucket.change_periods(|stack| is_running(stack.context), |cycles| speed.nanoseconds_of(cycles));
    }
    let addresses = profile.addresses.iter_mut().flat_map(|addresses| &mut addresses.sampled);
    for sampled in addresses.filter(|sampled| is_running(sampled.context)) {
        sampled.weight.period = speed.nanoseconds_of(sampled.weight.period);
    }
    profile.warnings.push(format!(
        "CPU time is estimated from cycles, at their average of {:.2} GHz; record with -e cpu-clock to measure it",
        speed.gigahertz()
    ).into());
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
            "the waits that began while recording have no stacks, because the kernel could not be sampled; record as root, with CAP_PERFMON, or \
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
