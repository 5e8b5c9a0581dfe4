//! Describes the kernel's image and its modules.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use foldhash::HashMap;
use perfpipe_common::abi::CpuMode;
use perfpipe_common::records::{Mmap, Trailer};
use perfpipe_common::{BuildId, BuildIdEntry, Encoder, Pid, VirtAddr};
use perfpipe_system::modules::{self, Module};

use crate::procfs::hexadecimal;
use crate::{Roots, generated};

const IMAGE_NAME: &str = "[kernel.kallsyms]";
/// More than the code of any kernel in use. It stands in where the true size is hidden.
const ASSUMED_IMAGE_SIZE: u64 = 128 << 20;
/// How many symbols may share the image's first address.
const MAX_ALIASES: usize = 32;

/// The kernel's share of the output.
#[derive(Debug, Default)]
pub struct Kernel {
    pub records: Vec<u8>,
    pub maps: usize,
    pub build_ids: Vec<BuildIdEntry>,
    pub warning: Option<String>,
}

/// The image, or a module.
#[derive(Debug)]
struct Region {
    name: Vec<u8>,
    start: VirtAddr,
    size: u64,
    /// For the image, the address of the symbol that ends its name: readers undo KASLR with it.
    file_offset: u64,
}

impl Kernel {
    pub fn describe(roots: &Roots) -> Kernel {
        let mut kernel = Kernel::default();
        let notes = fs::read(roots.sys.join("kernel/notes")).unwrap_or_default();
        kernel.add_build_id(IMAGE_NAME.as_bytes(), BuildId::of_notes(&notes));
        let (symbol, start) = match first_symbol(&roots.proc.join("kallsyms")) {
            Ok((_, VirtAddr(0))) => {
                return kernel.without_maps(
                    "its addresses are hidden; run as root, or set the sysctls kernel.kptr_restrict=0 \
                     and kernel.perf_event_paranoid=1",
                );
            }
            Ok(found) => found,
            Err(error) => return kernel.without_maps(&format!("cannot read /proc/kallsyms: {error}")),
        };
        let size = image_size(&roots.proc.join("iomem")).unwrap_or(ASSUMED_IMAGE_SIZE);
        let name = format!("{IMAGE_NAME}{symbol}").into_bytes();
        let mut regions = vec![Region { name, start, size, file_offset: start.0 }];
        regions.extend(kernel.modules(roots));
        kernel.add_maps(&regions);
        generated::describe(&roots.proc, &mut kernel.records);
        kernel
    }

    fn without_maps(self, reason: &str) -> Kernel {
        Kernel { warning: Some(format!("samples in the kernel will lack symbols: {reason}")), ..self }
    }

    fn add_build_id(&mut self, path: &[u8], id: Option<BuildId>) {
        if let Some(id) = id {
            let path = path.to_vec();
            self.build_ids.push(BuildIdEntry { mode: CpuMode::Kernel, machine: Pid::NONE, path, id });
        }
    }

    fn modules(&mut self, roots: &Roots) -> Vec<Region> {
        let loaded = modules::loaded(&roots.proc, &roots.sys);
        let mut files = if loaded.is_empty() { HashMap::default() } else { module_files(roots) };
        let mut regions = Vec::new();
        for Module { name, start, size, id } in loaded {
            let name = files.remove(&name).unwrap_or_else(|| format!("[{name}]").into_bytes());
            self.add_build_id(&name, id);
            regions.push(Region { name, start, size, file_offset: 0 });
        }
        regions
    }

    fn add_maps(&mut self, regions: &[Region]) {
        for region in regions {
            // Since Linux 6.4 a module's size counts data that lies elsewhere, so it can reach too far.
            let above = regions.iter().map(|other| other.start).filter(|&start| start > region.start).min();
            let room = above.map_or(u64::MAX, |start| start.0) - region.start.0;
            let map = Mmap {
                mode: CpuMode::Kernel,
                pid: Pid::NONE,
                start: region.start,
                length: region.size.min(room),
                file_offset: region.file_offset,
                protection: Mmap::PROT_EXEC,
                path: &region.name,
                ..Mmap::default()
            };
            let encoded = map.encode(Trailer::Synthesized, &mut Encoder::native(&mut self.records));
            self.maps += usize::from(encoded.is_ok());
        }
    }
}

/// Finds `_text`, or else `_stext`. They come early, and printing the whole list takes the kernel 45 ms.
fn first_symbol(kallsyms: &Path) -> io::Result<(&'static str, VirtAddr)> {
    let mut second_best = None;
    for (number, line) in BufReader::new(File::open(kallsyms)?).split(b'\n').enumerate() {
        let line = line?;
        let mut fields = line.split(|&byte| byte == b' ');
        match (fields.next().and_then(hexadecimal), fields.nth(1)) {
            (Some(address), Some(b"_text")) => return Ok(("_text", VirtAddr(address))),
            (Some(address), Some(b"_stext")) => second_best = Some((number, VirtAddr(address))),
            _ if second_best.is_some_and(|(found, _)| number > found + MAX_ALIASES) => break,
            _ => {}
        }
    }
    second_best.map(|(_, address)| ("_stext", address)).ok_or_else(|| io::Error::other("it lists no _text"))
}

/// From the start of the image's code to the end of its data, in physical memory. Only root sees these.
fn image_size(iomem: &Path) -> Option<u64> {
    let text = fs::read_to_string(iomem).ok()?;
    let range_of = |name: &str| {
        let (first, last) = text.lines().find_map(|line| line.strip_suffix(name))?.trim().split_once('-')?;
        Some((hexadecimal(first.as_bytes())?, hexadecimal(last.as_bytes())?))
    };
    let (code, data) = (range_of(": Kernel code")?, range_of(": Kernel data")?);
    code.1.max(data.1).checked_sub(code.0).filter(|&span| span > 0)?.checked_add(1)
}

/// The file of each installed module, from depmod's index, which is quicker than walking the folders.
fn module_files(roots: &Roots) -> HashMap<String, Vec<u8>> {
    let release = fs::read_to_string(roots.proc.join("sys/kernel/osrelease")).unwrap_or_default();
    let folder = roots.modules.join(release.trim());
    let index = fs::read_to_string(folder.join("modules.dep")).unwrap_or_default();
    let entry = |line: &str| {
        let (path, _dependencies) = line.split_once(':')?;
        let (name, _compression) = path.rsplit('/').next()?.split_once(".ko")?;
        Some((name.replace('-', "_"), folder.join(path).into_os_string().into_vec()))
    };
    index.lines().filter_map(entry).collect()
}
