//! Where binaries and their debug files are looked for.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use perfpipe_common::BuildId;

use crate::bytes::Bytes;
use crate::debug_files::DebugPlaces;
use crate::elf::ElfFile;
use crate::{Debuginfod, Image, KernelSymbols};

/// Why a binary's addresses have no names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Missing {
    #[error("the file was not found; if it is elsewhere, name the folder with --symfs")]
    NotFound,
    #[error("the file cannot be read: {0}")]
    Unreadable(String),
    #[error("the file is damaged or is not ELF")]
    NotElf,
    #[error("the file is not the build that was recorded ({0}); put that build in a folder and use --symfs")]
    OtherBuild(BuildId),
    #[error("it belongs to another kernel; copy /proc/kallsyms from that machine and use --kallsyms")]
    OtherKernel,
    #[error("it is a guest's kernel; copy /proc/kallsyms from the guest and use --guestkallsyms")]
    GuestKernel,
    #[error("the kernel hides its addresses from this user; run as root, or set kernel.kptr_restrict to 0")]
    HiddenAddresses,
    #[error("{} {}; give --vmlinux the uncompressed, unstripped kernel that was recorded", perfpipe_common::text::printable_path(.0), .1)]
    Vmlinux(PathBuf, crate::Unfit),
    #[error(transparent)]
    Jit(crate::JitTrouble),
}

impl From<io::Error> for Missing {
    fn from(error: io::Error) -> Missing {
        match error.kind() {
            io::ErrorKind::NotFound => Missing::NotFound,
            _ => Missing::Unreadable(error.to_string()),
        }
    }
}

/// The places to look in.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// A folder that stands for the root of the recorded machine. With it, nothing of this one is used.
    pub symfs: Option<PathBuf>,
    /// perf's build-id cache, usually `~/.debug`.
    pub build_id_cache: Option<PathBuf>,
    /// A copy of `/proc/kallsyms`, which is trusted to be the right one.
    pub kallsyms: Option<PathBuf>,
    /// The kernel as an ELF file.
    pub vmlinux: Option<PathBuf>,
    /// What `uname -r` said on the recorded machine.
    pub kernel_release: Vec<u8>,
    /// The recording does not say that it is from another kernel. This decides where it has no build id.
    pub same_kernel: bool,
    /// Servers to ask for what is not on this machine.
    pub debuginfod: Option<Debuginfod>,
}

impl Search {
    /// Loads the binary that was mapped from `path`. One with another build id is never used.
    pub fn image(&self, path: &[u8], id: Option<BuildId>) -> Result<Image, Missing> {
        let path = Path::new(OsStr::from_bytes(path));
        let cached = || self.cached(id, "elf").and_then(|copy| open(&copy, id).ok());
        // perf also takes a folder that holds the files side by side.
        let flat = || open(&self.symfs.as_ref()?.join(path.file_name()?), Some(id?)).ok();
        let served = || open(&self.debuginfod.as_ref()?.executable(id?)?, id).ok();
        let program = open(&self.rooted(path), id)
            .or_else(|missing| cached().or_else(flat).or_else(served).ok_or(missing))?;
        let debug = self.debug_places(path, &program);
        Ok(Image::new(program, debug))
    }

    /// Loads the library that the kernel maps into every process.
    pub fn vdso(&self, id: Option<BuildId>, is_64_bit: bool) -> Result<Image, Missing> {
        let cached = self.cached(id, "vdso").and_then(|copy| open(&copy, id).ok());
        let trusted = id.is_some() || (self.same_kernel && is_64_bit == cfg!(target_pointer_width = "64"));
        let own = || checked(own_vdso().filter(|_| trusted && self.symfs.is_none())?, id).ok();
        let program = cached.or_else(own).ok_or(Missing::OtherKernel)?;
        let debug = self.debug_places(Path::new("[vdso]"), &program);
        Ok(Image::new(program, debug))
    }

    /// Loads the symbols of the kernel and its modules.
    pub fn kernel(&self, id: Option<BuildId>) -> Result<KernelSymbols, Missing> {
        if let Some(path) = &self.kallsyms {
            return KernelSymbols::read(path);
        }
        let running = || BuildId::of_notes(&fs::read("/sys/kernel/notes").ok()?);
        let is_running = id.and_then(|id| Some(id.matches(&running()?))).unwrap_or(self.same_kernel);
        let live = if is_running && self.symfs.is_none() {
            KernelSymbols::read(Path::new("/proc/kallsyms"))
        } else {
            Err(Missing::OtherKernel)
        };
        live.or_else(|missing| {
            self.cached(id, "kallsyms").and_then(|copy| KernelSymbols::read(&copy).ok()).ok_or(missing)
        })
    }

    pub(crate) fn debug_places(&self, path: &Path, program: &ElfFile) -> DebugPlaces {
        DebugPlaces {
            path: std::path::absolute(path).unwrap_or_default(),
            roots: vec![self.rooted(Path::new("/"))],
            cached: self.cached(program.build_id, "debug"),
            debuginfod: self.debuginfod.clone(),
        }
    }

    fn rooted(&self, path: &Path) -> PathBuf {
        self.symfs.as_ref().map_or_else(|| path.to_owned(), |root| under(root, path))
    }

    /// The place of a file in perf's build-id cache, which `--symfs` moves to `.debug` beneath it.
    pub(crate) fn cached(&self, id: Option<BuildId>, name: &str) -> Option<PathBuf> {
        let cache =
            self.symfs.as_ref().map(|root| root.join(".debug")).or_else(|| self.build_id_cache.clone())?;
        Some(by_build_id(&cache, id?).join(name))
    }
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn by_build_id(root: &Path, id: BuildId) -> PathBuf {
    let hex = id.to_string();
    let (folder, rest) = hex.split_at(hex.len().min(2));
    root.join(".build-id").join(folder).join(rest)
}

fn open(path: &Path, id: Option<BuildId>) -> Result<ElfFile, Missing> {
    checked(Bytes::map(path)?, id)
}

fn checked(bytes: Bytes, id: Option<BuildId>) -> Result<ElfFile, Missing> {
    let file = ElfFile::parse(bytes).ok_or(Missing::NotElf)?;
    match id {
        Some(id) if !file.build_id.is_some_and(|found| found.matches(&id)) => Err(Missing::OtherBuild(id)),
        _ => Ok(file),
    }
}

fn own_vdso() -> Option<Bytes> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let line = maps.split(|&byte| byte == b'\n').find(|line| line.ends_with(b" [vdso]"))?;
    let mut bounds =
        str::from_utf8(line).ok()?.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).ok());
    let (start, end) = (bounds.next()??, bounds.next()??);
    let mut bytes = vec![0; usize::try_from(end.checked_sub(start)?).ok()?];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes.into())
}
