//! From a profile to its stored form.

use perfpipe_common::profile::{
    self as stored, Counted, Fingerprint, Group, Note, Origin, Row, Shard, Sum, Text,
};
use perfpipe_engine::{Frame, Module};

use crate::{Context, Profile};

/// It has no origin yet unless it came from a recording.
pub fn store(profile: &Profile, slice: Shard) -> stored::Profile {
    let provenance = profile.provenance.as_ref();
    // The frames that say why a thread waited have a module that no binary stands for.
    let mut modules = provenance.map(|provenance| provenance.modules.clone()).unwrap_or_default();
    modules.extend(profile.modules[modules.len()..].iter().map(|module| (module.clone(), true)));
    let frame = |frame: &Frame| stored::Frame {
        module: frame.module.map(|module| module.0),
        function: frame.function.as_deref().filter(|&name| name != Module::UNKNOWN).map(Text::from),
        start: match (&frame.function, frame.module) {
            (Some(_), _) => frame.line.as_ref().map_or(0, |line| line.function_start.into()),
            (None, Some(module)) if modules[module.0 as usize].1 => frame.address,
            (None, _) => 0,
        },
        mode: frame.mode as u8,
        is_inlined: frame.is_inlined(),
        line: frame.line.as_ref().map(|line| (line.path.as_str().into(), line.number)),
    };
    let (mut events, mut numbers) = (Vec::new(), Vec::new());
    for event in &profile.events {
        numbers.push(events.len() as u32);
        let lost = if slice.is_first() { event.lost } else { 0 };
        let name = without_rate(&event.name);
        // One event at two rates counts the same time twice.
        let is_doubled =
            profile.events.iter().any(|other| other.name != event.name && without_rate(&other.name) == name);
        let stored = stored::Event {
            name: if is_doubled { &event.name } else { &name }.as_str().into(),
            lost,
            is_hidden: event.is_hidden,
        };
        events.extend((!event.is_hidden || event.lost > 0).then_some(stored));
    }
    let group = |context: &Context| {
        let labels = context.labels.as_deref().unwrap_or_default().to_vec();
        let context = stored::Context {
            event: numbers[context.event.0 as usize],
            comm: context.comm.as_str().into(),
            labels,
        };
        Group { context, rows: Vec::new() }
    };
    let mut groups: Vec<Group> = profile.contexts.iter().map(group).collect();
    let (mut chains, mut chain) = (stored::Chains::default(), Vec::new());
    let stacks =
        profile.buckets.iter().flat_map(|bucket| bucket.stacks.iter().map(move |stack| (bucket, stack)));
    let is_shown = |context: &Context| !profile.events[context.event.0 as usize].is_hidden;
    for (number, (bucket, stack)) in
        (0..).zip(stacks.filter(|(_, stack)| is_shown(profile.context(stack.context))))
    {
        chain.clear();
        chain.extend(bucket.chain(stack).iter().rev().chain([&stack.leaf]).map(|frame| frame.0));
        chains.push(&[], &chain);
        groups[stack.context.0 as usize].rows.push(Row { chain: number, weight: stack.weight });
    }
    let remarks = || {
        profile
            .warnings
            .iter()
            .map(|text| {
                (
                    Note {
                        counted: Counted::Nothing,
                        least_percent: 0,
                        text: text.to_string().as_str().into(),
                    },
                    0,
                )
            })
            .collect()
    };
    let mut sum = Sum::default();
    sum.add(stored::Profile {
        origins: provenance
            .map(|provenance| Origin { recording: provenance.recording, slice })
            .into_iter()
            .collect(),
        events,
        notes: provenance.map_or_else(remarks, |provenance| provenance.notes.clone()),
        frames: profile.frames.iter().map(frame).collect(),
        modules: modules
            .iter()
            .map(|(module, _)| stored::Module {
                name: module.name.as_str().into(),
                path: module.path.as_str().into(),
            })
            .collect(),
        chains,
        groups,
    });
    let mut stored = sum.finish();
    if stored.origins.is_empty() {
        stored.origins.push(Origin { recording: fingerprint(&stored), slice });
    }
    stored
}

fn fingerprint(profile: &stored::Profile) -> Fingerprint {
    let mut bytes = Vec::new();
    _ = profile.clone().write(&mut bytes);
    Fingerprint::of(&bytes)
}

/// Weights are periods, so `cpu-clock/freq=99/u` adds up with `cpu-clock:u`.
fn without_rate(name: &str) -> String {
    let Some((event, (terms, modifiers))) =
        name.split_once('/').and_then(|(event, rest)| Some((event, rest.rsplit_once('/')?)))
    else {
        return name.to_owned();
    };
    let kept: Vec<&str> =
        terms.split(',').filter(|term| !term.starts_with("period=") && !term.starts_with("freq=")).collect();
    match (kept.is_empty(), modifiers) {
        (true, "") => event.to_owned(),
        (true, _) => format!("{event}:{modifiers}"),
        (false, _) => format!("{event}/{}/{modifiers}", kept.join(",")),
    }
}
