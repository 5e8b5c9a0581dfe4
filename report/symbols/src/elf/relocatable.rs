//! Kernel modules are object files: they have no addresses until something does a linker's work.

use object::elf;
use object::read::SymbolIndex;
use object::read::elf::{FileHeader, Rela, SectionHeader, Sym};
use object::{Endian, Endianness};

use super::{ElfFile, Section};

/// Where a module's code is taken to start. It is not 0, which in debug information means "discarded".
pub const FIRST_ADDRESS: u64 = 1 << 20;
/// Keeps what the kernel puts elsewhere clear of the code and the padding behind it.
const GAP: u64 = 1 << 28;

/// Places code as the kernel does: section after section, except for what it frees after loading.
pub fn lay_out(sections: &mut [Section]) {
    let mut next = FIRST_ADDRESS;
    for is_resident_code in [true, false] {
        for section in sections.iter_mut().filter(|section| section.is_loaded) {
            if is_resident_code == (section.is_code && !section.name.starts_with(b".init")) {
                section.address = next.checked_next_multiple_of(section.alignment).unwrap_or(next);
                next = section.address.saturating_add(section.size);
            }
        }
        next = next.saturating_add(GAP);
    }
}

/// Fills in the addresses and offsets in `content`, which is that of the section `name`.
pub fn relocate<Elf: FileHeader<Endian = Endianness>>(
    file: &ElfFile,
    name: &str,
    content: &mut [u8],
) -> Option<()> {
    let data: &[u8] = &file.bytes;
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, data).ok()?;
    let Some((_, list)) = sections.section_by_name(endian, format!(".rela{name}").as_bytes()) else {
        // This kind has its addends in place, and no 64-bit machine uses it.
        return file.section(&format!(".rel{name}")).is_none().then_some(());
    };
    let symbols = sections.symbols(endian, data, elf::SHT_SYMTAB).ok()?;
    for entry in list.rela(endian, data).ok()??.0 {
        let index = SymbolIndex(entry.r_sym(endian, false) as usize);
        let Ok(symbol) = symbols.symbol(index) else { continue };
        let home =
            symbols.symbol_section(endian, symbol, index).ok()?.and_then(|home| file.section_at(home.0));
        let value = (home.map_or(0, |home| home.address).wrapping_add(symbol.st_value(endian).into()))
            .wrapping_add_signed(entry.r_addend(endian).into());
        let place = content.get_mut(usize::try_from(entry.r_offset(endian).into()).ok()?..)?;
        match (header.e_machine(endian), entry.r_type(endian, false)) {
            (elf::EM_X86_64, elf::R_X86_64_64) | (elf::EM_AARCH64, elf::R_AARCH64_ABS64) => {
                *place.first_chunk_mut()? = endian.write_u64(value);
            }
            (elf::EM_X86_64, elf::R_X86_64_32) | (elf::EM_AARCH64, elf::R_AARCH64_ABS32) => {
                *place.first_chunk_mut()? = endian.write_u32(value as u32);
            }
            // The other kinds only say where variables are.
            (elf::EM_X86_64 | elf::EM_AARCH64, _) => {}
            _ => return None,
        }
    }
    Some(())
}
