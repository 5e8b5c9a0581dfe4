//! The build-id table, gathered from map records so that no pass over the samples is needed.

use std::collections::BTreeSet;

use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::records::{FileIdentity, Mmap};
use perfpipe_common::{BuildId, BuildIdEntry, ByteOrder, FileOffset, Pid, Records};
use perfpipe_system::{cache, vdso};

#[derive(Debug, Default)]
pub struct BuildIds {
    known: BTreeSet<BuildIdEntry>,
    /// Whether a 64-bit process mapped the vdso, which is then the same as this process has.
    has_vdso: bool,
    pub has_vdso_32: bool,
}

impl BuildIds {
    pub fn note_maps(&mut self, records: &[u8]) {
        let records = Records::new(records, FileOffset(0), ByteOrder::NATIVE).flatten();
        // The path ends at its NUL, so the trailer after it need not be split off.
        let maps = records.filter(|record| record.kind == RecordType::MMAP2);
        for map in maps.filter_map(|record| Mmap::decode(&record, record.body())) {
            match map.identity {
                _ if !map.is_executable() => {}
                _ if map.path == cache::VDSO => {
                    *if map.start.0 > u32::MAX.into() { &mut self.has_vdso } else { &mut self.has_vdso_32 } =
                        true;
                }
                FileIdentity::BuildId(id) => self.insert(user_entry(map.path.to_vec(), id)),
                // The finder reads the ids of these.
                FileIdentity::Inode { .. } | FileIdentity::None => {}
            }
        }
    }

    pub fn insert(&mut self, entry: BuildIdEntry) {
        if !entry.id.is_blank() {
            self.known.insert(entry);
        }
    }

    pub fn add(&mut self, other: BuildIds) {
        self.known.extend(other.known);
        self.has_vdso_32 |= other.has_vdso_32;
        self.has_vdso |= other.has_vdso;
    }

    /// The rows of the table.
    pub fn table(&mut self) -> &BTreeSet<BuildIdEntry> {
        let images = [
            (cache::VDSO, self.has_vdso, vdso::own as fn() -> _),
            (cache::VDSO_32, self.has_vdso_32, vdso::of_32_bit_programs),
        ];
        for (name, is_mapped, read) in images {
            let is_lacking = is_mapped && !self.known.iter().any(|entry| entry.path == name);
            if let Some(id) =
                is_lacking.then(read).flatten().and_then(|bytes: Vec<u8>| BuildId::of_image(&bytes))
            {
                self.insert(user_entry(name.to_vec(), id));
            }
        }
        &self.known
    }
}

pub fn user_entry(path: Vec<u8>, id: BuildId) -> BuildIdEntry {
    BuildIdEntry { mode: CpuMode::User, machine: Pid::NONE, path, id }
}

#[cfg(test)]
mod tests {
    use perfpipe_common::Encoder;
    use perfpipe_common::records::Trailer;

    use super::*;

    fn table(maps: &[(&[u8], FileIdentity)]) -> Vec<(Vec<u8>, BuildId)> {
        let (mut bytes, mut ids) = (Vec::new(), BuildIds::default());
        for &(path, identity) in maps {
            let map = Mmap { path, identity, protection: Mmap::PROT_EXEC, ..Mmap::default() };
            map.encode(Trailer::Synthesized, &mut Encoder::native(&mut bytes)).unwrap();
        }
        ids.note_maps(&bytes);
        ids.table().iter().map(|entry| (entry.path.clone(), entry.id)).collect()
    }

    fn inode(inode: u64) -> FileIdentity {
        FileIdentity::Inode { major: 0, minor: 0, inode, generation: 0 }
    }

    #[test]
    fn each_build_is_listed_once() {
        let id = BuildId::new(&[7; 16]);
        let map = (&b"/app"[..], FileIdentity::BuildId(id));
        assert_eq!(table(&[map, (b"//anon", inode(0)), map]), [(b"/app".to_vec(), id)]);
    }
}
