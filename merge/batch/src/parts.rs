//! The folder beside the output, which holds each task's profile and messages.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use foldhash::HashSet;
use perfpipe_common::profile::Packed;
use perfpipe_common::text::{printable, printable_path};
use perfpipe_system::trust;

/// Leaves room for the rest within the 255 bytes of a file's name.
const MAX_HINT_CHARACTERS: usize = 120;
const KEY_DIGITS: usize = 16;

/// `HINT.KEY`, where the hint tells a person which recording it comes from.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub struct PartName(pub String);

impl PartName {
    pub fn new(recording: &Path, key: u64) -> PartName {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '_' };
        let hint: String = recording.to_string_lossy().chars().take(MAX_HINT_CHARACTERS).map(plain).collect();
        PartName(format!("{hint}.{key:0KEY_DIGITS$x}"))
    }

    fn of_file(name: &str, ending: &str) -> Option<PartName> {
        let stem = name.strip_suffix(ending)?;
        let (_, key) = stem.rsplit_once('.')?;
        (key.len() == KEY_DIGITS && u64::from_str_radix(key, 16).is_ok()).then(|| PartName(stem.to_owned()))
    }
}

#[derive(Debug)]
pub struct Parts(PathBuf);

impl Parts {
    pub fn of(output: &Path) -> Parts {
        Parts(output.with_added_extension("parts"))
    }

    pub fn at(folder: PathBuf) -> Parts {
        Parts(folder)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Keeps other runs out for as long as the result is open.
    pub fn create_and_lock(&self) -> Result<File> {
        let shown = printable_path(&self.0);
        let cannot_write = |error| anyhow!("cannot write to {shown}: {error}: choose another place with -o");
        // What lies there is added up, and run.
        trust::claim_folder(&self.0).map_err(cannot_write)?;
        let lock = File::create(self.0.join("lock")).map_err(cannot_write)?;
        // Some of the file systems of clusters have no locks. Two runs at once then only waste work.
        ensure!(
            !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)),
            "another `perfpipe batch` is working in {shown}: wait for it, or give -o another name"
        );
        Ok(lock)
    }

    /// It is there if the last run that had work to do gave it to Slurm.
    pub fn plan(&self) -> PathBuf {
        self.0.join("plan")
    }

    pub fn forget_plan(&self) {
        _ = fs::remove_file(self.plan());
    }

    pub fn profile(&self, part: &PartName) -> PathBuf {
        self.0.join(format!("{}.profile", part.0))
    }

    pub fn log(&self, part: &PartName) -> PathBuf {
        self.0.join(format!("{}.log", part.0))
    }

    /// The lines that a task has printed.
    pub fn messages(&self, part: &PartName) -> Vec<String> {
        let log = fs::read(self.log(part)).unwrap_or_default();
        let lines = log.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        lines.map(|line| printable(line.strip_prefix(b"perfpipe: ").unwrap_or(line)).into()).collect()
    }

    pub fn forget_messages(&self, part: &PartName) {
        _ = fs::remove_file(self.log(part));
    }

    /// Removes the parts that cannot be read, and counts them.
    pub fn drop_damaged<'a>(&self, parts: impl Iterator<Item = &'a PartName>) -> usize {
        let is_damaged = |path: &PathBuf| {
            File::open(path).is_ok_and(|mut part| !matches!(Packed::read(&mut part), Ok(Some(_))))
        };
        parts.map(|part| self.profile(part)).filter(is_damaged).flat_map(fs::remove_file).count()
    }

    /// One listing costs a shared file system less than a question about each part.
    pub fn finished(&self) -> Result<HashSet<PartName>> {
        Ok(self.names()?.iter().filter_map(|name| PartName::of_file(name, ".profile")).collect())
    }

    /// Removes what earlier plans and killed tasks have left.
    pub fn keep_only<'a>(&self, parts: impl Iterator<Item = &'a PartName>) {
        let wanted: HashSet<&PartName> = parts.collect();
        for name in self.names().unwrap_or_default() {
            let part = PartName::of_file(&name, ".profile").or_else(|| PartName::of_file(&name, ".log"));
            if part.is_some_and(|part| !wanted.contains(&part)) || name.starts_with(".perfpipe-") {
                _ = fs::remove_file(self.0.join(name));
            }
        }
    }

    fn names(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.0).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.with_context(|| format!("cannot list {}", printable_path(&self.0)))?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }
}
