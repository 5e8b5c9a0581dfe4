//! The build-id table, gathered from map records so that no pass over the samples is needed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use perfpipe_common::abi::{CpuMode, RecordType};
use perfpipe_common::records::{FileIdentity, Mmap};
use perfpipe_common::{BuildId, BuildIdEntry, ByteOrder, FileOffset, Pid, Records};
use perfpipe_system::{cache, host};

#[derive(Debug, Default)]
pub struct BuildIds {
    known: BTreeSet<BuildIdEntry>,
    /// The paths and inodes of files that came without an id: kernels before 5.12 never give one, and
    /// later ones only if the note is in memory.
    unread: BTreeSet<(Vec<u8>, u64)>,
    /// Whether a 64-bit process mapped the vdso, which is then the same as this process has.
    has_vdso: bool,
}

impl BuildIds {
    pub fn note_maps(&mut self, records: &[u8]) {
        let records = Records::new(records, FileOffset(0), ByteOrder::NATIVE).flatten();
        // The path ends at its NUL, so the trailer after it need not be split off.
        let maps = records.filter(|record| record.kind == RecordType::MMAP2);
        for map in maps.filter_map(|record| Mmap::decode(&record, record.body())) {
            match map.identity {
                _ if !map.is_executable() => {}
                _ if map.path == cache::VDSO => self.has_vdso |= map.start.0 > u32::MAX.into(),
                FileIdentity::BuildId(id) => self.insert(user_entry(map.path.to_vec(), id)),
                FileIdentity::Inode { inode, .. } if inode != 0 => {
                    _ = self.unread.insert((map.path.to_vec(), inode))
                }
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
        self.unread.extend(other.unread);
        self.has_vdso |= other.has_vdso;
    }

    /// The rows of the table. Missing ids are read now, from files that are still the ones that were mapped.
    pub fn table(&mut self) -> &BTreeSet<BuildIdEntry> {
        for (path, inode) in std::mem::take(&mut self.unread) {
            if let Some(id) = read_if_unchanged(OsStr::from_bytes(&path), inode) {
                self.insert(user_entry(path, id));
            }
        }
        if let Some(id) = self.has_vdso.then(host::vdso).flatten().and_then(|bytes| BuildId::of_image(&bytes))
        {
            self.insert(user_entry(cache::VDSO.to_vec(), id));
        }
        &self.known
    }
}

pub fn user_entry(path: Vec<u8>, id: BuildId) -> BuildIdEntry {
    BuildIdEntry { mode: CpuMode::User, machine: Pid::NONE, path, id }
}

fn read_if_unchanged(path: &OsStr, inode: u64) -> Option<BuildId> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.ino() == inode)?;
    BuildId::of_elf(&File::open(path).ok()?)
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

    #[test]
    fn a_missing_id_is_read_only_from_the_file_that_was_mapped() {
        let file = File::open("/bin/sh").unwrap();
        let (number, id) = (file.metadata().unwrap().ino(), BuildId::of_elf(&file).unwrap());
        assert_eq!(table(&[(b"/bin/sh", inode(number))]), [(b"/bin/sh".to_vec(), id)]);
        assert_eq!(table(&[(b"/bin/sh", inode(number + 1))]), []);
    }
}
