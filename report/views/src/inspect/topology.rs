//! The header's lines about CPUs, caches and memory, which grow with the machine.

use perfpipe_common::features::{Cache, CpuPlace, CpuTopology, MemoryTopology, NumaNode};
use perfpipe_common::text::printable;
use perfpipe_common::{FeatureId as F, Features};

use super::hardware::with_unit;
use super::ranges;

/// Whether a section is shown only on request.
pub fn is_long(id: F) -> bool {
    matches!(id, F::CPU_TOPOLOGY | F::NUMA_TOPOLOGY | F::CACHE | F::MEM_TOPOLOGY | F::HYBRID_TOPOLOGY)
}

/// `None` if the section cannot be decoded. A section about something else has no lines.
pub fn lines(id: F, features: &Features) -> Option<Vec<String>> {
    let mut lines = Vec::new();
    match id {
        F::CPU_TOPOLOGY => cpus(&features.cpu_topology()?, &mut lines),
        F::NUMA_TOPOLOGY => {
            for NumaNode { number, total_kb, free_kb, cpus } in features.numa_nodes()? {
                lines.push(format!("node{number} meminfo  : total = {total_kb} kB, free = {free_kb} kB"));
                lines.push(format!("node{number} cpu list : {}", printable(cpus)));
            }
        }
        F::CACHE => {
            lines.push("CPU cache info:".to_owned());
            for Cache { level, kind, size, cpus } in features.caches()? {
                let [kind, size, cpus] = [kind, size, cpus].map(printable);
                lines.push(format!(" L{level} {kind:<15} {size:>8} [{cpus}]"));
            }
        }
        F::MEM_TOPOLOGY => {
            let MemoryTopology { block_size, nodes } = features.memory_topology()?;
            lines.push(format!("memory nodes (nr {}, block size {block_size:#x}):", nodes.len()));
            for node in nodes {
                let bytes = block_size.saturating_mul(node.blocks().count() as u64);
                let size = with_unit(bytes, 2).unwrap_or_else(|| format!("{bytes}B"));
                lines.push(format!(" {:3} [{size}]: {}", node.number, ranges(node.blocks())));
            }
        }
        F::HYBRID_TOPOLOGY => {
            lines.push("hybrid cpu system:".to_owned());
            for (pmu, cpus) in features.hybrid_topology()? {
                lines.push(format!("{} cpu list : {}", printable(pmu), printable(cpus)));
            }
        }
        _ => {}
    }
    Some(lines)
}

fn cpus(topology: &CpuTopology<'_>, lines: &mut Vec<String>) {
    for (level, lists) in
        [("sockets", &topology.sockets), ("dies", &topology.dies), ("threads", &topology.threads)]
    {
        lines.extend(lists.iter().map(|cpus| format!("sibling {level:<7} : {}", printable(cpus))));
    }
    if topology.places.is_empty() {
        lines.push("Core ID and Socket ID information is not available".to_owned());
    }
    for (cpu, CpuPlace { core, socket, die }) in topology.places.iter().enumerate() {
        let die = die.map(|die| format!(" Die ID {die},")).unwrap_or_default();
        lines.push(format!("CPU {cpu}: Core ID {core},{die} Socket ID {socket}"));
    }
}
