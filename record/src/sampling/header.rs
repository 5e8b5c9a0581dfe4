//! What a recording's header says about its events, besides their attrs and names.

use perfpipe_common::abi::{AttrFlags, SampleFormat};
use perfpipe_common::features::Group;
use perfpipe_common::{Event, EventIndex, FeatureId, Metadata};
use perfpipe_events::{EventSpec, Membership};

use super::request::{Method, Request};

/// perf's name for a group that has none.
const UNNAMED_GROUP: &str = "{anon_group}";

impl Request {
    /// Adds the sections about the events. `metadata` holds them as they were opened.
    pub fn describe(&self, Metadata { events, features }: &mut Metadata) {
        self.sections.iter().for_each(|(id, section)| features.set_bytes(id, section));
        // It turns readers from samples to branches, so it is not for branches that stand for a call chain.
        let profiles_branches = |(spec, event): (&EventSpec, &Event)| {
            event.attr.sample_type.contains(SampleFormat::BRANCH_STACK)
                && !self.call_graph_of(spec).is_some_and(|call_graph| call_graph.method == Method::Branches)
        };
        if self.events.iter().zip(events.as_slice()).any(profiles_branches) {
            features.set_bytes(FeatureId::BRANCH_STACK, &[]);
        }
        let mut groups: Vec<Group> = Vec::new();
        for (spec, (index, event)) in self.events.iter().zip(events.iter()) {
            match (&spec.membership, groups.last_mut()) {
                (Membership::Leader(name), _) => {
                    let name = if name.is_empty() { UNNAMED_GROUP } else { name };
                    groups.push(Group { name: name.into(), leader: index, members: 1 });
                }
                // The members of a weak group that was broken up wait to be enabled themselves.
                (Membership::Member(_), Some(group)) if !event.attr.flags.contains(AttrFlags::DISABLED) => {
                    group.members += 1;
                }
                _ => {}
            }
        }
        groups.retain(|group| group.members > 1);
        if !groups.is_empty() {
            // perf 6.1 reads past its list of groups for every event after the last leader, and may crash.
            let last = EventIndex(events.len() as u32 - 1);
            groups.push(Group { name: UNNAMED_GROUP.into(), leader: last, members: 1 });
            features.set_groups(&groups);
        }
    }
}
