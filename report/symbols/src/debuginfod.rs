//! Files from debuginfod servers. elfutils' client fetches them, so its settings and its cache apply.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use perfpipe_common::BuildId;
use perfpipe_common::text::printable;

use crate::problems::Problem;

/// Fetches files by their build ids, through `debuginfod-find`.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    urls: OsString,
    cache: PathBuf,
    /// After one failure nothing more is asked, or each binary would wait for the same timeout.
    failure: Arc<OnceLock<Problem>>,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Option<Debuginfod> {
        let variable = |name| env::var_os(name).filter(|value| !value.as_bytes().trim_ascii().is_empty());
        let urls = variable("DEBUGINFOD_URLS")?;
        let folder = |name| variable(name).map(PathBuf::from);
        let home = folder("HOME").unwrap_or_else(|| "/".into());
        let old_cache = || Some(home.join(".debuginfod_client_cache")).filter(|cache| cache.is_dir());
        let cache =
            || folder("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache")).join("debuginfod_client");
        Some(Debuginfod::new(urls, folder("DEBUGINFOD_CACHE_PATH").or_else(old_cache).unwrap_or_else(cache)))
    }

    /// `urls` are as in `DEBUGINFOD_URLS`, and `cache` is where the client keeps what it has fetched.
    pub fn new(urls: OsString, cache: PathBuf) -> Debuginfod {
        Debuginfod { urls, cache, failure: Arc::default() }
    }

    /// Why the servers could not be asked, if so.
    pub fn failure(&self) -> Option<&Problem> {
        self.failure.get()
    }

    pub(crate) fn executable(&self, id: BuildId) -> Option<PathBuf> {
        self.fetch("executable", id)
    }

    pub(crate) fn debug_file(&self, id: BuildId) -> Option<PathBuf> {
        self.fetch("debuginfo", id)
    }

    fn fetch(&self, kind: &str, id: BuildId) -> Option<PathBuf> {
        let id = id.to_string();
        // An empty file records that no server had it. The client knows when to ask again.
        let cached = self.cache.join(&id).join(kind);
        if cached.metadata().is_ok_and(|file| file.len() > 0) {
            return Some(cached);
        }
        if self.failure().is_some() {
            return None;
        }
        let mut client = Command::new("debuginfod-find");
        client.args([kind, &id]).env("DEBUGINFOD_URLS", &self.urls).env("DEBUGINFOD_CACHE_PATH", &self.cache);
        // Its message is how "no server has it" is told from a failure.
        let failure = match client.env("LC_ALL", "C").stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => {
                return Some(OsStr::from_bytes(output.stdout.trim_ascii_end()).into());
            }
            Ok(output) => match output.stderr.trim_ascii().rsplit(|&byte| byte == b'\n').next()? {
                last if last.ends_with(b"No such file or directory") || last.ends_with(b"File too large") => {
                    return None;
                }
                last => Problem::DebuginfodFailed(printable(last).into_owned()),
            },
            Err(_) => Problem::NoDebuginfodClient,
        };
        _ = self.failure.set(failure);
        None
    }
}
