//! Machine code, and the kernel's memory as a place to read it from.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use perfpipe_system::open_regular;

use crate::LinkAddr;

/// Room for the headers of a thousand stretches of memory.
const CORE_HEADERS: u64 = 64 << 10;

/// What a binary's code runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// x86 in 64-bit mode.
    X86_64,
    /// x86 in 32-bit mode.
    X86,
    /// Arm's A64.
    Aarch64,
    /// Any whose code is neither decoded nor unwound.
    Other,
}

impl Processor {
    pub(crate) fn of(machine: elf::Machine) -> Processor {
        match machine {
            elf::EM_X86_64 => Processor::X86_64,
            elf::EM_386 => Processor::X86,
            elf::EM_AARCH64 => Processor::Aarch64,
            _ => Processor::Other,
        }
    }
}

/// A stretch of code. It is shorter than was asked for if its file holds no more.
#[derive(Clone, Debug)]
pub struct MachineCode {
    /// How to decode it.
    pub processor: Processor,
    /// The address of its first byte.
    pub start: LinkAddr,
    /// The instructions.
    pub bytes: Vec<u8>,
}

impl MachineCode {
    /// Reads from `/proc/kcore` or a copy of it, which is an ELF file that cannot be mapped.
    pub fn in_core_file(path: &Path, range: Range<LinkAddr>) -> io::Result<MachineCode> {
        let (file, mut headers) = (open_regular(path)?, Vec::new());
        (&file).take(CORE_HEADERS).read_to_end(&mut headers)?;
        let locate = || {
            let header = FileHeader64::<Endianness>::parse(&headers[..]).ok()?;
            let endian = header.endian().ok()?;
            let segments = header.program_headers(endian, &headers[..]).ok()?;
            segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD).find_map(|segment| {
                let into = range.start.0.checked_sub(segment.p_vaddr(endian))?;
                let left = segment.p_filesz(endian).checked_sub(into).filter(|&left| left > 0)?;
                Some((header.e_machine(endian), segment.p_offset(endian).checked_add(into)?, left))
            })
        };
        let (machine, offset, left) = locate().ok_or_else(|| io::Error::other("it lacks that address"))?;
        let mut bytes = vec![0; left.min(range.end.0.saturating_sub(range.start.0)) as usize];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(MachineCode { processor: Processor::of(machine), start: range.start, bytes })
    }
}
