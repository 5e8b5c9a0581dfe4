//! Inlined calls and source lines, from DWARF.
//!
//! Each table is built when an address first needs it, and never changes after that. So workers wait for
//! each other only while they want the very same unit or function for the first time.

mod functions;
mod lines;
mod sections;
mod spans;
mod split;
mod units;

use std::sync::OnceLock;

use gimli::UnitOffset;

use self::functions::{Damaged, Functions};
use self::lines::Lines;
use self::sections::{Sections, Slice};
use self::spans::Spans;
use self::split::{Skeleton, SplitFiles};
use self::units::{Unit, UnitIndex, Units, Value};
use crate::bytes::Bytes;
use crate::debug_files::DebugFiles;
use crate::elf::ElfFile;
use crate::problems::Problem;

/// An inlined call refers to its function, and that to its declaration. Many more steps are a loop.
const MOST_REFERENCES: usize = 16;
/// Each frame gets a copy of its name, and many can share one string.
const LONGEST_TEXT: usize = 1 << 16;

/// A function that an address lies in, and the place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// The linkage name if there is one, else the plain name. It is not demangled.
    pub function: Option<Vec<u8>>,
    /// The path of the source that `line` is in.
    pub file: Option<Vec<u8>>,
    /// In the innermost frame that of the address, and in the others that of the call.
    pub line: Option<u32>,
    /// The line that the function is declared at.
    pub function_start: Option<u32>,
}

/// The debug information of one binary.
#[derive(Debug)]
pub struct DebugInfo {
    units: Units,
    spans: Spans<UnitIndex>,
    tables: Vec<Tables>,
    line_section: OnceLock<Bytes>,
    /// What `dwz` moved out, because several binaries have it.
    supplement: OnceLock<Option<Units>>,
    split_files: SplitFiles,
}

#[derive(Debug, Default)]
struct Tables {
    code: OnceLock<Option<Box<Code>>>,
    lines: OnceLock<Option<Box<Lines>>>,
}

#[derive(Debug)]
struct Code {
    /// Where the functions are, if not in the unit itself.
    split: Option<(Units, UnitIndex)>,
    functions: Functions,
}

/// A binary's debug information, with the files that it comes from.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub info: &'a DebugInfo,
    pub file: &'a ElfFile,
    pub files: &'a DebugFiles,
}

impl DebugInfo {
    pub fn new(file: &ElfFile, files: &DebugFiles) -> DebugInfo {
        let units = Units::new(Sections::of(file), None);
        let tables: Vec<_> = units.indices().map(|_| Tables::default()).collect();
        // Not every compiler writes the index, so it may cover only some units.
        let mut spans = indexed_ranges(file, &units).unwrap_or_default();
        let mut is_indexed = vec![false; tables.len()];
        spans.iter().for_each(|(_, index)| is_indexed[index.0] = true);
        let mut is_damaged = units.is_damaged;
        for index in units.indices().filter(|index| !is_indexed[index.0]) {
            let add = |unit: Unit<'_>| unit.ranges(&unit.first_entry()?, |range| spans.push((range, index)));
            is_damaged |= units.get(index).and_then(add).is_err();
            // Units can share a list of ranges, but in a sound file each range takes room of its own.
            if spans.len() > file.bytes.len() {
                is_damaged = true;
                break;
            }
        }
        if is_damaged {
            files.problems.note(Problem::DamagedDebugInfo);
        }
        DebugInfo {
            units,
            spans: Spans::new(spans),
            tables,
            line_section: OnceLock::new(),
            supplement: OnceLock::new(),
            split_files: SplitFiles::default(),
        }
    }
}

fn indexed_ranges(file: &ElfFile, units: &Units) -> Option<Vec<(std::ops::Range<u64>, UnitIndex)>> {
    let section = file.unpacked(".debug_aranges")?;
    let mut headers = gimli::DebugAranges::new(&section, units.sections.endian).headers();
    let mut spans = Vec::new();
    while let Some(header) = headers.next().ok()? {
        let ((index, _), mut entries) = (units.holding(header.debug_info_offset())?, header.entries());
        while let Some(entry) = entries.next().ok()? {
            spans.push((entry.range().begin..entry.range().end, index));
        }
    }
    Some(spans)
}

impl<'a> Lookup<'a> {
    pub fn frames(self, address: u64, with_lines: bool) -> Vec<SourceFrame> {
        // Several units claim a function that the linker kept one copy of.
        let units = || self.info.spans.covering(address);
        let in_function = units().find_map(|index| self.sound(self.frames_in(index, address, with_lines))?);
        // Assembly code has lines but no functions.
        let line_only = |index| {
            let lines = self.lines(index)?;
            let (file, line) = lines.at(address)?;
            let line = (line > 0).then_some(line);
            Some(vec![SourceFrame { file: lines.file(file), line, ..SourceFrame::default() }])
        };
        in_function.or_else(|| units().filter(|_| with_lines).find_map(line_only)).unwrap_or_default()
    }

