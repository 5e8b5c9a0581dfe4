//! Puts the sampler where a program can load it, and makes the environment that has it loaded.

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use foldhash::quality::FixedState;
use perfpipe_common::text::printable_path;
use perfpipe_heap::{Channel, SAMPLER};
use perfpipe_system::cache;
use rustix::fs::StatVfsMountFlags;

use crate::cache::Store;

/// The variables to set for the command. Python would take small objects from arenas of its own.
pub fn environment(channel: &Channel) -> Result<Vec<(OsString, OsString)>> {
    let mut preloaded = install()
        .context("cannot install the sampler of --heap: name another folder in PERF_BUILDID_DIR")?
        .into_os_string();
    preloaded.extend(env::var_os("LD_PRELOAD").into_iter().flat_map(|others| [":".into(), others]));
    let (name, value) = channel.variable();
    let python = env::var_os("PYTHONMALLOC").unwrap_or_else(|| "malloc".into());
    // AddressSanitizer would otherwise end a program in which it does not come first.
    let mut sanitizer = OsString::from("verify_asan_link_order=0");
    sanitizer.extend(env::var_os("ASAN_OPTIONS").into_iter().flat_map(|others| [":".into(), others]));
    let all = [
        ("LD_PRELOAD", preloaded),
        (name, value.into()),
        ("PYTHONMALLOC", python),
        ("ASAN_OPTIONS", sanitizer),
    ];
    Ok(all.map(|(name, value)| (name.into(), value)).into())
}

/// It stays, because a process that outlives the recording passes the variable on.
fn install() -> Result<PathBuf> {
    let folder = std::path::absolute(cache::folder().context("there is no home folder")?)?;
    let (path, name) = (
        folder.join(format!("perfpipe-heap-{:016x}.so", FixedState::default().hash_one(SAMPLER))),
        printable_path(&folder),
    );
    ensure!(
        !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)),
        "LD_PRELOAD cannot name a file in {name}"
    );
    // Whoever owns the folder decides what the command will load.
    Store::open(&folder).with_context(|| format!("cannot use {name}"))?;
    if !fs::read(&path).is_ok_and(|bytes| bytes == SAMPLER) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(SAMPLER)?;
        file.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
        file.persist(&path)?;
    }
    ensure!(
        !rustix::fs::statvfs(&path)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
        "{name} is mounted with noexec"
    );
    Ok(path)
}
