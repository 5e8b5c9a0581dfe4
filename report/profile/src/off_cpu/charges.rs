//! Adds waits up by thread and stack, and turns the sums into stacks of a profile.

use foldhash::HashMap;
use perfpipe_common::{EventIndex, Timestamp};
use perfpipe_engine::model::{MachineId, Model};
use perfpipe_engine::{Code, Frame, FrameId, FrameKind, Interner, Module, ModuleId, StackId, Window};

use super::turns::Cause;
use super::waits::Wait;
use super::{OFF_CPU_MODULE, PREEMPTED};
use crate::contexts::ContextKey;
use crate::stacks::StackTable;
use crate::{ContextId, Dimensions, Profile, Weight};

/// A wait that spans more slices of `--sort time` is shared out in coarser steps.
const MOST_SLICES: u64 = 100_000;

#[derive(Debug, Default)]
pub struct Charges(HashMap<(ContextKey, Option<StackId>, Cause), Weight>);

/// What decides how much of a wait counts, and for whom.
pub struct Terms<'a> {
    pub event: EventIndex,
    pub window: &'a Window,
    pub dimensions: Dimensions,
    pub model: &'a Model,
}

impl Charges {
    pub fn add(&mut self, context: ContextKey, chain: Option<StackId>, cause: Cause, nanoseconds: u64) {
        *self.0.entry((context, chain, cause)).or_default() += Weight { period: nanoseconds, samples: 1 };
    }

    pub fn absorb(&mut self, other: Charges) {
        other.0.into_iter().for_each(|(key, weight)| *self.0.entry(key).or_default() += weight);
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
                    ContextKey::of(terms.event, &thread, wait.cpu, Timestamp(from), terms.dimensions);
                self.add(context, wait.chain, wait.cause, end - from);
                from = end;
            }
        }
    }

    /// Each stack ends in a frame that names the cause. `profile` gains those frames, and the contexts.
    pub fn into_stacks(self, profile: &mut Profile, terms: &Terms<'_>) -> StackTable {
        let module = Some(ModuleId(profile.modules.len() as u32));
        profile.modules.push(Module::made_up(OFF_CPU_MODULE));
        if let Some(addresses) = &mut profile.addresses {
            addresses.code.push(Code::nowhere("a wait has no code: annotate one of its callers"));
        }
        let (first_frame, first_context) = (profile.frames.len() as u32, profile.contexts.len() as u32);
        let (mut causes, mut contexts) = (Interner::default(), Interner::default());
        let (mut stacks, mut frames) = (StackTable::default(), Vec::new());
        for ((context, chain, cause), weight) in self.0 {
            let leaf = FrameId(first_frame + causes.intern(cause));
            frames.clear();
            frames.extend(terms.dimensions.callchain.then_some(leaf));
            frames.extend(chain.iter().flat_map(|&chain| profile.stack(chain)));
            stacks.add(ContextId(first_context + contexts.intern(context)), leaf, &frames, weight);
        }
        profile.contexts.extend(contexts.values().iter().map(|key| key.label(terms.model)));
        profile.frames.extend(causes.values().iter().map(|cause| {
            let name = match cause {
                Cause::Sleeping => "[sleeping]",
                Cause::Preempted => PREEMPTED,
                Cause::Earlier => "[already waiting]",
            };
            Frame::named(FrameKind::Marker, module, name.to_owned())
        }));
        stacks
    }
}
