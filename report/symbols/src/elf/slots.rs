//! What the loader puts into the global offset table. Rust, and C with `-fno-plt`, call through it.

use foldhash::HashMap;
use object::Endianness;
use object::elf;
use object::read::SymbolIndex;
use object::read::elf::{FileHeader, Rela, SectionHeader};

use super::ElfFile;
use crate::LinkAddr;

/// What the loader puts into one entry of the global offset table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The address of this symbol, which may be in another binary.
    Named(Vec<u8>),
    /// This address of the same binary.
    Own(LinkAddr),
}

pub type Slots = HashMap<LinkAddr, Slot>;

pub fn read<Elf: FileHeader<Endian = Endianness>>(file: &ElfFile) -> Option<Slots> {
    let data: &[u8] = &file.bytes;
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, data).ok()?;
    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM).ok()?;
    let tables: Vec<_> = [".got", ".got.plt"].into_iter().filter_map(|name| file.section(name)).collect();
    let loaded = sections.iter().filter(|section| section.sh_flags(endian).contains(elf::SHF_ALLOC));
    let relocations =
        loaded.filter_map(|section| section.rela(endian, data).ok()?).flat_map(|(list, _)| list);
    let slots = relocations.filter_map(|relocation| {
        let address: u64 = relocation.r_offset(endian).into();
        tables.iter().find(|table| address.wrapping_sub(table.address) < table.size)?;
        let slot = match relocation.r_sym(endian, false) {
            0 => Slot::Own(LinkAddr(Into::<i64>::into(relocation.r_addend(endian)) as u64)),
            index => {
                let symbol = symbols.symbol(SymbolIndex(index as usize)).ok()?;
                Slot::Named(symbols.symbol_name(endian, symbol).ok()?.to_vec())
            }
        };
        Some((LinkAddr(address), slot))
    });
    Some(slots.collect())
}
