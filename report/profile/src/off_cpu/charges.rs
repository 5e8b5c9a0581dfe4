//! Adds waits up by thread and stack, and turns the sums into stacks of a profile.

use foldhash::HashMap;
use perfpipe_common::{EventIndex, Timestamp};
use perfpipe_engine::model::{BlockageId, MachineId, Model};
use perfpipe_engine::{Code, Frame, FrameId, FrameKind, Interner, Module, ModuleId, StackId, Window};

use super::turns::Cause;
use super::waits::Wait;
use super::wakers::Waker;
use super::{OFF_CPU_MODULE, PREEMPTED, WOKEN_BY};
use crate::contexts::ContextKey;
use crate::stacks::{Batch, Spell, StackTable};
use crate::{ContextId, Dimensions, Profile, Weight};

/// A wait that spans more slices of `--sort time` is shared out in coarser steps.
const MOST_SLICES: u64 = 100_000;

#[derive(Debug, Default)]
pub struct Charges(HashMap<(ContextKey, Story), (Weight, Vec<Spell>)>);

/// All that goes into the stack of a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Story {
    chain: Option<StackId>,
    cause: Cause,
    blockage: Option<BlockageId>,
    waker: Option<Waker>,
}

impl Story {
    pub fn of_sleep(chain: StackId) -> Story {
        Story { chain: Some(chain), cause: Cause::Sleeping, blockage: None, waker: None }
    }
}

/// What decides how much of a wait counts, and for whom.
pub struct Terms<'a> {
    pub event: EventIndex,
    /// The event that has the waits once more, with their wakers.
    pub with_wakers: Option<EventIndex>,
    pub window: &'a Window,
    pub dimensions: Dimensions,
    pub model: &'a Model,
}

impl Charges {
    /// The `start` is for the timeline.
    pub fn add(&mut self, context: ContextKey, story: Story, nanoseconds: u64, start: Option<Timestamp>) {
        let (weight, spells) = self.0.entry((context, story)).or_default();
        *weight += Weight { period: nanoseconds, samples: 1 };
        spells.extend(start.map(|start| Spell { start, period: nanoseconds, is_wait: true }));
    }

    /// `other` has no spells.
    pub fn absorb(&mut self, other: Charges) {
        other.0.into_iter().for_each(|(key, (weight, _))| self.0.entry(key).or_default().0 += weight);
    }

    /// Only the part of a wait that lies within `--time` counts.
    pub fn add_wait(&mut self, wait: &Wait, terms: &Terms<'_>) {
        if !terms.window.admits_cpu(wait.cpu) {
            return;
        }
        let thread = terms.model.thread_at(MachineId::Host, wait.pid, wait.tid, wait.start);
        let mut from = wait.start.time.0;
        while let Some(span) = terms.window.next_span_after(Timestamp(from)) {
            from = from.max(span.first.0);
            let until = wait.end.0.min(span.last.0);
            if from >= until {
                return;
            }
            let length = until - from;
            let step = terms.dimensions.time.map(|slice| slice.get().max(length / MOST_SLICES));
            while from < until {
                let end = step.map_or(until, |step| (from - from % step).saturating_add(step).min(until));
                let context =
                    |event| ContextKey::of(event, &thread, wait.cpu, Timestamp(from), terms.dimensions);
                let story =
                    Story { chain: wait.chain, cause: wait.cause, blockage: wait.blockage, waker: None };
                let start = terms.dimensions.timeline.then_some(Timestamp(from));
                self.add(context(terms.event), story, end - from, start);
                if let Some(event) = terms.with_wakers.filter(|_| wait.waker.is_some()) {
                    self.add(context(event), Story { waker: wait.waker, ..story }, end - from, start);
                }
                from = end;
            }
        }
    }

    /// Each stack ends in a frame that names the cause. `profile` gains those frames, and the contexts.
    pub fn into_stacks(self, stacks: &StackTable, profile: &mut Profile, terms: &Terms<'_>) -> Batch {
        let module = Some(ModuleId(profile.modules.len() as u32));
        profile.modules.push(Module::made_up(OFF_CPU_MODULE));
        if let Some(addresses) = &mut profile.addresses {
            addresses.code.push(Code::nowhere("a wait has no code: annotate one of its callers"));
        }
        let (first_frame, first_context) = (profile.frames.len() as u32, profile.contexts.len() as u32);
        let (mut markers, mut contexts) = (Interner::default(), Interner::default());
        let (mut batch, mut frames) = (Batch::default(), Vec::new());
        let mut marker = |name: String| FrameId(first_frame + markers.intern(name));
        for ((context, Story { chain, cause, blockage, waker }), (weight, spells)) in self.0 {
            frames.clear();
            if let Some(waker) = waker {
                let (own, is_interrupt) = waker.frames(profile);
                let name = if is_interrupt { "an interrupt".into() } else { terms.model.name(waker.name) };
                frames.extend(own.iter().copied().chain([marker(format!("{WOKEN_BY}{name}]"))]));
            }
            frames.push(marker(name_of(cause).to_owned()));
            frames
                .extend(blockage.map(|blockage| marker(format!("[in {}]", terms.model.blockage(blockage)))));
            frames.extend(chain.iter().flat_map(|&chain| profile.stack(chain)));
            let context = ContextId(first_context + contexts.intern(context));
            stacks.add_timed(&mut batch, (context, frames[0], &frames), weight, spells);
        }
        profile.contexts.extend(contexts.values().iter().map(|key| key.label(terms.model)));
        profile.frames.extend(
            markers.into_values().into_iter().map(|name| Frame::named(FrameKind::Marker, module, name)),
        );
        batch
    }
}

fn name_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Sleeping => "[sleeping]",
        Cause::Preempted => PREEMPTED,
        Cause::Earlier => "[already waiting]",
    }
}
