//! Where binaries and their debug files are looked for.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfpipe_common::{BuildId, Pid, VirtAddr};
use perfpipe_system::inode::Inode;
use perfpipe_system::{cache, host, open_regular, vdso};

use crate::bytes::Bytes;
use crate::debug_files::DebugPlaces;
use crate::elf::ElfFile;
use crate::{Debuginfod, Identity, Image, ImageOffset, KernelSymbols, Missing, Problem, kallsyms};

/// In bytes.
const SLOW_TO_HASH: usize = 16 << 20;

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
    /// The recording says that it is from a machine of this one's name, so its inodes mean something here.
    pub same_host: bool,
    /// Where the recording says that its kernel was as an ELF file.
    pub recorded_vmlinux: Option<Vec<u8>>,
    /// When the recording's file was last written.
    pub recorded_at: Option<SystemTime>,
    /// The recording goes on, on this machine.
    pub is_recording: bool,
    /// Servers to ask for what is not on this machine.
    pub debuginfod: Option<Debuginfod>,
}

/// A process that had a file mapped, and may have it still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapper {
    /// As the recording has it.
    pub pid: Pid,
    /// The first address of the map.
    pub start: VirtAddr,
    /// The address just past it.
    pub end: VirtAddr,
}

/// What a recording says of a file that it has no id of.
#[derive(Clone, Debug, Default)]
pub struct Clues {
    /// Where it lay.
    pub inode: Option<Inode>,
    /// The longest part of it that was mapped as code.
    pub code: Option<Range<ImageOffset>>,
}

impl Mapper {
    fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.pid).into()
    }

    /// `map_files` needs privilege and `exe` is only the program, but both reach a deleted file.
    fn places(&self, path: &Path) -> [PathBuf; 3] {
        let Mapper { pid, start, end } = self;
        let link = format!("/proc/{pid}/map_files/{:x}-{:x}", start.0, end.0);
        [under(&self.root(), path), link.into(), format!("/proc/{pid}/exe").into()]
    }
}

impl Search {
    /// Loads the binary that was mapped from `path`. One with another build id is never used.
    pub fn image(&self, path: &[u8], id: Option<BuildId>) -> Result<Image, Missing> {
        self.image_mapped_by(path, id, &[])
    }

    /// As [`image`](Self::image), and also through processes that may still run.
    pub fn image_mapped_by(
        &self,
        path: &[u8],
        id: Option<BuildId>,
        mappers: &[Mapper],
    ) -> Result<Image, Missing> {
        self.find(path, id, mappers, &Clues::default())
    }

    fn find(
        &self,
        path: &[u8],
        id: Option<BuildId>,
        mappers: &[Mapper],
        clues: &Clues,
    ) -> Result<Image, Missing> {
        let was_deleted = cache::without_deleted(path) != path;
        let path = Path::new(OsStr::from_bytes(path));
        // A pid may be another process's by now, so only a build id can vouch for what it leads to.
        let mappers = if id.is_some() && self.symfs.is_none() { mappers } else { &[] };
        let cached = || self.cached(id, "elf").and_then(|copy| open(&copy, id).ok());
        let live =
            || mappers.iter().flat_map(|mapper| mapper.places(path)).find_map(|place| open(&place, id).ok());
        // perf also takes a folder that holds the files side by side.
        let flat = || open(&self.symfs.as_ref()?.join(path.file_name()?), Some(id?)).ok();
        let served =
            || open(&self.debuginfod.as_ref()?.executable(id.filter(|id| !id.is_of_content())?)?, id).ok();
        let large_copy = self.large_copy(id);
        let is_copy = large_copy.is_some();
        let (program, is_in_place) = match large_copy.map_or_else(|| open(&self.rooted(path), id), Ok) {
            // Stripping keeps the id, so a copy from before it may know more.
            Ok(file) if !file.has_debug_info() && id.is_some_and(|id| !id.is_of_content()) => {
                (cached().filter(|copy| copy.bytes.len() > file.bytes.len()).unwrap_or(file), true)
            }
            Ok(file) => (file, !is_copy),
            Err(Missing::NotFound) if was_deleted && id.is_none() => return Err(Missing::Deleted),
            Err(missing) => (cached().or_else(live).or_else(flat).or_else(served).ok_or(missing)?, false),
        };
        let mut debug = self.debug_places(path, &program);
        if !is_in_place {
            debug.roots.extend(mappers.iter().map(Mapper::root));
            debug.roots.dedup();
        }
        let is_newer = id.is_none() && self.is_newer_than_recording(path);
        let was_touched =
            || self.was_touched_since_recording(path) && !self.was_only_linked(path, clues, &program);
        let identity = match id {
            Some(_) => Identity::Vouched,
            None if is_newer || was_touched() => Identity::ChangedSince,
            None => Identity::Unchecked,
        };
        let image = Image::new(program, debug).with_identity(identity);
        if is_newer {
            image.note(Problem::NewerThanRecording);
        }
        Ok(image)
    }