    fn frames_in(
        self,
        index: UnitIndex,
        address: u64,
        with_lines: bool,
    ) -> Result<Option<Vec<SourceFrame>>, Damaged> {
        let code =
            self.info.tables[index.0].code.get_or_init(|| self.sound(self.read_code(index)).map(Box::new));
        let Some(code) = code else { return Ok(None) };
        let (units, own) =
            code.split.as_ref().map_or((&self.info.units, index), |(units, own)| (units, *own));
        let Some(body) = code.functions.body_at(&units.get(own)?, address)? else { return Ok(None) };
        let lines = with_lines.then(|| self.lines(index)).flatten();
        let (mut file, mut line) = lines.and_then(|lines| lines.at(address)).unzip();
        let frames = body.scopes_at(address).map(|scope| {
            let declared = self.sound(self.declaration(units, own, scope.entry)).unwrap_or_default();
            let frame = SourceFrame {
                function: declared.function,
                function_start: declared.function_start.filter(|_| with_lines),
                file: lines.and_then(|lines| lines.file(file?)),
                line: line.filter(|&line| with_lines && line > 0),
            };
            (file, line) = (scope.call_file, Some(scope.call_line));
            frame
        });
        Ok(Some(frames.collect()))
    }

    fn read_code(self, index: UnitIndex) -> Result<Code, Damaged> {
        let unit = self.info.units.get(index)?;
        let text =
            |names| unit.attribute(names).and_then(|value| self.text(&unit, value).ok()?).unwrap_or_default();
        let split = unit.root.split_id.and_then(|id| {
            let skeleton = Skeleton {
                sections: &self.info.units.sections,
                root: unit.root,
                id,
                name: text(&[gimli::DW_AT_dwo_name, gimli::DW_AT_GNU_dwo_name]),
                built_in: text(&[gimli::DW_AT_comp_dir]),
            };
            self.info.split_files.find(&skeleton, self.files)
        });
        // A skeleton may keep a summary of the inlined calls, which serves if the rest is lost.
        let functions = match &split {
            Some((units, index)) => Functions::read(&units.get(*index)?)?,
            None => Functions::read(&unit)?,
        };
        Ok(Code { split, functions })
    }

    fn lines(self, index: UnitIndex) -> Option<&'a Lines> {
        let read = || {
            let section =
                self.info.line_section.get_or_init(|| self.file.unpacked(".debug_line").unwrap_or_default());
            let unit = self.info.units.get(index)?;
            let section = Slice::new(section, self.info.units.sections.endian);
            Lines::read(&unit, section, |value| self.text(&unit, value).ok()?)
        };
        self.info.tables[index.0].lines.get_or_init(|| self.sound(read())?.map(Box::new)).as_deref()
    }

    /// The name and the first line of a function, which may be in the entries that its own refers to.
    fn declaration(
        self,
        mut units: &'a Units,
        mut index: UnitIndex,
        mut offset: UnitOffset,
    ) -> Result<SourceFrame, Damaged> {
        let (mut unit, mut plain, mut function_start) = (units.get(index)?, None, None);
        let declared = |name: Option<&[u8]>, function_start| SourceFrame {
            function: name.map(<[u8]>::to_vec),
            function_start,
            ..SourceFrame::default()
        };
        for _ in 0..MOST_REFERENCES {
            let (mut origin, mut linkage) = (None, None);
            for attribute in unit.raw.entry(offset)?.attrs() {
                match attribute.name() {
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                        linkage = linkage.or(self.text(&unit, attribute.value())?)
                    }
                    gimli::DW_AT_decl_line if function_start.is_none() => {
                        function_start = attribute.udata_value().and_then(|line| line.try_into().ok())
                    }
                    gimli::DW_AT_name if plain.is_none() => plain = self.text(&unit, attribute.value())?,
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        origin = Some(attribute.value())
                    }
                    _ => {}
                }
            }
            if linkage.is_some() {
                return Ok(declared(linkage, function_start));
            }
            let elsewhere = match origin {
                Some(Value::UnitRef(next)) => {
                    offset = next;
                    continue;
                }
                Some(Value::DebugInfoRef(next)) => Some((units, next)),
                Some(Value::DebugInfoRefSup(next)) => self.supplement().map(|units| (units, next)),
                _ => None,
            };
            let Some((holder, next)) = elsewhere else { return Ok(declared(plain, function_start)) };
            units = holder;
            (index, offset) = units.holding(next).ok_or(Damaged)?;
            unit = units.get(index)?;
        }
        Err(Damaged)
    }

    /// `None` if the string is in a supplement that is missing.
    fn text(self, unit: &Unit<'a>, value: Value<'a>) -> gimli::Result<Option<&'a [u8]>> {
        let text = match value {
            Value::DebugStrRefSup(offset) => {
                self.supplement().map(|units| units.sections.view().string(offset))
            }
            _ => Some(unit.dwarf.attr_string(&unit.raw, value)),
        };
        Ok(text.transpose()?.map(|text| &text.slice()[..text.len().min(LONGEST_TEXT)]))
    }

    fn supplement(self) -> Option<&'a Units> {
        let load = || Some(Units::new(Sections::of(&self.files.supplement(self.file)?), None));
        self.info.supplement.get_or_init(load).as_ref()
    }

    fn sound<T, E>(self, result: Result<T, E>) -> Option<T> {
        result.inspect_err(|_| self.files.problems.note(Problem::DamagedDebugInfo)).ok()
    }
}
