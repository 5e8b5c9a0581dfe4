//! Names for the stubs of the procedure linkage table, which have no symbols of their own.

use foldhash::HashMap;
use object::Endianness;
use object::elf;
use object::read::SymbolIndex;
use object::read::elf::{Dyn, FileHeader, Rel, Rela, SectionHeader};

use super::{ElfFile, Section};
use crate::LinkAddr;
use crate::table::{Binding, Entry, SymbolTable};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// A stub, and the slot of the global offset table that it jumps through.
struct Stub {
    start: u64,
    end: u64,
    slot: u64,
}

/// What a slot is filled with.
enum Target {
    Symbol(u32),
    /// Whatever the function at this address picks.
    Resolver(u64),
}

/// Each stub is decoded, because their order is not that of the relocations in every linker's output.
pub fn add_stubs<Elf: FileHeader<Endian = Endianness>>(
    file: &ElfFile,
    table: &mut SymbolTable,
) -> Option<()> {
    let data: &[u8] = &file.bytes;
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    // The table that 32-bit code keeps in a register is not the same for every linker.
    let is_mold =
        file.section_bytes(".comment").is_some_and(|text| memchr::memmem::find(text, b"mold ").is_some());
    let got =
        file.section(".got.plt").filter(|_| !is_mold).or(file.section(".got")).map_or(0, |got| got.address);
    let mut stubs = Vec::new();
    for section in SECTIONS.into_iter().filter_map(|name| file.section(name)) {
        match header.e_machine(endian) {
            elf::EM_X86_64 => stubs.extend(x86_stubs(section, None)),
            elf::EM_386 => stubs.extend(x86_stubs(section, Some(got))),
            elf::EM_AARCH64 => stubs.extend(aarch64_stubs(section)),
            _ => {}
        }
    }
    let lowest = stubs.iter().map(|stub| stub.slot).min()?;
    let highest = stubs.iter().map(|stub| stub.slot).max()?;

    let sections = header.sections(endian, data).ok()?;
    let dynamic = sections.dynamic(endian, data).ok().flatten().map_or(&[][..], |(entries, _)| entries);
    let value_of =
        |tag| dynamic.iter().find(|entry| entry.d_tag(endian) == tag).map(|it| it.d_val(endian).into());
    let mut targets = HashMap::default();
    for section in sections.iter().filter(|section| section.sh_flags(endian).contains(elf::SHF_ALLOC)) {
        let with_addend = section.rela(endian, data).ok().flatten().map_or(&[][..], |(entries, _)| entries);
        // A large library starts with very many that only move a pointer, and no stub has one of those.
        let is_counted = value_of(elf::DT_RELA) == Some::<u64>(section.sh_addr(endian).into());
        let relative = value_of(elf::DT_RELACOUNT).filter(|_| is_counted).unwrap_or(0);
        let with_addend = with_addend.get(relative as usize..).unwrap_or(with_addend);
        let without = section.rel(endian, data).ok().flatten().map_or(&[][..], |(entries, _)| entries);
        let in_place =
            |slot| Some(i64::from(u32::from_le_bytes(*file.bytes_at(LinkAddr(slot))?.first_chunk()?)));
        let relocations = with_addend
            .iter()
            .map(|entry| {
                (entry.r_offset(endian).into(), entry.r_sym(endian, false), entry.r_addend(endian).into())
            })
            .chain(without.iter().map(|entry| {
                let slot = entry.r_offset(endian).into();
                (slot, entry.r_sym(endian), in_place(slot).unwrap_or(0))
            }));
        for (slot, symbol, addend) in relocations.filter(|(slot, ..)| (lowest..=highest).contains(slot)) {
            targets.insert(
                slot,
                if symbol == 0 { Target::Resolver(addend as u64) } else { Target::Symbol(symbol) },
            );
        }
    }

    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM).ok()?;
    let (mut names, mut named) = (Vec::new(), Vec::new());
    for stub in stubs {
        let name = match targets.get(&stub.slot) {
            Some(&Target::Symbol(index)) => {
                let symbol = symbols.symbol(SymbolIndex(index as usize)).ok();
                symbol.and_then(|symbol| symbols.symbol_name(endian, symbol).ok()).map(<[u8]>::to_vec)
            }
            Some(&Target::Resolver(address)) => {
                table.find(LinkAddr(address)).map(|found| table.name(found.index, false))
            }
            None => None,
        };
        // mold gives its stubs symbols.
        if let Some(name) = name.filter(|_| table.find(LinkAddr(stub.start)).is_none()) {
            named.push((stub, u32::try_from(names.len()).ok()?));
            names.extend(name.iter().chain(b"@plt\0"));
        }
    }
    let strings = table.add_strings(names.into());
    table.extend(named.into_iter().map(|(Stub { start, end, .. }, name)| Entry {
        start,
        end,
        sized: true,
        binding: Binding::Global,
        strings,
        name,
    }));
    Some(())
}

/// `got` is given for 32-bit code, which has no addressing relative to the instruction.
fn x86_stubs(section: &Section, got: Option<u64>) -> impl Iterator<Item = Stub> {
    const END_BRANCH: [u8; 3] = [0xf3, 0x0f, 0x1e];
    let code = section.bytes.as_deref().unwrap_or_default();
    // The plainest stubs are a jump and two bytes of padding. Not every linker states the size.
    let size = if section.entry_size == 8 || code.get(6..8) == Some(&[0x66, 0x90]) { 8 } else { 16 };
    code.chunks_exact(size).zip((0..).step_by(size)).filter_map(move |(stub, offset)| {
        let start = section.address.wrapping_add(offset);
        let mut at = if stub.starts_with(&END_BRANCH) { 4 } else { 0 };
        // mold loads the relocation's number first.
        at += match stub[at..] {
            [0x41, 0xbb, ..] => 6,
            [0xb9, ..] => 5,
            _ => 0,
        };
        at += usize::from(stub.get(at) == Some(&0xf2));
        let &[0xff, form, a, b, c, d] = stub.get(at..at + 6)? else { return None };
        let base = match (form, got) {
            (0x25, None) => start.wrapping_add(at as u64 + 6),
            (0x25, Some(_)) => 0,
            (0xa3, Some(got)) => got,
            _ => return None,
        };
        let slot = base.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        Some(Stub { start, end: start.wrapping_add(size as u64), slot })
    })
}

/// A stub is `adrp x16, page; ldr x17, [x16, offset]; add; br`, perhaps after a `bti`.
fn aarch64_stubs(section: &Section) -> Vec<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    let code = section.bytes.as_deref().unwrap_or_default();
    let words: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let mut stubs: Vec<Stub> = Vec::new();
    for (index, pair) in words.windows(2).enumerate() {
        let (adrp, load) = (pair[0], pair[1]);
        if adrp & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
            continue;
        }
        let address = section.address.wrapping_add(4 * index as u64);
        let pages = ((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) << 11;
        let page = (address & !0xfff).wrapping_add_signed(i64::from(pages as i32 >> 11) << 12);
        let start = if index > 0 && words[index - 1] == BTI_C { address.wrapping_sub(4) } else { address };
        if let Some(previous) = stubs.last_mut() {
            previous.end = start;
        }
        let slot = page.wrapping_add(u64::from(load >> 10 & 0xfff) * 8);
        stubs.push(Stub { start, end: section.address.wrapping_add(section.size), slot });
    }
    stubs
}
