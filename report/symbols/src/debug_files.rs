//! Where the debug information of one binary is looked for.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use perfpipe_common::BuildId;

use crate::bytes::Bytes;
use crate::compression::unpack_file;
use crate::debuginfod::Debuginfod;
use crate::elf::ElfFile;
use crate::problems::{Problem, Problems, Unfit};
use crate::table::c_string_at;

const SYSTEM_DEBUG: &str = "/usr/lib/debug";

/// The places to look in. Nothing is opened until it is needed.
#[derive(Debug, Default)]
pub struct DebugPlaces {
    /// The binary's path, as it was recorded.
    pub path: PathBuf,
    /// Folders that stand for the root of the recorded machine, best first.
    pub roots: Vec<PathBuf>,
    /// The debug file's place in perf's build-id cache.
    pub cached: Option<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
}

#[derive(Debug)]
pub struct DebugFiles {
    places: DebugPlaces,
    separate: OnceLock<Option<(PathBuf, ElfFile)>>,
    /// The supplement and the split files that were used, by their paths from the root.
    opened: Mutex<BTreeMap<PathBuf, Bytes>>,
    pub problems: Problems,
}

impl DebugFiles {
    pub fn new(places: DebugPlaces) -> DebugFiles {
        DebugFiles {
            places,
            separate: OnceLock::new(),
            opened: Mutex::default(),
            problems: Problems::default(),
        }
    }

    /// The file that holds what was stripped from `program`.
    pub fn separate(&self, program: &ElfFile) -> Option<&ElfFile> {
        self.separate.get_or_init(|| self.find_separate(program)).as_ref().map(|(_, file)| file)
    }

    /// A debug file's own link is not followed, so links cannot form a loop.
    fn find_separate(&self, program: &ElfFile) -> Option<(PathBuf, ElfFile)> {
        if program.has_debug_info() && program.has_symbols() {
            return None;
        }
        let (system, path, link) = (Path::new(SYSTEM_DEBUG), &self.places.path, program.debug_link());
        let mut names = Vec::new();
        if let Some(id) = program.build_id {
            names.push(by_build_id(id));
            for path in with_and_without_usr(path) {
                names.extend([under(system, &path).with_added_extension("debug"), under(system, &path)]);
            }
        }
        if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
            let folders = [folder.to_owned(), folder.join(".debug"), under(system, folder)];
            names.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
        }
        let is_its_own = |file: &ElfFile| match (program.build_id, file.build_id) {
            (Some(wanted), Some(found)) => wanted.matches(&found),
            _ => link.is_some_and(|(_, checksums)| checksums.contains(&crc32fast::hash(&file.bytes))),
        };
        let (mut symbols_only, mut unfit) = (None, None);
        let places = self.rooted(names).chain(self.places.cached.clone());
        for place in places.chain(self.served(program.build_id.filter(|_| !program.has_debug_info()))) {
            match open(&place, is_its_own) {
                Ok(file) if file.has_debug_info() && (file.has_symbols() || !program.has_debug_info()) => {
                    return Some((place, file));
                }
                Ok(file) if file.has_symbols() => _ = symbols_only.get_or_insert((place, file)),
                Ok(_) | Err(Unfit::NotFound) => {}
                Err(reason) => _ = unfit.get_or_insert(Problem::UnfitDebugFile(place, reason)),
            }
        }
        if let Some(problem) = unfit.filter(|_| !program.has_debug_info()) {
            self.problems.note(problem);
        }
        symbols_only
    }

    /// The file into which `dwz` moved a part of the debug information in `file`.
    pub fn supplement(&self, file: &ElfFile) -> Option<ElfFile> {
        let Some(link) = SupplementLink::of(file) else {
            self.problems.note(Problem::DamagedDebugInfo);
            return None;
        };
        let id = Some(BuildId::new(&link.id)).filter(|id| !id.is_blank());
        let mut names: Vec<_> = id.map(by_build_id).into_iter().collect();
        names.push(self.folder().join(&link.path));
        names.extend(link.path.file_name().map(|name| self.folder().join(name)));
        // A relative path starts where the debug file really is, and build-id folders hold links.
        let real = self
            .separate_path()
            .filter(|_| link.path.is_relative())
            .and_then(|path| path.canonicalize().ok());
        let beside = real.and_then(|path| Some(path.parent()?.join(&link.path)));
        let is_wanted = |file: &ElfFile| {
            file.build_id.zip(id).is_some_and(|(found, id)| found.matches(&id))
                || SupplementLink::standard(file).is_some_and(|own| own.is_supplement && own.id == link.id)
        };
        let mut unfit = Unfit::NotFound;
        let mut places = beside.into_iter().chain(self.rooted(names)).chain(self.served(id));
        let found =
            places.find_map(|place| open(&place, is_wanted).inspect_err(|&why| unfit = unfit.max(why)).ok());
        if let Some(file) = &found {
            self.remember(id.map_or_else(|| self.folder().join(&link.path), by_build_id), &file.bytes);
        } else {
            self.problems.note(Problem::NoSupplement(link.path.clone(), unfit));
        }
        found
    }

    /// The `.dwp` packages that may belong to the binary, each with the name to [`remember`](Self::remember).
    pub fn packages(&self) -> impl Iterator<Item = (PathBuf, ElfFile)> {
        let name = self.places.path.with_added_extension("dwp");
        let places = self.rooted(vec![under(Path::new(SYSTEM_DEBUG), &name), name.clone()]);
        let beside = self.separate_path().map(|path| path.with_added_extension("dwp"));
        let files = places.chain(beside).filter_map(|place| open(&place, |_| true).ok());
        files.enumerate().map(move |(number, file)| {
            let system = under(Path::new(SYSTEM_DEBUG), &name);
            (if number == 0 { system } else { name.clone() }, file)
        })
    }

    /// Where the compiler wrote a `.dwo` file, and the files that may be it, each with its name.
    pub fn split_objects(
        &self,
        built_in: &[u8],
        name: &[u8],
    ) -> (PathBuf, impl Iterator<Item = (PathBuf, ElfFile)>) {
        let name = Path::new(OsStr::from_bytes(name));
        let written = self.folder().join(OsStr::from_bytes(built_in)).join(name);
        let mut names = vec![written.clone(), self.folder().join(name)];
        names.extend(name.file_name().map(|name| self.folder().join(name)));
        names.dedup();
        let open = |place: PathBuf| Some((self.unrooted(&place), open(&place, |_| true).ok()?));
        (written, self.rooted(names).filter_map(open))
    }

    /// Each file that was found, with a path from the root at which it would be found again.
    pub fn used(&self, program: &ElfFile) -> Vec<(PathBuf, Bytes)> {
        let separate = self.separate(program).zip(self.separate_path()).map(|(file, place)| {
            (program.build_id.map_or_else(|| self.unrooted(place), by_build_id), file.bytes.clone())
        });
        separate
            .into_iter()
            .chain(self.opened.lock().unwrap_or_else(PoisonError::into_inner).clone())
            .collect()
    }

    /// Only for a file that has proved to be the binary's: a path may lead to anything, even a private file.
    pub fn remember(&self, name: PathBuf, bytes: &Bytes) {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner).insert(name, bytes.clone());
    }

    fn unrooted(&self, place: &Path) -> PathBuf {
        let rests = self.places.roots.iter().filter_map(|root| place.strip_prefix(root).ok());
        rests.min_by_key(|rest| rest.as_os_str().len()).unwrap_or(place).to_owned()
    }

    fn folder(&self) -> &Path {
        self.places.path.parent().unwrap_or(Path::new("/"))
    }

    fn separate_path(&self) -> Option<&Path> {
        Some(&self.separate.get()?.as_ref()?.0)
    }

    fn rooted(&self, names: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> + use<> {
        let beneath = |root| names.iter().map(move |name| under(root, name));
        self.places.roots.iter().flat_map(|root| beneath(root)).collect::<Vec<_>>().into_iter()
    }

    /// The servers are asked only if the iterator gets this far.
    fn served(&self, id: Option<BuildId>) -> impl Iterator<Item = PathBuf> {
        self.places.debuginfod.iter().zip(id).filter_map(|(servers, id)| {
            let place = servers.debug_file(id);
            if let (None, Some(failure)) = (&place, servers.failure()) {
                self.problems.note(failure.clone());
            }
            place
        })
    }
}

