//! A program or library, together with its separate debug file.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::compression::unpack_file;
use crate::debug_files::{DebugFiles, DebugPlaces};
use crate::dwarf::{DebugInfo, Lookup};
use crate::elf::{ElfFile, Slots, Symbols};
use crate::go::{GoFunction, GoTables, is_go};
use crate::{Bytes, ImageOffset, LinkAddr, MachineCode, Problem, Processor, Slot, SourceFrame, SymbolTable};

/// Whether a file is the one that was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// By its build id, or by the word of the kernel or the user.
    Vouched,
    /// Nothing speaks for it or against it.
    Unchecked,
    /// It was written or put there after the recording, which has no build id for it.
    ChangedSince,
}

/// All that is known about one binary.
#[derive(Debug)]
pub struct Image {
    program: ElfFile,
    /// For the kernel and its modules: what takes a run-time address to the linker's.
    distance: Option<u64>,
    files: DebugFiles,
    symbols: OnceLock<SymbolTable>,
    debug_info: OnceLock<DebugInfo>,
    go: OnceLock<Option<GoTables>>,
    slots: OnceLock<Slots>,
    identity: Identity,
}

impl Image {
    pub(crate) fn new(program: ElfFile, places: DebugPlaces) -> Image {
        Image {
            program,
            distance: None,
            files: DebugFiles::new(places),
            symbols: OnceLock::new(),
            debug_info: OnceLock::new(),
            go: OnceLock::new(),
            slots: OnceLock::new(),
            identity: Identity::Vouched,
        }
    }

    pub(crate) fn by_run_time_address(self, distance: u64) -> Image {
        Image { distance: Some(distance), ..self }
    }

    pub(crate) fn with_identity(self, identity: Identity) -> Image {
        Image { identity, ..self }
    }

    /// What tells its file from others.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// They are read at the first call, from the debug file if that has them.
    pub fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let mut symbols = SymbolTable::default();
            let full = self.separate().into_iter().chain([&self.program]).find(|file| file.has_symbols());
            let is_stripped = full.is_none();
            let full = match (full, self.program.section_bytes(".gnu_debugdata")) {
                (Some(file), _) => file.add_symbols(Symbols::Full, &mut symbols),
                // MiniDebugInfo: an ELF file with the functions that are not exported.
                (None, Some(packed)) => (unpack_file(packed).and_then(ElfFile::parse))
                    .and_then(|file| file.add_symbols(Symbols::Full, &mut symbols)),
                (None, None) => Some(()),
            };
            if full.and(self.program.add_symbols(Symbols::Dynamic, &mut symbols)).is_none() {
                self.files.problems.note(Problem::DamagedSymbols);
            }
            symbols.sort();
            match self.go() {
                Some(tables) => {
                    tables.add_symbols(&mut symbols);
                    symbols.sort();
                }
                None if is_stripped && is_go(&self.program) => self.note(Problem::UnreadableGoTables),
                None => {}
            }
            self.program.add_stubs(&mut symbols);
            symbols.sort();
            symbols
        })
    }

    /// The functions that an address lies in: innermost first, and ending with the one that was really
    /// called. Empty without debug information. Files and lines cost about as much again as the names.
    pub fn inlined(&self, address: LinkAddr, with_lines: bool) -> Vec<SourceFrame> {
        if let Some(frames) = self.go_function(address).and_then(|go| go.frames(address, with_lines)) {
            return frames;
        }
        let Some(file) = self.file_with_debug_info() else { return Vec::new() };
        let info = self.debug_info.get_or_init(|| DebugInfo::new(file, &self.files));
        Lookup { info, file, files: &self.files }.frames(address.0, with_lines)
    }

    /// Whether DWARF or Go's tables can give lines and inlined calls.
    pub fn has_debug_info(&self) -> bool {
        self.go().is_some() || self.file_with_debug_info().is_some()
    }

    /// The function around this address, in a Go binary.
    pub fn go_function(&self, address: LinkAddr) -> Option<GoFunction<'_>> {
        self.go()?.function_at(address)
    }

    fn go(&self) -> Option<&GoTables> {
        self.go.get_or_init(|| GoTables::of(&self.program)).as_ref()
    }

    pub(crate) fn note(&self, problem: Problem) {
        self.files.problems.note(problem);
    }

    /// What the lookups so far have found to be wrong.
    pub fn problems(&self) -> Vec<Problem> {
        if self.symbols.get().is_some_and(SymbolTable::gave_overlong_name) {
            self.files.problems.note(Problem::OverlongName);
        }
        self.files.problems.all()
    }

    /// The program's own file.
    pub fn bytes(&self) -> &Bytes {
        &self.program.bytes
    }

    /// The debug file, and the others that lookups have needed so far. Each comes with a path, from the
    /// root of the recorded machine, at which it would be found.
    pub fn debug_files_used(&self) -> Vec<(PathBuf, Bytes)> {
        self.files.used(&self.program)
    }

    fn file_with_debug_info(&self) -> Option<&ElfFile> {
        Some(&self.program)
            .filter(|file| file.has_debug_info())
            .or_else(|| self.separate().filter(|file| file.has_debug_info()))
    }

    fn separate(&self) -> Option<&ElfFile> {
        self.files.separate(&self.program)
    }

    /// Where a place in the file lies among the addresses that its symbols have.
    pub fn address_at(&self, offset: ImageOffset) -> Option<LinkAddr> {
        let moved = self.distance.map(|distance| LinkAddr(offset.0.wrapping_add(distance)));
        moved.or_else(|| self.program.address_at(offset))
    }

    /// Where in its file an address is. `None` for the kernel and its modules, which go by address.
    pub fn offset_of(&self, address: LinkAddr) -> Option<ImageOffset> {
        self.program.offset_of(address).filter(|_| self.distance.is_none())
    }

    /// What is loaded at `address`, to the end of its segment.
    pub fn bytes_at(&self, address: LinkAddr) -> Option<Bytes> {
        self.program.bytes_at(address)
    }

    /// It comes from the program itself, never from its debug file.
    pub fn code(&self, range: Range<LinkAddr>) -> Option<MachineCode> {
        let rest = self.program.code_at(range.start)?;
        let length = range.end.0.checked_sub(range.start.0)?.min(rest.len() as u64);
        let bytes = rest[..length as usize].to_vec();
        Some(MachineCode { processor: self.processor(), start: range.start, bytes })
    }

    /// The part of the file that has all of its code.
    pub fn code_offsets(&self) -> Option<Range<ImageOffset>> {
        self.program.code_offsets()
    }

    /// What its code runs on.
    pub fn processor(&self) -> Processor {
        self.program.processor
    }

    /// Whether it is an object file, such as a kernel module.
    pub fn is_relocatable(&self) -> bool {
        self.program.is_relocatable
    }

    /// What the loader puts at `address`, if that is in the global offset table.
    pub fn slot(&self, address: LinkAddr) -> Option<&Slot> {
        self.slots.get_or_init(|| self.program.slots().unwrap_or_default()).get(&address)
    }

    /// Where a section is loaded.
    pub fn section_range(&self, name: &str) -> Option<Range<LinkAddr>> {
        let section = self.program.section(name)?;
        Some(LinkAddr(section.address)..LinkAddr(section.address.checked_add(section.size)?))
    }

    /// A section of the program or else of its debug file, decompressed anew on each call.
    pub fn debug_section(&self, name: &str) -> Option<Bytes> {
        self.program.unpacked(name).or_else(|| self.separate()?.unpacked(name))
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
