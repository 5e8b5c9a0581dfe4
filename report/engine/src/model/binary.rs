//! What a mapping shows, as far as the recording says. No file is opened here.

use perfpipe_common::abi::CpuMode;
use perfpipe_common::records::Mmap;
use perfpipe_common::{BuildId, Pid, VirtAddr};
use perfpipe_system::inode::Inode;

pub(super) const MEMFD: &[u8] = b"/memfd:";
/// perf calls the host's kernel by the second name if it knows a file of it.
pub(crate) const KERNEL_NAMES: [&str; 2] = ["[kernel.kallsyms]", "[kernel.vmlinux]"];
const KERNEL: &[u8] = KERNEL_NAMES[0].as_bytes();
const GUEST_KERNEL: &[u8] = b"[guest.kernel.kallsyms]";

/// A position in [`Model::binaries`](super::Model::binaries).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BinaryId(pub u32);

/// A binary, or something else that holds code: perf's "dso".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binary {
    /// Where its symbols come from.
    pub kind: BinaryKind,
    /// The privilege level that its code runs at.
    pub mode: CpuMode,
    /// As the recording has it.
    pub path: Vec<u8>,
    /// From its map, or from the recording's table.
    pub build_id: Option<BuildId>,
    /// For a file with no build id, all that it can be told by.
    pub(crate) inode: Option<Inode>,
    /// The recorder came too late to read its file, so no file can be known to be it.
    pub(crate) is_unidentified: bool,
}

/// What sort of thing a map is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BinaryKind {
    /// A program or a library.
    File,
    /// The library that the kernel maps into every process.
    Vdso {
        /// Each width of program has its own.
        is_64_bit: bool,
    },
    /// Where one of its symbols lay, which tells how far the kernel was moved at boot.
    Kernel {
        /// A symbol, and the address that it had in the recorded boot.
        anchor: Option<(Vec<u8>, VirtAddr)>,
    },
    /// A module of the kernel.
    Module {
        /// Where it was loaded.
        start: VirtAddr,
    },
    /// One function that the kernel generated, such as a BPF program. The path is its name.
    Generated {
        /// Where the function starts.
        start: VirtAddr,
    },
    /// Executable memory with no file behind it. The path is that of the perf map that names it.
    Jit {
        /// The process whose perf map names the code.
        pid: Pid,
        /// For a forked child, the map that names what its own does not.
        parent: Option<BinaryId>,
    },
    /// The functions of a jitdump, each at the offset that its code has in the file.
    JitDump {
        /// Which of the model's jitdumps it is.
        number: u32,
    },
    /// Addresses that several functions of a jitdump had, at times that are unknown.
    JitAmbiguous,
    /// A source file of Python, Java or another runtime, whose functions the recording defines.
    Source {
        /// What tables call it.
        name: Vec<u8>,
        /// Which of the model's languages it is in.
        language: Option<usize>,
    },
    /// Memory that has no symbols, such as `[vsyscall]`.
    Nameless,
}

impl Binary {
    /// `None` for a kernel map that is neither the kernel nor a module. The build id is left to the caller.
    pub(crate) fn of_map(map: &Mmap<'_>) -> Option<Binary> {
        let mode = if map.mode == CpuMode::Unknown { CpuMode::User } else { map.mode };
        let (kind, path) = if mode.is_kernel() { in_kernel(map)? } else { in_process(map) };
        Some(Binary::new(kind, mode, path))
    }

    pub(super) fn new(kind: BinaryKind, mode: CpuMode, path: Vec<u8>) -> Binary {
        Binary { kind, mode, path, build_id: None, inode: None, is_unidentified: false }
    }

    pub(super) fn of_perf_map(pid: Pid, parent: Option<BinaryId>) -> Binary {
        let path = format!("/tmp/perf-{pid}.map").into_bytes();
        Binary::new(BinaryKind::Jit { pid, parent }, CpuMode::User, path)
    }

