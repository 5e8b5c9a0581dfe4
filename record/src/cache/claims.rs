//! Keeps the cache within its bound, without dropping what a recent recording needs.
//!
//! Each recording has a claim: a file that lists its builds. The claim is named after the recording's file, so that
//! the recorder which replaces that file can end it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use perfpipe_common::BuildId;
use perfpipe_system::{cache, trust};

use super::store::{Build, Store};
use crate::cli::parse_size;

const LIMIT_VARIABLE: &str = "PERFPIPE_CACHE_LIMIT";
const USUAL_LIMIT: u64 = 1 << 30;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a recording counts as recent.
const RECENT: Duration = DAY.saturating_mul(7);

/// The builds that a recording which is being made needs.
#[derive(Debug)]
pub struct Claim {
    path: PathBuf,
    /// It is locked, which tells that its recorder runs.
    file: File,
}

/// Tells a finished recording from any other, whatever it has been renamed to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimName(String);

impl ClaimName {
    /// `None` unless it is a file or a folder.
    pub fn of(recording: &Path) -> Option<ClaimName> {
        let file = fs::symlink_metadata(recording).ok().filter(|file| file.is_file() || file.is_dir())?;
        Some(ClaimName(format!("{}-{}.{}", file.ino(), file.mtime(), file.mtime_nsec())))
    }

    /// For a recording that `successor` has replaced. The claim stays if a copy of it may lie beside that.
    pub fn end(&self, store: &Store, successor: &Path) {
        let claim = folder(store).join(&self.0);
        let Ok(finished) = fs::metadata(&claim).and_then(|claim| claim.modified()) else { return };
        let may_be_copy = |entry: fs::DirEntry| {
            let is_new = || {
                entry.metadata().is_ok_and(|file| {
                    file.is_file()
                        && SystemTime::UNIX_EPOCH + Duration::from_secs(file.ctime().unsigned_abs() + 1)
                            >= finished
                })
            };
            let is_unclaimed = || {
                ClaimName::of(&entry.path())
                    .is_some_and(|name| name == *self || !folder(store).join(name.0).exists())
            };
            let is_recording = || perfpipe_common::is_recording(&entry.path()).unwrap_or(false);
            Some(&*entry.file_name()) != successor.file_name() && is_new() && is_unclaimed() && is_recording()
        };
        if !fs::read_dir(trust::folder_of(successor)).into_iter().flatten().flatten().any(may_be_copy) {
            _ = fs::remove_file(claim);
        }
    }
}

impl Claim {
    pub fn start(store: &Store) -> io::Result<Claim> {
        fs::create_dir_all(folder(store))?;
        let (file, path) =
            tempfile::Builder::new().prefix("run-").append(true).tempfile_in(folder(store))?.keep()?;
        // Without locks, as on some network file systems, the claim lasts for a week after each new build.
        _ = file.try_lock();
        Ok(Claim { path, file })
    }

    /// Call it before looking for the build in the cache: from then on it stays.
    pub fn add(&self, store: &Store, id: BuildId) {
        let _no_pruning = turn(store).inspect(|turn| _ = turn.lock_shared());
        _ = (&self.file).write_all(format!("{id}\n").as_bytes());
        store.mark_as_used(id);
    }

    /// The week starts now.
    pub fn finish(&self, name: Option<ClaimName>) {
        _ = self.file.set_modified(SystemTime::now());
        _ = name.map(|name| fs::rename(&self.path, self.path.with_file_name(name.0)));
    }
}

fn folder(store: &Store) -> PathBuf {
    store.folder.join(cache::OWN_FOLDER).join("claims")
}

/// Its lock keeps claiming and pruning apart, and its time is that of the last pruning.
fn turn(store: &Store) -> io::Result<File> {
    File::options()
        .create(true)
        .read(true)
        .append(true)
        .open(store.folder.join(cache::OWN_FOLDER).join("pruned"))
}

fn age(file: io::Result<fs::Metadata>) -> Duration {
    file.ok().and_then(|file| file.modified().ok()?.elapsed().ok()).unwrap_or_default()
}

/// The most bytes of builds to keep, unless recent recordings need more.
pub fn limit() -> Result<u64> {
    let text = std::env::var(LIMIT_VARIABLE).unwrap_or_default();
    let limit = if text.is_empty() { Some(USUAL_LIMIT) } else { parse_size(&text) };
    limit.ok_or_else(|| anyhow!("{LIMIT_VARIABLE} is no size: write one such as 500M or 4G"))
}

/// Old claims are cleared away daily, even if the cache does not grow.
pub fn is_pruning_due(store: &Store) -> bool {
    store.has_grown() || age(turn(store).and_then(|turn| turn.metadata())) > DAY
}

/// Removes the builds that were used longest ago, until the rest fit `limit` or are all claimed. Gives those.
pub fn prune(store: &Store, limit: u64) -> io::Result<Vec<Build>> {
    fs::create_dir_all(folder(store))?;
    let turn = turn(store)?;
    _ = turn.lock();
    turn.set_modified(SystemTime::now())?;
    let mut recent = Vec::new();
    for claim in fs::read_dir(folder(store))? {
        let path = claim?.path();
        let is_over = || File::options().append(true).open(&path).is_ok_and(|file| file.try_lock().is_ok());
        if age(fs::metadata(&path)) > RECENT && is_over() {
            _ = fs::remove_file(&path)
        } else {
            recent.push(path)
        }
    }
    let mut builds = store.own_builds();
    let mut size: u64 = builds.iter().map(|build| build.size).sum();
    if size <= limit {
        return Ok(Vec::new());
    }
    // One that its recorder renames meanwhile must not be overlooked.
    let lists = recent.iter().map(fs::read_to_string).collect::<io::Result<String>>();
    let Ok(lists) = lists else { return Ok(Vec::new()) };
    let claimed: HashSet<&str> = lists.lines().collect();
    builds.retain(|build| build.size > 0 && !claimed.contains(&*build.id.to_string()));
    builds.sort_by_key(|build| Reverse(build.used_at));
    let mut removed = Vec::new();
    while let Some(build) = builds.pop().filter(|_| size > limit) {
        store.remove(&build)?;
        size -= build.size;
        removed.push(build);
    }
    Ok(removed)
}
