//! The few symbols and segments that a runtime's binary is known by.

use std::fs::File;
use std::ops::Range;

use foldhash::HashMap;
use memchr::memmem;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{NativeEndian as Endian, ReadCache, SectionIndex};

use crate::memory::Pointer;

const ORDER: Endian = Endian {};
/// No runtime's table of symbols is larger.
const LARGEST_TABLE: u64 = 256 << 20;

/// All addresses are as it was linked.
#[derive(Clone, Debug, Default)]
pub struct Binary {
    symbols: HashMap<String, Range<Pointer>>,
    /// Each segment of code, with its offset in the file.
    code: Vec<(u64, Range<Pointer>)>,
}

impl Binary {
    /// Each of `kinds` lists how the wanted symbols start. Gives the first kind whose first symbol the file exports.
    pub fn recognise(file: &File, kinds: &[&[&str]]) -> Option<(usize, Binary)> {
        let data = &ReadCache::new(file);
        let header = FileHeader64::<Endian>::parse(data).ok()?;
        let sections = header.sections(ORDER, data).ok()?;
        let table = |kind| {
            let symbols = sections.iter().find(|section| section.sh_type(ORDER) == kind)?;
            let names = sections.section(SectionIndex(symbols.sh_link(ORDER) as usize)).ok()?;
            (symbols.sh_size(ORDER).max(names.sh_size(ORDER)) <= LARGEST_TABLE).then_some(())?;
            Some((symbols, names.data(ORDER, data).ok()?))
        };
        let exports = table(elf::SHT_DYNSYM)?;
        let kind = kinds.iter().position(|wanted| memmem::find(exports.1, wanted[0].as_bytes()).is_some())?;
        let mut binary = Binary::default();
        let mut add = |(symbols, names): (&elf::SectionHeader64<Endian>, &[u8])| {
            let symbols: &[Sym64<Endian>] = symbols.data_as_array(ORDER, data).ok()?;
            for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(ORDER)) {
                let name = names.get(symbol.st_name(ORDER) as usize..)?;
                if kinds[kind].iter().any(|start| name.starts_with(start.as_bytes())) {
                    let name = String::from_utf8_lossy(&name[..memchr::memchr(0, name)?]).into_owned();
                    let start = Pointer(symbol.st_value(ORDER));
                    binary.symbols.insert(name, start..start + symbol.st_size(ORDER));
                }
            }
            Some(binary.symbols.keys().any(|name| name.starts_with(kinds[kind][0])))
        };
        // An extension only uses the symbol.
        add(exports).filter(|&defines_it| defines_it)?;
        table(elf::SHT_SYMTAB).and_then(add);
        for segment in header.program_headers(ORDER, data).ok()? {
            if segment.p_type(ORDER) == elf::PT_LOAD && segment.p_flags(ORDER).contains(elf::PF_X) {
                let start = Pointer(segment.p_vaddr(ORDER));
                binary.code.push((segment.p_offset(ORDER), start..start + segment.p_memsz(ORDER)));
            }
        }
        Some((kind, binary))
    }

    pub fn address(&self, symbol: &str) -> Option<Pointer> {
        self.symbols.get(symbol).map(|range| range.start)
    }

    /// Those whose names start so.
    pub fn symbols(&self, start: &str) -> impl Iterator<Item = &Range<Pointer>> {
        self.symbols.iter().filter(move |(name, _)| name.starts_with(start)).map(|(_, range)| range)
    }

    /// From the start of its first segment of code to the end of the last.
    pub fn code(&self) -> Range<Pointer> {
        let ranges = || self.code.iter().map(|(_, range)| range);
        ranges().map(|range| range.start).min().unwrap_or_default()
            ..ranges().map(|range| range.end).max().unwrap_or_default()
    }

    /// How far the loader has moved it, if this map is the start of one of its segments. V8 maps a part again.
    pub fn bias(&self, start: Pointer, file_offset: u64) -> Option<u64> {
        let page = rustix::param::page_size() as u64;
        let (offset, range) = self.code.iter().find(|(offset, _)| offset - offset % page == file_offset)?;
        Some((start + offset % page - range.start.0).0)
    }
}
