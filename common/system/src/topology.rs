//! Where each CPU of this machine lies: in which core, die, socket and node.

use std::collections::BTreeMap;
use std::fs;

use perfpipe_common::text::{format_cpu_list, parse_cpu_list};
use perfpipe_common::{Cpu, Encoder, FeatureId, Features};

const FOLDER: &str = "/sys/devices/system";

fn text(path: &str) -> Option<String> {
    Some(fs::read_to_string(format!("{FOLDER}/{path}")).ok()?.trim().to_owned())
}

fn list(path: &str) -> Vec<Cpu> {
    text(path).and_then(|list| parse_cpu_list(&list).ok()).unwrap_or_default()
}

/// Sorted.
pub fn online() -> Vec<Cpu> {
    list("cpu/online")
}

/// A number such as `cluster_id`. It is 0 where the machine has no such level.
pub fn id(cpu: Cpu, name: &str) -> i32 {
    text(&format!("cpu/cpu{cpu}/topology/{name}")).and_then(|text| text.parse().ok()).unwrap_or(0).max(0)
}

/// Its socket, its die and its core.
pub fn place(cpu: Cpu) -> [i32; 3] {
    ["physical_package_id", "die_id", "core_id"].map(|name| id(cpu, name))
}

/// The level and the id of the CPU's cache of that level, or of its largest.
pub fn cache(cpu: Cpu, level: Option<i32>) -> Option<[i32; 2]> {
    let of_index = |index: u32| {
        let path = |name: &str| format!("cpu/cpu{cpu}/cache/index{index}/{name}");
        Some([text(&path("level"))?.parse().ok()?, list(&path("shared_cpu_list")).first()?.0 as i32])
    };
    (0..).map_while(of_index).filter(|cache| level.is_none_or(|level| level == cache[0])).max()
}

/// The CPUs of each NUMA node.
pub fn nodes() -> BTreeMap<u32, Vec<Cpu>> {
    list("node/online")
        .into_iter()
        .map(|Cpu(node)| (node, list(&format!("node/node{node}/cpulist"))))
        .collect()
}

/// Adds the sections that say all this.
pub(crate) fn describe(features: &mut Features) {
    let (Some(last), online) = (list("cpu/present").pop(), online()) else { return };
    features.set(FeatureId::NRCPUS, |out| _ = out.u32(last.0 + 1).u32(online.len() as u32));
    let places = BTreeMap::from_iter(online.into_iter().map(|cpu| (cpu, place(cpu))));
    let siblings = |depth: usize, out: &mut Encoder<'_>| {
        let mut groups: BTreeMap<&[i32], Vec<Cpu>> = BTreeMap::new();
        places.iter().for_each(|(&cpu, place)| groups.entry(&place[..depth]).or_default().push(cpu));
        out.u32(groups.len() as u32);
        // perf tells where these strings end by assuming its own padding, to 64 bytes.
        for mut list in groups.values().map(|cpus| format_cpu_list(cpus).into_bytes()) {
            list.resize((list.len() + 1).next_multiple_of(64), 0);
            out.u32(list.len() as u32).bytes(&list);
        }
    };
    let every_place =
        || (0..=last.0).map(|cpu| places.get(&Cpu(cpu)).unwrap_or(&[-1; 3]).map(i32::cast_unsigned));
    features.set(FeatureId::CPU_TOPOLOGY, |out| {
        siblings(1, out);
        siblings(3, out);
        every_place().for_each(|[socket, _, core]| _ = out.u32(core).u32(socket));
        siblings(2, out);
        every_place().for_each(|[_, die, _]| _ = out.u32(die));
    });
    let nodes = nodes();
    if !nodes.is_empty() {
        features.set(FeatureId::NUMA_TOPOLOGY, |out| {
            out.u32(nodes.len() as u32);
            for (&node, cpus) in &nodes {
                let memory = text(&format!("node/node{node}/meminfo")).unwrap_or_default();
                let kilobytes = |label| memory.split_once(label)?.1.split_whitespace().next()?.parse().ok();
                let [total, free] = ["MemTotal:", "MemFree:"].map(|label| kilobytes(label).unwrap_or(0));
                out.u32(node).u64(total).u64(free).counted_string(format_cpu_list(cpus).as_bytes());
            }
        });
    }
}
