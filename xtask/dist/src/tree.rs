//! Files in memory, by their paths below a prefix.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, Vec<u8>>);

impl Tree {
    pub fn add(&mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) {
        self.0.insert(path.into(), contents.into());
    }

    /// Adds a file, or a folder with all in it.
    pub fn copy(&mut self, source: &Path, path: &Path) -> Result<()> {
        let cannot_read = || format!("cannot read {}", source.display());
        if !source.is_dir() {
            self.add(path, fs::read(source).with_context(cannot_read)?);
            return Ok(());
        }
        for entry in fs::read_dir(source).with_context(cannot_read)? {
            let name = entry?.file_name();
            self.copy(&source.join(&name), &path.join(&name))?;
        }
        Ok(())
    }

    pub fn remove(&mut self, path: &str) -> Result<Vec<u8>> {
        self.0.remove(Path::new(path)).with_context(|| format!("{path} is not among the files"))
    }

    pub fn programs(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys().filter(|path| is_program(path))
    }

    /// Everyone may read what is written, whatever the umask.
    pub fn write(&self, prefix: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(name, contents)| {
            let (path, mode) = (prefix.join(name), if is_program(name) { 0o755 } else { 0o644 });
            replace(&path, contents, mode).with_context(|| format!("cannot write {}", path.display()))
        })
    }
}

fn is_program(path: &Path) -> bool {
    path.starts_with("bin")
}

/// By renaming, because a program that is running cannot be written to.
fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_folder(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(path)?;
    Ok(())
}

/// Folders that exist keep their modes.
fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.as_os_str().is_empty() || folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), create_folder)?;
    fs::create_dir(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}
