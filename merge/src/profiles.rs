//! Adds up `.profile` files. Each worker keeps a sum of its own, and takes the next input when it is free.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perfpipe_common::is_recording;
use perfpipe_common::profile::{Ledger, Origin, Packed, Sum, is_profile};
use perfpipe_common::text::{printable, printable_path};
use perfpipe_system::Destination;
use rustix::pipe::{SpliceFlags, tee};

use crate::Summary;
use crate::paths::{self, is_standard, name_of};

/// Each holds the distinct stacks once more.
const MOST_WORKERS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct SumOptions {
    /// `None` for one on each core.
    pub jobs: Option<NonZeroUsize>,
    /// The keys of the labels to leave out, so that the samples which they kept apart add up.
    pub dropped_labels: Vec<String>,
}

/// A profile's place among the inputs: its path, and how many come before it in that file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place(usize, usize);

struct Inputs<'a> {
    paths: &'a [PathBuf],
    next: Place,
    open: Option<File>,
    ledger: Ledger<Place>,
    /// Those to drop that no profile has had so far.
    unseen_labels: Vec<String>,
}

/// Whether a merge is one of profiles. It takes nothing out of a pipe.
pub fn are_meant(paths: &[PathBuf], output: &Path) -> bool {
    let start_of = |path: &Path| {
        let mut start = [0; 8];
        let is_file = path.is_file();
        let file = (is_file || is_standard(path)).then(|| open(path).ok()).flatten()?;
        if file.read_exact_at(&mut start, 0).is_err() {
            let (mut copy, into) = io::pipe().ok()?;
            tee(&file, into, start.len(), SpliceFlags::empty()).ok()?;
            io::Read::read_exact(&mut copy, &mut start).ok()?;
        }
        Some(start)
    };
    let is_named_so =
        |path: &Path| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("profile"));
    is_named_so(output)
        || paths
            .first()
            .is_some_and(|path| start_of(path).map_or(is_named_so(path), |start| is_profile(&start)))
}

fn open(path: &Path) -> io::Result<File> {
    if is_standard(path) { Ok(io::stdin().as_fd().try_clone_to_owned()?.into()) } else { File::open(path) }
}

/// Adds up the profiles at `paths` into `output`. Among them, `-` is standard input or output.
pub fn add_up(paths: &[PathBuf], output: &Path, options: &SumOptions) -> Result<Summary> {
    ensure!(!paths.is_empty(), "there is nothing to merge: name at least one profile");
    let replaces_an_input = paths::check(paths, output)?.is_some();
    ensure!(
        is_standard(output) || !is_recording(output).unwrap_or(false),
        "{} is a recording, which the sum would replace: choose another name with -o",
        printable_path(output)
    );
    let cannot_write = || format!("cannot write {}", printable_path(output));
    let destination =
        Destination::create(output, Destination::SHARED).with_context(cannot_write)?.unless_terminal()?;

    let inputs = Mutex::new(Inputs {
        paths,
        next: Place(0, 0),
        open: None,
        ledger: Ledger::default(),
        unseen_labels: options.dropped_labels.clone(),
    });
    let workers =
        options.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get).min(MOST_WORKERS);
    let work = || {
        let sum = add_some(&inputs, options);
        if sum.is_err() {
            lock(&inputs).stop();
        }
        sum
    };
    let sum = thread::scope(|scope| {
        let others: Vec<_> = (1..workers)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, || work().map(Sum::finish)).ok())
            .collect();
        let mut sum = work()?;
        for other in others {
            sum.add(other.join().map_err(|_| anyhow!("a worker failed"))??);
        }
        anyhow::Ok(sum.finish())
    })?;

    let (samples, mut warnings) = (sum.samples(), Origin::warnings(&sum.origins));
    let unseen = |key: &String| format!("no profile has a label `{}` to drop", printable(key.as_bytes()));
    warnings.extend(lock(&inputs).unseen_labels.iter().map(unseen));
    sum.write(&mut destination.file()).with_context(cannot_write)?;
    if replaces_an_input {
        destination.file().sync_data().with_context(cannot_write)?;
    }
    let is_stream = destination.is_stream();
    let file = destination.publish().with_context(cannot_write)?;
    Ok(Summary {
        broke_off: false,
        samples,
        file_size: file.metadata().ok().filter(|_| !is_stream).map(|status| status.len()),
        warnings,
    })
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn add_some(inputs: &Mutex<Inputs<'_>>, options: &SumOptions) -> Result<Sum> {
    let (mut sum, paths) = (Sum::default(), lock(inputs).paths);
    loop {
        let Some((place, packed)) = lock(inputs).next()? else { return Ok(sum) };
        let mut profile = packed.unpack().with_context(|| format!("cannot read {}", place.name(paths)))?;
        if let Err(earlier) = lock(inputs).ledger.enter(&profile.origins, place) {
            let (first, second) = (earlier.min(place).name(paths), earlier.max(place).name(paths));
            bail!("{first} and {second} hold the same samples, which would count twice: leave one out");
        }
        let labels = || profile.groups.iter().flat_map(|group| &group.context.labels);
        lock(inputs).unseen_labels.retain(|unseen| labels().all(|(key, _)| **key != **unseen));
        profile.retain_labels(|key| !options.dropped_labels.iter().any(|dropped| dropped == key));
        sum.add(profile);
    }
}

impl Inputs<'_> {
    fn next(&mut self) -> Result<Option<(Place, Packed)>> {
        while let Some(path) = self.paths.get(self.next.0) {
            let place = self.next;
            let cannot_read = || format!("cannot read {}", place.name(self.paths));
            let mut file = self.open.take().map_or_else(|| open(path), Ok).with_context(cannot_read)?;
            if let Some(packed) = Packed::read(&mut file).with_context(cannot_read)? {
                (self.open, self.next.1) = (Some(file), place.1 + 1);
                return Ok(Some((place, packed)));
            }
            ensure!(place.1 > 0, "{} is empty: make the profile again", name_of(path));
            self.next = Place(place.0 + 1, 0);
        }
        Ok(None)
    }

    fn stop(&mut self) {
        self.next = Place(self.paths.len(), 0);
    }
}

impl Place {
    fn name(self, paths: &[PathBuf]) -> String {
        let name = name_of(&paths[self.0]);
        if self.1 == 0 { name } else { format!("profile {} of {name}", self.1 + 1) }
    }
}
