//! The symbols of a recording's binaries. Each is loaded when it is first hit, once for all processes.

mod handles;
mod missing;
mod stretches;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, JoinHandle};

use perfpipe_common::abi::{AttrFlags, CpuMode};
use perfpipe_common::text::printable;
use perfpipe_common::{BuildId, FeatureId, Metadata};
use perfpipe_symbols::{
    Image, ImageOffset, JitSearch, JitTrouble, KernelSymbols, LinkAddr, Missing, Search, Symbol, SymbolIndex,
    SymbolTable,
};
use perfpipe_system::cache;
use perfpipe_unwind::{Architecture, FrameTables, Rule, Scratch};

use super::jit::JitSymbols;
use super::program::Program;
use super::{Place, SharedCache, Source, step_to_call};
use crate::interner::SharedInterner;
use crate::model::{Binary, BinaryId, BinaryKind, Model, SourceFile};

#[derive(Debug)]
enum Loaded {
    Image(Arc<Program>),
    /// `shift` takes an address of the recorded boot to one of the listed boot.
    Kernel {
        symbols: Arc<KernelSymbols>,
        shift: u64,
    },
    Module {
        symbols: Arc<KernelSymbols>,
        name: Vec<u8>,
        shift: u64,
    },
    /// The whole binary is one function.
    Function {
        start: LinkAddr,
        name: Vec<u8>,
    },
    Jit(JitSymbols),
    Source(SourceFile),
    Nothing(Option<Missing>),
}

type SharedKernel = Arc<OnceLock<Result<Arc<KernelSymbols>, Missing>>>;

/// The thread that reads the kernel's symbols early, if there is one.
#[derive(Clone, Debug, Default)]
pub(crate) struct KernelLoader(Arc<OnceLock<JoinHandle<()>>>);

impl KernelLoader {
    /// Whether a worker that asked for a kernel symbol would have to wait.
    pub fn is_busy(&self) -> bool {
        self.0.get().is_some_and(|loader| !loader.is_finished())
    }
}

/// More start again, so that an endless pipe needs no endless memory.
const MOST_RULES: usize = 1 << 18;

/// The unwind rules that any worker has met. Few are distinct, so they stay in the processor's cache.
#[derive(Debug, Default)]
pub(super) struct SharedRules {
    pub cache: LazyLock<SharedCache>,
    pub list: SharedInterner<Rule>,
}

/// The symbols of a recording's binaries, which all workers share.
#[derive(Debug)]
pub struct Library {
    search: Search,
    pub(crate) jits: JitSearch,
    guest_kallsyms: Option<PathBuf>,
    pub(crate) guest_vmlinux: Option<PathBuf>,
    demangle: bool,
    /// Whether inlined functions are frames of their own.
    pub inlines: bool,
    /// Whether source files are shown with all their folders.
    pub full_source_paths: bool,
    /// Whether stacks keep the machinery of runtimes.
    pub(crate) shows_machinery: bool,
    /// The build id of the host's kernel, if the header gives it.
    kernel_id: Option<BuildId>,
    /// The symbols for that id, or for none.
    header_kernel: SharedKernel,
    /// The same, unless a map record gives an id that leads to another list.
    host_kernel: SharedKernel,
    guest_kernel: SharedKernel,
    pub(crate) kernel_loader: KernelLoader,
    binaries: Vec<OnceLock<Loaded>>,
    pub(super) rules: SharedRules,
}

impl Library {
    pub(crate) fn new(
        mut search: Search,
        guest_kallsyms: Option<PathBuf>,
        demangle: bool,
        metadata: &Metadata,
    ) -> Library {
        let here = rustix::system::uname();
        let agrees =
            |id, own: &std::ffi::CStr| metadata.features.string(id).is_none_or(|text| text == own.to_bytes());
        search.same_kernel =
            agrees(FeatureId::OSRELEASE, here.release()) && agrees(FeatureId::ARCH, here.machine());
        search.same_host = metadata.features.string(FeatureId::HOSTNAME) == Some(here.nodename().to_bytes());
        let kernel =
            metadata.features.build_ids().find(|it| it.path == cache::KERNEL || it.is_of_kernel_file());
        search.recorded_vmlinux =
            kernel.as_ref().filter(|it| it.is_of_kernel_file()).map(|it| it.path.clone());
        Library {
            jits: JitSearch {
                symfs: search.symfs.clone(),
                same_machine: search.same_kernel,
                any_owner: false,
            },
            search,
            guest_kallsyms,
            demangle,
            guest_vmlinux: None,
            inlines: true,
            full_source_paths: false,
            shows_machinery: false,
            kernel_id: kernel.map(|entry| entry.id).filter(|id| !id.is_blank()),
            header_kernel: SharedKernel::default(),
            host_kernel: SharedKernel::default(),
            guest_kernel: SharedKernel::default(),
            kernel_loader: KernelLoader::default(),
            binaries: Vec::new(),
            rules: SharedRules::default(),
        }
    }

