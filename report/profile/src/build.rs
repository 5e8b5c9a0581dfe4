//! From a recording to a [`Profile`].

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use anyhow::Result;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::event_names::HEAP;
use perfpipe_common::profile::Fingerprint;
use perfpipe_common::text::printable;
use perfpipe_common::{Event, FeatureId};
use perfpipe_engine::model::BinaryId;
use perfpipe_engine::timings::Step;
use perfpipe_engine::workers::{Workers, lock, share_out};
use perfpipe_engine::{
    Engine, Frame, FrameKind, Harvest, Index, Library, Outcome, TimeSpan, Unnamed, Walker,
};

use crate::contexts::{Context, ContextKey};
use crate::off_cpu::{OffCpu, Roles};
use crate::portable::{self, Provenance};
use crate::worker::{Adder, Worker};
use crate::{Addresses, Dimensions, Profile};

pub fn build(engine: Engine, mut dimensions: Dimensions) -> Result<Profile> {
    let roles = Roles::of(engine.metadata(), dimensions.wall_clock)?;
    let is_of_heap = |event: &Event| HEAP.iter().any(|name| *name.as_bytes() == *event.name());
    let heap = Vec::from_iter(engine.metadata().events.iter().map(|(_, event)| is_of_heap(event)));
    dimensions.callchain |= heap.contains(&true);
    // perf's waits have no true times.
    dimensions.timeline &= !roles.as_ref().is_some_and(|roles| roles.is_measured);
    let adder = Adder::new(&engine, dimensions);
    let mut off_cpu = roles.as_ref().map(|roles| OffCpu::new(&adder, roles));
    let Outcome { index, library, harvest } = match &mut off_cpu {
        None => engine.fold(dimensions.needs(), &adder),
        Some(off_cpu) => engine.in_order(dimensions.needs(), off_cpu),
    }?;
    Step::Reduce.begin();
    let mut profile = reduce(&adder, &index, &library, harvest, off_cpu);
    adder.workers.discard((index, library));
    if roles.is_some() || heap.contains(&true) {
        let (causes, wakeups) = (
            profile.modules.len().checked_sub(1).filter(|_| roles.is_some()),
            roles.and_then(|roles| roles.wakeups),
        );
        profile.blame(|event, innermost| {
            heap.get(event.0 as usize) == Some(&true)
                || wakeups.is_some_and(|wakeups| wakeups.event == event)
                || innermost.module.is_some_and(|module| Some(module.0 as usize) == causes)
        });
    }
    Step::View.begin();
    Ok(profile)
}

/// Joins what the workers have gathered, and leaves the tables of `adder` empty.
pub fn reduce(
    adder: &Adder,
    index: &Index,
    library: &Library,
    Harvest { states: workers, catalog, mut findings }: Harvest<Worker>,
    off_cpu: Option<OffCpu<'_>>,
) -> Profile {
    let (dimensions, text_of) = (adder.dimensions, adder.texts.take());
    let host = index
        .metadata
        .features
        .string(FeatureId::HOSTNAME)
        .filter(|name| !name.is_empty() && dimensions.labels);
    let labels: Option<Arc<[_]>> =
        host.map(|name| [(portable::HOST.into(), (*printable(name)).into())].into());
    let label = |key: &ContextKey| Context { tracepoint: text_of(key.tracepoint), ..key.label(&index.model) };
    let mut profile = Profile {
        catalog,
        contexts: take(&mut *lock(&adder.contexts)).values().iter().map(label).collect(),
        addresses: dimensions.keeps_addresses().then(|| Addresses {
            sampled: workers.iter().flat_map(|worker| worker.sampled_addresses.iter()).collect(),
            code: library.code(&index.model),
        }),
        sample_times: index.tally.sample_times,
        has_timeline: dimensions.timeline && index.tally.sample_times.first < index.tally.sample_times.last,
        built_at: if dimensions.lines { library.built_at(&index.model) } else { Vec::new() },
        full_source_paths: library.full_source_paths,
        ..Profile::default()
    };
    let mut of_samples = Fingerprint::default();
    workers.iter().for_each(|worker| of_samples.include(worker.fingerprint));
    let batches = Vec::from_iter(workers.into_iter().map(|worker| worker.batch));
    match off_cpu {
        Some(off_cpu) => off_cpu.finish(&mut profile, batches, index),
        None => profile.buckets = adder.stacks.finish(batches, adder.workers),
    }
    profile.contexts.iter_mut().for_each(|context| context.labels.clone_from(&labels));
    profile.recount();
    if dimensions.callchain && !dimensions.branches && adder.max_stack == usize::MAX {
        let events =
            index.metadata.events.iter().map(|(_, event)| Walker::follows_frame_pointers(&event.attr));
        findings.without_callers = count_without_callers(&profile, &Vec::from_iter(events), adder.workers);
    }
    findings.unnamed = count_unnamed(&profile, adder.workers);
    findings.through_missing = Some(count_through_missing(&profile, library, adder.workers));
    profile.provenance = dimensions.portable.then(|| Provenance {
        recording: identify(index, of_samples.with(host.unwrap_or_default())),
        notes: portable::notes(&findings, index, library, &profile.warnings),
        modules: index.model.binaries().iter().map(portable::module).collect(),
    });
    profile.warnings.splice(..0, findings.diagnostics(index, library));
    profile
}