    /// Loads a file that the recording knows no id of. On the recorded machine, it must be as it was.
    pub fn image_unless_changed(&self, path: &[u8], clues: &Clues) -> Result<Image, Missing> {
        let image = self.find(path, None, &[], clues)?;
        let is_other = |inode: Inode| {
            open_regular(Path::new(OsStr::from_bytes(path))).is_ok_and(|file| inode.is_other_than(&file))
        };
        let has_changed = || image.identity() == Identity::ChangedSince || clues.inode.is_some_and(is_other);
        if self.same_host && self.symfs.is_none() && has_changed() {
            Err(Missing::Changed)
        } else {
            Ok(image)
        }
    }

    /// Loads a file whose build id was not recorded, by its inode: one that was deleted, from a process that still
    /// has it mapped, or during the recording any file. A container's path may lead to another file here.
    pub fn image_by_inode(&self, recorded: &[u8], inode: u64, mappers: &[Mapper]) -> Result<Image, Missing> {
        let path = Path::new(OsStr::from_bytes(cache::without_deleted(recorded)));
        let is_in_place = self.is_recording && path.as_os_str().as_bytes() == recorded;
        let is_it = |place: &PathBuf| {
            place.metadata().is_ok_and(|file| file.ino() == inode && (is_in_place || file.nlink() == 0))
        };
        let mappers = mappers.iter().filter(|_| self.symfs.is_none());
        let places = is_in_place.then(|| path.to_owned()).into_iter();
        let places = places.chain(mappers.clone().flat_map(|mapper| mapper.places(path))).filter(is_it);
        // An overlay may show a file under another inode than the kernel reports for its map.
        let as_its_process_sees_it =
            mappers.filter(|_| is_in_place).map(|mapper| under(&mapper.root(), path));
        let program = places.chain(as_its_process_sees_it).find_map(|place| open(&place, None).ok());
        let program = program.ok_or(Missing::Deleted)?;
        let debug = self.debug_places(path, &program);
        Ok(Image::new(program, debug))
    }

    /// A copy beneath `--symfs` has the time of the copying, which says nothing.
    fn is_newer_than_recording(&self, path: &Path) -> bool {
        let recorded_at = self.recorded_at.filter(|_| self.symfs.is_none());
        recorded_at
            .is_some_and(|then| path.metadata().and_then(|file| file.modified()).is_ok_and(|now| now > then))
    }

    /// A package manager or `mv` puts a file in place with its old time of writing, which only its ctime shows.
    fn was_touched_since_recording(&self, path: &Path) -> bool {
        let recorded_at = self.recorded_at.filter(|_| self.symfs.is_none());
        recorded_at.zip(touched_at(path)).is_some_and(|(then, now)| now > then)
    }

    /// A cache's hard link touches a file without changing it. So does `cp -p`, so the link must be the last thing
    /// that happened, unless the file is one that nobody writes in place. And its code must be where it was.
    fn was_only_linked(&self, path: &Path, Clues { inode, code }: &Clues, program: &ElfFile) -> bool {
        if code.as_ref().is_some_and(|code| !program.is_loaded_as(code.start, code.end)) {
            return false;
        }
        let file = open_regular(path)
            .ok()
            .filter(|file| self.same_host && inode.is_some_and(|inode| inode.is(file)));
        let Some(file) = file.and_then(|file| file.metadata().ok()) else { return false };
        let is_last_link = |folder: PathBuf| {
            let link = folder.join(cache::file_name(b"/")).metadata();
            link.is_ok_and(|link| (link.dev(), link.ino()) == (file.dev(), file.ino()))
                && touched_at(path) <= folder.metadata().and_then(|folder| folder.modified()).ok()
        };
        let name = path.as_os_str().as_bytes();
        let in_cache = self.build_id_cache.as_ref().zip(program.build_id);
        (file.nlink() > 1 && cache::is_of_package_manager(name))
            || in_cache.is_some_and(|(folder, id)| is_last_link(folder.join(cache::entry(name, id))))
    }

    /// The recorder checks and seals what it copies to the cache, which spares reading all of a large file for its id.
    fn large_copy(&self, id: Option<BuildId>) -> Option<ElfFile> {
        let id = id.filter(|id| id.is_of_content())?;
        let copy = Bytes::map(&self.cached(Some(id), "elf")?).ok()?;
        let is_sealed = copy.written_at().is_some_and(|time| time == cache::sealed(id, time));
        (is_sealed && copy.len() >= SLOW_TO_HASH).then(|| ElfFile::parse(copy))?
    }

