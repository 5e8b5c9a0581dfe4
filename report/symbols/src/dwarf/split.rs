//! Split DWARF: finds the unit, in a `.dwp` package or a `.dwo` file, that a skeleton stands for.

use std::sync::OnceLock;

use gimli::DwoId;

use super::sections::Sections;
use super::units::{Root, UnitIndex, Units};
use crate::bytes::Bytes;
use crate::debug_files::DebugFiles;
use crate::problems::Problem;

#[derive(Debug, Default)]
pub struct SplitFiles {
    /// Each with its index of units.
    packages: OnceLock<Vec<(Sections, Bytes)>>,
}

/// What the program says about a unit that is elsewhere.
pub struct Skeleton<'a> {
    pub sections: &'a Sections,
    pub root: &'a Root,
    pub id: DwoId,
    pub name: &'a [u8],
    pub built_in: &'a [u8],
}

impl SplitFiles {
    pub fn find(&self, skeleton: &Skeleton<'_>, files: &DebugFiles) -> Option<(Units, UnitIndex)> {
        let matching = |sections: Sections| {
            let units =
                Units::new(sections.with_addresses_of(skeleton.sections), Some(skeleton.root.clone()));
            let is_wanted =
                |&index: &_| units.get(index).is_ok_and(|unit| unit.root.split_id == Some(skeleton.id));
            let index = units.indices().find(is_wanted)?;
            Some((units, index))
        };
        let packages = self.packages.get_or_init(|| {
            let index = |file: &crate::elf::ElfFile| file.unpacked(".debug_cu_index").unwrap_or_default();
            files.packages().map(|file| (Sections::of_split(&file), index(&file))).collect()
        });
        let mut shares =
            packages.iter().filter_map(|(sections, index)| sections.share_of(index, skeleton.id));
        if let Some(found) = shares.find_map(matching) {
            return Some(found);
        }
        let (path, objects) = files.split_objects(skeleton.built_in, skeleton.name);
        let mut saw_another = !packages.is_empty();
        let found =
            objects.inspect(|_| saw_another = true).find_map(|file| matching(Sections::of_split(&file)));
        if found.is_none() {
            files.problems.note(if saw_another {
                Problem::OtherSplitFile(path)
            } else {
                Problem::NoSplitFile(path)
            });
        }
        found
    }
}
