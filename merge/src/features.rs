//! Unites the feature sections of the parts.

use anyhow::{Context, Result};
use foldhash::HashMap;
use perfpipe_common::abi::event_type;
use perfpipe_common::features::Group;
use perfpipe_common::text::printable;
use perfpipe_common::{BuildId, FeatureId, Features};

use crate::part::Part;
use crate::survey::Span;
use crate::tracing_data::TracingData;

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

fn unite_tracing_data(parts: &[&Part], features: &mut Features, warnings: &mut Vec<String>) -> Result<()> {
    let mut sections: Vec<(&str, &[u8])> = Vec::new();
    for part in parts {
        let mut attrs = part.metadata.events.iter().map(|(_, event)| &event.attr);
        match part.metadata.features.get(FeatureId::TRACING_DATA) {
            Some(section) => sections.push((&part.name, section.rest())),
            None if part.damage().is_some() && attrs.any(|attr| attr.kind == event_type::TRACEPOINT) => {
                warnings.push(format!(
                    "{} lost the formats of its tracepoints, which perf needs: merge it with a short, \
                     finished recording of the same events",
                    part.name
                ));
            }
            None => {}
        }
    }
    sections.dedup_by_key(|(_, section)| *section);
    let order = features.order();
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
