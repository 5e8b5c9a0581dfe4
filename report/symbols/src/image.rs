//! A program or library, together with its separate debug file.

use std::ops::Range;
use std::sync::OnceLock;

use crate::elf::{ElfFile, Symbols};
use crate::{Bytes, ImageOffset, LinkAddr, SymbolTable};

/// All that is known about one binary.
#[derive(Debug)]
pub struct Image {
    program: ElfFile,
    debug: Option<ElfFile>,
    symbols: OnceLock<SymbolTable>,
}

impl Image {
    pub(crate) fn new(program: ElfFile, debug: Option<ElfFile>) -> Image {
        Image { program, debug, symbols: OnceLock::new() }
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let mut symbols = SymbolTable::default();
            let has_symbols = |file: &&ElfFile| file.section_bytes(".symtab").is_some();
            if let Some(file) = self.debug.iter().chain([&self.program]).find(has_symbols) {
                file.add_symbols(Symbols::Full, &mut symbols);
            }
            self.program.add_symbols(Symbols::Dynamic, &mut symbols);
            symbols.sort();
            self.program.add_stubs(&mut symbols);
            symbols.sort();
            symbols
        })
    }

    pub fn address_at(&self, offset: ImageOffset) -> Option<LinkAddr> {
        self.program.address_at(offset)
    }

    /// What is loaded at `address`, to the end of its segment.
    pub fn bytes_at(&self, address: LinkAddr) -> Option<Bytes> {
        self.program.bytes_at(address)
    }

    /// Where a section is loaded.
    pub fn section_range(&self, name: &str) -> Option<Range<LinkAddr>> {
        let section = self.program.section(name)?;
        Some(LinkAddr(section.address)..LinkAddr(section.address.checked_add(section.size)?))
    }

    /// A section of the program or else of its debug file, decompressed anew on each call.
    pub fn debug_section(&self, name: &str) -> Option<Bytes> {
        [&self.program].into_iter().chain(&self.debug).find_map(|file| file.unpacked(name))
    }

    /// Where the program starts.
    pub fn entry(&self) -> LinkAddr {
        self.program.entry
    }

    /// Where `.eh_frame_hdr` is.
    pub fn frame_index(&self) -> Option<LinkAddr> {
        self.program.frame_index
    }
}
