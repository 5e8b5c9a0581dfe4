//! What the recorded machine, and never the one that reads the recording, says about its memory.

use foldhash::HashMap;
use perfpipe_common::text::parse_cpu_list;
use perfpipe_common::tracepoints::{Tracepoint, Tracepoints, TracingData};
use perfpipe_common::{Cpu, FeatureId, Metadata};
use serde::Serialize;

/// In the order of the summary's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MigrateType {
    Unmovable,
    Reclaimable,
    Movable,
    Reserved,
    CmaOrIsolated,
}

pub struct Machine {
    pub page_size: u64,
    /// The format of `kmem:mm_page_alloc`.
    pub page_format: Option<Tracepoint>,
    nodes: HashMap<Cpu, u32>,
    /// Linux 4.4 swapped the numbers of movable and reclaimable pages.
    has_old_migrate_types: bool,
}

impl Machine {
    pub fn of(metadata: &Metadata) -> Machine {
        let features = &metadata.features;
        let tracing = features.get(FeatureId::TRACING_DATA);
        let tracing = tracing.and_then(|section| TracingData::decode(section.rest(), metadata.order()));
        let tracepoints = Tracepoints::of(metadata);
        let mut formats = metadata.events.iter().filter_map(|(_, event)| tracepoints.get(&event.attr));
        let mut nodes = HashMap::default();
        for node in features.numa_nodes().unwrap_or_default() {
            let cpus = parse_cpu_list(&String::from_utf8_lossy(node.cpus)).unwrap_or_default();
            nodes.extend(cpus.into_iter().map(|cpu| (cpu, node.number)));
        }
        let release = String::from_utf8_lossy(features.string(FeatureId::OSRELEASE).unwrap_or_default());
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map_while(|word| word.parse::<u32>().ok());
        Machine {
            page_size: tracing.map_or(0, |tracing| tracing.page_size.into()),
            page_format: formats
                .find(|format| format.system == "kmem" && format.name == "mm_page_alloc")
                .cloned(),
            nodes,
            has_old_migrate_types: numbers.next().zip(numbers.next()).is_some_and(|version| version < (4, 4)),
        }
    }

    pub fn node_of(&self, cpu: Option<Cpu>) -> Option<u32> {
        self.nodes.get(&cpu?).copied()
    }

    pub fn migrate_type(&self, number: u8) -> MigrateType {
        match (number, self.has_old_migrate_types) {
            (0, _) => MigrateType::Unmovable,
            (1, false) | (2, true) => MigrateType::Movable,
            (1 | 2, _) => MigrateType::Reclaimable,
            (3, _) => MigrateType::Reserved,
            _ => MigrateType::CmaOrIsolated,
        }
    }

    /// Whether pages go by their frame numbers.
    pub fn has_frame_numbers(&self) -> bool {
        self.page_format.as_ref().is_none_or(|format| format.field("page").is_none())
    }
}
