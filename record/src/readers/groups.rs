//! Which CPUs share a reader, and where that reader runs.

use std::fs;

use perfpipe_common::Cpu;
use perfpipe_common::text::parse_cpu_list;

/// One thread copies far more than this many CPUs produce at usual rates, which leaves room for bursts.
const CPUS_PER_READER: usize = 8;
/// The most CPUs that Linux can be built for.
const MAX_CPUS: usize = 8192;
const WORD_BITS: usize = libc::c_ulong::BITS as usize;

/// The share of one reader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Whose rings it reads.
    pub cpus: Vec<Cpu>,
    /// Where it may run.
    pub affinity: Vec<Cpu>,
}

/// The default groups for this machine.
pub fn for_this_machine(cpus: &[Cpu]) -> Vec<Group> {
    by_node(cpus, &numa_nodes())
}

/// Splits each node's CPUs evenly. A reader may run anywhere on its node: that keeps its rings in local
/// memory, and lets the scheduler move it away from the CPUs that it measures.
fn by_node(cpus: &[Cpu], nodes: &[Vec<Cpu>]) -> Vec<Group> {
    let strays: Vec<Cpu> =
        cpus.iter().copied().filter(|cpu| !nodes.iter().any(|node| node.contains(cpu))).collect();
    let mut groups = Vec::new();
    for node in nodes.iter().chain([&strays]) {
        let members: Vec<Cpu> = cpus.iter().copied().filter(|cpu| node.contains(cpu)).collect();
        let readers = members.len().div_ceil(CPUS_PER_READER).max(1);
        let shares = members.chunks(members.len().div_ceil(readers).max(1));
        groups.extend(shares.map(|share| Group { cpus: share.to_vec(), affinity: node.clone() }));
    }
    groups
}

fn numa_nodes() -> Vec<Vec<Cpu>> {
    let list = |name: &str| {
        parse_cpu_list(&fs::read_to_string(format!("/sys/devices/system/node/{name}")).ok()?).ok()
    };
    let numbers = list("online").unwrap_or_default();
    numbers.iter().filter_map(|number| list(&format!("node{number}/cpulist"))).collect()
}

/// Keeps the calling thread on those of `cpus` that it is allowed to use. If there are none, it stays
/// where the user put the recorder.
pub fn pin_this_thread(cpus: &[Cpu]) {
    // libc's own set ends at 1,024 CPUs.
    let mut allowed = [0 as libc::c_ulong; MAX_CPUS / WORD_BITS];
    let mut wanted = allowed;
    // SAFETY: the kernel writes no more than the given size. On failure nothing counts as allowed.
    unsafe { libc::sched_getaffinity(0, size_of_val(&allowed), allowed.as_mut_ptr().cast()) };
    for cpu in cpus.iter().map(|cpu| cpu.0 as usize).filter(|&cpu| cpu < MAX_CPUS) {
        wanted[cpu / WORD_BITS] |= allowed[cpu / WORD_BITS] & 1 << (cpu % WORD_BITS);
    }
    // SAFETY: the kernel reads no more than the given size. It refuses an empty set, and changes nothing.
    unsafe { libc::sched_setaffinity(0, size_of_val(&wanted), wanted.as_ptr().cast()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(list: &str) -> Vec<Cpu> {
        parse_cpu_list(list).unwrap()
    }

    fn group(read: &str, affinity: &str) -> Group {
        Group { cpus: cpus(read), affinity: cpus(affinity) }
    }

    #[test]
    fn groups_are_even_and_stay_within_a_node() {
        let nodes = [cpus("0-4,10-14"), cpus(""), cpus("5-9,15-19")];
        let expected = [group("0-4", "0-4,10-14"), group("10-14", "0-4,10-14"), group("5-9", "5-9,15-19")];
        assert_eq!(by_node(&cpus("0-14"), &nodes), expected);
    }

    #[test]
    fn cpus_of_no_known_node_are_read_too() {
        assert_eq!(by_node(&cpus("0-1"), &[]), [group("0-1", "0-1")]);
        assert_eq!(by_node(&cpus("0-2047"), &[]).len(), 256);
    }

    #[test]
    fn pinning_narrows_and_never_widens() {
        let allowed = || {
            let set = rustix::thread::sched_getaffinity(None).unwrap();
            (0..1024).filter(|&cpu| set.is_set(cpu as usize)).map(Cpu).collect::<Vec<_>>()
        };
        let test = move || {
            let all = allowed();
            pin_this_thread(&[all[0], Cpu(60_000)]);
            assert_eq!(allowed(), all[..1]);
            pin_this_thread(&all[1..]);
            assert_eq!(allowed(), all[..1]);
        };
        std::thread::spawn(test).join().unwrap();
    }
}
