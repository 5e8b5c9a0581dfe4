//! Describes what already runs as perf records.
//!
//! The kernel reports only the tasks and maps that appear while an event is open. [`synthesize`] writes
//! the same records for those that were there before, as a perf.data that can be merged into any
//! recording of this boot.

mod binaries;
mod cli;
mod generated;
mod kernel;
mod maps;
mod process;
mod procfs;
mod spool;
mod workers;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use perfpipe_common::{CANNOT_WRITE, Event, EventAttr, Metadata, Pid, Tid};
use perfpipe_system::{Destination, family, host};

use crate::binaries::Binaries;
pub use crate::cli::Cli;
use crate::kernel::Kernel;
use crate::process::Tally;
use crate::procfs::Procfs;

/// Which processes to describe.
#[derive(Clone, Debug)]
pub enum Target {
    /// Every process that `/proc` shows.
    All,
    /// These, with all their threads.
    Processes(Vec<Pid>),
    /// The processes that hold these threads.
    Threads(Vec<Tid>),
    /// The processes of the user with this id.
    User(u32),
}

/// Where the system is read from.
#[derive(Clone, Debug)]
pub struct Roots {
    /// Usually `/proc`.
    pub proc: PathBuf,
    /// Usually `/sys`.
    pub sys: PathBuf,
    /// The folder that has a folder of modules for each kernel release.
    pub modules: PathBuf,
}

impl Default for Roots {
    fn default() -> Roots {
        Roots { proc: "/proc".into(), sys: "/sys".into(), modules: "/lib/modules".into() }
    }
}

/// What to describe, and with which means.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whose tasks and maps.
    pub target: Target,
    /// Whether named processes come with those that they have started.
    pub descendants: bool,
    /// Whether to read the whole of each binary that has no build id, to tell it from other builds.
    pub identifies: bool,
    /// Whether to describe the kernel and its modules too.
    pub kernel: bool,
    /// Whether to describe the mapped files that are not executable too.
    pub data: bool,
    /// The most threads to use.
    pub jobs: NonZeroUsize,
    /// Where the workers keep their unnamed files.
    pub temporary_folder: PathBuf,
    /// Where to read the system from.
    pub roots: Roots,
}

/// What was described, and what could not be.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// How many processes were described.
    pub processes: usize,
    /// Those of all processes, their first ones included.
    pub threads: usize,
    /// Those of the kernel included.
    pub maps: usize,
    /// What was left out and why, for the user.
    pub warnings: Vec<String>,
}

/// Writes the description to `destination`, which the caller then publishes.
pub fn synthesize(options: &Options, destination: &Destination) -> Result<Summary> {
    let procfs = Procfs::open(&options.roots.proc)?;
    let (mut pids, absent) = procfs.select(&options.target)?;
    if options.descendants && matches!(options.target, Target::Processes(_)) {
        pids.extend(family::descendants(&options.roots.proc, &pids));
    }
    let kernel = if options.kernel { Kernel::describe(&options.roots) } else { Kernel::default() };
    let tally = write(&procfs, &pids, &kernel, options, destination).context(CANNOT_WRITE)?;
    Ok(Summary {
        processes: tally.processes,
        threads: tally.threads,
        maps: tally.maps + kernel.maps,
        warnings: absent.into_iter().chain(kernel.warning).chain(tally.warning()).collect(),
    })
}

fn write(
    procfs: &Procfs,
    pids: &[Pid],
    kernel: &Kernel,
    options: &Options,
    destination: &Destination,
) -> std::io::Result<Tally> {
    let events = [Event { attr: EventAttr::dummy(), ..Event::default() }].into_iter().collect();
    let mut metadata = Metadata { events, features: host::features() };
    let start = |metadata: &Metadata| {
        let mut writer = destination.writer(metadata)?;
        writer.write(&kernel.records).map(|()| writer)
    };

    // A pipe starts with the build ids, so nothing can be sent until every map has been seen.
    let mut early_writer = if destination.is_stream() { None } else { Some(start(&metadata)?) };
    let binaries = Binaries::new(options.identifies);
    let (spools, tally) = workers::describe(procfs, pids, &binaries, options, early_writer.as_mut())?;
    let identifications = binaries.identifications();
    for entry in kernel.build_ids.iter().chain(&binaries.into_table()) {
        metadata.features.add_build_id(entry);
    }

    let mut writer = early_writer.map_or_else(|| start(&metadata), Ok)?;
    writer.write(&identifications)?;
    spools.into_iter().try_for_each(|spool| spool.copy_to(&mut writer))?;
    writer.finish(&metadata)?;
    Ok(tally)
}
