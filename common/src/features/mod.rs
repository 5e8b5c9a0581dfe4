//! Feature sections: what a recording says about its host and about itself.

mod machine;
mod session;

use std::collections::BTreeMap;

pub use machine::{Cache, CpuPlace, CpuTopology, MemoryNode, MemoryTopology, NumaNode, PmuCapabilities};
pub use session::{BpfProgram, ClockReference, Compression};

use crate::{BuildIdEntry, ByteOrder, Cursor, Encoder, EventIndex, FileOffset, Records, Timestamp};

/// The bit of a feature in the file header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeatureId(pub u8);

#[expect(missing_docs, reason = "they are perf's HEADER_*")]
impl FeatureId {
    pub const TRACING_DATA: Self = Self(1);
    pub const BUILD_ID: Self = Self(2);
    pub const HOSTNAME: Self = Self(3);
    pub const OSRELEASE: Self = Self(4);
    pub const VERSION: Self = Self(5);
    pub const ARCH: Self = Self(6);
    pub const NRCPUS: Self = Self(7);
    pub const CPUDESC: Self = Self(8);
    pub const CPUID: Self = Self(9);
    pub const TOTAL_MEM: Self = Self(10);
    pub const CMDLINE: Self = Self(11);
    pub const EVENT_DESC: Self = Self(12);
    pub const CPU_TOPOLOGY: Self = Self(13);
    pub const NUMA_TOPOLOGY: Self = Self(14);
    pub const BRANCH_STACK: Self = Self(15);
    pub const PMU_MAPPINGS: Self = Self(16);
    pub const GROUP_DESC: Self = Self(17);
    pub const AUXTRACE: Self = Self(18);
    pub const STAT: Self = Self(19);
    pub const CACHE: Self = Self(20);
    pub const SAMPLE_TIME: Self = Self(21);
    pub const MEM_TOPOLOGY: Self = Self(22);
    pub const CLOCKID: Self = Self(23);
    pub const DIR_FORMAT: Self = Self(24);
    pub const BPF_PROG_INFO: Self = Self(25);
    pub const BPF_BTF: Self = Self(26);
    pub const COMPRESSED: Self = Self(27);
    pub const CPU_PMU_CAPS: Self = Self(28);
    pub const CLOCK_DATA: Self = Self(29);
    pub const HYBRID_TOPOLOGY: Self = Self(30);
    pub const PMU_CAPS: Self = Self(31);
    pub const E_MACHINE: Self = Self(33);
    pub const CLN_SIZE: Self = Self(34);
    /// perf 6 ends a pipe's features with an empty one of this number, and refuses any above it.
    pub(crate) const PIPE_END: Self = Self(32);
    /// The sections that only hiperf writes.
    pub(crate) const HIPERF: std::ops::Range<Self> = Self(192)..Self(208);
}

/// A count of 32 bits, and then that many items.
fn list<'a, T>(fields: &mut Cursor<'a>, item: impl Fn(&mut Cursor<'a>) -> Option<T>) -> Option<Vec<T>> {
    (0..fields.u32()?).map(|_| item(fields)).collect()
}

/// Events that were scheduled onto the counters together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// `{anon_group}` if the user gave none.
    pub name: Vec<u8>,
    /// The first of its events.
    pub leader: EventIndex,
    /// The leader, and the events that follow it in the table.
    pub members: u32,
}

/// The feature sections of a recording, kept as bytes so that unknown ones pass through.
/// A getter gives nothing for a section that is absent or damaged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    order: ByteOrder,
    sections: BTreeMap<FeatureId, Vec<u8>>,
}

impl Features {
    /// None yet, for a recording of this byte order.
    pub fn new(order: ByteOrder) -> Features {
        Features { order, sections: BTreeMap::new() }
    }

    /// The byte order of every section.
    pub fn order(&self) -> ByteOrder {
        self.order
    }

    /// Each section's bytes, by rising id.
    pub fn iter(&self) -> impl Iterator<Item = (FeatureId, &[u8])> {
        self.sections.iter().map(|(&id, bytes)| (id, bytes.as_slice()))
    }

