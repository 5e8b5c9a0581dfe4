//! A program or library, together with its separate debug file.

use crate::elf::{ElfFile, Symbols};
use crate::{ImageOffset, LinkAddr, SymbolTable};

/// All that is known about one binary.
#[derive(Debug)]
pub struct Image {
    program: ElfFile,
    symbols: SymbolTable,
}

impl Image {
    pub(crate) fn new(program: ElfFile, debug: Option<ElfFile>) -> Image {
        let mut symbols = SymbolTable::default();
        let has_symbols = |file: &&ElfFile| file.section_bytes(".symtab").is_some();
        if let Some(file) = debug.iter().chain([&program]).find(has_symbols) {
            file.add_symbols(Symbols::Full, &mut symbols);
        }
        program.add_symbols(Symbols::Dynamic, &mut symbols);
        symbols.sort();
        program.add_stubs(&mut symbols);
        symbols.sort();
        Image { program, symbols }
    }

    pub fn symbols(&self) -> &SymbolTable {
        &self.symbols
    }

    pub fn address_at(&self, offset: ImageOffset) -> Option<LinkAddr> {
        self.program.address_at(offset)
    }
}
