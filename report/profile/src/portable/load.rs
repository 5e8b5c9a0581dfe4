//! From the stored form to a profile.

use perfpipe_common::abi::{Misc, SampleFormat, event_type};
use perfpipe_common::profile::{self as stored, Row, Sum};
use perfpipe_common::{Event, EventAttr, EventIndex, Metadata};
use perfpipe_engine::workers::share_out;
use perfpipe_engine::{
    Catalog, EventSummary, Frame, FrameId, FrameKind, Module, ModuleId, Options, SourceLine,
};

use super::notes::warnings;
use crate::stacks::{Batch, StackTable};
use crate::{Context, ContextId, Dimensions, Profile};

const ROWS_PER_JOB: usize = 4096;

/// That of a recording with the same events, for the views that ask it what there is.
pub fn metadata(profile: &stored::Profile) -> Metadata {
    let sample_type =
        if profile.chains.have_callers() { SampleFormat::CALLCHAIN } else { SampleFormat::empty() };
    let event = |event: &stored::Event| {
        let is_clock = ["cpu-clock", "task-clock"].iter().any(|clock| event.name.starts_with(clock));
        let kind = if is_clock { event_type::SOFTWARE } else { event_type::RAW };
        let attr = if event.is_hidden {
            EventAttr::dummy()
        } else {
            EventAttr { kind, sample_type, ..EventAttr::default() }
        };
        Event { attr, ids: Vec::new(), name: Some(event.name.as_bytes().to_vec()) }
    };
    Metadata { events: profile.events.iter().map(event).collect(), ..Metadata::default() }
}

pub fn load(mut stored: stored::Profile, dimensions: Dimensions, options: &Options) -> Profile {
    let has_spare_labels =
        !dimensions.labels && stored.groups.iter().any(|group| !group.context.labels.is_empty());
    if has_spare_labels || (!dimensions.lines && stored.frames.iter().any(|frame| frame.line.is_some())) {
        stored.retain_labels(|_| dimensions.labels);
        stored.frames.iter_mut().filter(|_| !dimensions.lines).for_each(stored::Frame::forget_line);
        let mut sum = Sum::default();
        sum.add(stored);
        stored = sum.finish();
    }
    // Each chain's leaf, and where its callchain is in `frames`, from the leaf outward.
    let (mut chains, mut frames) = (Vec::new(), Vec::new());
    let depth = if dimensions.callchain { options.max_stack } else { 0 };
    stored.chains.for_each(FrameId, |chain| {
        let (start, mut inward) = (frames.len(), chain.iter().rev().copied());
        let leaf = inward.next().unwrap_or_default();
        // As in a recording, only real functions count toward the limit.
        let mut left = depth;
        for frame in inward {
            let is_inlined = stored.frames[frame.0 as usize].is_inlined;
            frames.extend((left > 0 && (options.inlines || !is_inlined)).then_some(frame));
            left = left.saturating_sub(usize::from(!is_inlined));
        }
        chains.push((leaf, start..frames.len()));
    });
    let jobs: Vec<(u32, &[Row])> = (0..)
        .zip(&stored.groups)
        .flat_map(|(context, group)| group.rows.chunks(ROWS_PER_JOB).map(move |rows| (context, rows)))
        .collect();
    let (stacks, mut batches) = (StackTable::default(), options.workers.states(Batch::default));
    share_out(&mut batches, jobs, |batch, (context, rows)| {
        for row in rows {
            let (leaf, callers) = &chains[row.chain as usize];
            stacks.add(batch, ContextId(context), *leaf, &frames[callers.clone()], row.weight);
        }
    });

    let frame = |frame: &stored::Frame| Frame {
        module: frame.module.map(ModuleId),
        function: frame
            .function
            .as_deref()
            .or(frame.module.is_none().then_some(Module::UNKNOWN))
            .map(str::to_owned),
        address: if frame.function.is_none() { frame.start } else { 0 },
        mode: Misc(frame.mode.into()).cpu_mode(),
        kind: if frame.is_inlined { FrameKind::Inlined } else { FrameKind::Native },
        exact: None,
        spellings: None,
        line: frame.line.as_ref().map(|(path, number)| {
            let function_start = frame.function.as_ref().and(frame.start.try_into().ok()).unwrap_or(0);
            Box::new(SourceLine { path: path.to_string(), number: *number, function_start })
        }),
    };
    let context = |stored::Group { context, .. }: &stored::Group| Context {
        event: EventIndex(context.event),
        comm: context.comm.to_string(),
        labels: Some(context.labels.as_slice().into()),
        ..Context::default()
    };
    let event = |event: &stored::Event| EventSummary {
        name: event.name.to_string(),
        lost: event.lost,
        is_hidden: event.is_hidden,
        ..EventSummary::default()
    };
    let module = |module: &stored::Module| Module {
        name: module.name.to_string(),
        path: module.path.to_string(),
        build_id: None,
    };
    let mut profile = Profile {
        catalog: Catalog::new(
            stored.events.iter().map(event).collect(),
            stored.modules.iter().map(module).collect(),
            stored.frames.iter().map(frame).collect(),
        ),
        contexts: stored.groups.iter().map(context).collect(),
        buckets: stacks.finish(batches, options.workers),
        warnings: warnings(&stored),
        full_source_paths: options.full_source_paths,
        ..Profile::default()
    };
    profile.recount();
    profile
}
