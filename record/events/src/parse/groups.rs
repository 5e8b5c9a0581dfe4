//! Forms the groups that the kernel can take from those that were written.

use perfpipe_common::{Cpu, EventIndex};

use super::next_mention;
use crate::catalog::Catalog;
use crate::spec::{EventSpec, Membership, Mention, Origin};

/// The configs of Intel's counter of slots, and of the shares of them that it gives with each reading.
const SLOTS: u64 = 0x400;
const SHARES: std::ops::RangeInclusive<u64> = 0x8000..=0x8700;

/// A group cannot span PMUs of hardware, so each gets one. The events that fit any join them all.
pub fn add(name: &str, events: Vec<EventSpec>, specs: &mut Vec<EventSpec>) {
    fn pmu(spec: &EventSpec) -> Option<(&Vec<Cpu>, Option<u32>)> {
        Some((spec.counter.cpus.as_ref()?, spec.is_uncore().then_some(spec.counter.kind)))
    }
    let (times, events): (Vec<_>, Vec<_>) = events.into_iter().partition(|spec| spec.time().is_some());
    let mut pmus = Vec::new();
    for own in events.iter().filter_map(pmu) {
        if !pmus.contains(&own) {
            pmus.push(own);
        }
    }
    for &wanted in &pmus {
        push(
            name,
            events.iter().filter(|spec| pmu(spec).is_none_or(|own| own == wanted)).cloned().collect(),
            specs,
        );
    }
    if pmus.is_empty() {
        push(name, events, specs);
    }
    specs.extend(times);
}

fn push(name: &str, mut group: Vec<EventSpec>, specs: &mut Vec<EventSpec>) {
    let (leader, cpus) =
        (EventIndex(specs.len() as u32), group.iter().find_map(|spec| spec.counter.cpus.clone()));
    for spec in &mut group {
        (spec.membership, spec.counter.cpus) = (Membership::Member(leader), cpus.clone());
    }
    match &mut group[..] {
        [] => {}
        [only] => only.membership = Membership::Alone,
        [first, ..] => first.membership = Membership::Leader(name.to_owned()),
    }
    specs.extend(group);
}

/// The kernel counts events such as `topdown-retiring` only in a group that `slots` leads. So they are moved to one.
pub fn lead_with_slots(catalog: &Catalog, specs: Vec<EventSpec>) -> Vec<EventSpec> {
    let may_be_share = |spec: &EventSpec| {
        let config = spec.counter.configs[0];
        spec.counter.origin == Origin::Core && SHARES.contains(&config) && config & 0xff == 0
    };
    let has_shares = specs.iter().any(may_be_share);
    let Some(pmu) = catalog.pmus.iter().find(|pmu| has_shares && pmu.is_core && pmu.alias("slots").is_some())
    else {
        return specs;
    };
    let is_share = |spec: &EventSpec| spec.counter.kind == pmu.kind && may_be_share(spec);
    let is_slots = |spec: &EventSpec| spec.counter.kind == pmu.kind && spec.counter.configs[0] == SLOTS;
    let mut groups = split(&specs);
    let first = groups.iter().position(|group| group.iter().any(is_share)).unwrap_or(0);
    let without_slots = groups.iter_mut().filter(|group| !group.iter().any(is_slots));
    let strays = Vec::from_iter(
        without_slots.flat_map(|group| Vec::from_iter(group.extract_if(.., |spec| is_share(spec)))),
    );
    if let Some(group) = groups.iter_mut().find(|group| group.iter().any(is_slots)) {
        group.extend(strays);
    } else if let Some(share) = strays.first() {
        let text =
            if share.base_name.contains('/') { format!("{}/slots/", pmu.name) } else { "slots".to_owned() };
        let mention = Mention { number: next_mention(&specs), text };
        let mut slots = EventSpec {
            base_name: mention.text.clone(),
            mention,
            overrides: Default::default(),
            ..share.clone()
        };
        slots.counter.configs[0] = SLOTS;
        groups.insert(first, [slots].into_iter().chain(strays).collect());
    }
    groups
        .iter_mut()
        .filter(|group| group.iter().any(is_share))
        .for_each(|group| group.sort_by_key(|spec| !is_slots(spec)));
    join(groups)
}

/// Keeps or drops each group as a whole.
pub fn retain(specs: &mut Vec<EventSpec>, is_kept: impl Fn(&EventSpec) -> bool) {
    *specs = join(split(specs).into_iter().filter(|group| group.iter().all(&is_kept)));
}

fn split(specs: &[EventSpec]) -> Vec<Vec<EventSpec>> {
    specs.chunk_by(|_, next| next.leader().is_some()).map(<[_]>::to_vec).collect()
}

fn join(groups: impl IntoIterator<Item = Vec<EventSpec>>) -> Vec<EventSpec> {
    let mut specs = Vec::new();
    for group in groups {
        let name = |spec: &EventSpec| {
            if let Membership::Leader(name) = &spec.membership { Some(name.clone()) } else { None }
        };
        push(&group.iter().find_map(name).unwrap_or_default(), group, &mut specs);
    }
    specs
}