/// What `.gnu_debugaltlink`, or DWARF 5's `.debug_sup`, says.
struct SupplementLink {
    path: PathBuf,
    id: Vec<u8>,
    /// The supplement itself has the section too, to give its id.
    is_supplement: bool,
}

impl SupplementLink {
    fn of(file: &ElfFile) -> Option<SupplementLink> {
        let gnu = || Self::parse(file.section_bytes(".gnu_debugaltlink")?, 0, false);
        gnu().or_else(|| Self::standard(file))
    }

    fn standard(file: &ElfFile) -> Option<SupplementLink> {
        let section = file.unpacked(".debug_sup")?;
        let ([_, _, is_supplement], rest) = section.split_first_chunk()?;
        // The id follows its length, which fits in a byte.
        Self::parse(rest, 1, *is_supplement != 0)
    }

    fn parse(bytes: &[u8], gap: usize, is_supplement: bool) -> Option<SupplementLink> {
        let path = c_string_at(bytes, 0);
        let id = bytes.get(path.len() + 1 + gap..)?.to_vec();
        Some(SupplementLink { path: OsStr::from_bytes(path).into(), id, is_supplement })
    }
}

/// The file may be compressed as a whole, as kernel modules often are.
pub fn open(path: &Path, is_wanted: impl Fn(&ElfFile) -> bool) -> Result<ElfFile, Unfit> {
    let bytes = Bytes::map(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename => {
            Unfit::NotFound
        }
        _ => Unfit::Unreadable,
    })?;
    let bytes = unpack_file(&bytes).unwrap_or(bytes);
    Some(ElfFile::parse(bytes).ok_or(Unfit::NotElf)?).filter(is_wanted).ok_or(Unfit::OtherBuild)
}

/// `..` stops at `root`, as it would at the real one.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    let (mut place, mut depth) = (root.to_owned(), 0_usize);
    for part in path.components() {
        depth = match part {
            Component::Normal(_) => depth + 1,
            Component::ParentDir if depth > 0 => depth - 1,
            _ => continue,
        };
        place.push(part);
    }
    place
}

/// Where `/lib` is a link to `/usr/lib`, packages still file debug information under the old name.
fn with_and_without_usr(path: &Path) -> impl Iterator<Item = PathBuf> {
    [path].into_iter().chain(path.strip_prefix("/usr")).map(Path::to_owned)
}

pub fn by_build_id(id: BuildId) -> PathBuf {
    let hex = id.to_string();
    let (folder, rest) = hex.split_at(hex.len().min(2));
    format!("{SYSTEM_DEBUG}/.build-id/{folder}/{rest}.debug").into()
}