    /// The kernel takes as long to print its symbols as a large file takes to index, so that starts
    /// early. The thread is not joined: if no sample hits the kernel, nobody waits for it.
    pub(crate) fn preload_kernel(&self, metadata: &Metadata) {
        if metadata.events.iter().any(|(_, event)| !event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)) {
            let (kernel, search, id) = (self.header_kernel.clone(), self.search.clone(), self.kernel_id);
            let load = move || _ = kernel.get_or_init(|| search.kernel(id).map(Arc::new));
            thread::Builder::new()
                .spawn(load)
                .into_iter()
                .for_each(|loader| _ = self.kernel_loader.0.set(loader));
        }
    }

    /// Reads what the perf maps have gained. If that is anything, workers must forget the names they know.
    pub(crate) fn follow_perf_maps(&mut self, model: &Model) -> bool {
        let mut has_grown = false;
        for loaded in self.binaries.iter_mut().filter_map(OnceLock::get_mut) {
            if let Loaded::Jit(symbols) = loaded {
                has_grown |= symbols.refresh(model, &self.jits);
            }
        }
        has_grown
    }

    /// The perf maps or the jitdump of a binary: for each, its path beneath `--symfs`, and where it is now.
    pub fn jit_files(&self, model: &Model, binary: BinaryId) -> Vec<(PathBuf, PathBuf)> {
        if let Loaded::Jit(symbols) = self.loaded(model, binary) { symbols.files() } else { Vec::new() }
    }

    pub(crate) fn forget_unwind_rules(&mut self) {
        self.rules = SharedRules::default();
    }

    /// Makes room for the binaries that the model has gained, and keeps the rules within their bound.
    pub fn catch_up(&mut self, model: &Model) {
        self.binaries.resize_with(model.binaries().len(), OnceLock::new);
        if self.rules.list.count() > MOST_RULES {
            self.forget_unwind_rules();
        }
    }

    /// The function at a place, and how far into it that is. It may be one that no symbol table lists.
    pub(crate) fn locate(&self, model: &Model, place: Place) -> Option<(Symbol, u64)> {
        let loaded = self.loaded(model, place.binary?);
        // A signal handler returns to the very start of a function that follows only padding.
        (step_to_call(place.is_return, place.mode) > 0)
            .then(|| loaded.find_caller(place.offset))
            .flatten()
            .or_else(|| loaded.find(place.offset))
    }

    /// The name of the function at a place, and how far into it that is.
    pub fn function_at(&self, model: &Model, place: Place) -> Option<(String, u64)> {
        let (symbol, into) = self.locate(model, place)?;
        Some((self.name(place.binary?, symbol), into))
    }

    /// Debug information is read only if the answer could hold something that is asked for.
    pub(crate) fn source(&self, model: &Model, place: Place, with_inlines: bool, with_lines: bool) -> Source {
        let with_inlines = with_inlines && self.inlines;
        let look_up = || {
            let loaded = self.loaded(model, place.binary.filter(|_| with_inlines || with_lines)?);
            let is_call = place.is_return && self.locate(model, place).is_none_or(|(_, into)| into > 0);
            loaded.inlined(ImageOffset(place.offset.0.checked_sub(is_call.into())?), with_lines)
        };
        look_up().map(|frames| Source::new(frames, with_inlines, self.demangle)).unwrap_or_default()
    }

    /// How to find the caller of the code at a place. `None` if its binary is missing, or does not say.
    pub(crate) fn unwind_rule(
        &self,
        model: &Model,
        place: Place,
        architecture: Architecture,
        scratch: &mut Scratch,
    ) -> Option<Rule> {
        if let Some((table, into)) = self.generated_table(model, place) {
            return FrameTables::generated_rule(&table, into, architecture, scratch);
        }
        // A JIT may keep its jitdump in a buffer until it exits.
        if let BinaryKind::Jit { pid, .. } = model.binary(place.binary?).kind
            && model.is_recording()
            && place.is_return
        {
            let mut code = [0; 5];
            File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut code, place.offset.0).ok()?;
            return perfpipe_unwind::trampoline(code, architecture);
        }
        let (image, tables, address) = self.frame_tables(model, place, architecture)?;
        tables.rule(image, address, place.is_return, scratch)
    }

    /// The `.eh_frame` that a JIT gave for the function at a place, and how far into that the instruction is.
    fn generated_table(&self, model: &Model, place: Place) -> Option<(Vec<u8>, u64)> {
        let (id, instruction) =
            (place.binary?, ImageOffset(place.offset.0.checked_sub(place.is_return.into())?));
        match model.binary(id) {
            &Binary { kind: BinaryKind::JitDump { number }, .. } => {
                model.jit_dump(number).read().unwind_table_at(instruction)
            }
            binary if binary.is_injected() => {
                self.loaded(model, id);
                let image = self.image(id)?;
                let into =
                    image.address_at(instruction)?.0.checked_sub(image.section_range(".text")?.start.0)?;
                Some((image.debug_section(".eh_frame")?.to_vec(), into))
            }
            _ => None,
        }
    }

    /// The binary at a place, its tables, and the place as they know it.
    pub(super) fn frame_tables(
        &self,
        model: &Model,
        place: Place,
        architecture: Architecture,
    ) -> Option<(&Image, &FrameTables, LinkAddr)> {
        // A perf map may be large, and has no rules.
        let is_jit = |id: BinaryId| matches!(model.binary(id).kind, BinaryKind::Jit { .. });
        let Loaded::Image(program) = self.loaded(model, place.binary.filter(|&id| !is_jit(id))?) else {
            return None;
        };
        let image = &program.image;
        let tables = program.tables().filter(|_| program.architecture() == Some(architecture))?;
        // A call that never returns may be the last thing in its segment.
        let back = u64::from(place.is_return);
        let address = image.address_at(ImageOffset(place.offset.0.checked_sub(back)?))?;
        Some((image, tables, LinkAddr(address.0.checked_add(back)?)))
    }

    /// One more than the largest index of a listed symbol that [`locate`](Self::locate) has given for `binary`.
    pub(crate) fn symbol_count(&self, binary: BinaryId) -> usize {
        match self.hit(binary) {
            Some(Loaded::Jit(symbols)) => symbols.count(),
            loaded => loaded.and_then(Loaded::table).map_or(1, SymbolTable::len),
        }
    }

    /// The name of a symbol that [`locate`](Self::locate) has given.
    pub(crate) fn name(&self, binary: BinaryId, symbol: Symbol) -> String {
        let name = match self.hit(binary) {
            Some(Loaded::Function { name, .. }) => name.clone(),
            Some(Loaded::Source(file)) => file.function(symbol.index).0,
            Some(Loaded::Image(program)) => program.name(symbol, self.demangle),
            Some(Loaded::Jit(symbols)) => symbols.name(symbol.index, self.demangle),
            loaded => loaded
                .and_then(Loaded::table)
                .map(|table| table.name(symbol.index, self.demangle))
                .unwrap_or_default(),
        };
        printable(&name).into_owned()
    }

    /// That symbol as the linker has it, if it is of C++ and was demangled.
    pub(crate) fn cpp_symbol(&self, binary: BinaryId, symbol: Symbol) -> Option<Box<[u8]>> {
        let Loaded::Image(program) = self.hit(binary).filter(|_| self.demangle)? else { return None };
        Some(program.name(symbol, false)).filter(|name| perfpipe_demangle::is_cpp(name)).map(Into::into)
    }

    /// Where a binary that was hit has the symbol of exactly this name.
    pub fn address_of(&self, binary: BinaryId, name: &str) -> Option<LinkAddr> {
        self.hit(binary)?.table()?.address_of(name.as_bytes())
    }

    /// Why a binary that was hit has no symbols at all.
    pub fn missing(&self, binary: BinaryId) -> Option<&Missing> {
        match self.hit(binary)? {
            Loaded::Nothing(missing) => missing.as_ref(),
            Loaded::Jit(symbols) => symbols.missing(),
            _ => None,
        }
    }

    /// What was wrong with the symbols and debug information of a binary that was hit.
    pub fn problems(&self, binary: BinaryId) -> Vec<perfpipe_symbols::Problem> {
        match self.hit(binary) {
            Some(Loaded::Image(program)) => program.image.problems(),
            Some(Loaded::Nothing(Some(Missing::NotFound | Missing::OtherBuild(_)))) => {
                self.search.debuginfod.iter().filter_map(|servers| servers.failure().cloned()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The file of a binary that was hit.
    pub fn image(&self, binary: BinaryId) -> Option<&Image> {
        if let Loaded::Image(program) = self.hit(binary)? { Some(&program.image) } else { None }
    }

    /// The text of the host's kernel symbols, and the id that they are looked up by.
    pub fn kernel_list(&self, model: &Model) -> Option<(Option<BuildId>, Vec<u8>)> {
        let is_host = |binary: &&Binary| {
            matches!(binary.kind, BinaryKind::Kernel { anchor: Some(_) }) && binary.mode == CpuMode::Kernel
        };
        let id = self.kernel_id.or_else(|| model.binaries().iter().find(is_host)?.build_id);
        Some((id, self.search.kernel_list(id)?))
    }

    fn hit(&self, binary: BinaryId) -> Option<&Loaded> {
        self.binaries.get(binary.0 as usize)?.get()
    }

    fn loaded(&self, model: &Model, id: BinaryId) -> &Loaded {
        let load = || match model.binary(id) {
            &Binary { kind: BinaryKind::Jit { pid, .. }, .. } => {
                Loaded::Jit(JitSymbols::of_perf_map(id, pid, model, &self.jits))
            }
            binary => {
                self.load_best(model, id, binary).unwrap_or_else(|missing| Loaded::Nothing(Some(missing)))
            }
        };
        self.binaries[id.0 as usize].get_or_init(load)
    }

    /// For the kernel and its modules, kallsyms is quicker than their files, and `--vmlinux` asks for more.
    fn load_best(&self, model: &Model, id: BinaryId, binary: &Binary) -> Result<Loaded, Missing> {
        let from_file = || {
            let image = match &binary.kind {
                BinaryKind::Kernel { anchor } => {
                    let anchor = anchor.as_ref().map(|(name, address)| (&name[..], *address));
                    Some(if binary.mode == CpuMode::GuestKernel {
                        let search =
                            Search { vmlinux: Some(self.guest_vmlinux.clone()?), ..self.search.clone() };
                        search.kernel_image(binary.build_id, anchor)
                    } else {
                        self.search.kernel_image(self.kernel_id.or(binary.build_id), anchor)
                    })
                }
                BinaryKind::Module { start } if binary.mode == CpuMode::Kernel => {
                    self.search.module_image(&binary.path, binary.build_id, *start).map(Ok)
                }
                _ => None,
            };
            Some(image?.map(|image| Loaded::of_image(image, binary)))
        };
        if self.search.vmlinux.is_some()
            || self.guest_vmlinux.is_some() && binary.mode == CpuMode::GuestKernel
        {
            return from_file().unwrap_or_else(|| self.load(model, id, binary));
        }
        self.load(model, id, binary).or_else(|missing| from_file().and_then(Result::ok).ok_or(missing))
    }

    fn load(&self, model: &Model, id: BinaryId, binary: &Binary) -> Result<Loaded, Missing> {
        Ok(match binary.kind {
            BinaryKind::File if binary.path.ends_with(b".dll") && !model.languages().is_empty() => {
                return Err(Missing::Precompiled);
            }
            BinaryKind::File => Loaded::of_image(self.file(model, id, binary)?, binary),
            BinaryKind::Vdso { is_64_bit } => {
                Loaded::of_image(self.search.vdso(binary.build_id, is_64_bit)?, binary)
            }
            BinaryKind::Kernel { .. } => {
                let (symbols, shift) = self.kernel(binary)?;
                Loaded::Kernel { symbols, shift }
            }
            BinaryKind::Module { start } => {
                let is_its_kernel = |other: &&Binary| {
                    matches!(other.kind, BinaryKind::Kernel { .. }) && other.mode == binary.mode
                };
                let (symbols, moved) =
                    self.kernel(model.binaries().iter().find(is_its_kernel).unwrap_or(binary))?;
                let name = binary.short_name();
                let shift = symbols.shift_of_module(&name, start, binary.build_id, moved == 0)?;
                Loaded::Module { symbols, name, shift }
            }
            BinaryKind::Generated { start } => {
                Loaded::Function { start: LinkAddr(start.0), name: binary.path.clone() }
            }
            BinaryKind::JitDump { number } => Loaded::Jit(JitSymbols::Dump(model.jit_dump(number).clone())),
            BinaryKind::Source { .. } => Loaded::Source(model.source_file(id)),
            BinaryKind::JitAmbiguous => return Err(Missing::Jit(JitTrouble::Ambiguous)),
            BinaryKind::Jit { .. } | BinaryKind::Nameless => Loaded::Nothing(None),
        })
    }

    fn file(&self, model: &Model, id: BinaryId, binary: &Binary) -> Result<Image, Missing> {
        let (path, mappers) = (&binary.path[..], model.mappers(id));
        match binary.inode {
            Some(inode) if model.is_recording() || cache::without_deleted(path) != path => {
                self.search.image_by_inode(path, inode.number, mappers)
            }
            _ if binary.build_id.is_some() => self.search.image_mapped_by(path, binary.build_id, mappers),
            // With `--symfs`, the user vouches for the file.
            _ if binary.is_unidentified && self.search.symfs.is_none() => Err(Missing::Unidentified),
            _ => self.search.image_unless_changed(path, &model.clues(id)),
        }
    }

    fn kernel(&self, binary: &Binary) -> Result<(Arc<KernelSymbols>, u64), Missing> {
        let anchor = if let BinaryKind::Kernel { anchor } = &binary.kind { anchor.as_ref() } else { None };
        let symbols = if binary.mode == CpuMode::GuestKernel {
            let read = || {
                KernelSymbols::read(self.guest_kallsyms.as_ref().ok_or(Missing::GuestKernel)?).map(Arc::new)
            };
            self.guest_kernel.get_or_init(read)
        } else {
            let id = self.kernel_id.or(anchor.and(binary.build_id));
            self.host_kernel.get_or_init(|| {
                if self.search.kernel_list_path(id) != self.search.kernel_list_path(self.kernel_id) {
                    return self.search.kernel(id).map(Arc::new);
                }
                // The list may be a pipe, which can be read only once.
                let early =
                    self.header_kernel.get_or_init(|| self.search.kernel(self.kernel_id).map(Arc::new));
                early.clone().or_else(|missing| self.search.cached_kernel(id).map(Arc::new).ok_or(missing))
            })
        };
        let symbols = symbols.clone()?;
        let shift = anchor
            .and_then(|(name, recorded)| Some(symbols.core().address_of(name)?.0.wrapping_sub(recorded.0)));
        Ok((symbols, shift.unwrap_or(0)))
    }
}

impl Loaded {
    fn of_image(image: Image, binary: &Binary) -> Loaded {
        Loaded::Image(Arc::new(Program::new(image, &binary.short_name())))
    }

    fn inlined(&self, offset: ImageOffset, with_lines: bool) -> Option<Vec<perfpipe_symbols::SourceFrame>> {
        match self {
            Loaded::Image(program) => {
                Some(program.image.inlined(program.image.address_at(offset)?, with_lines))
            }
            Loaded::Source(file) if with_lines => Some(vec![file.line_at(offset)?]),
            Loaded::Jit(JitSymbols::Dump(dump)) if with_lines => Some(vec![dump.read().line_at(offset)?]),
            _ => None,
        }
    }

    fn table(&self) -> Option<&SymbolTable> {
        match self {
            Loaded::Image(program) => Some(program.image.symbols()),
            Loaded::Kernel { symbols, .. } => Some(symbols.core()),
            Loaded::Module { symbols, name, .. } => symbols.module(name),
            Loaded::Function { .. } | Loaded::Jit(_) | Loaded::Source(_) | Loaded::Nothing(_) => None,
        }
    }

    /// For a return address, which lies past its function if that ends in the call.
    fn find_caller(&self, offset: ImageOffset) -> Option<(Symbol, u64)> {
        let call = ImageOffset(offset.0.checked_sub(1)?);
        let Loaded::Image(program) = self else {
            return self.find(call).map(|(symbol, into)| (symbol, into + 1));
        };
        let address = LinkAddr(program.image.address_at(call)?.0.checked_add(1)?);
        let symbol = program.caller_at(address)?;
        Some((symbol, address.0.checked_sub(symbol.start.0)?))
    }

    fn find(&self, offset: ImageOffset) -> Option<(Symbol, u64)> {
        let address = match self {
            Loaded::Jit(symbols) => return symbols.find(offset),
            Loaded::Source(_) => return Some((SourceFile::function_at(offset), 0)),
            Loaded::Image(program) => program.image.address_at(offset)?,
            Loaded::Kernel { shift, .. } | Loaded::Module { shift, .. } => {
                LinkAddr(offset.0.wrapping_add(*shift))
            }
            _ => LinkAddr(offset.0),
        };
        let symbol = match self {
            Loaded::Function { start, .. } => Symbol { index: SymbolIndex(0), start: *start },
            Loaded::Image(program) => program.function_at(address)?,
            _ => self.table()?.find(address)?,
        };
        Some((symbol, address.0.checked_sub(symbol.start.0)?))
    }
}
