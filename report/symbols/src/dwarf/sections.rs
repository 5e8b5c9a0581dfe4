//! The DWARF sections of one file, each decompressed once.

use gimli::{DwoId, EndianSlice, IndexSectionId, RunTimeEndian, SectionId};

use crate::bytes::Bytes;
use crate::elf::ElfFile;

pub type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// Those that give functions and their names. The line tables are unpacked only when lines are wanted.
#[derive(Clone, Debug)]
pub struct Sections {
    pub endian: RunTimeEndian,
    pub is_split: bool,
    info: Bytes,
    abbreviations: Bytes,
    strings: Bytes,
    string_offsets: Bytes,
    line_strings: Bytes,
    addresses: Bytes,
    ranges: Bytes,
    range_lists: Bytes,
}

impl Sections {
    pub fn of(file: &ElfFile) -> Sections {
        Self::load(file, false)
    }

    /// Of a `.dwo` or `.dwp` file.
    pub fn of_split(file: &ElfFile) -> Sections {
        Self::load(file, true)
    }

    fn load(file: &ElfFile, is_split: bool) -> Sections {
        let ending = if is_split { ".dwo" } else { "" };
        let section = |name| file.unpacked(&format!(".debug_{name}{ending}")).unwrap_or_default();
        Sections {
            endian: if file.is_big_endian { RunTimeEndian::Big } else { RunTimeEndian::Little },
            is_split,
            info: section("info"),
            abbreviations: section("abbrev"),
            strings: section("str"),
            string_offsets: section("str_offsets"),
            line_strings: section("line_str"),
            addresses: section("addr"),
            ranges: section("ranges"),
            range_lists: section("rnglists"),
        }
    }

    /// Whatever holds addresses stays in the program, where the linker can relocate it.
    pub fn with_addresses_of(self, program: &Sections) -> Sections {
        Sections { addresses: program.addresses.clone(), ranges: program.ranges.clone(), ..self }
    }

    /// One unit's share of a package, by the package's `index`.
    pub fn share_of(&self, index: &[u8], id: DwoId) -> Option<Sections> {
        let index = gimli::DebugCuIndex::new(index, self.endian).index().ok()?;
        let mut share = self.clone();
        for part in index.sections(index.find(id.0)?).ok()? {
            let section = match part.section {
                IndexSectionId::DebugInfo => &mut share.info,
                IndexSectionId::DebugAbbrev => &mut share.abbreviations,
                IndexSectionId::DebugStrOffsets => &mut share.string_offsets,
                IndexSectionId::DebugRngLists => &mut share.range_lists,
                _ => continue,
            };
            *section = section.slice(part.offset.into(), part.size.into())?;
        }
        Some(share)
    }

    /// This costs no more than copying a few pointers, so no borrowed state has to be kept.
    pub fn view(&self) -> gimli::Dwarf<Slice<'_>> {
        let section = |id| match id {
            SectionId::DebugInfo => &self.info[..],
            SectionId::DebugAbbrev => &self.abbreviations,
            SectionId::DebugStr => &self.strings,
            SectionId::DebugStrOffsets => &self.string_offsets,
            SectionId::DebugLineStr => &self.line_strings,
            SectionId::DebugAddr => &self.addresses,
            SectionId::DebugRanges => &self.ranges,
            SectionId::DebugRngLists => &self.range_lists,
            _ => &[],
        };
        let Ok(mut dwarf) =
            gimli::Dwarf::load(|id| Ok::<_, std::convert::Infallible>(Slice::new(section(id), self.endian)));
        if self.is_split {
            dwarf.file_type = gimli::DwarfFileType::Dwo;
        }
        dwarf
    }
}
