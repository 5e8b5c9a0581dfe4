//! Where a binary's machine code and its names can be read, long after its samples were resolved.
//!
//! Addresses here are those of the binary's symbols, which a profile's frames have too.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use perfpipe_common::text::{printable, printable_path};
use perfpipe_common::{BuildId, VirtAddr};
use perfpipe_symbols::{
    Identity, Image, ImageOffset, KernelSymbols, LinkAddr, MachineCode, Search, Slot, Symbol, SymbolTable,
    demangle,
};

use super::program::Program;
use crate::model::{SharedDump, SourceFile};

/// A handle that is cheap to copy, and has read nothing yet.
#[derive(Clone, Debug)]
pub struct Code {
    pub(super) store: Store,
    pub(super) demangle: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Store {
    File(Arc<Program>),
    Kernel(Arc<ListedKernel>),
    Jit(SharedDump),
    Source(SourceFile),
    /// With the reason, and the fix.
    Nowhere(String),
}

/// The kernel or a module, whose names come from a list that has no code.
#[derive(Debug)]
pub(super) struct ListedKernel {
    pub symbols: Arc<KernelSymbols>,
    /// Takes an address of the recorded boot to one of the listed boot.
    pub shift: u64,
    pub part: KernelPart,
    pub id: Option<BuildId>,
    pub search: Search,
    pub file: OnceLock<Option<Image>>,
}

#[derive(Debug)]
pub(super) enum KernelPart {
    Core { anchor: Option<(Vec<u8>, VirtAddr)> },
    Module { name: Vec<u8>, path: Vec<u8>, start: VirtAddr },
}

/// A stretch of code, at the addresses that its file or its JIT gave it.
pub struct Excerpt<'a> {
    /// Its bytes, and the processor that they are for.
    pub code: MachineCode,
    /// The file that it was read from.
    pub image: Option<&'a Image>,
    /// Takes an address of a symbol to one of `code`.
    pub distance: u64,
    owner: &'a Code,
}

/// The symbol that an instruction refers to.
pub struct Referent {
    pub name: String,
    /// Its start, if it is in the same binary.
    pub start: Option<LinkAddr>,
    pub into: u64,
    /// The instruction refers to a slot that holds its address.
    pub is_through_slot: bool,
}

impl Code {
    /// A handle that leads to no code, and gives this reason.
    pub fn nowhere(reason: &str) -> Code {
        Code { store: Store::Nowhere(reason.to_owned()), demangle: false }
    }

    /// The address that the binary was linked with for a place in its file.
    pub fn address_at(&self, offset: ImageOffset) -> Option<LinkAddr> {
        match &self.store {
            Store::File(program) => program.image.address_at(offset),
            Store::Kernel(kernel) => Some(LinkAddr(offset.0.wrapping_add(kernel.shift))),
            Store::Jit(_) | Store::Source(_) | Store::Nowhere(_) => Some(LinkAddr(offset.0)),
        }
    }

    /// For a function of a runtime, which has lines in place of addresses: the path of its file, and its first line.
    pub fn source_of(&self, function: LinkAddr) -> Option<(&[u8], u32)> {
        let Store::Source(file) = &self.store else { return None };
        Some((file.path(), file.function(SourceFile::function_at(ImageOffset(function.0)).index).1))
    }

    /// The binary's file, unless that is known or suspected not to be the recorded one.
    pub fn image(&self) -> Option<&Image> {
        if let Store::File(program) = &self.store { self.check().ok().map(|()| &program.image) } else { None }
    }

    /// Fails if there is no code, or none that can be trusted.
    pub fn check(&self) -> Result<()> {
        match &self.store {
            Store::Nowhere(reason) => bail!("{reason}"),
            Store::File(program) => check_image(&program.image),
            Store::Kernel(_) | Store::Jit(_) | Store::Source(_) => Ok(()),
        }
    }

    /// Where the function that starts at `start` ends, and what the linker calls it.
    pub fn symbol(&self, start: LinkAddr) -> Option<(LinkAddr, Vec<u8>)> {
        if let Store::Jit(dump) = &self.store {
            let dump = dump.read();
            let index = dump.function_at(ImageOffset(start.0))?.index;
            return Some((LinkAddr(dump.end(index).0), dump.name(index).to_vec()));
        }
        let table = self.table()?;
        let index = table.find(start)?.index;
        Some((table.end(index), table.name(index, false)))
    }

    /// The bounds of a function that has no symbol, as its unwind rules give them.
    pub fn unnamed_function(&self, address: LinkAddr) -> Option<Range<LinkAddr>> {
        if let Store::File(program) = &self.store { program.bounds(address) } else { None }
    }

