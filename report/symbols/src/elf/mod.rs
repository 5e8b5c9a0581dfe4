//! An ELF file of either width and byte order: its headers, and its symbols.

mod plt;
mod relocatable;
mod slots;

use std::ops::Range;

use object::Endianness;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader, Sym};
use perfpipe_common::BuildId;
pub use relocatable::FIRST_ADDRESS;
pub use slots::{Slot, Slots};

use crate::bytes::Bytes;
use crate::compression::Packing;
use crate::table::{Binding, Entry, SymbolTable, c_string_at};
use crate::{ImageOffset, LinkAddr, Processor};

/// A part of the file that is loaded into memory.
#[derive(Clone, Copy, Debug)]
struct Segment {
    offset: u64,
    size: u64,
    address: u64,
    size_in_memory: u64,
    executable: bool,
    writable: bool,
}

#[derive(Clone, Debug)]
pub struct Section {
    pub name: Vec<u8>,
    pub address: u64,
    pub size: u64,
    pub entry_size: u64,
    pub alignment: u64,
    pub is_loaded: bool,
    pub is_code: bool,
    /// Whether it claims to be where the file has already ended.
    is_cut_off: bool,
    packing: Option<Packing>,
    /// Absent where a separate debug file keeps only the header.
    pub bytes: Option<Bytes>,
}

/// Which of the two symbol tables.
#[derive(Clone, Copy, Debug)]
pub enum Symbols {
    Full,
    Dynamic,
}

#[derive(Debug)]
pub struct ElfFile {
    pub bytes: Bytes,
    pub build_id: Option<BuildId>,
    pub entry: LinkAddr,
    /// Where `.eh_frame_hdr` is, which is known even without section headers.
    pub frame_index: Option<LinkAddr>,
    pub processor: Processor,
    pub is_big_endian: bool,
    /// An object file, such as a kernel module.
    pub is_relocatable: bool,
    is_64: bool,
    segments: Vec<Segment>,
    sections: Vec<Section>,
}

impl ElfFile {
    pub fn parse(bytes: Bytes) -> Option<ElfFile> {
        Self::parse_as::<FileHeader64<Endianness>>(&bytes)
            .or_else(|| Self::parse_as::<FileHeader32<Endianness>>(&bytes))
    }

