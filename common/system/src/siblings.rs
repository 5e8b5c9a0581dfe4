//! Finds the programs of the other stages.

use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

/// A stage whose program was not found.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{0}` is neither beside this program nor on PATH: install perfpipe's programs in one folder")]
pub struct MissingSibling(String);

/// The path of `perfpipe-STAGE`. The folder of the running program comes before PATH, so that one
/// installation does not mix with another.
pub fn find(stage: &str) -> Result<PathBuf, MissingSibling> {
    let name = format!("perfpipe-{stage}");
    let beside = env::current_exe().ok().and_then(|program| program.parent().map(Path::to_owned));
    let path = env::var_os("PATH").unwrap_or_default();
    // An empty entry would mean the current folder, which is no place to take a program from unasked.
    let on_path = env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty());
    let mut candidates = beside.into_iter().chain(on_path).map(|folder| folder.join(&name));
    let found = candidates.find(|program| program.is_file() && access(program, Access::EXEC_OK).is_ok());
    found.ok_or(MissingSibling(name))
}
