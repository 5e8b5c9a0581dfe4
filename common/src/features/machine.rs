//! The sections that describe the recorded machine: its CPUs, memory and counters.

use super::{FeatureId, Features, list};
use crate::{Cursor, Words};

/// Which CPUs share a socket, a die or a core. Each entry is a list of CPUs, such as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuTopology<'a> {
    /// The CPUs of each socket.
    pub sockets: Vec<&'a [u8]>,
    /// The CPUs of each die. Old recordings have none.
    pub dies: Vec<&'a [u8]>,
    /// The CPUs of each core.
    pub threads: Vec<&'a [u8]>,
    /// One for each CPU. Old recordings have none.
    pub places: Vec<CpuPlace>,
}

/// Where a CPU lies. An offline one has -1 for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuPlace {
    /// The core's id within its socket.
    pub core: i32,
    /// The kernel's `physical_package_id`.
    pub socket: i32,
    /// `None` in recordings from before dies were stored.
    pub die: Option<i32>,
}

/// A NUMA node, at the time of recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumaNode<'a> {
    /// As in `/sys/devices/system/node/nodeN`.
    pub number: u32,
    /// All its memory, in KiB.
    pub total_kb: u64,
    /// Its unused memory, in KiB.
    pub free_kb: u64,
    /// A list such as `0-3,8`.
    pub cpus: &'a [u8],
}

/// One of the processor's caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache<'a> {
    /// 1 is the nearest to the core.
    pub level: u32,
    /// `Data`, `Instruction` or `Unified`.
    pub kind: &'a [u8],
    /// As sysfs has it, such as `32K`.
    pub size: &'a [u8],
    /// Those that share it, as a list such as `0-3,8`.
    pub cpus: &'a [u8],
}

/// Which blocks of physical memory each node has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryTopology<'a> {
    /// The bytes in each block.
    pub block_size: u64,
    /// One for each NUMA node.
    pub nodes: Vec<MemoryNode<'a>>,
}

/// The blocks of physical memory that one NUMA node has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryNode<'a> {
    /// As [`NumaNode::number`].
    pub number: u64,
    bitmap: Words<'a>,
}

impl MemoryNode<'_> {
    /// The numbers of its blocks, in rising order.
    pub fn blocks(&self) -> impl Iterator<Item = u64> {
        let bits_of = |(first, word): (u64, u64)| {
            (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| first + bit)
        };
        (0..).step_by(64).zip(self.bitmap.iter()).flat_map(bits_of)
    }
}

/// What a PMU's `caps` folder in sysfs held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PmuCapabilities<'a> {
    /// Its name in sysfs.
    pub pmu: &'a [u8],
    /// Names and values.
    pub entries: Vec<(&'a [u8], &'a [u8])>,
}

impl Features {
    /// The section has grown twice at its end, so the later parts may be absent.
    pub fn cpu_topology(&self) -> Option<CpuTopology<'_>> {
        let mut fields = self.get(FeatureId::CPU_TOPOLOGY)?;
        let sockets = list(&mut fields, Cursor::counted_string)?;
        let threads = list(&mut fields, Cursor::counted_string)?;
        let mut topology = CpuTopology { sockets, threads, ..CpuTopology::default() };
        let cpus = self.cpu_counts().map_or(0, |(available, _)| available);
        let place = |_| Some(CpuPlace { core: fields.i32()?, socket: fields.i32()?, die: None });
        topology.places = (0..cpus).map(place).collect::<Option<_>>().unwrap_or_default();
        if !topology.places.is_empty() {
            topology.dies = list(&mut fields, Cursor::counted_string).unwrap_or_default();
        }
        if !topology.dies.is_empty() {
            topology.places.iter_mut().for_each(|place| place.die = fields.i32());
        }
        Some(topology)
    }

    /// Decodes NUMA_TOPOLOGY.
    pub fn numa_nodes(&self) -> Option<Vec<NumaNode<'_>>> {
        list(&mut self.get(FeatureId::NUMA_TOPOLOGY)?, |fields| {
            let (number, total_kb, free_kb) = (fields.u32()?, fields.u64()?, fields.u64()?);
            Some(NumaNode { number, total_kb, free_kb, cpus: fields.counted_string()? })
        })
    }

    /// Decodes CACHE, if it is of version 1.
    pub fn caches(&self) -> Option<Vec<Cache<'_>>> {
        let mut fields = self.get(FeatureId::CACHE)?;
        fields.u32().filter(|&version| version == 1)?;
        list(&mut fields, |fields| {
            let (level, _line_size_sets_and_ways) = (fields.u32()?, fields.bytes(12)?);
            let (kind, size) = (fields.counted_string()?, fields.counted_string()?);
            Some(Cache { level, kind, size, cpus: fields.counted_string()? })
        })
    }

    /// Decodes MEM_TOPOLOGY, if it is of version 1.
    pub fn memory_topology(&self) -> Option<MemoryTopology<'_>> {
        let mut fields = self.get(FeatureId::MEM_TOPOLOGY)?;
        fields.u64().filter(|&version| version == 1)?;
        let (block_size, count) = (fields.u64()?, fields.u64()?);
        let node = |_| {
            let (number, _size, bits) = (fields.u64()?, fields.u64()?, fields.u64()?);
            Some(MemoryNode { number, bitmap: fields.words(bits.div_ceil(64))? })
        };
        Some(MemoryTopology { block_size, nodes: (0..count).map(node).collect::<Option<_>>()? })
    }

    /// Each PMU's number, which is the type of its events, and its name.
    pub fn pmu_mappings(&self) -> Option<Vec<(u32, &[u8])>> {
        list(&mut self.get(FeatureId::PMU_MAPPINGS)?, |fields| {
            Some((fields.u32()?, fields.counted_string()?))
        })
    }

    /// The PMU of each kind of core, and the list of its CPUs.
    pub fn hybrid_topology(&self) -> Option<Vec<(&[u8], &[u8])>> {
        string_pairs(&mut self.get(FeatureId::HYBRID_TOPOLOGY)?)
    }

    /// Decodes CPU_PMU_CAPS, which is about the PMU named `cpu`.
    pub fn cpu_pmu_capabilities(&self) -> Option<PmuCapabilities<'_>> {
        Some(PmuCapabilities { pmu: b"cpu", entries: string_pairs(&mut self.get(FeatureId::CPU_PMU_CAPS)?)? })
    }

    /// Those of the PMUs other than `cpu`.
    pub fn pmu_capabilities(&self) -> Option<Vec<PmuCapabilities<'_>>> {
        list(&mut self.get(FeatureId::PMU_CAPS)?, |fields| {
            Some(PmuCapabilities { entries: string_pairs(fields)?, pmu: fields.counted_string()? })
        })
    }
}

fn string_pairs<'a>(fields: &mut Cursor<'a>) -> Option<Vec<(&'a [u8], &'a [u8])>> {
    list(fields, |fields| Some((fields.counted_string()?, fields.counted_string()?)))
}
