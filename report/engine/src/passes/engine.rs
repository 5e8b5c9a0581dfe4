//! An opened recording, and the passes over it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use perfpipe_common::records::SampleId;
use perfpipe_common::{Metadata, Recording};

use super::crew::{Crew, Harvest, Members, Outcome};
use super::fold::fold;
use super::in_order::{InOrder, in_order};
use super::runs::{Run, Runs};
use super::scene::{Naming, Needs};
use super::visit::{Visit, Visitor};
use crate::diagnostics::Diagnostic;
use crate::filter::Filter;
use crate::index::{Batch, Index, Pace, Sequence};
use crate::input::Input;
use crate::options::Options;
use crate::resolve::Library;

/// Nobody wants to wait a whole delay for the first picture.
const FIRST_DELAY: Duration = Duration::from_millis(500);

/// The allocator gives each thread megabytes of its own, which huge pages would make real before they are used.
const MOST_WORKERS_WITH_HUGE_PAGES: usize = 8;

/// A recording in any form, with all that says how to read it. Only its header has been read.
pub struct Engine {
    /// The header, and the way to the records.
    pub recording: Recording,
    /// Where it came from.
    pub input: Input,
    /// How to read it.
    pub options: Options,
    /// Which samples count. At first all do.
    pub filter: Filter,
    /// If its samples come from hardware trace, the decoder sets these before it writes the last one.
    pub decoder_notes: Arc<OnceLock<Vec<Diagnostic>>>,
}

impl Engine {
    /// Opens a file, a folder or a pipe.
    pub fn open(input: &Input, options: Options) -> Result<Engine> {
        Ok(Engine::new(input.open_recording()?, input, options))
    }

    /// For a recording that is open already.
    pub fn new(recording: Recording, input: &Input, options: Options) -> Engine {
        Engine {
            recording,
            input: input.clone(),
            options,
            filter: Filter::default(),
            decoder_notes: Arc::default(),
        }
    }

    /// The events and the header. A pipe may add to them later.
    pub fn metadata(&self) -> &Metadata {
        &self.recording.metadata
    }

    /// Visits every record once, in any order and on every core.
    pub fn fold<V: Visitor>(self, needs: Needs, visitor: &V) -> Result<Outcome<V::State>> {
        self.read(needs, Sequence { by_time: false, pace: Pace::Patient }, |crew, batch| {
            let (scene, members) = crew.scene(batch)?;
            fold(&scene, members, visitor)
        })
    }

    /// As [`fold`](Self::fold), for a recording that is still being made. After each `delay`, `refresh` gets what
    /// has been gathered since the last time.
    pub fn fold_live<V: Visitor>(
        self,
        needs: Needs,
        visitor: &V,
        delay: Duration,
        mut refresh: impl FnMut(&Index, &Library, Harvest<V::State>),
    ) -> Result<Outcome<V::State>> {
        let mut due = Instant::now() + delay.min(FIRST_DELAY);
        self.read(needs, Sequence { by_time: false, pace: Pace::Live }, |crew, batch| {
            let (scene, members) = crew.scene(batch)?;
            fold(&scene, members, visitor)?;
            if Instant::now() >= due {
                let harvest = crew.harvest(batch.index);
                refresh(batch.index, &crew.library, harvest);
                due = (due + delay).max(Instant::now() + delay / 2);
            }
            Ok(())
        })
    }

    /// Visits every record once on every core, and gives `command` what that finds, by time.
    pub fn in_order<C: InOrder>(self, needs: Needs, command: &mut C) -> Result<Outcome<C::State>> {
        let pace = if C::IS_WATCHED { Pace::Prompt } else { Pace::Patient };
        let Outcome { index, library, harvest: Harvest { states, catalog, findings } } =
            self.read(needs, Sequence { by_time: true, pace }, |crew, batch| {
                let (scene, members) = crew.scene(batch)?;
                in_order(&scene, members, command)
            })?;
        let states = states.into_iter().map(|found| found.state).collect();
        Ok(Outcome { index, library, harvest: Harvest { states, catalog, findings } })
    }

    /// [`in_order`](Self::in_order) for a command whose work comes after the ordering: `take` gets the records
    /// that it `wants` in runs, to work on with every core.
    pub fn records_in_order<S: Default>(
        self,
        needs: Needs,
        wants: impl Fn(&mut Visit<'_, '_>, &SampleId) -> bool + Sync,
        take: impl FnMut(Run<'_, S>) -> Result<()>,
    ) -> Result<Outcome<S>> {
        let mut runs = Runs::new(Members::new(self.options.workers), &wants, take);
        let Outcome { index, library, harvest: Harvest { catalog, mut findings, .. } } =
            self.in_order(needs, &mut runs)?;
        let states = runs.members.harvest(&mut findings, &catalog);
        Ok(Outcome { index, library, harvest: Harvest { states, catalog, findings } })
    }

    /// Builds the model of threads and maps, and visits nothing.
    pub fn index(self) -> Result<Outcome<()>> {
        let sequence = Sequence { by_time: false, pace: Pace::Patient };
        self.read(Needs::naming(Naming::Some), sequence, |_, _| Ok(()))
    }

    fn read<S: Default>(
        self,
        needs: Needs,
        sequence: Sequence,
        mut consume: impl FnMut(&mut Crew<S>, &Batch<'_>) -> Result<()>,
    ) -> Result<Outcome<S>> {
        let Engine { recording, input, options, filter, decoder_notes } = self;
        let library = options.library(&input, &recording.metadata)?;
        if needs.naming == Naming::All && options.workers.count() > 1 {
            library.preload_kernel(&recording.metadata);
        }
        let loader = library.kernel_loader.clone();
        let is_busy = || loader.is_busy();
        if options.workers.count() > MOST_WORKERS_WITH_HUGE_PAGES {
            _ = rustix::thread::disable_transparent_huge_pages(true);
        }
        let jits = (needs.naming != Naming::Nothing).then(|| library.jits.clone());
        let mut crew = Crew::new(library, filter, needs, &options);
        let index = Index::build(recording, jits, options.workers, sequence, &is_busy, &mut |batch| {
            consume(&mut crew, &batch)
        })?;
        let mut harvest = crew.harvest(&index);
        harvest.findings.of_decoder = decoder_notes.get().cloned().unwrap_or_default();
        crew.library.catch_up(&index.model);
        Ok(Outcome { index, library: crew.library, harvest })
    }
}
