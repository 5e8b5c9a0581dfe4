//! `perfpipe buildid-cache`: shows and changes what the cache holds.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser};
use perfpipe_common::text::{counted, printable, printable_path};
use perfpipe_common::{BuildId, Recording};
use perfpipe_system::{cache, exit, open_regular_at};
use rustix::fs::CWD;

use super::claims;
use super::copier::{self, Job};
use super::store::{Build, Store};
use crate::messages::size;

/// Show and change the build-id cache, which keeps the binaries of recordings
#[derive(Debug, Parser)]
#[command(name = "perfpipe-record", bin_name = "perfpipe buildid-cache", arg_required_else_help = true)]
#[command(group = ArgGroup::new("action").required(true).multiple(true))]
pub struct Cli {
    /// List the id and the path of each build
    #[arg(short, long, group = "action")]
    list: bool,
    /// Keep these binaries
    #[arg(
        short,
        long,
        short_alias = 'u',
        alias = "update",
        value_name = "FILE,...",
        value_delimiter = ',',
        group = "action"
    )]
    add: Vec<PathBuf>,
    /// Remove the builds that these files are now
    #[arg(short, long, value_name = "FILE,...", value_delimiter = ',', group = "action")]
    remove: Vec<PathBuf>,
    /// Remove every build that had one of these paths
    #[arg(short, long, value_name = "FILE,...", value_delimiter = ',', group = "action")]
    purge: Vec<PathBuf>,
    /// Remove every build
    #[arg(short = 'P', long, group = "action")]
    purge_all: bool,
    /// Remove the builds that were used longest ago and that no recent recording needs, until the rest fit the
    /// limit in PERFPIPE_CACHE_LIMIT [default: 1G]
    #[arg(long, group = "action")]
    prune: bool,
    /// List the builds in this recording's table that the cache lacks
    #[arg(short = 'M', long, value_name = "RECORDING", group = "action")]
    missing: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    force: bool,
    #[arg(short, long, hide = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

/// Does what the flags ask: it removes first, and lists last.
pub fn run(cli: &Cli) -> Result<()> {
    let folder = cache::folder().context("there is no home folder: name the cache in PERF_BUILDID_DIR")?;
    let cannot_use = || format!("cannot use the cache in {}", printable_path(&folder));
    let store = Store::open(&folder).with_context(cannot_use)?;
    cli.remove_from(&store)?;
    for path in &cli.add {
        let job = open(path)?;
        if !store.has_binary(job.id, &job.file) && !store.link(&job.path, job.id, &job.file) {
            copier::copy(&store, &job).with_context(|| format!("cannot keep {}", printable_path(path)))?;
        }
        store.mark_as_used(job.id);
    }
    if cli.prune {
        say_removed(&claims::prune(&store, claims::limit()?).with_context(cannot_use)?);
    }
    let mut rows = Vec::new();
    if cli.list {
        rows.extend(store.all_builds().into_iter().map(|build| (build.original, build.id)));
    }
    if let Some(path) = &cli.missing {
        let recording =
            Recording::open(path).with_context(|| format!("cannot read {}", printable_path(path)))?;
        let entries = recording.metadata.features.build_ids();
        rows.extend(
            entries.filter(|it| store.open_cached(&it.path, it.id).is_none()).map(|it| (it.path, it.id)),
        );
    }
    rows.sort();
    let text: String = rows.iter().map(|(path, id)| format!("{id} {}\n", printable(path))).collect();
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if !exit::is_closed_pipe(&error) => Err(error).context("cannot write the list"),
        _ => Ok(()),
    }
}

impl Cli {
    fn remove_from(&self, store: &Store) -> Result<()> {
        let ids = self.remove.iter().map(|path| Ok(open(path)?.id)).collect::<Result<Vec<_>>>()?;
        let paths = self.purge.iter().map(|path| whole_path(path)).collect::<Result<Vec<_>>>()?;
        if !self.purge_all && ids.is_empty() && paths.is_empty() {
            return Ok(());
        }
        let is_chosen =
            |build: &Build| self.purge_all || ids.contains(&build.id) || paths.contains(&build.original);
        let own = Vec::from_iter(store.own_builds().into_iter().filter(is_chosen));
        for build in &own {
            store.remove(build).with_context(|| format!("cannot remove {}", printable(&build.original)))?;
        }
        say_removed(&own);
        let left = store.all_builds().into_iter().filter(is_chosen).count();
        if left > 0 {
            say(&format!(
                "left {} that perf has put there: `perf buildid-cache` removes those",
                counted(left, "build")
            ));
        }
        Ok(())
    }
}

/// The file need not exist any more.
fn whole_path(path: &Path) -> Result<Vec<u8>> {
    let whole = path.canonicalize().or_else(|_| std::path::absolute(path));
    Ok(whole
        .with_context(|| format!("`{}` is no path", printable_path(path)))?
        .as_os_str()
        .as_bytes()
        .to_vec())
}

fn open(path: &Path) -> Result<Job> {
    let (name, path) = (printable_path(path), whole_path(path)?);
    let file = open_regular_at(CWD, &path[..], |_| true)
        .ok()
        .with_context(|| format!("there is no file {name} that can be read"))?;
    ensure!(BuildId::is_elf(&file), "{name} is no ELF file: name a program or a library");
    let id = BuildId::of_file(&file).with_context(|| format!("cannot read {name}"))?;
    Ok(Job { path, id, file })
}

fn say_removed(builds: &[Build]) {
    say(&format!(
        "removed {} ({})",
        counted(builds.len(), "build"),
        size(builds.iter().map(|build| build.size).sum())
    ));
}

fn say(message: &str) {
    _ = writeln!(io::stderr(), "perfpipe buildid-cache: {message}");
}
