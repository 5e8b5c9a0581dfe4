//! Unites the feature sections of the parts.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use perfpipe_common::abi::event_type;
use perfpipe_common::features::Group;
use perfpipe_common::text::printable;
use perfpipe_common::{BuildId, FeatureId, Features};

use crate::part::Part;
use crate::survey::Span;
use perfpipe_common::tracepoints::{self, TracingData};

/// Sections that are made anew, or that describe a form which the output does not have.
const NOT_COPIED: [FeatureId; 7] = [
    FeatureId::TRACING_DATA,
    FeatureId::BUILD_ID,
    FeatureId::GROUP_DESC,
    FeatureId::AUXTRACE,
    FeatureId::SAMPLE_TIME,
    FeatureId::DIR_FORMAT,
    FeatureId::COMPRESSED,
];

/// The features of the whole. Any section not united here is that of the first part to have it,
/// where recordings go before descriptions.
pub fn unite(parts: &[Part], groups: &[Group], warnings: &mut Vec<String>) -> Result<Features> {
    let mut ranked: Vec<&Part> = parts.iter().collect();
    ranked.sort_by_key(|part| part.metadata.is_description());
    let mut features = Features::new(parts.first().map(|part| part.metadata.order()).unwrap_or_default());
    for (id, section) in ranked.iter().flat_map(|part| part.metadata.features.iter()) {
        if !NOT_COPIED.contains(&id) && features.get(id).is_none() {
            features.set_bytes(id, section);
        }
    }
    if !groups.is_empty() {
        features.set_groups(groups);
    }
    let times = parts.iter().flat_map(Part::surveys).map(|survey| survey.sample_times);
    if let Some(span) = times.reduce(Span::join).filter(|span| !span.is_empty()) {
        features.set_sample_time(span.first, span.last);
    }
    unite_build_ids(&ranked, &mut features, warnings);
    unite_tracing_data(&ranked, &mut features, warnings)?;
    Ok(features)
}

fn unite_build_ids(parts: &[&Part], features: &mut Features, warnings: &mut Vec<String>) {
    let mut builds: HashMap<_, Vec<(BuildId, &str)>> = HashMap::default();
    for part in parts {
        for entry in part.metadata.features.build_ids() {
            let known = builds.entry((entry.machine, entry.path.clone())).or_default();
            if known.iter().any(|(id, _)| id.matches(&entry.id) || entry.id.is_blank()) {
                continue;
            }
            if let [(id, first)] = known.as_slice()
                && !id.is_blank()
                && *first != part.name
            {
                warnings.push(format!(
                    "{first} and {} saw different builds of {}, so the symbols of one will be wrong or missing",
                    part.name,
                    printable(&entry.path)
                ));
            }
            known.push((entry.id, &part.name));
            features.add_build_id(&entry);
        }
    }
}

fn unite_tracing_data<'a>(
    parts: &[&'a Part],
    features: &mut Features,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let order = features.order();
    let section_of = |part: &'a Part| {
        Some((part.name.as_str(), part.metadata.features.get(FeatureId::TRACING_DATA)?.rest()))
    };
    let mut sections: Vec<_> = parts.iter().copied().filter_map(section_of).collect();
    sections.dedup_by_key(|(_, section)| *section);

    // The formats lie at the end of a file, and perf refuses a recording that lacks any.
    let known: HashSet<u64> = sections.iter().flat_map(|(_, section)| tracepoints::ids(section)).collect();
    let mut lost = BTreeSet::new();
    for part in parts.iter().filter(|part| part.damage().is_some()) {
        let attrs = part.metadata.events.iter().map(|(_, event)| &event.attr);
        let ids = attrs.filter(|attr| attr.kind == event_type::TRACEPOINT).map(|attr| attr.config);
        let mut ids = ids.filter(|id| !known.contains(id)).peekable();
        if ids.peek().is_some() {
            warnings.push(format!(
                "{} lost the names and fields of its tracepoints, so they are shown by number: to get them \
                 back, merge it with a short, finished recording of the same events and boot",
                part.name
            ));
        }
        lost.extend(ids);
    }
    let stand_ins = (!lost.is_empty()).then(|| tracepoints::stand_ins(&lost, order));
    sections.extend(stand_ins.as_deref().map(|section| ("the repair", section)));

    let decode = |&(name, section)| {
        TracingData::decode(section, order)
            .with_context(|| format!("the tracepoint formats of {name} are damaged: report it separately"))
    };
    match sections.as_slice() {
        [] => {}
        [(_, only)] => features.set_bytes(FeatureId::TRACING_DATA, only),
        [first, others @ ..] => {
            let mut united = decode(first)?;
            for other in others {
                united.add(decode(other)?);
            }
            features.set(FeatureId::TRACING_DATA, |out| united.encode(out));
        }
    }
    Ok(())
}

/// Leaves out what perf would refuse in the pipe form, where sections are padded to whole words.
pub fn fit_for_pipe(features: &mut Features, warnings: &mut Vec<String>) {
    // perf takes whatever follows the end of an older, shorter topology for its newer fields.
    let would_be_misread = || {
        let mut fields = features.get(FeatureId::CPU_TOPOLOGY)?;
        let is_padded = !fields.rest().len().is_multiple_of(8);
        for _siblings in ["of cores", "of threads"] {
            (0..fields.u32()?).try_for_each(|_| fields.counted_string().map(drop))?;
        }
        let (available, online) = features.cpu_counts().unwrap_or_default();
        Some(is_padded && fields.rest().len() as u64 <= 8 * u64::from(available.max(online)))
    };
    if would_be_misread() == Some(true) {
        features.remove(FeatureId::CPU_TOPOLOGY);
        warnings
            .push("the CPU topology is too old for the pipe form: to keep it, name a file with -o".into());
    }
}
