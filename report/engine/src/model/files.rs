//! Which build the file behind a map was.

use foldhash::HashMap;
use perfpipe_common::records::{FileIdentity, Identification, Mmap};
use perfpipe_common::{BuildId, BuildIdEntry, Timestamp};
use perfpipe_system::cache;
use perfpipe_system::inode::Inode;

use super::{Binary, BinaryKind};

/// All that a recording says of its files, apart from their maps.
#[derive(Debug, Default)]
pub struct Files {
    /// The table of build ids, by path: that of the host's files, and that of the guests'.
    tables: [HashMap<Vec<u8>, Option<BuildId>>; 2],
    /// By path, inode and generation: each build with the time from which it was mapped, in order.
    identified: HashMap<(Vec<u8>, u64, u64), Builds>,
    /// The row for the host's kernel, if that names a file.
    kernel: Option<BuildIdEntry>,
}

type Builds = Vec<(Timestamp, Option<BuildId>)>;

impl Files {
    pub fn add_row(&mut self, entry: BuildIdEntry) {
        if entry.is_of_kernel_file() {
            self.kernel.get_or_insert_with(|| entry.clone());
        }
        if !entry.id.is_blank() {
            let known =
                self.tables[usize::from(entry.mode.is_guest())].entry(entry.path).or_insert(Some(entry.id));
            // With two builds under one path, the table does not tell which one a map had.
            *known = known.filter(|known| known.matches(&entry.id));
        }
    }

    pub fn add_identification(
        &mut self,
        Identification { path, inode, generation, from, id }: Identification<'_>,
    ) {
        let builds = self.identified.entry((path.to_vec(), inode, generation)).or_default();
        builds.insert(builds.partition_point(|build| build.0 <= from), (from, id));
    }

    /// Fills in what is known of the binary of a map that was made at `time`.
    pub fn describe(&self, map: &Mmap<'_>, time: Timestamp, binary: &mut Binary) {
        let in_table =
            |path: &[u8]| self.tables[usize::from(map.mode.is_guest())].get(path).copied().flatten();
        let identified = Inode::of(map.identity).filter(|_| !self.identified.is_empty()).and_then(|inode| {
            let builds = self.identified.get(&(map.path.to_vec(), inode.number, inode.generation))?;
            Some(builds[builds.partition_point(|build| build.0 <= time).saturating_sub(1)].1)
        });
        binary.is_unidentified = identified == Some(None);
        binary.build_id = match (map.identity, &binary.kind) {
            (FileIdentity::BuildId(id), _) if !id.is_blank() => Some(id),
            (_, BinaryKind::Vdso { is_64_bit: false }) => {
                in_table(cache::VDSO_32).or_else(|| in_table(cache::VDSO))
            }
            _ => identified.unwrap_or_else(|| in_table(&binary.path)),
        };
        if let (BinaryKind::Kernel { .. }, Some(kernel)) = (&binary.kind, &self.kernel)
            && !map.mode.is_guest()
        {
            (binary.path, binary.build_id) =
                (kernel.path.clone(), Some(kernel.id).filter(|id| !id.is_blank()));
        }
    }
}
