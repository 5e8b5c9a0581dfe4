//! Split DWARF: finds the unit, in a `.dwp` package or a `.dwo` file, that a skeleton stands for.

use std::path::PathBuf;
use std::sync::OnceLock;

use gimli::DwoId;

use super::sections::Sections;
use super::units::{Root, UnitIndex, Units};
use crate::bytes::Bytes;
use crate::debug_files::DebugFiles;
use crate::elf::ElfFile;
use crate::problems::Problem;

#[derive(Debug, Default)]
pub struct SplitFiles {
    packages: OnceLock<Vec<Package>>,
}

#[derive(Debug)]
struct Package {
    name: PathBuf,
    bytes: Bytes,
    sections: Sections,
    unit_index: Bytes,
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
            let package = |(name, file): (PathBuf, ElfFile)| Package {
                name,
                sections: Sections::of_split(&file),
                unit_index: file.unpacked(".debug_cu_index").unwrap_or_default(),
                bytes: file.bytes,
            };
            files.packages().map(package).collect()
        });
        for package in packages {
            if let Some(found) =
                package.sections.share_of(&package.unit_index, skeleton.id).and_then(matching)
            {
                files.remember(package.name.clone(), &package.bytes);
                return Some(found);
            }
        }
        let (path, objects) = files.split_objects(skeleton.built_in, skeleton.name);
        let mut saw_another = !packages.is_empty();
        let found = objects.inspect(|_| saw_another = true).find_map(|(name, file)| {
            matching(Sections::of_split(&file)).inspect(|_| files.remember(name, &file.bytes))
        });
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
