//! Finds the files that earlier versions wrote, in `tests/released`.

use std::fs;
use std::path::{Path, PathBuf};

/// Every recording and profile, in the order of their paths. A recording may be a folder.
pub fn files() -> Vec<PathBuf> {
    let versions =
        entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("released")).filter(|path| path.is_dir());
    let is_stored =
        |path: &PathBuf| path.extension().is_some_and(|ending| ending == "data" || ending == "profile");
    let mut files: Vec<_> = versions.flat_map(|version| entries(&version)).filter(is_stored).collect();
    assert!(!files.is_empty(), "tests/released holds no files");
    files.sort();
    files
}

/// The same without the profiles.
pub fn recordings() -> impl Iterator<Item = PathBuf> {
    files().into_iter().filter(|file| file.extension().is_some_and(|ending| ending == "data"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).expect("the folder can be listed").flatten().map(|entry| entry.path())
}
