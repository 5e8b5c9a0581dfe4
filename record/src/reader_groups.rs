//! Which CPUs share a reader, and where that reader runs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::str::FromStr;

use perfpipe_common::Cpu;
use perfpipe_common::text::parse_cpu_list;

/// One thread copies far more than this many CPUs produce at usual rates, which leaves room for bursts.
const CPUS_PER_READER: usize = 8;
/// The most CPUs that Linux can be built for.
const MAX_CPUS: usize = 8192;
const WORD_BITS: usize = libc::c_ulong::BITS as usize;

/// The share of one reader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// Whose rings it reads.
    pub cpus: Vec<Cpu>,
    /// Where it may run.
    pub affinity: Vec<Cpu>,
}

/// The value of `--threads`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Threads {
    #[default]
    Usual,
    Cpu,
    Core,
    Package,
    Numa,
    Chosen(Vec<Group>),
}

impl FromStr for Threads {
    type Err = String;

    fn from_str(text: &str) -> Result<Threads, String> {
        let group = |text: &str| {
            let (cpus, affinity) = text.split_once('/')?;
            let list = |text| parse_cpu_list(text).ok().filter(|cpus| !cpus.is_empty());
            Some(Group { cpus: list(cpus)?, affinity: list(affinity)? })
        };
        let groups: Vec<Group> = match text.trim().to_ascii_lowercase().as_str() {
            "" | "cpu" => return Ok(Threads::Cpu),
            "core" => return Ok(Threads::Core),
            "package" => return Ok(Threads::Package),
            "numa" => return Ok(Threads::Numa),
            _ => (text.split(':').map(group).collect::<Option<_>>())
                .ok_or("write cpu, core, package, numa, or lists of CPUs as in 0-3/3:4-7/7")?,
        };
        let mut seen = BTreeSet::new();
        match groups.iter().flat_map(|group| &group.cpus).find(|&&cpu| !seen.insert(cpu)) {
            Some(cpu) => Err(format!("CPU {cpu} is read by two threads: name it before one slash only")),
            None => Ok(Threads::Chosen(groups)),
        }
    }
}

impl Threads {
    /// The CPUs that the user wrote out.
    pub fn named(&self) -> impl Iterator<Item = Cpu> {
        let groups = if let Threads::Chosen(groups) = self { groups.as_slice() } else { &[] };
        groups.iter().flat_map(|group| group.cpus.iter().chain(&group.affinity)).copied()
    }

    /// `cpus` are those that have rings, sorted. Any that the choice leaves out get the usual readers, or
    /// their records would be lost. `system` is `/sys/devices/system`. With `unwinds`, each CPU gets one, which
    /// is less likely to starve, and can read a runtime on that CPU.
    pub fn groups(&self, cpus: &[Cpu], system: &Path, unwinds: bool) -> Vec<Group> {
        let list = |name: &str| parse_cpu_list(&fs::read_to_string(system.join(name)).ok()?).ok();
        let numbers = list("node/online").unwrap_or_default();
        let nodes: Vec<_> =
            numbers.iter().filter_map(|number| list(&format!("node/node{number}/cpulist"))).collect();
        let own = |cpus: Vec<Cpu>| Group { affinity: cpus.clone(), cpus };
        let siblings = |name: &str| {
            let lists =
                cpus.iter().filter_map(|cpu| list(&format!("cpu/cpu{cpu}/topology/{name}_siblings_list")));
            lists.collect::<BTreeSet<_>>().into_iter().map(own).collect()
        };
        let mut groups: Vec<Group> = match self {
            Threads::Usual => Vec::new(),
            Threads::Cpu => cpus.iter().map(|&cpu| own(vec![cpu])).collect(),
            Threads::Core => siblings("thread"),
            Threads::Package => siblings("core"),
            Threads::Numa => nodes.iter().cloned().map(own).collect(),
            Threads::Chosen(groups) => groups.clone(),
        };
        let mut left: BTreeSet<Cpu> = cpus.iter().copied().collect();
        groups.iter_mut().for_each(|group| group.cpus.retain(|cpu| left.remove(cpu)));
        groups.retain(|group| !group.cpus.is_empty());
        let per_reader = if unwinds { 1 } else { CPUS_PER_READER };
        groups.extend(by_node(&left.into_iter().collect::<Vec<_>>(), &nodes, per_reader));
        groups
    }
}