    /// The code at these addresses. The error says why it is not at hand.
    pub fn read(&self, range: Range<LinkAddr>) -> Result<Excerpt<'_>> {
        let start = range.start;
        let (code, image) = match &self.store {
            Store::Nowhere(reason) => bail!("{reason}"),
            Store::Source(_) => bail!("it is no machine code"),
            Store::File(program) => (read_image(&program.image, range)?, Some(&program.image)),
            Store::Kernel(kernel) => kernel.read(range)?,
            Store::Jit(dump) => {
                let code = dump.read().code(ImageOffset(start.0))?;
                (code.context("the JIT left the code out of its jitdump")?, None)
            }
        };
        Ok(Excerpt { distance: code.start.0.wrapping_sub(start.0), code, image, owner: self })
    }

    /// A name of the linker's or of debug information, as the profile would spell it.
    pub fn spelled(&self, name: &[u8]) -> String {
        printable(&if self.demangle { demangle(name) } else { name.into() }).into()
    }

    fn table(&self) -> Option<&SymbolTable> {
        match &self.store {
            Store::File(program) => Some(program.image.symbols()),
            Store::Kernel(kernel) => match &kernel.part {
                KernelPart::Core { .. } => Some(kernel.symbols.core()),
                KernelPart::Module { name, .. } => kernel.symbols.module(name),
            },
            Store::Jit(_) | Store::Source(_) | Store::Nowhere(_) => None,
        }
    }
}

impl Excerpt<'_> {
    /// What an instruction that names this address refers to.
    pub fn referent(&self, address: LinkAddr) -> Option<Referent> {
        let owner = self.owner;
        let referent = |symbol: Symbol, name: Vec<u8>, address: LinkAddr| Referent {
            name: printable(&name).into(),
            start: Some(symbol.start),
            into: address.0 - symbol.start.0,
            is_through_slot: false,
        };
        let in_table = |table: &SymbolTable, address: LinkAddr| {
            let symbol = table.find(address)?;
            Some(referent(symbol, table.name(symbol.index, owner.demangle), address))
        };
        let foreign = |referent| Referent { start: None, ..referent };
        let own = |address: LinkAddr| {
            let address = LinkAddr(address.0.wrapping_sub(self.distance));
            let Store::File(program) = &owner.store else { return in_table(owner.table()?, address) };
            let function = program.function_at(address)?;
            Some(referent(function, program.name(function, owner.demangle), address))
        };
        match (&owner.store, self.image) {
            (Store::Jit(dump), _) => {
                let dump = dump.read();
                let symbol = dump.function_loaded_at(VirtAddr(address.0))?;
                let name = owner.spelled(dump.name(symbol.index));
                Some(Referent { name, start: Some(symbol.start), into: 0, is_through_slot: false })
            }
            (Store::Kernel(kernel), None) => {
                own(address).or_else(|| in_table(kernel.symbols.core(), address).map(foreign))
            }
            // The list may lack data, and then its last function seems to cover all of it.
            (Store::Kernel(_), Some(image)) => {
                let found = in_table(image.symbols(), address)?;
                Some(own(address).filter(|listed| listed.into == found.into).unwrap_or(foreign(found)))
            }
            (_, image) => match image?.slot(address) {
                Some(Slot::Named(name)) => {
                    Some(Referent { name: owner.spelled(name), start: None, into: 0, is_through_slot: true })
                }
                Some(&Slot::Own(content)) => Some(Referent { is_through_slot: true, ..own(content)? }),
                None => own(address),
            },
        }
    }
}

impl ListedKernel {
    /// The kernel's file has lines, which its memory lacks. A module's file lacks the targets of its calls.
    fn read(&self, range: Range<LinkAddr>) -> Result<(MachineCode, Option<&Image>)> {
        let in_memory = || {
            let path = self.symbols.core_file().context("its symbols are not the running kernel's")?;
            let code = MachineCode::in_core_file(path, range.clone());
            anyhow::Ok((code.with_context(|| format!("{} cannot be read", printable_path(path)))?, None))
        };
        let in_file = || {
            let image = self.file.get_or_init(|| self.find_file()).as_ref()?;
            let linked = |listed: LinkAddr| image.address_at(ImageOffset(listed.0.wrapping_sub(self.shift)));
            Some((read_image(image, linked(range.start)?..linked(range.end)?).ok()?, Some(image)))
        };
        let found = match self.part {
            KernelPart::Core { .. } => in_file().map_or_else(in_memory, Ok),
            KernelPart::Module { .. } => in_memory().or_else(|error| in_file().ok_or(error)),
        };
        found.or_else(|error| {
            bail!(
                "the kernel's file was not found, and {error:#}; install its debug package, or name it with --vmlinux"
            )
        })
    }

    fn find_file(&self) -> Option<Image> {
        match &self.part {
            KernelPart::Core { anchor } => {
                let anchor = anchor.as_ref().map(|(name, address)| (&name[..], *address));
                self.search.kernel_image(self.id, anchor).ok()
            }
            KernelPart::Module { path, start, .. } => self.search.module_image(path, self.id, *start),
        }
    }
}

fn check_image(image: &Image) -> Result<()> {
    ensure!(
        image.identity() != Identity::ChangedSince,
        "the file has changed since the recording, which has no build id to tell whether its code is the same; \
         record again, or pass --symfs / if you know that it is"
    );
    ensure!(
        !image.bytes().was_overwritten(),
        "the file was overwritten after its samples were read; start perfpipe again"
    );
    Ok(())
}

fn read_image(image: &Image, range: Range<LinkAddr>) -> Result<MachineCode> {
    check_image(image)?;
    image.code(range).context("the file that was found has no code there, as if it were only a debug file; put the binary itself in a folder and use --symfs")
}