    /// Some JITs map a memfd twice, to write their code at one address and run it at another.
    pub(crate) fn may_hold_generated_code(&self) -> bool {
        matches!(self.kind, BinaryKind::Jit { .. } | BinaryKind::Nameless) || self.path.starts_with(MEMFD)
    }

    /// Whether it is one function of a jitdump, which `perf inject --jit` has made a file of.
    pub(crate) fn is_injected(&self) -> bool {
        let name = self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        self.kind == BinaryKind::File && name.starts_with(b"jitted-") && name.ends_with(b".so")
    }

    /// Whether a JIT made its code.
    pub fn is_of_jit(&self) -> bool {
        matches!(self.kind, BinaryKind::Jit { .. } | BinaryKind::JitDump { .. } | BinaryKind::JitAmbiguous)
    }

    /// Whether its symbols are known by their run-time address, not by their place in a file.
    pub fn is_absolute(&self) -> bool {
        !matches!(
            self.kind,
            BinaryKind::File
                | BinaryKind::Vdso { .. }
                | BinaryKind::JitDump { .. }
                | BinaryKind::Source { .. }
        )
    }

    /// The name that tables show.
    pub fn short_name(&self) -> Vec<u8> {
        let file_name = self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        match self.kind {
            BinaryKind::Jit { pid, .. } => format!("[JIT] tid {pid}").into_bytes(),
            BinaryKind::Kernel { .. } if !self.path.starts_with(b"[") => KERNEL_NAMES[1].into(),
            BinaryKind::Source { ref name, .. } => name.clone(),
            BinaryKind::Module { .. } => module_name(file_name),
            _ => file_name.to_vec(),
        }
    }
}

fn in_kernel(map: &Mmap<'_>) -> Option<(BinaryKind, Vec<u8>)> {
    let own_name = if map.mode == CpuMode::GuestKernel { GUEST_KERNEL } else { KERNEL };
    // A guest's name has its pid before the bracket.
    if map.path.starts_with(&own_name[..own_name.len() - 1]) {
        let symbol = map.path.splitn(2, |&byte| byte == b']').nth(1).filter(|symbol| !symbol.is_empty());
        let anchor = symbol
            .filter(|_| map.file_offset != 0)
            .map(|symbol| (symbol.to_vec(), VirtAddr(map.file_offset)));
        return Some((BinaryKind::Kernel { anchor }, own_name.to_vec()));
    }
    matches!(map.path.first(), Some(b'/' | b'['))
        .then(|| (BinaryKind::Module { start: map.start }, map.path.to_vec()))
}

fn in_process(map: &Mmap<'_>) -> (BinaryKind, Vec<u8>) {
    const NO_FILE: [&[u8]; 7] =
        [b"//anon", b"/dev/zero", b"/anon_hugepage", b"[stack", b"[heap]", b"[anon:", b"/SYSV"];
    let has_no_file = NO_FILE.iter().any(|prefix| map.path.starts_with(prefix));
    let kind = match map.path {
        _ if has_no_file && map.is_executable() => {
            let Binary { kind, path, .. } = Binary::of_perf_map(map.pid, None);
            return (kind, path);
        }
        b"[vdso]" => BinaryKind::Vdso { is_64_bit: map.start.0 > u32::MAX.into() },
        [b'[', ..] | [] => BinaryKind::Nameless,
        _ if has_no_file => BinaryKind::Nameless,
        _ => BinaryKind::File,
    };
    (kind, map.path.to_vec())
}

/// `snd-pcm.ko.xz` is `[snd_pcm]` to the kernel.
fn module_name(file_name: &[u8]) -> Vec<u8> {
    let endings: [&[u8]; 4] = [b".ko", b".ko.gz", b".ko.xz", b".ko.zst"];
    match endings.iter().find_map(|ending| file_name.strip_suffix(*ending)) {
        Some(stem) => {
            b"[".iter().chain(stem).chain(b"]").map(|&byte| if byte == b'-' { b'_' } else { byte }).collect()
        }
        None => file_name.to_vec(),
    }
}