    fn parse_as<Elf: FileHeader<Endian = Endianness>>(bytes: &Bytes) -> Option<ElfFile> {
        let data: &[u8] = bytes;
        let header = Elf::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let program = header.program_headers(endian, data).ok()?;
        let loaded = program.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
        let segments = loaded.map(|segment| Segment {
            offset: segment.p_offset(endian).into(),
            size: segment.p_filesz(endian).into(),
            address: segment.p_vaddr(endian).into(),
            size_in_memory: segment.p_memsz(endian).into(),
            executable: segment.p_flags(endian).contains(elf::PF_X),
            writable: segment.p_flags(endian).contains(elf::PF_W),
        });
        let table = header.sections(endian, data).ok()?;
        let sections = table.iter().map(|section| Section {
            name: table.section_name(endian, section).unwrap_or_default().iter().take(64).copied().collect(),
            address: section.sh_addr(endian).into(),
            size: section.sh_size(endian).into(),
            entry_size: section.sh_entsize(endian).into(),
            alignment: section.sh_addralign(endian).into(),
            is_cut_off: section.data(endian, data).is_err(),
            is_loaded: section.sh_flags(endian).contains(elf::SHF_ALLOC),
            is_code: section.sh_flags(endian).contains(elf::SHF_EXECINSTR),
            packing: section.compression(endian, data).ok().flatten().map(|(header, ..)| Packing {
                is_zstd: header.ch_type(endian) == elf::ELFCOMPRESS_ZSTD,
                header_size: size_of_val(header),
                size: header.ch_size(endian).into(),
            }),
            bytes: section.file_range(endian).and_then(|(offset, size)| bytes.slice(offset, size)),
        });
        let mut sections: Vec<_> = sections.collect();
        let is_relocatable = header.e_type(endian) == elf::ET_REL;
        if is_relocatable {
            relocatable::lay_out(&mut sections);
        }
        // A debug file's segments may point at nothing, and a stripped program may have no sections.
        let in_sections = table.iter().filter_map(|section| section.notes(endian, data).ok()?);
        let in_segments = program.iter().filter_map(|segment| segment.notes(endian, data).ok()?);
        Some(ElfFile {
            bytes: bytes.clone(),
            build_id: in_sections.chain(in_segments).find_map(|notes| BuildId::among(notes, endian)),
            entry: LinkAddr(header.e_entry(endian).into()),
            frame_index: (program.iter().find(|segment| segment.p_type(endian) == elf::PT_GNU_EH_FRAME))
                .map(|segment| LinkAddr(segment.p_vaddr(endian).into())),
            processor: Processor::of(header.e_machine(endian)),
            is_big_endian: header.is_big_endian(),
            is_64: header.is_type_64(),
            segments: segments.collect(),
            sections,
            is_relocatable,
        })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn section_at(&self, index: usize) -> Option<&Section> {
        self.sections.get(index)
    }

    pub fn has_sections(&self) -> bool {
        !self.sections.is_empty()
    }

    /// The start and the content of each segment that is `writable`, or of each that is not.
    pub fn segments(&self, writable: bool) -> impl Iterator<Item = (LinkAddr, &[u8])> {
        self.segments.iter().filter(move |segment| segment.writable == writable).filter_map(|segment| {
            let rest = self.bytes.get(segment.offset.try_into().ok()?..)?;
            Some((LinkAddr(segment.address), rest.get(..segment.size.try_into().ok()?)?))
        })
    }

    /// A section that is cut off counts, so that reading it fails and the user is told.
    fn has_content(&self, name: &str) -> bool {
        self.section_bytes(name).is_some() || self.section(name).is_some_and(|section| section.is_cut_off)
    }

    pub fn section_bytes(&self, name: &str) -> Option<&Bytes> {
        self.section(name)?.bytes.as_ref().filter(|bytes| !bytes.is_empty())
    }

    pub fn has_symbols(&self) -> bool {
        self.has_content(".symtab")
    }

    pub fn has_debug_info(&self) -> bool {
        self.has_content(".debug_info") || self.has_content(".zdebug_info")
    }

    /// A section's content, decompressed anew on each call. `.debug_x` may also be stored as `.zdebug_x`.
    pub fn unpacked(&self, name: &str) -> Option<Bytes> {
        let content = self.decompressed(name)?;
        if !self.is_relocatable {
            return Some(content);
        }
        let mut content = content.to_vec();
        if self.is_64 {
            relocatable::relocate::<FileHeader64<Endianness>>(self, name, &mut content)?;
        } else {
            relocatable::relocate::<FileHeader32<Endianness>>(self, name, &mut content)?;
        }
        Some(content.into())
    }

    fn decompressed(&self, name: &str) -> Option<Bytes> {
        let Some(bytes) = self.section_bytes(name) else {
            let bytes = self.section_bytes(&format!(".z{}", name.strip_prefix('.')?))?;
            return Packing::of_old_section(bytes)?.unpack(bytes);
        };
        self.section(name)?.packing.map_or_else(|| Some(bytes.clone()), |packing| packing.unpack(bytes))
    }

    /// What is loaded at `address`, to the end of its segment.
    pub fn bytes_at(&self, address: LinkAddr) -> Option<Bytes> {
        let segment = self.segment_at(address)?;
        let into = address.0.wrapping_sub(segment.address);
        self.bytes.slice(segment.offset.checked_add(into)?, segment.size - into)
    }

    /// What is at `address`, to the end of its section. A debug file's segments claim code that it lacks, so
    /// they count only where there are no sections.
    pub fn code_at(&self, address: LinkAddr) -> Option<Bytes> {
        if self.sections.is_empty() {
            return self.bytes_at(address);
        }
        let mut loaded = self.sections.iter().filter(|section| section.is_loaded && section.bytes.is_some());
        let section = loaded.find(|section| address.0.wrapping_sub(section.address) < section.size)?;
        let into = address.0.wrapping_sub(section.address);
        section.bytes.as_ref()?.slice(into, section.size - into)
    }

    pub fn slots(&self) -> Option<Slots> {
        if self.is_64 {
            slots::read::<FileHeader64<Endianness>>(self)
        } else {
            slots::read::<FileHeader32<Endianness>>(self)
        }
    }

    /// Linkers other than bfd let segments share a page of the file, each at its own distance from its
    /// address. So the segment is chosen by the offset itself, not by where the mapping starts.
    pub fn address_at(&self, offset: ImageOffset) -> Option<LinkAddr> {
        let holding =
            self.segments.iter().filter(|segment| offset.0.wrapping_sub(segment.offset) < segment.size);
        let segment = holding.max_by_key(|segment| segment.executable)?;
        Some(LinkAddr(offset.0.wrapping_sub(segment.offset).wrapping_add(segment.address)))
    }

    pub fn offset_of(&self, address: LinkAddr) -> Option<ImageOffset> {
        let segment = self.segment_at(address)?;
        Some(ImageOffset(address.0.wrapping_sub(segment.address).wrapping_add(segment.offset)))
    }

    fn segment_at(&self, address: LinkAddr) -> Option<&Segment> {
        self.segments.iter().find(|segment| address.0.wrapping_sub(segment.address) < segment.size)
    }

    /// The name of the separate debug file, and its CRC-32 in both byte orders.
    pub fn debug_link(&self) -> Option<(&[u8], [u32; 2])> {
        let link = self.section_bytes(".gnu_debuglink")?;
        let crc = *link.last_chunk()?;
        Some((c_string_at(link, 0), [u32::from_le_bytes(crc), u32::from_be_bytes(crc)]))
    }

    /// `None` if they are damaged.
    pub fn add_symbols(&self, which: Symbols, table: &mut SymbolTable) -> Option<()> {
        if self.is_64 {
            self.add_symbols_as::<FileHeader64<Endianness>>(which, table)
        } else {
            self.add_symbols_as::<FileHeader32<Endianness>>(which, table)
        }
    }

    /// From the start of its first executable segment to the end of its last.
    pub fn code_offsets(&self) -> Option<Range<ImageOffset>> {
        let code = self.segments.iter().filter(|segment| segment.executable);
        let end = code.clone().map(|segment| segment.offset.saturating_add(segment.size)).max()?;
        Some(
            ImageOffset(code.map(|segment| segment.offset).min()?)
                ..ImageOffset(end.min(self.bytes.len() as u64)),
        )
    }

    /// Whether this is the longest part of the file that this machine's loaders would map as code.
    pub fn is_loaded_as(&self, ImageOffset(start): ImageOffset, ImageOffset(end): ImageOffset) -> bool {
        let page = rustix::param::page_size() as u64;
        let pages = |start: u64, size: u64| start / page..start.saturating_add(size).div_ceil(page);
        let in_file = self.segments.iter().map(|it| (pages(it.offset, it.size), it.executable));
        let mut code = in_file.clone().filter_map(|(pages, is_code)| is_code.then_some(pages));
        let in_memory = self.segments.iter().map(|it| pages(it.address, it.size_in_memory));
        let span =
            in_memory.reduce(|all, it| all.start.min(it.start)..all.end.max(it.end)).unwrap_or_default();
        // A map from the file's start may have room for all segments, or join some, or show the whole file.
        let wholes = [span.end - span.start, pages(0, self.bytes.len() as u64).end];
        let mut ends = wholes.into_iter().chain(in_file.map(|(pages, _)| pages.end));
        let mapped = start / page..end / page;
        code.clone().all(|own| own.end - own.start <= mapped.end.saturating_sub(mapped.start))
            && (code.any(|own| own == mapped) || mapped.start == 0 && ends.any(|end| end == mapped.end))
    }

    /// Names the stubs through which other libraries are called. `table` must be sorted.
    pub fn add_stubs(&self, table: &mut SymbolTable) {
        if self.is_64 {
            plt::add_stubs::<FileHeader64<Endianness>>(self, table)
        } else {
            plt::add_stubs::<FileHeader32<Endianness>>(self, table)
        };
    }

    fn add_symbols_as<Elf: FileHeader<Endian = Endianness>>(
        &self,
        which: Symbols,
        table: &mut SymbolTable,
    ) -> Option<()> {
        let data: &[u8] = &self.bytes;
        let header = Elf::parse(data).ok()?;
        let (endian, kind) = (
            header.endian().ok()?,
            match which {
                Symbols::Full => elf::SHT_SYMTAB,
                Symbols::Dynamic => elf::SHT_DYNSYM,
            },
        );
        let symbols = header.sections(endian, data).ok()?.symbols(endian, data, kind).ok()?;
        if symbols.is_empty() {
            return Some(());
        }
        let names = self.sections.get(symbols.string_section().0)?.bytes.as_ref()?;
        let strings = table.add_strings(names.clone());
        let machine = header.e_machine(endian);
        let has_mapping_symbols = [elf::EM_ARM, elf::EM_AARCH64, elf::EM_RISCV].contains(&machine);

        // The dynamic symbols and the stubs follow, and growing would copy the table.
        let dynamic =
            self.section(".dynsym").map_or(0, |section| section.bytes.as_deref().unwrap_or_default().len());
        let dynamic = dynamic / size_of::<Elf::Sym>();
        table.reserve(symbols.len() + dynamic / 2 + if matches!(which, Symbols::Full) { dynamic } else { 0 });
        table.extend(symbols.enumerate().filter_map(|(index, symbol)| {
            let section = self.sections.get(symbols.symbol_section(endian, symbol, index).ok()??.0)?;
            let name = symbol.st_name(endian);
            let wanted = match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => true,
                // Labels in assembly code, but not those that mark where code and data alternate.
                elf::STT_NOTYPE => {
                    section.is_code
                        && symbol.st_visibility() != elf::STV_HIDDEN
                        // The assembler keeps a compiler's own label if a relocation needs it.
                        && !names.get(name as usize..).is_some_and(|name| name.starts_with(b".L"))
                        && !(has_mapping_symbols && names.get(name as usize) == Some(&b'$'))
                }
                _ => false,
            };
            let is_thumb = machine == elf::EM_ARM && symbol.st_type() == elf::STT_FUNC;
            let base = if self.is_relocatable { section.address } else { 0 };
            let start = base.wrapping_add(symbol.st_value(endian).into()) & !u64::from(is_thumb);
            let size: u64 = symbol.st_size(endian).into();
            let end = if size > 0 {
                start.saturating_add(size)
            } else {
                section.address.saturating_add(section.size)
            };
            let binding = match symbol.st_bind() {
                elf::STB_GLOBAL => Binding::Global,
                elf::STB_WEAK => Binding::Weak,
                _ => Binding::Local,
            };
            (wanted && section.is_loaded && name != 0).then_some(Entry {
                start,
                end,
                sized: size > 0,
                binding,
                strings,
                name,
            })
        }));
        Some(())
    }
}
