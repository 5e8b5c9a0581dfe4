//! Finds Go's tables in a binary.
//!
//! They may have no section of their own, and do not say where Go's code starts, which in a program with cgo
//! is not where `.text` does. The runtime's record of its module says both, so that is what is searched for.

use memchr::memmem;

use super::{GoTables, Layout, u32_at, u64_at};
use crate::elf::ElfFile;
use crate::{LinkAddr, Processor};

const OWN_SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const OTHER_SECTIONS: [&str; 3] = [".go.buildinfo", ".note.go.buildid", ".noptrdata"];
/// What all layouts have from the second byte of their header on.
const SIGNATURE: [u8; 5] = [0xff, 0xff, 0xff, 0, 0];
/// A program can hold others as data. A crafted one must not make the search endless.
const MOST_CANDIDATES: usize = 64;

/// The words of the module's record.
type Module = [u64; 56];
const NAMES: usize = 1;
const FIRST_FUNCTION: usize = 20;
const TEXT: usize = 22;
/// From here on, releases of one layout differ. One of the words points at the lists of inlined calls.
const LATER_FIELDS: usize = 38;
/// So many functions are asked which one that is.
const WITNESSES: usize = 16;

/// Whether the file shows that Go's linker had a part in it, for a processor whose tables can be read.
pub fn is_go(file: &ElfFile) -> bool {
    is_supported(file) && OWN_SECTIONS.iter().chain(&OTHER_SECTIONS).any(|name| file.section(name).is_some())
}

fn is_supported(file: &ElfFile) -> bool {
    matches!(file.processor, Processor::X86_64 | Processor::Aarch64) && !file.is_big_endian
}

impl GoTables {
    /// A file of another language is searched only if it has no sections to tell by.
    pub fn of(file: &ElfFile) -> Option<GoTables> {
        if !is_go(file) && (file.has_sections() || !is_supported(file)) {
            return None;
        }
        let in_section = OWN_SECTIONS.iter().filter_map(|name| Some(LinkAddr(file.section(name)?.address)));
        let anywhere = [true, false].into_iter().flat_map(|writable| file.segments(writable)).flat_map(
            |(start, bytes)| {
                let starts = memmem::find_iter(bytes, &SIGNATURE).filter_map(|at| at.checked_sub(1));
                let headers = starts.filter(|&at| at % 8 == 0 && layout(&bytes[at..]).is_some());
                headers.map(move |at| LinkAddr(start.0.wrapping_add(at as u64)))
            },
        );
        in_section.chain(anywhere).take(MOST_CANDIDATES).find_map(|header| GoTables::at(file, header))
    }

    fn at(file: &ElfFile, address: LinkAddr) -> Option<GoTables> {
        let header = file.bytes_at(address)?;
        let layout = layout(&header)?;
        let offset = |part: usize| u64_at(&header, 8 * (part + if layout == Layout::Go116 { 3 } else { 4 }));
        let part = |part| header.slice(offset(part)?, (header.len() as u64).checked_sub(offset(part)?)?);
        let module = module(file, [address.0, address.0.checked_add(offset(0)?)?])?;
        let mut tables = GoTables {
            layout,
            instruction_size: header[6].into(),
            count: u64_at(&header, 8)?.try_into().ok().filter(|&count| count < header.len() / 8)?,
            text: if layout == Layout::Go116 { 0 } else { module[TEXT] },
            names: part(0)?,
            files: part(1)?,
            paths: part(2)?,
            runs: part(3)?,
            functions: part(4)?,
            inlined: None,
        };
        let bounds = [tables.start(0)?.0, tables.start(tables.count)?.0];
        let is_plausible = bounds[1].wrapping_sub(bounds[0]) < file.bytes.len() as u64
            && (0..=tables.count).map(|index| tables.start(index)).is_sorted();
        if bounds != module[FIRST_FUNCTION..TEXT] || !is_plausible {
            return None;
        }
        // The oldest layout refers to each list by its address.
        let by_address = [true, false].into_iter().flat_map(|writable| file.segments(writable));
        let by_address = by_address.map(|(start, _)| (start.0, start)).filter(|_| layout == Layout::Go116);
        let by_offset = module[LATER_FIELDS..].iter().map(|&word| (0, LinkAddr(word)));
        let candidates = by_address.chain(by_offset).take(MOST_CANDIDATES);
        tables.inlined =
            candidates.filter_map(|(first, start)| Some((first, file.bytes_at(start)?))).find(|data| {
                let verdicts = (0..tables.count).filter_map(|index| tables.function(index)?.fits(data));
                verdicts.take(WITNESSES).all(|fits| fits)
            });
        Some(tables)
    }
}

fn layout(header: &[u8]) -> Option<Layout> {
    let [0, 0, 1 | 4, 8] = header.get(4..8)? else { return None };
    match u32_at(header, 0)? {
        0xffff_fffa => Some(Layout::Go116),
        0xffff_fff0 => Some(Layout::Go118),
        0xffff_fff1 => Some(Layout::Go120),
        _ => None,
    }
}

/// The record that starts with these addresses. Some linkers leave its pointers to the loader.
fn module(file: &ElfFile, [header, names]: [u64; 2]) -> Option<Module> {
    let wanted = header.to_le_bytes();
    let in_place = file.segments(true).flat_map(|(start, bytes)| {
        memmem::find_iter(bytes, &wanted).map(move |at| start.0.wrapping_add(at as u64))
    });
    let relocated = own_pointers(file).filter(|&(_, target)| target == header).map(|(place, _)| place);
    let read = |start: u64| {
        let bytes = file.bytes_at(LinkAddr(start))?;
        let mut words: Module = std::array::from_fn(|index| u64_at(&bytes, 8 * index).unwrap_or(0));
        for (place, target) in own_pointers(file) {
            if let Some(word) = words.get_mut((place.wrapping_sub(start) / 8) as usize) {
                *word = target;
            }
        }
        Some(words).filter(|words| words[NAMES] == names)
    };
    in_place.chain(relocated).take(MOST_CANDIDATES).find_map(read)
}

/// Where the loader stores an address of the same binary, and which.
fn own_pointers(file: &ElfFile) -> impl Iterator<Item = (u64, u64)> {
    let sections = [".rela.dyn", ".rela"].into_iter().filter_map(|name| file.section_bytes(name));
    let relocations = sections.flat_map(|bytes| bytes.as_chunks::<24>().0);
    let without_symbol = relocations.filter(|relocation| u32_at(*relocation, 12) == Some(0));
    without_symbol.filter_map(|relocation| Some((u64_at(relocation, 0)?, u64_at(relocation, 16)?)))
}
