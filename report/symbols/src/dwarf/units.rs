//! The units of one file, and how to read an entry of one.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use gimli::{
    Abbreviations, AttributeValue, DebugAddrBase, DebugInfoOffset, DebugLineOffset, DebugLocListsBase,
    DebugRngListsBase, DebugStrOffsetsBase, DwAt, DwoId, Error, Result, UnitOffset, UnitType,
};

use super::sections::{Sections, Slice};

pub type Value<'a> = AttributeValue<Slice<'a>>;
pub type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// A unit's position in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnitIndex(pub usize);

#[derive(Debug)]
pub struct Units {
    pub sections: Sections,
    /// Whether something other than a unit follows the last one.
    pub is_damaged: bool,
    offsets: Vec<usize>,
    roots: Vec<OnceLock<Result<Root>>>,
    /// Many units may share one table.
    abbreviations: Mutex<HashMap<usize, Arc<Abbreviations>>>,
    /// For a split file, the unit of the program that stands for it.
    skeleton: Option<Root>,
}

/// What a unit's first entry says about how to read the rest.
#[derive(Clone, Debug)]
pub struct Root {
    abbreviations: Arc<Abbreviations>,
    low_pc: u64,
    strings_base: DebugStrOffsetsBase,
    address_base: DebugAddrBase,
    ranges_base: DebugRngListsBase,
    pub lines: Option<DebugLineOffset>,
    pub split_id: Option<DwoId>,
}

/// A unit, ready to be read.
pub struct Unit<'a> {
    pub root: &'a Root,
    pub dwarf: gimli::Dwarf<Slice<'a>>,
    pub raw: gimli::Unit<Slice<'a>>,
}

impl Units {
    pub fn new(sections: Sections, skeleton: Option<Root>) -> Units {
        let (mut offsets, mut headers) = (Vec::new(), sections.view().units());
        let is_damaged = loop {
            match headers.next() {
                Ok(Some(header))
                    if matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. }) => {}
                Ok(Some(header)) => offsets.push(header.offset().0),
                end => break end.is_err() || offsets.is_empty(),
            }
        };
        let roots = offsets.iter().map(|_| OnceLock::new()).collect();
        Units { sections, is_damaged, offsets, roots, abbreviations: Mutex::default(), skeleton }
    }

    pub fn indices(&self) -> impl Iterator<Item = UnitIndex> + use<> {
        (0..self.offsets.len()).map(UnitIndex)
    }

    /// The unit that holds an offset of the section, and the offset within it.
    pub fn holding(&self, offset: DebugInfoOffset) -> Option<(UnitIndex, UnitOffset)> {
        let index = self.offsets.partition_point(|&start| start <= offset.0).checked_sub(1)?;
        Some((UnitIndex(index), UnitOffset(offset.0 - self.offsets[index])))
    }

    pub fn get(&self, index: UnitIndex) -> Result<Unit<'_>> {
        let root = self.roots[index.0].get_or_init(|| self.read_root(index));
        self.open(index, root.as_ref().map_err(|&error| error)?)
    }

    fn open<'a>(&'a self, index: UnitIndex, root: &'a Root) -> Result<Unit<'a>> {
        let dwarf = self.sections.view();
        let raw = gimli::Unit {
            header: dwarf.unit_header(DebugInfoOffset(self.offsets[index.0]))?,
            abbreviations: root.abbreviations.clone(),
            name: None,
            comp_dir: None,
            low_pc: root.low_pc,
            str_offsets_base: root.strings_base,
            addr_base: root.address_base,
            loclists_base: DebugLocListsBase(0),
            rnglists_base: root.ranges_base,
            line_program: None,
            dwo_id: root.split_id,
        };
        Ok(Unit { root, dwarf, raw })
    }

    /// gimli's own reader would parse the line table's header too, and so need that section unpacked.
    fn read_root(&self, index: UnitIndex) -> Result<Root> {
        let dwarf = self.sections.view();
        let header = dwarf.unit_header(DebugInfoOffset(self.offsets[index.0]))?;
        let known = || self.abbreviations.lock().unwrap_or_else(PoisonError::into_inner);
        let table = header.debug_abbrev_offset().0;
        let shared = known().get(&table).cloned();
        let abbreviations = shared.map_or_else(|| dwarf.abbreviations(&header), Ok)?;
        known().insert(table, abbreviations.clone());

        let entry = header.entry(&abbreviations, header.root_offset())?;
        let encoding = header.encoding();
        let mut root = Root {
            abbreviations,
            low_pc: 0,
            strings_base: DebugStrOffsetsBase::default_for_encoding_and_file(encoding, dwarf.file_type),
            address_base: DebugAddrBase(0),
            ranges_base: DebugRngListsBase::default_for_encoding_and_file(encoding, dwarf.file_type),
            lines: None,
            split_id: match header.type_() {
                UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
        };
        for attribute in entry.attrs() {
            match attribute.value() {
                Value::DebugStrOffsetsBase(base) => root.strings_base = base,
                Value::DebugAddrBase(base) => root.address_base = base,
                Value::DebugRngListsBase(base) => root.ranges_base = base,
                Value::DebugLineRef(offset) => root.lines = Some(offset),
                Value::DwoId(id) => root.split_id = Some(id),
                _ => {}
            }
        }
        if let Some(skeleton) = &self.skeleton {
            (root.low_pc, root.address_base) = (skeleton.low_pc, skeleton.address_base);
            if encoding.version < 5 {
                root.ranges_base = skeleton.ranges_base;
            }
        } else if let Some(low_pc) = entry.attr_value(gimli::DW_AT_low_pc) {
            root.low_pc = self.open(index, &root)?.address(low_pc)?;
        }
        Ok(root)
    }
}

impl<'a> Unit<'a> {
    pub fn first_entry(&self) -> Result<Entry<'a>> {
        self.raw.entry(self.raw.header.root_offset())
    }

    /// The first of these attributes that the unit's own entry has.
    pub fn attribute(&self, names: &[DwAt]) -> Option<Value<'a>> {
        let entry = self.first_entry().ok()?;
        names.iter().find_map(|&name| entry.attr_value(name))
    }

    /// Calls `found` with each range of code that an entry covers.
    pub fn ranges(&self, entry: &Entry<'a>, mut found: impl FnMut(Range<u64>)) -> Result<()> {
        if let Some(list) = entry.attr_value(gimli::DW_AT_ranges) {
            let mut ranges = self
                .dwarf
                .attr_ranges(&self.raw, list)?
                .ok_or(Error::UnsupportedAttributeForm(gimli::DW_FORM_null))?;
            while let Some(range) = ranges.next()? {
                found(range.begin..range.end);
            }
        } else if let Some(low) = entry.attr_value(gimli::DW_AT_low_pc) {
            let start = self.address(low)?;
            match entry.attr_value(gimli::DW_AT_high_pc) {
                Some(Value::Udata(size)) => found(start..start.wrapping_add(size)),
                Some(high) => found(start..self.address(high)?),
                None => {}
            }
        }
        Ok(())
    }

    fn address(&self, value: Value<'a>) -> Result<u64> {
        Ok(self.dwarf.attr_address(&self.raw, value)?.unwrap_or(0))
    }
}