/// Splits each node's CPUs evenly. A reader may run anywhere on its node: that keeps its rings in local
/// memory, and lets the scheduler move it away from the CPUs that it measures.
fn by_node(cpus: &[Cpu], nodes: &[Vec<Cpu>], cpus_per_reader: usize) -> Vec<Group> {
    let strays: Vec<Cpu> = cpus
        .iter()
        .copied()
        .filter(|cpu| !nodes.iter().any(|node| node.binary_search(cpu).is_ok()))
        .collect();
    let mut groups = Vec::new();
    for node in nodes.iter().chain([&strays]) {
        let members: Vec<Cpu> = cpus.iter().copied().filter(|cpu| node.binary_search(cpu).is_ok()).collect();
        let readers = members.len().div_ceil(cpus_per_reader).max(1);
        let shares = members.chunks(members.len().div_ceil(readers).max(1));
        groups.extend(shares.map(|share| Group { cpus: share.to_vec(), affinity: node.clone() }));
    }
    groups
}

/// Keeps the calling thread on those of `cpus` that it is allowed to use. If there are none, it stays
/// where the user put the recorder. Gives the CPUs that it may run on now.
pub fn pin_this_thread(cpus: &[Cpu]) -> Vec<Cpu> {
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
    let mask = if wanted.iter().any(|&word| word != 0) { wanted } else { allowed };
    (0..MAX_CPUS)
        .filter(|cpu| mask[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 != 0)
        .map(|cpu| Cpu(cpu as u32))
        .collect()
}

#[cfg(test)]
mod tests {
    use perfpipe_common::text::format_cpu_list;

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
        assert_eq!(by_node(&cpus("0-14"), &nodes, CPUS_PER_READER), expected);
    }

    #[test]
    fn cpus_of_no_known_node_are_read_too() {
        assert_eq!(by_node(&cpus("0-1"), &[], CPUS_PER_READER), [group("0-1", "0-1")]);
        assert_eq!(by_node(&cpus("0-2047"), &[], CPUS_PER_READER).len(), 256);
    }

    #[test]
    fn each_choice_follows_the_topology_and_leaves_no_ring_unread() {
        // Two packages that are a node each, with two cores of two threads. CPU 5 is offline.
        let system = tempfile::tempdir().unwrap();
        let write = |name: String, list: String| {
            fs::create_dir_all(system.path().join(&name).parent().unwrap()).unwrap();
            fs::write(system.path().join(name), list + "\n").unwrap();
        };
        write("node/online".into(), "0-1".into());
        let online = cpus("0-4,6-7");
        for Cpu(cpu) in &online {
            let alike = |size| {
                format_cpu_list(
                    &online.iter().copied().filter(|other| other.0 / size == cpu / size).collect::<Vec<_>>(),
                )
            };
            write(format!("cpu/cpu{cpu}/topology/thread_siblings_list"), alike(2));
            write(format!("cpu/cpu{cpu}/topology/core_siblings_list"), alike(4));
            write(format!("node/node{}/cpulist", cpu / 4), alike(4));
        }
        let groups = |spec: &str| {
            let groups = spec.parse::<Threads>().unwrap().groups(&online, system.path(), false);
            groups
                .iter()
                .map(|group| format_cpu_list(&group.cpus) + "/" + &format_cpu_list(&group.affinity))
                .collect::<Vec<_>>()
                .join(":")
        };
        assert_eq!(groups("CPU"), "0/0:1/1:2/2:3/3:4/4:6/6:7/7");
        assert_eq!(Threads::Usual.groups(&online, system.path(), true)[4], group("4", "4,6-7"));
        assert_eq!(groups("core"), "0-1/0-1:2-3/2-3:4/4:6-7/6-7");
        assert_eq!([groups("package"), groups("numa")], ["0-3/0-3:4,6-7/4,6-7"; 2]);
        assert_eq!(groups("0,2-5/7:9/9"), "0,2-4/7:1/0-3:6-7/4,6-7");
        assert!(["0-3", "0/", "cores", "0-1/0:1/1"].iter().all(|bad| bad.parse::<Threads>().is_err()));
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
            assert_eq!(pin_this_thread(&all[1..]), all[..1]);
            assert_eq!(allowed(), all[..1]);
        };
        std::thread::spawn(test).join().unwrap();
    }
}