    /// Loads the library that the kernel maps into every process.
    pub fn vdso(&self, id: Option<BuildId>, is_64_bit: bool) -> Result<Image, Missing> {
        let name = Path::new(OsStr::from_bytes(cache::VDSO));
        let fits = |file: &ElfFile| file.bytes.starts_with(b"\x7fELF\x02") == is_64_bit;
        let find = |id: Option<BuildId>, of_64_bit: bool| {
            let cached = self.cached(id, "vdso").and_then(|copy| open(&copy, id).ok());
            let own = if of_64_bit { vdso::own } else { vdso::of_32_bit_programs };
            cached.or_else(|| match &self.symfs {
                Some(root) => open(&root.join(name), id).ok(),
                None => checked((id.is_some() || self.same_kernel).then(own)??.into(), id).ok(),
            })
        };
        // A table may have only the row for the other word size. If that is this kernel's, so is the one that is wanted.
        let is_own = |id: BuildId| vdso::own().and_then(|own| BuildId::of_image(&own)) == Some(id);
        let by_other_size = || find(None, false).filter(|_| !is_64_bit && id.is_some_and(is_own));
        let program = find(id, is_64_bit)
            .filter(fits)
            .or_else(by_other_size)
            .filter(fits)
            .ok_or(Missing::OtherKernel)?;
        let debug = self.debug_places(name, &program);
        Ok(Image::new(program, debug))
    }

    /// A file beneath `--symfs`, whatever it holds: it may be a dump of memory.
    pub fn plain_file(&self, path: &[u8]) -> Option<Bytes> {
        Bytes::map(&under(self.symfs.as_ref()?, Path::new(OsStr::from_bytes(path)))).ok()
    }

    /// Loads the symbols of the kernel and its modules.
    pub fn kernel(&self, id: Option<BuildId>) -> Result<KernelSymbols, Missing> {
        let is_running = self.symfs.is_none() && self.kernel_list_path(id).is_some();
        let copy = is_running.then(|| self.cached_kernel_list(host::kernel_build_id())).flatten();
        let quickly = copy.and_then(|copy| KernelSymbols::running_from(&copy));
        quickly.map_or_else(|| self.first_kernel_list(id, KernelSymbols::read), Ok)
    }

    /// The text that [`kernel`](Self::kernel) takes its symbols from.
    pub fn kernel_list(&self, id: Option<BuildId>) -> Option<Vec<u8>> {
        let read = |path: &Path| {
            let text = KernelSymbols::text(path)?;
            KernelSymbols::parse(text.clone()).map(|_| text)
        };
        self.first_kernel_list(id, read).ok()
    }

    fn first_kernel_list<T>(
        &self,
        id: Option<BuildId>,
        read: impl Fn(&Path) -> Result<T, Missing>,
    ) -> Result<T, Missing> {
        let found = self.kernel_list_path(id).ok_or(Missing::OtherKernel).and_then(|path| read(&path));
        found.or_else(|missing| self.cached_kernel_list(id).and_then(|copy| read(&copy).ok()).ok_or(missing))
    }

    /// What [`kernel`](Self::kernel) falls back on.
    pub fn cached_kernel(&self, id: Option<BuildId>) -> Option<KernelSymbols> {
        KernelSymbols::read(&self.cached_kernel_list(id)?).ok()
    }

    fn cached_kernel_list(&self, id: Option<BuildId>) -> Option<PathBuf> {
        self.cached(id, "kallsyms").filter(|copy| self.kallsyms.is_none() && copy.is_file())
    }

    /// The list that [`kernel`](Self::kernel) tries before the cache's copy.
    pub fn kernel_list_path(&self, id: Option<BuildId>) -> Option<PathBuf> {
        if self.kallsyms.is_some() {
            return self.kallsyms.clone();
        }
        let own = self.rooted(Path::new(kallsyms::RUNNING));
        let is_own = match self.symfs {
            // A folder that has a live `/proc` shows this machine's kernel, whose list has no size.
            Some(_) => id.is_none() && own.metadata().is_ok_and(|file| file.is_file() && file.len() > 0),
            None => id.and_then(|id| Some(id.matches(&host::kernel_build_id()?))).unwrap_or(self.same_kernel),
        };
        is_own.then_some(own)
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
        let folder = self
            .symfs
            .as_ref()
            .map(|root| root.join(cache::FOLDER_NAME))
            .or_else(|| self.build_id_cache.clone())?;
        let [own, usual] = cache::places(id?, name).map(|place| folder.join(place));
        Some(if own.exists() { own } else { usual })
    }
}

fn touched_at(path: &Path) -> Option<SystemTime> {
    let file = path.metadata().ok()?;
    let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn open(path: &Path, id: Option<BuildId>) -> Result<ElfFile, Missing> {
    checked(Bytes::map(path)?, id)
}

fn checked(bytes: Bytes, id: Option<BuildId>) -> Result<ElfFile, Missing> {
    let file = ElfFile::parse(bytes).ok_or(Missing::NotElf)?;
    let Some(id) = id else { return Ok(file) };
    let found = if id.is_of_content() { Some(BuildId::of_content(&file.bytes)) } else { file.build_id };
    if found.is_some_and(|found| found.matches(&id)) { Ok(file) } else { Err(Missing::OtherBuild(id)) }
}
