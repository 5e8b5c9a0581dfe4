//! Finds the binaries of a recording, and names the addresses in them.
//!
//! Nothing here knows of processes or samples. Everything loaded is immutable and shared by all
//! workers, and holds no file descriptor.

mod address;
mod bytes;
mod code;
mod compression;
mod debug_files;
mod debuginfod;
mod dwarf;
mod elf;
mod go;
mod image;
mod jit;
mod kallsyms;
mod kernel_files;
mod missing;
mod problems;
mod search;
mod table;

pub use address::{ImageOffset, LinkAddr};
pub use bytes::Bytes;
pub use code::{MachineCode, Processor};
pub use debuginfod::Debuginfod;
pub use dwarf::SourceFrame;
pub use elf::Slot;
pub use go::GoFunction;
pub use image::{Identity, Image};
pub use jit::{CodeChange, JitDump, JitFile, JitProcess, JitSearch, JitTrouble, PerfMap};
pub use kallsyms::KernelSymbols;
pub use missing::Missing;
pub use perfpipe_demangle::demangle;
pub use problems::{Problem, Unfit};
pub use search::{Clues, Mapper, Search};
pub use table::{Symbol, SymbolIndex, SymbolTable};
