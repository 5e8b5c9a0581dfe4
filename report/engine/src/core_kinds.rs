//! Where the user asked for one event, there is one for each kind of core, and for each function of a probed name.

use perfpipe_common::abi::event_type;
use perfpipe_common::text::printable;
use perfpipe_common::{Event, EventIndex, EventTable};

use crate::frames::EventSummary;

/// How the kernel's names for the PMUs of cores begin, on Intel's, Arm's and Apple's processors.
const CORE_PMUS: [&str; 3] = ["cpu_", "armv", "apple_"];

/// The events that count one thing in different places. By default, there are none.
#[derive(Clone, Debug, Default)]
pub struct JoinedEvents(Vec<Joint>);

#[derive(Clone, Debug)]
struct Joint {
    /// Without a kind of core.
    name: String,
    /// Each with its kind. The first stands for all.
    members: Vec<(EventIndex, String)>,
}

impl JoinedEvents {
    /// It goes by their names, which are all that a stored profile has.
    pub fn of(events: &EventTable) -> JoinedEvents {
        let (mut joints, mut others) = (Vec::<Joint>::new(), Vec::new());
        for (index, event) in events.iter().filter(|(_, event)| !event.attr.is_dummy()) {
            let name = printable(&event.name()).into_owned();
            let in_attr = || Some((kind_in_attr(event).or_else(|| place_of_probe(event))?, name.clone()));
            let Some((kind, name)) = split(&name).or_else(in_attr) else {
                others.push((index, name));
                continue;
            };
            // An event that was asked for twice must not count twice.
            let has_room = |joint: &&mut Joint| {
                is_same(&joint.name, &name) && joint.members.iter().all(|member| member.1 != kind)
            };
            match joints.iter_mut().find(has_room) {
                Some(joint) => joint.members.push((index, kind)),
                None => joints.push(Joint { name, members: vec![(index, kind)] }),
            }
        }
        joints.retain(|joint| joint.members.len() > 1);
        // In a sum, those are from hosts with one kind of core.
        for joint in &mut joints {
            let same = others.iter().position(|(_, name)| is_same(name, &joint.name));
            joint.members.extend(same.map(|position| (others.remove(position).0, String::new())));
        }
        JoinedEvents(joints)
    }

    /// The event that stands for this one.
    #[inline]
    pub fn leader(&self, event: EventIndex) -> EventIndex {
        let joint = self.0.iter().find(|joint| joint.members.iter().any(|member| member.0 == event));
        joint.map_or(event, |joint| joint.members[0].0)
    }

    /// Each event that stands for several, with their common name.
    pub fn leaders(&self) -> impl Iterator<Item = (EventIndex, &str)> {
        self.0.iter().map(|joint| (joint.members[0].0, joint.name.as_str()))
    }

    /// Gives each leader the figures of all that it stands for, and hides the others.
    pub fn add_up(&self, events: &mut [EventSummary]) {
        for Joint { name, members } in &self.0 {
            let mut sum = EventSummary { name: name.clone(), ..EventSummary::default() };
            let mut sampled = Vec::new();
            for (index, _) in members {
                let event = &mut events[index.0 as usize];
                sampled.extend((event.total.samples > 0).then(|| event.name.clone()));
                sum.total += std::mem::take(&mut event.total);
                sum.lost = sum.lost.saturating_add(std::mem::take(&mut event.lost));
                event.is_hidden = true;
            }
            if let [only] = &sampled[..] {
                sum.name.clone_from(only);
            }
            events[members[0].0.0 as usize] = sum;
        }
    }
}

/// `cycles:u` for `cpu_atom/cycles/u`. Any other name stays as it is.
pub fn without_kind_of_core(name: &str) -> String {
    split(name).map_or_else(|| name.to_owned(), |(_, name)| name)
}

/// The kind of core, and the name without it. A raw code means something else to each kind, so it has none.
fn split(name: &str) -> Option<(String, String)> {
    let (pmu, rest) =
        name.split_once('/').filter(|(pmu, _)| CORE_PMUS.iter().any(|start| pmu.starts_with(start)))?;
    let (terms, modifiers) = rest.rsplit_once('/')?;
    let (event, terms) = terms.split_once(',').unwrap_or((terms, ""));
    let is_code = |code: &str| u64::from_str_radix(code.trim_start_matches("0x"), 16).is_ok();
    if event.contains('=') || event.strip_prefix('r').is_some_and(is_code) {
        return None;
    }
    let name = match (terms, modifiers.trim_start_matches(':')) {
        ("", "") => event.to_owned(),
        ("", modifiers) => format!("{event}:{modifiers}"),
        (terms, modifiers) => format!("{event}/{terms}/{modifiers}"),
    };
    Some((pmu.to_owned(), name))
}

/// For an event that its user has named. The upper half of a generic event's config is its PMU.
fn kind_in_attr(event: &Event) -> Option<String> {
    let is_generic = matches!(event.attr.kind, event_type::HARDWARE | event_type::HW_CACHE);
    Some(event.attr.config >> 32).filter(|&pmu| is_generic && pmu != 0).map(|pmu| pmu.to_string())
}

/// The PMUs of probes have no fixed number, and the offset of the function in their third config.
fn place_of_probe(event: &Event) -> Option<String> {
    (event.attr.kind > event_type::BREAKPOINT && event.attr.config2 != 0)
        .then(|| event.attr.config2.to_string())
}

/// Each kind of core is as precise as it can be.
fn is_same(one: &str, other: &str) -> bool {
    let key = |name: &str| {
        let (stem, modifiers) = name.rsplit_once([':', '/']).unwrap_or((name, ""));
        let are_modifiers = modifiers.chars().all(|letter| "ukhIGHpPSDWe".contains(letter));
        (
            stem.to_owned(),
            if are_modifiers { modifiers.replace(['p', 'P'], "") } else { modifiers.to_owned() },
        )
    };
    key(one) == key(other)
}