    /// A cursor at the start of a section.
    pub fn get(&self, id: FeatureId) -> Option<Cursor<'_>> {
        self.sections.get(&id).map(|bytes| Cursor::new(bytes, self.order))
    }

    /// Replaces a section with what `content` writes.
    pub fn set(&mut self, id: FeatureId, content: impl FnOnce(&mut Encoder<'_>)) {
        self.remove(id);
        content(&mut self.extend(id));
    }

    /// Drops a section, if it is there.
    pub fn remove(&mut self, id: FeatureId) {
        self.sections.remove(&id);
    }

    fn extend(&mut self, id: FeatureId) -> Encoder<'_> {
        Encoder::new(self.sections.entry(id).or_default(), self.order)
    }

    /// Replaces a section with bytes that are encoded already.
    pub fn set_bytes(&mut self, id: FeatureId, bytes: &[u8]) {
        self.sections.insert(id, bytes.to_vec());
    }

    /// A section that is one string, such as HOSTNAME or ARCH.
    pub fn string(&self, id: FeatureId) -> Option<&[u8]> {
        self.get(id)?.counted_string()
    }

    /// Replaces a section with one string.
    pub fn set_string(&mut self, id: FeatureId, text: &[u8]) {
        self.set(id, |out| _ = out.counted_string(text));
    }

    /// The kernel's boot id, which only perfpipe stores. It is a second string in the HOSTNAME section,
    /// because `perf inject` crashes on a section whose number it does not know.
    pub fn boot_id(&self) -> Option<&[u8]> {
        let mut fields = self.get(FeatureId::HOSTNAME)?;
        fields.counted_string().and(fields.counted_string())
    }

    /// Sets HOSTNAME, with the boot's id behind the name, where perf does not look.
    pub fn set_host(&mut self, name: &[u8], boot_id: &[u8]) {
        self.set(FeatureId::HOSTNAME, |out| _ = out.counted_string(name).counted_string(boot_id));
    }

    /// The words of the command that made the recording.
    pub fn command_line(&self) -> Option<Vec<&[u8]>> {
        let mut fields = self.get(FeatureId::CMDLINE)?;
        // hiperf stores the whole line as one string.
        let is_hiperf = self.sections.range(FeatureId::HIPERF).next().is_some();
        if is_hiperf {
            Some(vec![fields.counted_string()?])
        } else {
            list(&mut fields, Cursor::counted_string)
        }
    }

    /// Sets CMDLINE.
    pub fn set_command_line(&mut self, words: &[impl AsRef<[u8]>]) {
        self.set(FeatureId::CMDLINE, |out| {
            out.u32(words.len() as u32);
            for word in words {
                out.counted_string(word.as_ref());
            }
        });
    }

    /// How many CPUs the host has, and how many of them were online.
    pub fn cpu_counts(&self) -> Option<(u32, u32)> {
        let mut fields = self.get(FeatureId::NRCPUS)?;
        Some((fields.u32()?, fields.u32()?))
    }

    /// The times of the first and the last sample.
    pub fn sample_time(&self) -> Option<(Timestamp, Timestamp)> {
        let mut fields = self.get(FeatureId::SAMPLE_TIME)?;
        Some((Timestamp(fields.u64()?), Timestamp(fields.u64()?)))
    }

    /// Sets the times of the first sample and of the last.
    pub fn set_sample_time(&mut self, first: Timestamp, last: Timestamp) {
        self.set(FeatureId::SAMPLE_TIME, |out| _ = out.u64(first.0).u64(last.0));
    }

    /// The rows of the build-id table, up to any damage.
    pub fn build_ids(&self) -> impl Iterator<Item = BuildIdEntry> {
        let table = self.get(FeatureId::BUILD_ID).map_or(&[][..], |fields| fields.rest());
        Records::new(table, FileOffset(0), self.order).flatten().filter_map(|row| BuildIdEntry::decode(&row))
    }

    /// Adds a row to the build-id table. A path too long for the format is left out.
    pub fn add_build_id(&mut self, entry: &BuildIdEntry) {
        _ = entry.encode(&mut self.extend(FeatureId::BUILD_ID));
    }

    /// The offset in the file and the size of each AUXTRACE record. perf decodes no trace without it.
    pub fn set_aux_index(&mut self, records: &[(u64, u16)]) {
        self.set(FeatureId::AUXTRACE, |out| {
            out.u64(records.len() as u64);
            records.iter().for_each(|&(offset, size)| _ = out.u64(offset).u64(size.into()));
        });
    }

    /// Decodes GROUP_DESC.
    pub fn groups(&self) -> Option<Vec<Group>> {
        let mut fields = self.get(FeatureId::GROUP_DESC)?;
        let count = fields.u32()?;
        let mut next = || {
            let name = fields.counted_string()?.to_vec();
            Some(Group { name, leader: EventIndex(fields.u32()?), members: fields.u32()? })
        };
        (0..count).map(|_| next()).collect()
    }

    /// Sets GROUP_DESC.
    pub fn set_groups(&mut self, groups: &[Group]) {
        self.set(FeatureId::GROUP_DESC, |out| {
            out.u32(groups.len() as u32);
            for group in groups {
                out.counted_string(&group.name).u32(group.leader.0).u32(group.members);
            }
        });
    }
}