/// What tells a recording from others. `content` is that of its samples and its host.
fn identify(index: &Index, content: Fingerprint) -> Fingerprint {
    let ids = index.metadata.events.iter().flat_map(|(_, event)| &event.ids);
    let ids = Vec::from_iter(ids.flat_map(|id| id.0.to_le_bytes()));
    let content = content.with(&ids);
    // A cut or unwound copy has other bytes, but starts in the same nanosecond.
    let TimeSpan { first, last } = index.tally.sample_times;
    let start = (first < last).then(|| Fingerprint::of(&ids).with(&first.0.to_le_bytes()));
    content.akin_to(start.unwrap_or(content))
}

fn count_unnamed(profile: &Profile, workers: Workers) -> Unnamed {
    let leaves = Vec::from_iter(profile.frames.iter().map(|frame| (frame.binary(), frame.has_real_name())));
    let mut counts = workers.states(Unnamed::default);
    share_out(&mut counts, &profile.buckets, |unnamed, bucket| {
        for stack in &bucket.stacks {
            let (binary, is_named) = leaves[stack.leaf.0 as usize];
            unnamed.count(binary, is_named, stack.weight.samples);
        }
    });
    let mut all = Unnamed::default();
    counts.iter().for_each(|count| all.add(count));
    all
}

/// For each binary that could not be loaded, the samples that have it in their stacks.
fn count_through_missing(profile: &Profile, library: &Library, workers: Workers) -> BTreeMap<BinaryId, u64> {
    let missing = |frame: &Frame| frame.binary().filter(|&binary| library.missing(binary).is_some());
    let missing = Vec::from_iter(profile.frames.iter().map(missing));
    let buckets = if missing.iter().any(Option::is_some) { &profile.buckets[..] } else { &[] };
    let mut states = workers.states(<(BTreeMap<BinaryId, u64>, Vec<BinaryId>)>::default);
    share_out(&mut states, buckets, |(counts, met), bucket| {
        for stack in &bucket.stacks {
            met.extend(
                bucket.chain(stack).iter().chain([&stack.leaf]).filter_map(|id| missing[id.0 as usize]),
            );
            met.sort_unstable();
            met.dedup();
            met.drain(..).for_each(|binary| *counts.entry(binary).or_default() += stack.weight.samples);
        }
    });
    let mut all = BTreeMap::new();
    states.into_iter().flat_map(|state| state.0).for_each(|(id, count)| *all.entry(id).or_default() += count);
    all
}

/// Of the samples of these `events` that have frames in user space: how many have no caller there that lies
/// in mapped code, and how many there are.
fn count_without_callers(profile: &Profile, events: &[bool], workers: Workers) -> (u64, u64) {
    let counts = workers.map(&profile.buckets, |bucket| {
        let (mut orphans, mut all) = (0, 0);
        for stack in
            bucket.stacks.iter().filter(|stack| events[profile.context(stack.context).event.0 as usize])
        {
            let frames = bucket.chain(stack).iter().map(|&frame| profile.frame(frame));
            // A stack that is marked as cut has a warning of its own.
            if frames
                .clone()
                .next_back()
                .is_some_and(|root| root.kind == FrameKind::Marker && root.module.is_none())
            {
                continue;
            }
            // The reason for a wait is no frame of code, and a wait may have no other.
            let is_reason = |frame: &Frame| frame.kind == FrameKind::Marker && frame.module.is_some();
            let mut user = frames
                .filter(|frame| frame.mode == CpuMode::User && !frame.is_inlined() && !is_reason(frame));
            if user.next().is_some_and(|first| first.module.is_some()) {
                all += stack.weight.samples;
                orphans += stack.weight.samples
                    * u64::from(
                        user.next().is_none_or(|caller| caller.module.is_none() && caller.function.is_none()),
                    );
            }
        }
        (orphans, all)
    });
    counts.into_iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1))
}
